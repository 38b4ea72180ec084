"""Reads a GenTL camera, reconnects to it, and replaces every untrustworthy frame with an error."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress

import numpy as np

from blemish.errors import BlemishError, ImageError
from blemish.io.camera import RECONNECT_SECONDS, TIMEOUT_SECONDS, CameraFrame
from blemish.io.gentl.acquisition import open_acquisition
from blemish.io.gentl.address import GentlAddress
from blemish.io.gentl.transport import GENICAM_ERRORS

POLL_SECONDS = 0.002
MAX_POLL_GAP_SECONDS = 0.02  # after a longer gap, a frame may have waited in the queue
CONNECTION_CHECK_SECONDS = 1
CAMERA_ERRORS = (ImageError, OSError, *GENICAM_ERRORS)


class GentlCamera:
    """A live source with the interface of `blemish.io.camera.Camera`.

    Attributes
    ----------
    name : str
    get_trigger : callable
        With a software trigger, one frame is exposed for each new object, other than None, that it returns.
    on_reconnect : callable
        Called when a fault has ended. A triggered camera may have no frame with which to report that.

    Raises
    ------
    BlemishError
        If the first connection fails.
    """

    def __init__(self, address: GentlAddress) -> None:
        self.name = f"camera {address.serial_number}"
        self.get_trigger: Callable[[], object] = lambda: None
        self.on_reconnect: Callable[[], object] = lambda: None
        self._address = address
        self._timeout = TIMEOUT_SECONDS + (address.exposure or 0) / 1e6
        self._last_trigger: object = None
        self._stack = ExitStack()
        try:
            self._open_device()
        except CAMERA_ERRORS as error:
            raise BlemishError(f"{self.name} cannot be opened: {error}.") from error

    def read_frames(self, stop: threading.Event) -> Iterator[CameraFrame]:
        """Yield frames until `stop` is set, then close the camera."""
        with self._stack:
            while not stop.is_set():
                try:
                    yield from self._read_until_failure(stop)
                except CAMERA_ERRORS as error:
                    cause = str(error) if isinstance(error, ImageError) else f"the connection failed: {error}"
                    self._stack.close()
                    yield CameraFrame(ImageError(cause), time.monotonic(), fault=f"{self.name}: {cause}.")
                    self._reopen_device(stop)

    def _open_device(self) -> None:
        self._empty_time = time.monotonic()  # when the queue was last known to be empty
        self._acquisition = self._stack.enter_context(open_acquisition(self._address))

    def _reopen_device(self, stop: threading.Event) -> None:
        while not stop.wait(RECONNECT_SECONDS):
            with suppress(*CAMERA_ERRORS):
                self._open_device()
                if self._address.trigger:
                    self.on_reconnect()
                return

    def _read_until_failure(self, stop: threading.Event) -> Iterator[CameraFrame]:
        is_free_running = self._address.trigger is None
        check_time = time.monotonic()
        # The next frame is exposed after `start_time`, and is overdue after `deadline`.
        start_time = -math.inf
        deadline = check_time + self._timeout if is_free_running else math.inf
        previous_pixels: np.ndarray = np.empty(0)
        while not stop.is_set():
            now = time.monotonic()
            frame = self._acquisition.poll_frame()
            if frame is None:
                self._empty_time = now
                if now > deadline:
                    raise ImageError(f"no frame arrived within {self._timeout:g} s")
                if now > check_time + CONNECTION_CHECK_SECONDS:
                    check_time = now
                    self._acquisition.check_connection()
                if self._address.has_software_trigger and deadline == math.inf and self._has_new_trigger():
                    start_time = time.monotonic()
                    deadline = start_time + self._timeout
                    self._acquisition.execute_trigger()
                time.sleep(POLL_SECONDS)  # waiting in the producer would hold the GIL
                continue

            receive_time = min(now, self._empty_time + MAX_POLL_GAP_SECONDS)
            timestamp = start_time if is_free_running or self._address.has_software_trigger else receive_time
            start_time, deadline = (
                (receive_time, now + self._timeout) if is_free_running else (-math.inf, math.inf)
            )
            content, fault = frame.content, None
            if isinstance(content, np.ndarray):
                is_frozen = np.array_equal(content[:1], previous_pixels[:1]) and np.array_equal(
                    content, previous_pixels
                )
                previous_pixels = content
                if is_frozen:  # sensor noise makes frames differ
                    content = ImageError("the camera is frozen: it repeats its last frame")
                    # A fault stops the PLC's triggers, so a triggered camera could never clear it.
                    fault = f"{self.name}: {content}." if is_free_running else None
            yield CameraFrame(content, timestamp, frame.dropped_count, fault)

    def _has_new_trigger(self) -> bool:
        trigger = self.get_trigger()
        if trigger is None or trigger is self._last_trigger:
            return False
        self._last_trigger = trigger
        return True
