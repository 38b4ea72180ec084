"""No test here loads a producer that can reach a network: Viky is the binding's own in-process emulator."""

import math
import threading
import time
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from blemish.errors import BlemishError, ImageError
from blemish.io.gentl.acquisition import BUFFER_COUNT, count_missing_frames
from blemish.io.gentl.address import GentlAddress
from blemish.io.gentl.camera import GentlCamera
from blemish.io.gentl.pixel_formats import PixelFormat
from tests.harness.gentl_emulator import SERIAL_NUMBER, VIKY, encode_pixels, install_emulator

DEPTHS = [(8, ""), (10, ""), (12, ""), (16, ""), (10, "p"), (12, "p"), (10, "Packed"), (12, "Packed")]


def generate_noise(seed):
    return np.random.default_rng(seed).integers(0, 256, (6, 8, 1), np.uint8).repeat(3, 2)


def open_camera(serial_number, producer, query=""):
    return GentlCamera(GentlAddress.from_url(f"gentl://{serial_number}?producer={producer}&{query}"))


def read_frames(camera):
    return closing(camera.read_frames(threading.Event()))


@pytest.fixture
def emulator(monkeypatch):
    monkeypatch.setattr("blemish.io.gentl.camera.RECONNECT_SECONDS", 0.01)
    monkeypatch.setattr("blemish.io.gentl.camera.CONNECTION_CHECK_SECONDS", 0.01)
    return install_emulator(monkeypatch)


@pytest.fixture
def producer(tmp_path, emulator):
    (tmp_path / "c++.cti").touch()
    return tmp_path / "c++.cti"


@pytest.mark.parametrize(("bits", "packing"), DEPTHS)
def test_mono_formats_keep_high_eight_bits(bits, packing):
    pixels = generate_noise(0)
    rows = np.pad(encode_pixels(pixels, "Mono", bits, packing), ((0, 0), (0, 3)))
    decoded = PixelFormat.from_name(f"Mono{bits}{packing}").decode_buffer(rows.tobytes(), 8, 6, padding=3)
    assert np.array_equal(decoded, pixels)


@pytest.mark.parametrize(
    ("layout", "bits", "packing"),
    [
        (f"Bayer{tile}", *depth)
        for tile in ("RG", "GR", "GB", "BG")
        for depth in (DEPTHS[0], DEPTHS[2], DEPTHS[4])
    ]
    + [(layout, 8, "") for layout in ("RGB", "BGR", "RGBa", "BGRa")],
)
def test_color_formats_give_rgb(layout, bits, packing):
    pixels = np.full((6, 8, 3), (200, 90, 30), np.uint8)
    content = encode_pixels(pixels, layout, bits, packing).tobytes()
    assert np.array_equal(
        PixelFormat.from_name(f"{layout}{bits}{packing}").decode_buffer(content, 8, 6), pixels
    )


def test_samples_above_declared_depth_are_refused():
    with pytest.raises(ImageError, match="more than the 10 bits"):
        PixelFormat.from_name("Mono10").decode_buffer(
            encode_pixels(generate_noise(0), "Mono", 12).tobytes(), 8, 6
        )


@given(st.integers(1, 2**16 - 1), st.integers(0, 1000))
def test_missing_frames_are_counted_across_id_wraparound(previous_id, missing_count):
    assert count_missing_frames(previous_id, previous_id + missing_count + 1) == missing_count
    assert count_missing_frames(previous_id, (previous_id + missing_count) % (2**16 - 1) + 1) == missing_count


def test_real_producer_streams_two_cameras_by_serial_number():
    red, blue = (open_camera(number, VIKY, "PixelFormat=RGBa8&Width=120&Height=100") for number in "02")
    with pytest.raises(BlemishError, match="camera 0 cannot be opened"):
        open_camera("0", VIKY)  # access is exclusive
    with read_frames(red) as red_frames, read_frames(blue) as blue_frames:
        red_pixels, blue_pixels = next(red_frames).content, next(blue_frames).content
    assert red_pixels.shape == blue_pixels.shape == (100, 120, 3)
    assert (red_pixels.sum((0, 1)).argmax(), blue_pixels.sum((0, 1)).argmax()) == (0, 2)
    with read_frames(open_camera("0", VIKY, "PixelFormat=Mono8&Width=101&Height=100")) as frames:
        assert next(frames).content.shape == (100, 101, 3)
    with pytest.raises(BlemishError, match=r"not connected \(serial numbers found: 0, 1, 2\)"):
        open_camera("7", VIKY)


def test_file_that_is_no_producer_is_refused():
    with pytest.raises(BlemishError, match="cannot be opened"):
        open_camera("0", __file__)


