import hashlib
import resource
import select
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families
from support import BLOCK_TORCH_IMPORTS, generate_surfaces

import blemish
from blemish.serving.http import inspection_routes
from tests.harness.processes import read_log, run_process, wait_until


def start_upload(client, content_length):
    connection = socket.create_connection(("127.0.0.1", client.base_url.port))
    connection.sendall(
        b"POST /inspect HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % content_length
    )
    return connection


def test_response_matches_library_log_and_schema(start_station, encode_image, model_file, log):
    client = start_station(blemish.serve, log=log)
    content = encode_image("crack")
    records = [
        client.post("inspect", content=content, params={"part_id": "零件 7"}).json(),
        client.post("inspect", content=content, headers={"X-Part-Id": "零件 7".encode()}).json(),
        client.post("inspect", files={"any": ("a.png", content)}, data={"part_id": "零件 7"}).json(),
    ]
    expected = blemish.load(model_file).inspect(content)
    for record in records:
        assert (record["verdict"], record["label"], record["model"]) == ("ng", "crack", expected.model)
        assert record["defect_score"] == pytest.approx(expected.defect_score, abs=0.02)
        assert (record["part_id"], record["image_hash"]) == ("零件 7", hashlib.sha256(content).hexdigest())
    assert read_log(log) == records
    schemas = client.get("openapi.json").json()["components"]["schemas"]
    assert schemas["Result"]["required"] == list(records[0])
    families = text_string_to_metric_families(client.get("metrics").text)
    samples = [sample for family in families for sample in family.samples]
    labels = {"verdict": "ng"}, {"label": "crack"}
    assert [sample.value for sample in samples if sample.labels in labels] == [3, 3]


def test_invalid_request_never_passes(start_station, encode_image):
    client = start_station(blemish.serve)
    good = encode_image("good")
    for content in (b"", good[:-30], b"text"):
        assert client.post("inspect", content=content).json()["verdict"] == "error"
    for arguments in (
        {"files": [("a", ("a.png", good)), ("b", ("b.png", encode_image("crack")))]},
        {"files": {"part_id": (None, "7")}},
        {"content": good, "headers": {"Content-Type": "multipart/form-data; boundary=x"}},
        {"content": good, "params": {"part_id": "1"}, "headers": {"X-Part-Id": "2"}},
        {"content": good, "params": {"part_id": "1" * 300}},
    ):
        assert client.post("inspect", **arguments).status_code == 400
    assert client.post("inspect", content=good, headers={"Origin": "http://other.example"}).status_code == 403


def test_unknown_parameter_is_rejected(start_station, encode_image, log):
    client = start_station(blemish.serve, log=log)
    good = encode_image("good")
    for response in (
        client.post("inspect?model=other", content=good),
        client.post("inspect", files={"image": ("a.png", good)}, data={"model": "other"}),
        client.post("reload?model=other"),
    ):
        assert response.status_code == 400
        assert "'model'" in response.json()["detail"]
    assert not read_log(log)


def test_full_queue_and_large_body_are_refused(start_station, encode_image):
    client = start_station(blemish.serve, queue=2)
    good = encode_image("good")
    with ExitStack() as connections:
        assert connections.enter_context(start_upload(client, 2**28 + 1)).recv(12) == b"HTTP/1.1 413"
        for _ in range(2):
            connections.enter_context(start_upload(client, 100))
        wait_until(lambda: client.post("inspect", content=good).status_code == 503)
        health = client.get("health")
        assert (health.status_code, health.json()["status"]) == (200, "warning")
        assert list(health.json()["alarms"]) == ["queue"]
    wait_until(lambda: client.post("inspect", content=good).json().get("verdict") == "ok")


def test_slow_upload_releases_its_queue_slot(start_station, encode_image, monkeypatch):
    monkeypatch.setattr(inspection_routes, "UPLOAD_TIMEOUT_SECONDS", 2)
    monkeypatch.setattr(inspection_routes, "QUEUE_ALARM_SECONDS", 0.1)
    client = start_station(blemish.serve, queue=1)
    with start_upload(client, 10**6) as connection:
        wait_until(lambda: client.post("inspect", content=b"").status_code == 503)

        def send_byte_unless_answered():
            is_answered = bool(select.select([connection], [], [], 0.1)[0])
            if not is_answered:
                connection.sendall(b"x")
            return is_answered

        wait_until(send_byte_unless_answered, timeout=20)
        assert connection.recv(12) == b"HTTP/1.1 408"
        assert client.post("inspect", content=encode_image("good")).json()["verdict"] == "ok"
    wait_until(lambda: client.get("health").json()["status"] == "ok")


