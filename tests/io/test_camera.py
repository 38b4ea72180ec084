import math
import socket
import threading
from functools import cache

import cv2
import numpy as np
import pytest
from rtsp_server import FRAME_RATE, encode_h264, packetize_nal_unit, serve_rtsp

from blemish.errors import BlemishError, ImageError
from blemish.io.camera import Camera, StreamClock

KEY_FRAME_INTERVAL = 20
FRAME_COUNT = 80
SCENE_CHANGE = 47


def draw_scene(seed):
    texture = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=(128, 128)), (0, 0), 1.5)
    return 128 + 30 * texture / texture.std()


SCENES = [draw_scene(0), draw_scene(1)]


@cache
def encode_stream():
    """A static scene with sensor noise, which is replaced at frame SCENE_CHANGE."""
    rng = np.random.default_rng(0)
    frames = [SCENES[index >= SCENE_CHANGE] + rng.normal(0, 1, (128, 128)) for index in range(FRAME_COUNT)]
    return encode_h264([frame.clip(0, 255).astype(np.uint8) for frame in frames], KEY_FRAME_INTERVAL)


def read_stream(server):
    frames = []
    for frame in Camera(server.url).read_frames(threading.Event()):
        if "no frames" in (frame.fault or ""):
            return frames
        frames.append(frame)


def classify_frames(frames):
    """One character a frame: the index of its scene, E for an error, ? for corrupt pixels."""

    def classify_frame(frame):
        if isinstance(frame.content, ImageError):
            return "E"
        errors = [np.abs(frame.content[..., 1] - scene).mean() for scene in SCENES]
        return str(np.argmin(errors)) if min(errors) < 9 else "?"

    return "".join(map(classify_frame, frames))


@pytest.mark.parametrize("transport", ["tcp", "udp"])
def test_static_h264_scene_is_not_frozen(transport):
    with serve_rtsp(encode_stream(), transport=transport) as server:
        frames = read_stream(server)
    assert classify_frames(frames)[:75] == "0" * SCENE_CHANGE + "1" * (75 - SCENE_CHANGE)
    assert sum(np.array_equal(frames[i].content, frames[i + 1].content) for i in range(40)) > 10
    assert not any(frame.dropped_count or frame.fault for frame in frames)


@pytest.mark.parametrize(
    "options",
    [
        {"dropped_packet": (SCENE_CHANGE, 0)},
        {"dropped_packet": (SCENE_CHANGE, 1)},
        {"dropped_packet": (SCENE_CHANGE, 1), "transport": "udp"},
        {"dropped_packet": (2 * KEY_FRAME_INTERVAL, 3)},
        {"skipped_frame": SCENE_CHANGE},
    ],
    ids=["first-fragment", "middle-fragment", "udp", "key-frame", "no-sequence-gap"],
)
def test_data_loss_gives_errors_until_next_key_frame(options):
    assert len(packetize_nal_unit(encode_stream()[SCENE_CHANGE][-1])) > 2
    with serve_rtsp(encode_stream(), **options) as server:
        sequence = classify_frames(read_stream(server))
    before, _, after = sequence.partition("E")
    assert set(before) <= {"0"}
    assert len(before) <= SCENE_CHANGE
    assert set(after.lstrip("E")) == {"1"}
    assert len(after.lstrip("E")) <= FRAME_COUNT - 3 * KEY_FRAME_INTERVAL


def test_repeated_key_frame_is_frozen():
    access_units = encode_h264([SCENES[0].astype(np.uint8)] * 50, KEY_FRAME_INTERVAL, quality="-qp 24")
    with serve_rtsp(access_units) as server:
        frames = read_stream(server)
    assert classify_frames(frames)[:45] == "0" * KEY_FRAME_INTERVAL + "E" * 25
    assert "frozen" in frames[KEY_FRAME_INTERVAL].fault


def test_decoder_uses_one_thread(monkeypatch):
    captures = []
    open_capture = cv2.VideoCapture

    def record_capture(*arguments):
        captures.append(open_capture(*arguments))
        return captures[-1]

    monkeypatch.setattr(cv2, "VideoCapture", record_capture)
    with serve_rtsp(encode_stream()) as server:
        camera = Camera(server.url)
        assert captures[0].get(cv2.CAP_PROP_N_THREADS) == 1
        camera.close()


def test_receive_time_excludes_buffering():
    clock = StreamClock(FRAME_RATE)
    interval = 1 / FRAME_RATE
    for index in range(100):
        receive_time = 500 + index * interval
        # Frames up to 20 wait for the connection to open, and frames 50 to 70 for a stalled reader.
        last_buffered = 20 if index <= 20 else 70 if 50 <= index <= 70 else index
        assert clock.add_frame(index * interval, 500 + (last_buffered + 1) * interval) == 0
        expected = -math.inf if index <= 20 else pytest.approx(receive_time, abs=0.005)
        assert clock.estimate_receive_time() == expected


def test_frame_rate_change_counts_as_one_gap():
    clock = StreamClock(30)
    timestamps = np.cumsum([1 / 30] * 10 + [1 / 10] * 10)
    assert [clock.add_frame(pts, pts) for pts in timestamps] == [0] * 10 + [2] + [0] * 9


def test_connection_error_hides_credentials():
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed_port.getsockname()[1]}"
        with pytest.raises(BlemishError, match=f"^rtsp://{host}/ cannot be opened"):
            Camera(f"rtsp://user:secret@{host}/?key=secret")
