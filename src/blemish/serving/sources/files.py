"""Submits images from files to a station. Shared by the directory and video sources."""

import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from blemish.errors import BlemishError, ImageError
from blemish.io.images import Frame
from blemish.io.video import read_video
from blemish.serving.request import InspectionRequest, compute_image_hash
from blemish.serving.sources.base import SourceConfig
from blemish.serving.sources.part_pattern import PartPattern
from blemish.serving.station import RecordFuture, Station


class FileSubmitter:
    """Extracts part ids, skips logged video frames and applies backpressure."""

    def __init__(self, station: Station, part_pattern: PartPattern | None) -> None:
        assert station.log is not None
        self.index = station.log.index
        self._station = station
        self._part_pattern = part_pattern
        self._in_flight: deque[RecordFuture] = deque()

    def create_request(self, frame: Frame, file_time: str, received_time: float) -> InspectionRequest:
        """Build the request for `frame`. It results in `error` if `part_pattern` finds no part id."""
        request = InspectionRequest(frame, compute_image_hash(frame.content), None, file_time, received_time)
        if self._part_pattern is None:
            return request
        if identity := self._part_pattern.parse_path(str(frame.name)):
            return replace(request, **identity._asdict())
        reason = f"`part_pattern` does not match the file name (pattern: {self._part_pattern.pattern})"
        # A part id keeps the file from answering the PLC trigger of another part.
        return replace(request, frame=Frame(frame.name, ImageError(reason)), part_id=request.file_stem)

    def submit_part(self, requests: Sequence[InspectionRequest]) -> RecordFuture:
        """Submit the images of a part, blocking while `max_in_flight` parts are unfinished."""
        if len(self._in_flight) >= self._station.max_in_flight:
            self._in_flight.popleft().result()
        self._in_flight.append(self._station.submit_part(requests))
        return self._in_flight[-1]

    def submit_video(self, path: str, file_time: str, stop: threading.Event, is_moved: bool = False) -> bool:
        """Submit the frames that have no result. Return whether all frames are now logged.

        With `is_moved`, frames that are logged under another file name are skipped too.
        """
        futures: deque[RecordFuture] = deque()
        for frame in read_video(path):
            request = self.create_request(frame, file_time, time.monotonic())
            has_result = self.index.has_result(str(frame.name), request.image_hash, file_time)
            if not has_result and not (is_moved and self.index.has_image_hash(request.image_hash, file_time)):
                futures.append(self.submit_part([request]))
            while futures and futures[0].done():
                if not is_logged(futures.popleft()):
                    return False
            if stop.is_set():
                return False
        return all(map(is_logged, futures))


def is_logged(future: RecordFuture) -> bool:
    """Wait for `future`, and return whether its result is in the log."""
    record = future.result()
    return record is not None and record.is_durable


def reject_frame_skipping(config: SourceConfig) -> None:
    if config.every != 1:
        raise BlemishError("`every` applies only to cameras: every file and video frame gets a result.")
