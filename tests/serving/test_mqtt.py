import os
import signal
import socket
import subprocess
import threading
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest
from support import generate_surfaces, save_image

import blemish
from blemish.outputs.sink import ResultRecord
from blemish.serving.monitoring.alarms import Alarms
from blemish.serving.sinks.mqtt import MqttPublisher
from blemish.serving.sinks.result_log import ResultLog
from tests.harness.broker import MOSQUITTO, Broker
from tests.harness.fault_injection import run_fault_injection
from tests.harness.processes import find_free_port, read_log, run_process, wait_for_verdicts, wait_until

pytestmark = pytest.mark.skipif(not MOSQUITTO and "CI" not in os.environ, reason="mosquitto is not installed")


@pytest.fixture
def result_log(log):
    with closing(ResultLog(log, has_outbox=True)) as result_log:
        yield result_log


@contextmanager
def run_publisher(url, result_log):
    alarms = Alarms()
    with MqttPublisher(url, result_log, alarms, lambda: {"status": alarms.status}):
        yield alarms


def append_results(result_log, *finding_counts):
    for finding_count in finding_counts:
        findings = [blemish.Finding("crack", 0.5, (1, 2, 3, 4))] * finding_count
        result = blemish.Result(image="a.png", verdict=blemish.Verdict.NG, findings=findings, model="model")
        result_log.write(ResultRecord(result))


@contextmanager
def run_proxy(broker, refuses_version_5=False):
    """Yield a URL and the (client, broker) socket pairs. A closed client leaves the broker side open."""
    pairs = []

    def copy_bytes(source, destination):
        with suppress(OSError):
            while content := source.recv(2**16):
                destination.sendall(content)

    def accept_connections():
        with suppress(OSError):
            while True:
                client = sockets.enter_context(listener.accept()[0])
                if refuses_version_5 and b"MQTT\x05" in client.recv(1024, socket.MSG_PEEK):
                    client.sendall(b"\x20\x02\x00\x01")  # CONNACK: unacceptable protocol version
                    continue
                upstream = sockets.enter_context(socket.create_connection(("127.0.0.1", broker.port)))
                pairs.append((client, upstream))
                threading.Thread(target=copy_bytes, args=(client, upstream), daemon=True).start()
                threading.Thread(target=copy_bytes, args=(upstream, client), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as sockets:
        threading.Thread(target=accept_connections, daemon=True).start()
        yield f"mqtt://127.0.0.1:{listener.getsockname()[1]}/line/1", pairs
        listener.shutdown(socket.SHUT_RDWR)


def test_last_will_and_delivery_after_broker_restart(model_file, encode_image, directory, log, tmp_path):
    with Broker(tmp_path) as broker:
        with run_process("watch", model_file, directory, "--log", log, "--mqtt", broker.url):
            wait_until(lambda: broker.messages["status"])
            broker.stop()
            (directory / "a.png").write_bytes(encode_image("good"))
            wait_for_verdicts(log, 1)
            broker.start()
            wait_until(lambda: broker.messages["results"] == read_log(log))
        wait_until(lambda: broker.messages["status"][-1] == {"status": "offline"})
    assert broker.messages["status"][0]["status"] == "ok"


def test_results_denied_by_acl_stay_queued(result_log, log, tmp_path):
    acl = tmp_path / "acl"
    acl.write_text("topic read line/1/results\ntopic readwrite line/1/status\n")
    append_results(result_log, 0, 1, 2)
    with Broker(tmp_path, f"acl_file {acl}") as broker, run_publisher(broker.url, result_log) as alarms:
        wait_until(lambda: "line/1/results: Not authorized" in alarms.active.get("mqtt", ""))
        assert len(result_log.index.read_outbox(0, 10)) == 3
        acl.write_text("topic readwrite line/1/#\n")
        broker.process.send_signal(signal.SIGHUP)
        wait_until(lambda: not result_log.index.read_outbox(0, 10) and not alarms.active)
        wait_until(lambda: len(broker.messages["results"]) >= 3)
    assert broker.messages["results"] == read_log(log)


def test_stale_connection_does_not_overwrite_status(result_log, log, tmp_path):
    with Broker(tmp_path) as broker, run_proxy(broker) as (url, pairs), run_publisher(url, result_log):
        wait_until(lambda: broker.messages["status"])
        client, upstream = pairs[0]
        client.shutdown(socket.SHUT_RDWR)
        wait_until(lambda: len(pairs) == 2)
        append_results(result_log, 0)
        wait_until(lambda: len(broker.messages["results"]) == 1)
        with suppress(OSError):
            upstream.shutdown(socket.SHUT_RDWR)  # as when the keepalive of the stale connection expires
        append_results(result_log, 0)
        wait_until(lambda: len(broker.messages["results"]) == 2)
        assert broker.messages["status"][-1] == {"status": "ok"}


@pytest.mark.parametrize("limit", ["max_packet_size 2000", "message_size_limit 2000"])
def test_oversized_result_is_truncated(result_log, log, tmp_path, limit):
    append_results(result_log, 1, 100, 2)
    with Broker(tmp_path, limit) as broker, run_publisher(broker.url, result_log) as alarms:
        wait_until(lambda: not result_log.index.read_outbox(0, 10) and not alarms.active)
        first, oversized, last = read_log(log)
        expected = [first, oversized | {"findings": None, "truncated": True}, last]
        wait_until(lambda: all(record in broker.messages["results"] for record in expected), timeout=10)


def test_mqtt_3_broker_is_supported(result_log, log, tmp_path):
    append_results(result_log, 1)
    with (
        Broker(tmp_path) as broker,
        run_proxy(broker, refuses_version_5=True) as (url, _),
        run_publisher(url, result_log),
    ):
        wait_until(lambda: broker.messages["results"] == read_log(log))
    assert not result_log.index.read_outbox(0, 10)


def test_certificate_error_is_reported(result_log, log, tmp_path, monkeypatch):
    key = tmp_path / "key.pem"
    certificate = tmp_path / "certificate.pem"
    options = "req -x509 -newkey rsa:2048 -nodes -subj /CN=broker -addext subjectAltName=IP:127.0.0.1".split()
    subprocess.run(
        ["openssl", *options, "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    port = find_free_port()
    append_results(result_log, 1)
    with (
        Broker(tmp_path, f"listener {port} 127.0.0.1\ncertfile {certificate}\nkeyfile {key}") as broker,
        run_publisher(f"mqtts://127.0.0.1:{port}/line/1", result_log) as alarms,
    ):
        wait_until(lambda: "certificate verify failed" in alarms.active.get("mqtt", ""))
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        wait_until(lambda: broker.messages["results"] == read_log(log))


def test_no_result_is_lost_duplicated_or_wrongly_ok(model_file, tmp_path):
    images = [*generate_surfaces("good", 5, 3), *generate_surfaces("crack", 2, 3)]
    paths = [
        save_image(pixels, tmp_path / "images" / f"{index}{('.jpg', '.png')[index % 2]}")
        for index, pixels in enumerate(images)
    ]
    failure_counts = run_fault_injection(model_file, paths, tmp_path, kill_count=4, file_count=200)
    assert failure_counts == dict.fromkeys(failure_counts, 0)