@pytest.mark.parametrize("pixel_format", ["Mono8", "Mono10", "Mono12", "Mono12p"])
def test_hardware_trigger_delivers_configured_frames(emulator, producer, pixel_format):
    camera = open_camera(SERIAL_NUMBER, producer, f"trigger=line1&exposure=1500.5&PixelFormat={pixel_format}")
    settings = [emulator.get_feature(name) for name in ("ExposureTime", "ExposureAuto", "AcquisitionMode")]
    assert settings == [1500.5, "Off", "Continuous"]
    emulator.scenes.append(generate_noise(1))
    emulator.fire_trigger("Line1")
    with read_frames(camera) as frames:
        assert np.array_equal(next(frames).content, generate_noise(1))
    assert not emulator.is_open
    assert not emulator.is_acquiring


def test_lost_incomplete_and_repeated_frames_are_reported(emulator, producer):
    faults = [None, "lost", "lost", None, "incomplete", None, "truncated", None]
    emulator.scenes += [
        *((generate_noise(seed), fault) for seed, fault in enumerate(faults)),
        generate_noise(7),
    ]
    with read_frames(open_camera(SERIAL_NUMBER, producer)) as frames:
        while emulator.scenes:
            emulator.expose_frame()
        received = [next(frames) for _ in range(7)]
    assert [frame.dropped_count for frame in received] == [0, 2, 0, 0, 0, 0, 0]
    errors = {
        index: str(frame.content)
        for index, frame in enumerate(received)
        if isinstance(frame.content, ImageError)
    }
    assert {index: error.split(":")[0] for index, error in errors.items()} == {
        2: "the frame is incomplete",
        4: "the frame is incomplete",
        6: "the camera is frozen",
    }
    assert [bool(frame.fault) for frame in received] == [False] * 6 + [True]


def test_queued_frames_predate_later_trigger_and_overflow_is_counted(emulator, producer):
    emulator.scenes += map(generate_noise, range(BUFFER_COUNT + 4))
    with read_frames(open_camera(SERIAL_NUMBER, producer, "trigger=Line1")) as frames:
        for _ in range(BUFFER_COUNT + 3):
            emulator.fire_trigger("Line1")
        time.sleep(0.05)
        trigger_time = time.monotonic()
        assert all(next(frames).timestamp < trigger_time for _ in range(BUFFER_COUNT))
        emulator.fire_trigger("Line1")
        assert next(frames).dropped_count == 3


def test_software_trigger_exposes_once_and_lost_frame_is_error(emulator, producer, monkeypatch):
    monkeypatch.setattr("blemish.io.gentl.camera.TIMEOUT_SECONDS", 0.05)
    camera = open_camera(SERIAL_NUMBER, producer, "trigger=software")
    emulator.scenes += [generate_noise(0), generate_noise(1), (generate_noise(2), "lost"), generate_noise(3)]
    emulator.expose_frame()
    triggers = ["first"]
    camera.get_trigger = lambda: triggers[-1]
    with read_frames(camera) as frames:
        assert next(frames).timestamp == -math.inf  # no trigger requested it
        trigger_time = time.monotonic()
        frame = next(frames)
        assert np.array_equal(frame.content, generate_noise(1))
        assert frame.timestamp >= trigger_time
        triggers.append("second")
        assert "no frame arrived within 0.05 s" in str(next(frames).content)
        triggers.append("third")
        assert np.array_equal(next(frames).content, generate_noise(3))


def test_idle_camera_is_reconnected_and_reconfigured(emulator, producer):
    camera = open_camera(SERIAL_NUMBER, producer, "trigger=Line1&exposure=800")
    emulator.scenes.append(generate_noise(0))
    camera.on_reconnect = lambda: emulator.fire_trigger("Line1")
    with read_frames(camera) as frames:
        emulator.is_connected = False
        frame = next(frames)
        assert isinstance(frame.content, ImageError)
        assert frame.fault.startswith(f"camera {SERIAL_NUMBER}: the connection failed")
        threading.Timer(0.1, emulator.restore_power).start()
        assert np.array_equal(next(frames).content, generate_noise(0))
    assert emulator.get_feature("ExposureTime") == 800


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("exposure=5", "ExposureTime cannot be 5: it takes 20 to 100000"),
        ("exposure=nan", "exposure must be above 0"),
        ("exposure=1&exposure=2", "one value for the parameter 'exposure'"),
        ("trigger=Line9", "TriggerSource cannot be Line9: it takes Line2, Line1, Software"),
        ("PixelFormat=YUV422_8", "pixel format YUV422_8 is not supported"),
        ("Gian=3", "no writable feature Gian"),
        ("exposur=3", "cannot set 'exposur'"),
        ("TriggerMode=On", "cannot set 'TriggerMode'"),
    ],
)
def test_invalid_setting_is_refused_and_camera_is_released(emulator, producer, query, message):
    with pytest.raises(BlemishError, match=message):
        open_camera(SERIAL_NUMBER, producer, query)
    assert not emulator.is_open


@pytest.mark.parametrize(
    "address", ["gentl://1", "gentl://1?producer=missing.cti", "gentl://?producer=a.cti"]
)
def test_address_requires_serial_number_and_producer(address):
    with pytest.raises(BlemishError, match=r"producer=FILE|no serial number"):
        GentlAddress.from_url(address)
