"""Writes results to a directory of Parquet files, from which a later run can resume."""

import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from blemish.errors import BlemishError
from blemish.io.file_signature import EMPTY_SIGNATURE, get_file_signature
from blemish.io.files import atomic_write
from blemish.io.images import ImageSource, get_source_name
from blemish.io.listing import get_suffix, is_ignored_file
from blemish.io.video import VIDEO_SUFFIXES
from blemish.outputs.sink import ResultRecord
from blemish.structures.result import build_arrow_schema

SCHEMA = pa.schema([*build_arrow_schema(), ("file", pa.string()), ("file_time", pa.timestamp("us", "UTC"))])
SHARD_PATTERN = "results-*.parquet"
MAX_SHARD_ROWS = 100_000
# The flush interval is 10% of the elapsed time, within these bounds. It limits the work lost to a kill.
MIN_FLUSH_SECONDS = 2
MAX_FLUSH_SECONDS = 60


class FileVersion(NamedTuple):
    path: str
    modified_us: int


class ParquetSink:
    """Writes each shard atomically, and never splits the frames of one video across shards.

    The inspected files must pass through `filter_pending`, which records their modification times before
    they are read.
    """

    def __init__(self, directory: Path, model_id: str) -> None:
        for path in directory.iterdir():
            if not (path.match(SHARD_PATTERN) or is_ignored_file(path.name)):
                raise BlemishError(
                    f"{directory} contains other files, such as {path.name}: pass a new `parquet` directory."
                )
        shards = sorted(directory.glob(SHARD_PATTERN))
        keys = [_read_completed_keys(shard, model_id) for shard in shards]
        self._directory = directory
        self._completed_keys = np.sort(np.concatenate([np.empty(0, np.int64), *keys]))
        self._shard_number = int(shards[-1].stem.removeprefix("results-")) if shards else 0
        self._in_flight: deque[FileVersion] = deque()
        self._rows: list[dict[str, object]] = []
        self._start_time = self._flush_time = time.monotonic()
        self.existing_row_count = len(self._completed_keys)

    def filter_pending(self, files: Iterable[ImageSource]) -> Iterator[ImageSource]:
        """Yield the `files` whose current version has no result yet."""
        for file in files:
            name = get_source_name(file)
            signature = get_file_signature(str(name)) or EMPTY_SIGNATURE
            version = FileVersion(_get_source_path(name), signature.modified_ns // 1000)
            key = hash(version)
            index = np.searchsorted(self._completed_keys, key)
            if index == len(self._completed_keys) or self._completed_keys[index] != key:
                self._in_flight.append(version)
                yield file

    def write(self, record: ResultRecord) -> None:
        path = _get_source_path(record.result.image)
        while self._in_flight[0].path != path:
            self._in_flight.popleft()
        if self._rows and self._rows[-1]["file"] != path and self._is_flush_due():
            self.flush()
        row = {key: _escape_surrogates(value) for key, value in record.result.to_dict().items()}
        self._rows.append(row | {"file": path, "file_time": self._in_flight[0].modified_us})

    def flush(self) -> None:
        if self._rows:
            self._shard_number += 1
            with atomic_write(self._directory / f"results-{self._shard_number:08}.parquet") as file:
                pq.write_table(pa.Table.from_pylist(self._rows, SCHEMA), file)
        self._rows = []
        self._flush_time = time.monotonic()

    def _is_flush_due(self) -> bool:
        now = time.monotonic()
        interval = min(max((now - self._start_time) / 10, MIN_FLUSH_SECONDS), MAX_FLUSH_SECONDS)
        return now - self._flush_time > interval or len(self._rows) >= MAX_SHARD_ROWS


@contextmanager
def open_parquet_sink(directory: Path, model_id: str) -> Iterator[ParquetSink]:
    """Lock `directory` and open it for the results of the model `model_id`."""
    directory.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(directory / ".lock", timeout=2):
            sink = ParquetSink(directory, model_id)
            yield sink
            sink.flush()
    except Timeout:
        raise BlemishError(f"Another run is writing to {directory}.") from None


def _read_completed_keys(shard: Path, model_id: str) -> np.ndarray:
    """Return the hash of each row's `FileVersion`, which needs only 8 bytes of memory per row."""
    try:
        table = pq.ParquetFile(shard).read(["file", "file_time", "model"])
    except (pa.ArrowException, OSError) as error:
        raise BlemishError(f"{shard} is damaged. Delete it to inspect its images again.") from error
    if other_ids := set(table["model"].unique().to_pylist()) - {model_id}:
        raise BlemishError(
            f"{shard.parent} contains results of the model {other_ids.pop()}: pass a new `parquet` directory."
        )
    versions = zip(table["file"].to_pylist(), table["file_time"].cast(pa.int64()).to_pylist(), strict=True)
    return np.fromiter(map(hash, versions), np.int64)


def _get_source_path(image_name: str | None) -> str:
    """Return the absolute path of an image, or of the video for a frame named `VIDEO#N`."""
    name = str(image_name)
    video_path, _, frame_number = name.rpartition("#")
    is_video_frame = frame_number.isdigit() and get_suffix(video_path) in VIDEO_SUFFIXES
    return _escape_surrogates(os.path.abspath(video_path if is_video_frame else name))


def _escape_surrogates(value: Any) -> Any:
    """Parquet strings must be valid UTF-8; file names need not be."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return [{key: _escape_surrogates(item) for key, item in row.items()} for row in value]
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
