"""Retains `ng` and `review` images in a directory, and evicts the oldest at a size limit."""

import os
import re
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from blemish.errors import BlemishError
from blemish.io.decoding import detect_image_suffix
from blemish.io.files import atomic_write
from blemish.io.images import Frame
from blemish.io.transforms import to_rgb
from blemish.outputs.sink import ResultRecord
from blemish.serving.monitoring.alarms import Alarms
from blemish.serving.parts import FLAGGED_VERDICTS
from blemish.structures.result import Verdict

# TIME-ID.VERDICT.EXT or TIME-ID-VIEW.VERDICT.EXT, which sort by time. Other files are never deleted.
RETAINED_NAME_PATTERN = re.compile(r"\d{8}T\d{12}-(?P<id>[0-9a-f]{32})(-(?P<view>\d+))?\.(ng|review)\.\w+")
UNKNOWN_SUFFIX = ".bin"
DISK_BLOCK_BYTES = 4096


class RetainedFile(NamedTuple):
    name: str
    disk_bytes: int


class ImageRetentionSink:
    """A `ResultSink` that raises the `keep` alarm when an image cannot be stored."""

    def __init__(self, directory: Path, max_bytes: int, alarms: Alarms) -> None:
        self.directory = directory
        self.max_bytes = max_bytes
        self._alarms = alarms
        directory.mkdir(parents=True, exist_ok=True)
        for partial_file in directory.glob(".blemish-*.partial"):
            with suppress(PermissionError):
                partial_file.unlink()
        names = sorted(filter(RETAINED_NAME_PATTERN.fullmatch, os.listdir(directory)))
        self._files = deque(
            RetainedFile(name, round_up_to_block((directory / name).stat().st_size)) for name in names
        )
        self._total_bytes = sum(file.disk_bytes for file in self._files)
        self._names_by_key = {_get_key(name): name for name in names}

    def find_image(self, result_id: str, view: int) -> Path | None:
        """Return the retained file of a view. `view` 0 is the only file of a part."""
        name = self._names_by_key.get(f"{result_id}-{view}")
        return self.directory / name if name and (self.directory / name).exists() else None

    def list_files_after(self, name: str) -> list[Path]:
        """Return the retained files that are newer than the one called `name`, oldest first."""
        return [self.directory / file.name for file in self._files.copy() if file.name > name]

    def write(self, record: ResultRecord) -> None:
        """Retain each view whose own verdict is `ng` or `review`."""
        stem = re.sub(r"[-:.]|\+.*", "", record.time) + f"-{record.id}"
        if not record.view_images:
            self._retain_frame(record.frame, stem, record.result.verdict)
        for number, image in record.view_images.items():
            verdicts = (view.verdict for view in record.result.views if view.view == number)
            worst_verdict = max(verdicts, key=lambda verdict: verdict.severity)
            self._retain_frame(image.frame, f"{stem}-{number:02}", worst_verdict)

    def _retain_frame(self, frame: Frame | None, stem: str, verdict: Verdict) -> None:
        if verdict not in FLAGGED_VERDICTS or frame is None:
            return
        content = encode_frame(frame)
        name = f"{stem}.{verdict}{detect_image_suffix(content) or UNKNOWN_SUFFIX}"
        disk_bytes = round_up_to_block(len(content))
        try:
            self._evict_files(disk_bytes)
            with atomic_write(self.directory / name) as file:
                file.write(content)
        except (OSError, BlemishError) as error:
            cause = getattr(error.__cause__ or error, "strerror", error)
            self._alarms.set_alarm("keep", f"Images cannot be stored in {self.directory}: {cause}")
            return
        self._files.append(RetainedFile(name, disk_bytes))
        self._names_by_key[_get_key(name)] = name
        self._total_bytes += disk_bytes
        self._alarms.set_alarm("keep", None)

    def _evict_files(self, required_bytes: int) -> None:
        """Delete the oldest files until `required_bytes` fit within `max_bytes`."""
        if required_bytes > self.max_bytes:
            raise BlemishError(f"one image is larger than `keep_mb` ({self.max_bytes / 1e6:g} MB).")
        index = 0
        while self._total_bytes + required_bytes > self.max_bytes:
            if index == len(self._files):
                raise BlemishError("the files that fill `keep_mb` cannot be deleted.")
            file = self._files[index]
            try:
                (self.directory / file.name).unlink(missing_ok=True)
            except PermissionError:
                # Windows cannot delete a file that is open in another program. The next eviction retries.
                index += 1
            else:
                del self._files[index]
                self._names_by_key.pop(_get_key(file.name), None)
                self._total_bytes -= file.disk_bytes


def encode_frame(frame: Frame) -> bytes:
    """Return the bytes of an encoded frame, or a PNG of its pixels."""
    if isinstance(frame.content, np.ndarray):
        return cv2.imencode(".png", to_rgb(frame.content)[..., ::-1])[1].tobytes()
    assert isinstance(frame.content, bytes)
    return frame.content


def _get_key(name: str) -> str:
    match = RETAINED_NAME_PATTERN.fullmatch(name)
    assert match is not None
    return f"{match['id']}-{int(match['view'] or 0)}"


def round_up_to_block(byte_count: int) -> int:
    return -(-byte_count // DISK_BLOCK_BYTES) * DISK_BLOCK_BYTES
