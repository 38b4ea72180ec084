"""Writes records to a JSON Lines file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from blemish.errors import BlemishError
from blemish.outputs.sink import ResultRecord

RECORD_PREFIX = b'{"image":'


@dataclass(frozen=True)
class JsonLinesSink:
    file: BinaryIO

    def write(self, record: ResultRecord) -> None:
        self.file.write(f"{record.to_json()}\n".encode())
        self.file.flush()


@contextmanager
def open_json_lines_sink(target: str) -> Iterator[JsonLinesSink]:
    """Append to the file `target`, which must be new, empty or a file of results."""
    path = Path(target)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        if read_first_record(file):
            file.seek(-1, os.SEEK_END)
            if file.read() != b"\n":  # a killed run left a partial line
                file.write(b"\n")
        yield JsonLinesSink(file)


def read_first_record(file: BinaryIO) -> bytes:
    """Return the first line of `file` (at most 64 KiB). Raise BlemishError if it is not a result."""
    file.seek(0)
    first_line = file.readline(2**16)
    if not RECORD_PREFIX.startswith(first_line[: len(RECORD_PREFIX)]):
        raise BlemishError(f"{file.name} contains data other than results: choose another path.")
    return first_line
