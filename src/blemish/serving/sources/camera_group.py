"""Several cameras as one frame source: each gives one view of the part that the PLC triggers."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import cast

from blemish.errors import BlemishError
from blemish.serving.monitoring.alarms import Alarms
from blemish.serving.plc.handshake import Handshake, Trigger
from blemish.serving.recipes import RecipeSpec
from blemish.serving.request import InspectionRequest
from blemish.serving.sources.camera import CameraSource, check_camera_count
from blemish.serving.station import RecordFuture, Station

POLL_SECONDS = 0.02


class CameraGroup:
    """Camera N gives view N. A recipe with fewer views than cameras uses the first ones."""

    is_polling = False

    def __init__(self, cameras: Sequence[CameraSource]) -> None:
        self._cameras = cameras

    def check_recipes(self, specs: Sequence[RecipeSpec]) -> None:
        check_camera_count(specs, len(self._cameras))

    def start(self) -> None:
        for camera in self._cameras:
            camera.start()

    def run(self, station: Station, stop: threading.Event) -> None:
        if station.handshake is None:
            raise BlemishError("Several cameras require a PLC, whose trigger selects the frames of one part.")
        collector = _ViewCollector(station, station.handshake)
        camera_stop = threading.Event()
        with ThreadPoolExecutor(len(self._cameras), "camera") as executor:
            futures = []
            for view, camera in enumerate(self._cameras, 1):
                alarms = station.alarms.with_scope(f"camera {view}")
                view_input = _ViewInput(collector, view, alarms, station.handshake, station.max_in_flight)
                futures.append(executor.submit(camera.run, cast("Station", view_input), camera_stop))
            try:
                while not stop.is_set() and not wait(futures, POLL_SECONDS, FIRST_COMPLETED).done:
                    collector.submit_if_overdue()
            finally:
                camera_stop.set()
        for future in futures:
            future.result()


class _ViewCollector:
    """Collects one image per view for the open trigger. Thread-safe."""

    def __init__(self, station: Station, handshake: Handshake) -> None:
        self._station = station
        self._handshake = handshake
        self._lock = threading.Lock()
        self._trigger: Trigger | None = None
        self._requests: dict[int, InspectionRequest] = {}
        self._is_submitted = False

    def add_view(self, view: int, request: InspectionRequest) -> None:
        if request.is_error_report:
            self._station.submit_request(request)
            return
        with self._lock:
            trigger = self._handshake.find_trigger(request)
            if trigger is None:  # it was aborted, which has its own result
                return
            if trigger is not self._trigger:
                self._trigger, self._requests, self._is_submitted = trigger, {}, False
            view_count = self._station.recipes[trigger.recipe or ""].view_count or 1
            if not self._is_submitted and view <= view_count:
                self._requests.setdefault(view, replace(request, view=str(view)))
                if len(self._requests) == view_count:
                    self._submit_part()

    def submit_if_overdue(self) -> None:
        with self._lock:
            trigger = self._handshake.get_armed_trigger()
            is_waiting = trigger is self._trigger and self._requests
            if trigger and is_waiting and time.monotonic() >= trigger.view_deadline:
                self._submit_part()

    def _submit_part(self) -> None:
        self._station.submit_part(list(self._requests.values()))
        self._is_submitted = True
        self._requests = {}


@dataclass(frozen=True)
class _ViewInput:
    """The members of `Station` that a camera uses. Its requests go to `collector`."""

    collector: _ViewCollector
    view: int
    alarms: Alarms
    handshake: Handshake
    max_in_flight: int

    def submit_request(self, request: InspectionRequest) -> RecordFuture:
        self.collector.add_view(self.view, request)
        future: RecordFuture = Future()
        future.set_result(None)
        return future
