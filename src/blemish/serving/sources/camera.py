"""A live camera as a frame source."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Protocol

from blemish.errors import BlemishError, ImageError
from blemish.io.camera import CAMERA_ADDRESS, Camera, CameraFrame
from blemish.io.images import Frame
from blemish.io.video import create_dropped_frames_error
from blemish.serving.recipes import RecipeSpec
from blemish.serving.request import InspectionRequest
from blemish.serving.sources.base import FrameSource, SourceConfig
from blemish.serving.station import RecordFuture, Station


class FrameReader(Protocol):
    name: str

    def read_frames(self, stop: threading.Event) -> Iterator[CameraFrame]: ...


class CameraSource(FrameSource):
    """Submits each `every`-th frame or, with a PLC, the first frame that arrives after each trigger."""

    def __init__(self, config: SourceConfig) -> None:
        if config.once or config.part_pattern:
            raise BlemishError("`once` and `part_pattern` apply only to files, not to a camera.")
        self._config = config

    @staticmethod
    def accepts_location(location: str) -> bool:
        return CAMERA_ADDRESS.fullmatch(location) is not None

    def check_recipes(self, specs: Sequence[RecipeSpec]) -> None:
        check_camera_count(specs, 1)

    def start(self) -> None:
        self._camera = self.open_camera()

    def open_camera(self) -> FrameReader:
        return Camera(self._config.location)

    def run(self, station: Station, stop: threading.Event) -> None:
        in_flight: deque[RecordFuture] = deque()
        answered_trigger = None
        dropped_count = 0
        for index, captured in enumerate(self._camera.read_frames(stop)):
            station.alarms.set_alarm("source", captured.fault)
            frame = Frame(f"{self._camera.name}#{index + 1}", captured.content)
            if station.handshake:
                trigger = station.handshake.get_armed_trigger()
                if trigger and trigger is not answered_trigger and captured.timestamp >= trigger.armed_time:
                    answered_trigger = trigger
                    station.submit_request(InspectionRequest.from_frame(frame))
                continue
            dropped_count += captured.dropped_count
            if index % self._config.every and not isinstance(frame.content, ImageError):
                continue
            while in_flight and in_flight[0].done():
                in_flight.popleft()
            if len(in_flight) >= station.max_in_flight:
                dropped_count += 1
                continue
            self._report_dropped_frames(station, dropped_count)
            dropped_count = 0
            in_flight.append(station.submit_request(InspectionRequest.from_frame(frame)))
        self._report_dropped_frames(station, dropped_count)

    def _report_dropped_frames(self, station: Station, count: int) -> None:
        if count:
            reason = str(create_dropped_frames_error(count))
            station.submit_request(InspectionRequest.from_error(self._camera.name, reason))


def check_camera_count(specs: Sequence[RecipeSpec], camera_count: int) -> None:
    for spec in specs:
        if (spec.view_count or 1) > camera_count:
            raise BlemishError(
                f"The recipe {spec.name!r} has {spec.view_count} views: give a camera for each in `source`."
            )
