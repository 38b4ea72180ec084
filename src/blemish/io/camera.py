"""Reads a USB camera or a network stream, and replaces every untrustworthy frame with an error."""

import math
import re
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median_low

import cv2
import numpy as np

from blemish.errors import BlemishError, ImageError
from blemish.io.rtsp import RtspRelay
from blemish.io.video import MIN_GAP_INTERVALS

CAMERA_ADDRESS = re.compile(r"\d{1,2}|/dev/video\d+|(rtsps?|https?)://.+", re.IGNORECASE)
TIMEOUT_SECONDS = 5
RECONNECT_SECONDS = 1
MAX_LAG_SECONDS = 5
MAX_KEY_FRAME_WAIT_SECONDS = 20  # a stream with intra refresh has no key frames, and recovers by reconnecting
MAX_CLOCK_DRIFT = 0.002  # of the camera's clock against the host's
PREDICTED_FRAME_TYPES = frozenset(map(ord, "PBS"))


@dataclass(frozen=True)
class CameraFrame:
    """One frame of a live source.

    Attributes
    ----------
    content : ndarray of shape (H, W, 3) or ImageError
        RGB pixels, or the reason why the frame must not be inspected.
    timestamp : float
        `time.monotonic` at which the frame reached the host, before buffering and decoding; ``-inf`` while
        that is unknown. Only a frame with a `timestamp` after a trigger may answer it.
    dropped_count : int
        Frames missing directly before this one.
    fault : str or None
        A lasting fault of the camera, for an alarm.
    """

    content: np.ndarray | ImageError
    timestamp: float
    dropped_count: int = 0
    fault: str | None = None


class Camera:
    """A live source that reconnects after a failure.

    Parameters
    ----------
    address : str
        A match of `CAMERA_ADDRESS`: a device number, ``/dev/videoN`` or a stream URL.

    Attributes
    ----------
    name : str
        `address` without credentials and query, for results and logs.

    Raises
    ------
    BlemishError
        If the first connection fails.
    """

    def __init__(self, address: str) -> None:
        self._address = address
        self.name = re.sub(r"(?<=//).*@|\?.*", "", address) if "://" in address else f"camera {address}"
        self._connection = _open_connection(address)
        if self._connection is None:
            raise BlemishError(f"{self.name} cannot be opened.")

    def read_frames(self, stop: threading.Event) -> Iterator[CameraFrame]:
        """Yield frames until `stop` is set, then close the camera."""
        try:
            while not stop.is_set():
                if self._connection is None:
                    if not stop.wait(RECONNECT_SECONDS):
                        self._connection = _open_connection(self._address)
                    continue
                try:
                    frame = self._connection.read_frame()
                except ImageError as error:
                    self.close()
                    frame = CameraFrame(error, time.monotonic(), fault=f"{self.name}: {error}.")
                yield frame
        finally:
            self.close()

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None


class StreamClock:
    """Derives dropped frames and arrival times from presentation timestamps (PTS), in seconds."""

    def __init__(self, frame_rate: float) -> None:
        # Recent intervals outweigh `frame_rate`, which streams often state wrongly.
        self._intervals = deque([1 / frame_rate] if frame_rate > 0 else [], maxlen=9)
        self._pts = math.nan
        self._read_time = math.nan
        self._offset = math.inf  # the minimum of read time minus PTS

    @property
    def frame_interval(self) -> float:
        return median_low(self._intervals) if self._intervals else 0.0

    def add_frame(self, pts: float, read_time: float) -> int:
        """Record a decoded frame, and return the number of frames dropped before it."""
        interval = pts - self._pts
        elapsed = read_time - self._read_time
        self._pts = pts
        self._read_time = read_time
        if not interval > 0:
            self._offset = math.inf
            return 0
        # The frames buffered while connecting are read faster than real time, and their age is unknown.
        if self._offset < math.inf or elapsed >= interval / 2:
            self._offset = min(self._offset + MAX_CLOCK_DRIFT * interval, read_time - pts)
        expected = self.frame_interval or interval
        if len(self._intervals) > 1 and math.isclose(interval, self._intervals[-1], rel_tol=0.2):
            expected = interval  # two equal intervals in a row are a new frame rate
        self._intervals.append(interval)
        return round(interval / expected) - 1 if interval >= MIN_GAP_INTERVALS * expected else 0

    def estimate_receive_time(self) -> float:
        """Return when the latest frame arrived. FFmpeg's parser delays each frame by one interval."""
        return self._offset + self._pts - self.frame_interval if self._offset < math.inf else -math.inf


