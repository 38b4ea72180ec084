import os
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from queue import SimpleQueue

import cv2
import numpy as np
import pytest
from support import generate_surfaces, run_cli

import blemish
from blemish.io.file_signature import FileSignature
from blemish.serving.sources import directory_poller
from blemish.serving.sources.preallocation import has_zero_tail, is_partly_written
from tests.harness.processes import read_log, wait_for_verdicts, wait_until


def test_file_is_read_only_when_complete(start_station, encode_image, directory, log):
    start_station(blemish.watch, directory, log=log, wait=30)
    contents = {f"slow{suffix}": encode_image("good", suffix) for suffix in (".jpg", ".png", ".bmp", ".tif")}
    for name, content in contents.items():
        (directory / name).write_bytes(content[:5000])
    bmp = encode_image("good", ".bmp")
    (directory / "preallocated.bmp").write_bytes(bmp[:5000].ljust(len(bmp), b"\0"))
    (directory / "named.png.tmp").write_bytes(encode_image("good"))
    time.sleep(2)
    assert not read_log(log)
    for name, content in {**contents, "preallocated.bmp": bmp}.items():
        with (directory / name).open("r+b") as file:
            file.write(content)
    (directory / "named.png.tmp").rename(directory / "named.png")
    assert sorted(wait_for_verdicts(log, 6)) == sorted((name, "ok") for name in os.listdir(directory))


def test_bmp_with_black_top_rows_is_not_delayed(start_station, directory, log):
    start_station(blemish.watch, directory, log=log, wait=3600)
    black_band = generate_surfaces("good", 1, 5)[0]
    black_band[:3] = 0
    dark_field = black_band * cv2.circle(np.zeros_like(black_band), (120, 140), 90, (1, 1, 1), -1)
    cv2.imwrite(str(directory / "band.bmp"), black_band)
    cv2.imwrite(str(directory / "dark_field.bmp"), dark_field)
    assert sorted(name for name, _ in wait_for_verdicts(log, 2)) == ["band.bmp", "dark_field.bmp"]


@pytest.mark.parametrize("is_dark_field", [False, True])
def test_copy_stopped_at_block_boundary_is_detected(is_dark_field):
    pixels = np.maximum(generate_surfaces("good", 1, 5)[0], 1)
    if is_dark_field:
        pixels[:, 200:] = 0
    content = cv2.imencode(".bmp", pixels)[1].tobytes()
    lengths = [length for length in range(4096, len(content) - 4096, 4096) if content[length - 1]]
    assert len(lengths) > 30
    for length in lengths:
        partial = content[:length].ljust(len(content), b"\0")
        assert has_zero_tail(partial)
        assert is_partly_written(partial)


def test_file_name_can_be_reused(start_station, encode_image, directory, log):
    start_station(blemish.watch, directory, log=log)
    path = directory / "last.png"
    for count, label in enumerate(("good", "crack", "crack"), 1):
        path.write_bytes(encode_image(label))
        wait_for_verdicts(log, count)
    path.chmod(0o600)
    time.sleep(0.3)
    status = path.stat()
    path.write_bytes(encode_image("good"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))  # a camera without a clock
    assert [verdict for _, verdict in wait_for_verdicts(log, 4)] == ["ok", "ng", "ng", "ok"]
    time.sleep(0.3)
    path.rename(directory / "archived.png")
    path.write_bytes(encode_image("rust"))
    assert wait_for_verdicts(log, 5)[4:] == [("last.png", "ng")]


def test_reused_inode_size_and_mtime_is_not_a_rename(
    start_station, encode_image, directory, log, monkeypatch
):
    get_signature = directory_poller.get_file_signature
    monkeypatch.setattr(
        directory_poller,
        "get_file_signature",
        lambda path: (signature := get_signature(path)) and signature._replace(inode=7, modified_ns=1),
    )
    start_station(blemish.watch, directory, log=log)
    (directory / "1.bmp").write_bytes(encode_image("good", ".bmp"))
    wait_for_verdicts(log, 1)
    time.sleep(0.3)
    # The listing switches between two polls, so that no poll sees an intermediate state.
    replacement = directory.with_name("replacement")
    replacement.mkdir()
    (replacement / "2.bmp").write_bytes(encode_image("crack", ".bmp"))
    list_files = directory_poller.list_files
    monkeypatch.setattr(directory_poller, "list_files", lambda _, *rest: list_files(str(replacement), *rest))
    assert wait_for_verdicts(log, 2) == [("1.bmp", "ok"), ("2.bmp", "ng")]


