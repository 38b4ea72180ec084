"""A video file as a frame source."""

import threading
from pathlib import Path

from blemish.errors import BlemishError
from blemish.io.listing import get_suffix
from blemish.io.video import VIDEO_SUFFIXES
from blemish.outputs.sink import format_timestamp
from blemish.serving.sources.base import FrameSource, SourceConfig
from blemish.serving.sources.files import FileSubmitter, reject_frame_skipping
from blemish.serving.sources.part_pattern import PartPattern
from blemish.serving.station import Station


class VideoSource(FrameSource):
    def __init__(self, config: SourceConfig) -> None:
        reject_frame_skipping(config)
        if config.outputs.has_plc:
            raise BlemishError("`modbus` and `opcua` require a directory or a camera: a video is not live.")
        self._path = Path(config.location).resolve()
        self._part_pattern = (
            PartPattern(config.part_pattern, self._path.parent) if config.part_pattern else None
        )

    @staticmethod
    def accepts_location(location: str) -> bool:
        path = Path(location).resolve()
        return path.is_file() and get_suffix(path) in VIDEO_SUFFIXES

    def run(self, station: Station, stop: threading.Event) -> None:
        file_time = format_timestamp(self._path.stat().st_mtime)
        FileSubmitter(station, self._part_pattern).submit_video(str(self._path), file_time, stop)