def test_non_loopback_host_requires_token(start_station, model_file, encode_image):
    with pytest.raises(blemish.BlemishError, match="needs a token"):
        blemish.serve(model_file, host="0.0.0.0")
    client = start_station(blemish.serve, token="t" * 16)
    headers = {"Authorization": f"Bearer {'t' * 16}"}
    assert {client.get(path).status_code for path in ("health", "live", "metrics", "")} == {401}
    assert client.post("inspect", content=encode_image("good"), headers=headers).json()["verdict"] == "ok"


def test_model_reloads_under_load_and_corrupt_model_is_refused(start_station, encode_image, model_file):
    client = start_station(blemish.serve)
    stop = threading.Event()
    first_id = blemish.load(model_file).id

    def post_until_stopped():
        records = []
        while not stop.wait(0.01):
            records.append(client.post("inspect", content=encode_image("crack")).raise_for_status().json())
        return records

    with ThreadPoolExecutor() as executor:
        future = executor.submit(post_until_stopped)
        try:
            blemish.add(model_file, "rust", generate_surfaces("rust", 1, 9))
            second_id = blemish.load(model_file).id
            wait_until(lambda: client.get("health").json()["model"] == second_id)
            model_file.write_bytes(model_file.read_bytes()[:-999])
            wait_until(lambda: "refused" in client.get("health").json()["alarms"].get("model", ""))
            assert client.post("reload").status_code == 422
        finally:
            stop.set()
    outcomes = {(record["verdict"], record["model"]) for record in future.result()}
    assert outcomes == {("ng", first_id), ("ng", second_id)}
    assert client.get("health").json()["status"] == "warning"


def test_full_disk_gives_errors_and_a_fault(model_file, encode_image, log):
    program = "-c", f"{BLOCK_TORCH_IMPORTS}\nfrom blemish.cli.app import main\nmain()"
    with run_process("serve", model_file, "--port", 0, "--log", log, program=program) as server:

        def post_good_image():
            response = httpx.post(f"{server.url}inspect", content=encode_image("good"), timeout=60)
            return response.status_code, response.json()["verdict"]

        assert post_good_image() == (200, "ok")
        server.rlimit(resource.RLIMIT_FSIZE, (log.stat().st_size + 50, -1))
        assert [post_good_image(), post_good_image()] == [(507, "error")] * 2
        assert server.stdout.readline().startswith("FAULT (log)")
        assert httpx.get(f"{server.url}health").status_code == 503
        server.rlimit(resource.RLIMIT_FSIZE, (-1, -1))
        assert post_good_image() == (200, "ok")
        assert httpx.get(f"{server.url}health").status_code == 200
        server.send_signal(signal.SIGTERM)
        assert server.wait(20) == 0
    assert [record["verdict"] for record in read_log(log)] == ["ok", "error", "ok"]
    assert read_log(log)[1]["reason"].endswith(": 2")


def test_live_page_shows_last_part_and_offline_station(model_file, encode_image, open_page):
    with run_process("serve", model_file, "--port", 0) as server:
        page = open_page(server.url, unreachable=True)
        expect(page.locator("main")).to_contain_text("Waiting")
        for label in ("good", "good", "good", "crack"):
            httpx.post(f"{server.url}inspect", content=encode_image(label), params={"part_id": f"<b>{label}"})
        expect(page.locator("header.ng")).to_contain_text("Part <b>crack")
        expect(page.locator(".yield")).to_have_text("75.0%")
        expect(page.locator(".defects .row")).to_have_text("crack1")
        assert (
            page.locator("main img").evaluate("image => image.decode().then(() => image.naturalWidth)") > 200
        )
    expect(page.locator("#alarms")).to_contain_text("does not answer")
    expect(page.locator("header")).to_have_count(0)
