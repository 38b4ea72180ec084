import io
import queue
import socket
import threading
import time
import zipfile

import httpx
import pytest
from PIL import Image
from support import generate_surfaces, run_cli, save_image

from blemish import BlemishError, Project
from blemish.studio.app import run_studio
from blemish.web.access import ServerAddress

TOKEN = "a-token-of-20-letters"
IMAGE_FILE = io.BytesIO()
Image.fromarray(generate_surfaces("good", 1, 0, 64)[0]).save(IMAGE_FILE, "PNG")


@pytest.fixture
def client(tmp_path):
    Project(tmp_path / "project", create=True).configure(preset="fast")
    hosts = queue.Queue()
    address = ServerAddress("127.0.0.1", 0, TOKEN)
    thread = threading.Thread(target=run_studio, args=(tmp_path / "project", address, hosts.put))
    thread.start()
    host = hosts.get(timeout=60)
    with httpx.Client(
        base_url=host.get_url(), headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False
    ) as http_client:
        yield http_client
    host.stop()
    thread.join()


def create_zip(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def import_files(client, files):
    for path, content in files.items():
        client.put("/api/uploads/batch001", params={"path": path}, content=content).raise_for_status()
    client.post("/api/uploads/batch001")
    if wait_for_job(client, "preview")["pending_imports"]:
        client.post("/api/uploads/batch001/import").raise_for_status()
    return wait_for_job(client, "import")


def wait_for_job(client, kind):
    while (state := client.get("/api/state").json())["job"] and state["job"]["kind"] == kind:
        time.sleep(0.02)
    return client.get("/api/state").json()


def test_non_loopback_address_requires_token(tmp_path):
    result = run_cli("studio", tmp_path / "p", "--host", "0.0.0.0")
    assert (result.returncode, "BLEMISH_TOKEN" in result.stderr) == (2, True)
    with pytest.raises(BlemishError, match="at least 16"):
        ServerAddress("0.0.0.0", 0, "short")


def test_absent_device_is_refused_before_project_is_created(tmp_path):
    result = run_cli("studio", tmp_path / "p", "--device", "gpu.9")
    assert (result.returncode, "--device 'gpu.9' is not on this PC" in result.stderr) == (2, True)
    assert not (tmp_path / "p").exists()


def test_foreign_hosts_origins_and_tokens_are_refused(client):
    own_origin = str(client.base_url).rstrip("/")
    for headers, status in (
        ({"Origin": own_origin}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}, 403),
        ({"Authorization": "Bearer wrong"}, 401),
    ):
        assert client.get("/api/state", headers=headers).status_code == status, headers
    with socket.create_connection((client.base_url.host, client.base_url.port)) as connection:
        upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
        upgrade += "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA=="
        connection.sendall(
            f"GET / HTTP/1.1\r\nHost: localhost\r\nOrigin: http://other.example\r\n{upgrade}\r\n\r\n".encode()
        )
        assert b" 403 " in connection.recv(99)
    del client.headers["Authorization"]
    assert "<title>Blemish" in client.get("/", params={"token": TOKEN}, follow_redirects=True).text


def test_uploads_are_confined_to_project(client, tmp_path):
    secret = save_image(generate_surfaces("rust", 1, 0, 64)[0], tmp_path / "secret.png")
    for path in ("../../../../x.png", "a/..\\..\\x.png", "a/.. /x.png", ""):
        assert client.put("/api/uploads/batch001", params={"path": path}, content=b"x").status_code == 400
    for files, message in (
        ({"a.zip": create_zip({"../../../../../x.png": "x"})}, "no name of a file"),
        ({"t.csv": f"image,label\n{secret},a".encode()}, "outside"),
        (
            {"t.csv": b"image,label,mask\na.png,a,../../../../secret.png", "a.png": IMAGE_FILE.getvalue()},
            "outside",
        ),
        ({"bomb.zip": create_zip({"a.png": bytes(10**7)})}, "holds too much"),
        ({"cut.zip": create_zip({"a.png": IMAGE_FILE.getvalue()})[:-30]}, "damaged"),
    ):
        state = import_files(client, files)
        assert (state["images"], message in state["errors"][0]) == (0, True), state["errors"]
    assert client.get("/%2e%2e/app.py").status_code == 404
    assert sorted(path.name for path in tmp_path.iterdir()) == ["project", "secret.png"]
    assert not list((tmp_path / "project" / "cache" / "incoming").iterdir())


def test_zip_and_table_uploads_import_labels(client):
    state = import_files(
        client, {"z.ZIP": create_zip({"set/划痕/a.png": IMAGE_FILE.getvalue(), "set/b/no.png": "x"})}
    )
    assert state["classes"] == [{"name": "划痕", "count": 1}]
    assert [name for name, _ in state["imported"]["skipped"]] == ["b/no.png"]
    assert (
        import_files(client, {"t.csv": b"a.png,dent", "a.png": IMAGE_FILE.getvalue()})["classes"][1]["count"]
        == 1
    )


def test_oversized_body_is_refused(client):
    for content in (bytes(2**22 + 1), iter([bytes(2**21)] * 3)):
        assert client.post("/api/label", content=content).status_code == 413
