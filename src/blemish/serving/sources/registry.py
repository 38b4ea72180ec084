"""The frame sources of `watch`. The first class that accepts a location is used."""

from collections.abc import Sequence

from blemish.errors import BlemishError
from blemish.serving.sources.base import FrameSource, SourceConfig
from blemish.serving.sources.camera import CameraSource
from blemish.serving.sources.camera_group import CameraGroup
from blemish.serving.sources.directory import DirectorySource
from blemish.serving.sources.gentl import GentlSource
from blemish.serving.sources.video import VideoSource

FRAME_SOURCES: dict[str, type[FrameSource]] = {
    "directory": DirectorySource,
    "video file": VideoSource,
    "camera index or stream URL": CameraSource,
    "gentl:// address": GentlSource,
}


def create_frame_source(config: SourceConfig) -> FrameSource:
    for source_class in FRAME_SOURCES.values():
        if source_class.accepts_location(config.location):
            return source_class(config)
    raise BlemishError(f"The source {config.location} is not one of: {', '.join(FRAME_SOURCES)}.")


def create_camera_group(configs: Sequence[SourceConfig]) -> CameraGroup:
    sources = [create_frame_source(config) for config in configs]
    cameras = [source for source in sources if isinstance(source, CameraSource)]
    if (
        not cameras
        or len(cameras) < len(sources)
        or len({config.location for config in configs}) < len(configs)
    ):
        raise BlemishError(
            "`source` must be one location, or several different cameras. For views from files, "
            "watch their common directory with `views` and `part_pattern`."
        )
    return CameraGroup(cameras)