def test_unmatched_part_pattern_gives_one_error(model_file, encode_image, directory, log):
    for name in ("SN42.png", "other.png", "SN.png"):
        (directory / name).write_bytes(encode_image("good"))
    for _ in range(2):
        blemish.watch(model_file, directory, log=log, once=True, wait=0.2, part_pattern=r"SN(\d*)")
    assert sorted(wait_for_verdicts(log, 3)) == [
        ("SN.png", "error"),
        ("SN42.png", "ok"),
        ("other.png", "error"),
    ]
    errors = [record for record in read_log(log) if record["verdict"] == "error"]
    assert all("`part_pattern` does not match" in record["reason"] for record in errors)


def test_deleted_file_of_any_format_gives_error(start_station, encode_image, directory, log):
    names = ["clip.avi", "photo.heic"]
    for name in names:
        (directory / name).write_bytes(b"incomplete")
    (directory / "marker.png").write_bytes(encode_image("good"))
    start_station(blemish.watch, directory, log=log, wait=3600)
    wait_for_verdicts(log, 1)
    for name in names:
        (directory / name).unlink()
    assert sorted(wait_for_verdicts(log, 3)[1:]) == [(name, "error") for name in names]


def test_unstable_bmp_gives_error(start_station, encode_image, directory, log):
    start_station(blemish.watch, directory, log=log, wait=0.1)
    (directory / "last.bmp").write_bytes(encode_image("good", ".bmp"))

    def touch_file_and_check_log():
        (directory / "last.bmp").touch()
        return any("did not stabilize" in str(record["reason"]) for record in read_log(log))

    assert wait_until(touch_file_and_check_log, timeout=20)


def test_pause_in_polling_does_not_count_as_instability():
    signature = FileSignature(size=1, modified_ns=1, changed_ns=1, inode=1)
    file = directory_poller.PendingFile("a.png", signature, 0.5, changed_time=time.monotonic() - 60)
    assert file.update_signature(signature._replace(size=2))
    assert file.unstable_seconds == 0.5


def test_log_survives_restart_and_rotation(model_file, encode_image, directory, log):
    def count_new_results(*names, source=directory):
        for name in names:
            (directory / name).write_bytes(encode_image("good"))
        return sum(blemish.watch(model_file, source, log=log, once=True, wait=0.2).values())

    (directory / "notes.txt").write_text("no image")
    assert count_new_results("a.png", os.fsdecode(b"caf\xe9.PNG"), "misnamed") == 3
    with log.open("ab") as file:
        file.write(b'{"image": "partial')
    assert count_new_results("b.png", source=os.path.relpath(directory)) == 1
    log.with_name(f".{log.name}.index").unlink()
    assert count_new_results() == 0
    assert len(read_log(log)) == 4
    log.rename(log.with_suffix(".old"))
    log.touch()
    assert (count_new_results("c.png"), read_log(log)[0]["part_id"]) == (1, "c")
    log.unlink()
    assert count_new_results() == 5 == len(os.listdir(directory)) - 1


def test_lost_directory_and_lost_file_are_reported(start_station, encode_image, directory, log):
    client = start_station(blemish.watch, directory, log=log, part_pattern=r"_(\d+)")
    (directory / "top_0042.png").write_bytes(encode_image("good"))
    (directory / "half_7.png").write_bytes(encode_image("good")[:99])
    wait_for_verdicts(log, 1)
    moved = directory.rename(directory.with_name("moved"))
    wait_until(lambda: client.get("health").status_code == 503)
    moved.rename(directory)
    wait_until(lambda: client.get("health").status_code == 200)
    (directory / "half_7.png").unlink()
    assert wait_for_verdicts(log, 2) == [("top_0042.png", "ok"), ("half_7.png", "error")]
    assert read_log(log)[0]["part_id"] == "0042"
    assert client.post("inspect", content=encode_image("good")).status_code == 405