class _Connection:
    """One open capture, and the validity of its decoder's state."""

    def __init__(self, capture: cv2.VideoCapture, address: str, relay: RtspRelay | None) -> None:
        self._capture = capture
        self._is_rtsp = address.lower().startswith("rtsp")
        self._relay = relay
        self._clock = StreamClock(capture.get(cv2.CAP_PROP_FPS))
        self._last_loss_time = -math.inf
        self._invalid_since: float | None = None
        self._key_frame: np.ndarray = np.empty(0)
        self._is_frozen = False

    def read_frame(self) -> CameraFrame:
        """Return the next frame, or raise ImageError if the connection must be reopened."""
        has_frame, pixels = self._capture.read()
        now = time.monotonic()
        if not has_frame:
            raise ImageError("the camera gives no frames")
        dropped_count = self._clock.add_frame(self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, now)
        # Other sources have no real-time PTS: FFmpeg numbers HTTP MJPEG frames at a fixed 25 fps.
        timestamp = self._clock.estimate_receive_time() if self._is_rtsp else now
        if -math.inf < timestamp < now - MAX_LAG_SECONDS:
            raise ImageError(f"decoding lags the stream by more than {MAX_LAG_SECONDS} s")
        is_key_frame = self._capture.get(cv2.CAP_PROP_FRAME_TYPE) not in PREDICTED_FRAME_TYPES

        if self._relay is not None and self._relay.last_loss_time > self._last_loss_time:
            self._last_loss_time = self._relay.last_loss_time
            self._invalid_since = self._invalid_since or now
        elif dropped_count and not is_key_frame:  # its reference frame may be among the dropped ones
            self._invalid_since = self._invalid_since or now
        # The relay runs ahead of the decoder, so a key frame counts only if it arrived after the loss.
        # The margin of one interval covers the decoding time that `timestamp` includes.
        if is_key_frame and timestamp - self._clock.frame_interval >= self._last_loss_time:
            self._invalid_since = None
        if self._invalid_since is not None:
            if now - self._invalid_since > MAX_KEY_FRAME_WAIT_SECONDS:
                raise ImageError(f"no intact key frame arrived within {MAX_KEY_FRAME_WAIT_SECONDS} s")
            error = ImageError("stream data was lost: frames are invalid until the next key frame")
            return CameraFrame(error, now, dropped_count)

        # Sensor noise makes key frames differ. Predicted frames of a static scene can be exact copies.
        if is_key_frame:
            self._is_frozen = np.array_equal(pixels, self._key_frame)
            self._key_frame = pixels
        if self._is_frozen:
            error = ImageError("the camera is frozen: it repeats its last frame")
            return CameraFrame(error, now, dropped_count, "The camera is frozen: it repeats one frame.")
        return CameraFrame(pixels[..., ::-1], timestamp, dropped_count)

    def close(self) -> None:
        self._capture.release()
        if self._relay is not None:
            self._relay.close()


def _open_connection(address: str) -> _Connection | None:
    relay = None
    if address.lower().startswith("rtsp://"):
        try:
            relay = RtspRelay(address, TIMEOUT_SECONDS)
        except OSError, ValueError:
            return None
    if "://" in address:
        properties = {
            cv2.CAP_PROP_OPEN_TIMEOUT_MSEC: TIMEOUT_SECONDS * 1000,
            cv2.CAP_PROP_READ_TIMEOUT_MSEC: TIMEOUT_SECONDS * 1000,
            cv2.CAP_PROP_N_THREADS: 1,  # each further decoder thread delays the output by one frame
        }
        parameters = [value for pair in properties.items() for value in pair]
        capture = cv2.VideoCapture(relay.url if relay else address, cv2.CAP_FFMPEG, parameters)
    else:
        capture = cv2.VideoCapture(int(address.removeprefix("/dev/video")))
    connection = _Connection(capture, address, relay)
    if capture.isOpened():
        return connection
    connection.close()
    return None