def test_invalid_options_are_rejected_without_overwriting(start_station, model_file, directory, log):
    model_bytes = model_file.read_bytes()
    start_station(blemish.watch, directory, log=log)
    for options, message in (
        ({"log": log}, "Another Blemish"),
        ({"log": model_file}, "data other than results"),
        ({"log": directory}, "regular file"),
        ({"sinks": {"jsonl": model_file}}, "data other than results"),
        ({"sinks": {"jsonl": log.with_suffix(".2")}}, "duplicate results"),
        ({"sinks": {"missing": "target"}}, "unknown sink"),
        ({"keep": directory / "kept"}, "inspected again"),
        ({"mqtt": "mqtt://me:secret@127.0.0.1"}, "BLEMISH_MQTT_PASSWORD"),
        ({"mqtt": "mqtt://127.0.0.1/line/+"}, "`mqtt` must be"),
        ({"modbus": "127.0.0.1:5020"}, "no passwords"),
        ({"modbus": "127.0.0.1:5020", "modbus_clients": ["0.0.0.0/0"]}, "no passwords"),
    ):
        with pytest.raises(blemish.BlemishError, match=message):
            blemish.watch(model_file, directory, once=True, **{"log": log.with_suffix(".2")} | options)
    assert model_file.read_bytes() == model_bytes


def test_video_frames_get_one_result_and_dropped_frame_is_error(model_file, directory, log):
    video = directory / "belt.avi"
    writer = cv2.VideoWriter(str(video), cv2.VideoWriter.fourcc(*"MJPG"), 10, (256, 256))
    for pixels in generate_surfaces("crack", 6, 1):
        writer.write(pixels[..., ::-1].copy())
    writer.release()
    content = bytearray(video.read_bytes())
    entry = content.rindex(b"idx1") + 8 + 3 * 16  # the fourth index entry
    content[entry + 12 : entry + 16] = bytes(4)  # AVI marks a dropped frame with a length of 0
    chunk = content.index(b"movi") + int.from_bytes(content[entry + 8 : entry + 12], "little")
    length = int.from_bytes(content[chunk + 4 : chunk + 8], "little")
    content[chunk + 4 : chunk + 16] = bytes(4) + b"JUNK" + (length + length % 2 - 8).to_bytes(4, "little")
    video.write_bytes(content)
    assert run_cli("watch", model_file, video, "--log", log).returncode == 1
    blemish.watch(model_file, directory, log=log, once=True, wait=0.1)
    assert wait_for_verdicts(log, 6) == [(f"belt.avi#{n}", "error" if n == 4 else "ng") for n in range(1, 7)]


def test_frozen_or_disconnected_camera_gives_errors(start_station, log):
    frames = SimpleQueue()

    class MjpegHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            while content := frames.get():
                header = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(content)
                self.wfile.write(header + content + b"\r\n")
                time.sleep(0.05)

    first, second, third = (
        cv2.imencode(".jpg", pixels[..., ::-1])[1].tobytes() for pixels in generate_surfaces("crack", 3, 1)
    )
    for content in (first, second, second, third, None):
        frames.put(content)
    with HTTPServer(("127.0.0.1", 0), MjpegHandler) as camera:
        threading.Thread(target=camera.handle_request).start()
        client = start_station(blemish.watch, f"http://user:secret@127.0.0.1:{camera.server_port}/", log=log)
        assert [verdict for _, verdict in wait_for_verdicts(log, 5)] == ["ng", "ng", "error", "ng", "error"]
    assert "frozen" in read_log(log)[2]["reason"]
    assert "secret" not in log.read_text() + client.get("health").text
    assert client.get("health").status_code == 503
