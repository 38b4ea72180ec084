"""The durable result log. A result exists once its line is on disk; the indexes are derived from it."""

import json
import os
import sqlite3
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from blemish.errors import BlemishError
from blemish.outputs.json_lines import read_first_record
from blemish.outputs.sink import ResultRecord
from blemish.serving.history import History
from blemish.serving.sinks.log_index import LogEntry, LogIndex, LogPosition

INDEX_CHUNK_BYTES = 2**22
LOG_ERRORS = (OSError, sqlite3.Error, BlemishError)


class ResultLog:
    """An append-only JSON Lines file. It is open only during a write, so renaming it rotates it.

    With `has_outbox`, each new line is also queued in the index for MQTT.
    """

    def __init__(self, path: Path, has_outbox: bool) -> None:
        self.path = path.resolve()
        self._has_outbox = has_outbox
        self._lock = threading.Lock()
        is_new = not self.path.exists()
        if not is_new:
            if not self.path.is_file():
                raise BlemishError(f"`log` must be a regular file, and {path} is not.")
            with self.path.open("rb") as file:
                read_first_record(file)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.index = LogIndex(self.path)
        self.history = History(self.path)
        if is_new:
            self.index.prune_files(existing_paths=(), max_hash_count=0)
            self.history.start_shift()
        self.append_records(())

    def close(self) -> None:
        self.history.close()
        self.index.close()

    def write(self, record: ResultRecord) -> None:
        self.append_records([record])

    def append_records(self, records: Sequence[ResultRecord]) -> None:
        """Append all `records` with one fsync, or none of them. Raises one of `LOG_ERRORS`."""
        with self._lock, self.path.open("a+b") as file:
            previous_size = self._update_index(file)
            if not records:
                return
            content = "".join(record.to_json() + "\n" for record in records).encode()
            try:
                while content:  # unbuffered, so that closing the file cannot retry a failed write
                    content = content[os.write(file.fileno(), content) :]
                os.fsync(file.fileno())
            except OSError:
                os.ftruncate(file.fileno(), previous_size)
                raise
            with suppress(sqlite3.Error):  # the next call retries before it writes
                self._update_index(file)

    def recreate_if_rotated(self) -> None:
        """Create an empty log after a rename: a log that is missing at startup resets the index."""
        with suppress(*LOG_ERRORS):
            if not self.path.exists():
                self.append_records(())

    def _update_index(self, file: BinaryIO) -> int:
        """Index the new lines, truncate a partial last line, and return the size of the file."""
        first_line = read_first_record(file)
        position = self.index.get_position()
        size = os.fstat(file.fileno()).st_size
        is_same_file = position is not None and position.first_line == first_line and position.offset <= size
        offset = position.offset if position and is_same_file else 0
        should_publish = self._has_outbox and position is not None  # a rebuilt index republishes nothing
        file.seek(offset)
        while offset < size and (lines := file.readlines(INDEX_CHUNK_BYTES)):
            if not lines[-1].endswith(b"\n"):
                lines.pop()
                size = offset + sum(map(len, lines))
                os.ftruncate(file.fileno(), size)
            offset += sum(map(len, lines))
            entries = list(filter(None, map(_parse_line, lines)))
            self.index.add_entries(entries, LogPosition(first_line, offset), should_publish)
        if position is None and not offset:
            self.index.add_entries([], LogPosition(first_line, 0), should_publish=False)
        self.history.update_from_log(file)
        return offset


def _parse_line(line: bytes) -> LogEntry | None:
    try:
        values = json.loads(line)
    except ValueError:
        return None
    return LogEntry(values, line.rstrip()) if isinstance(values, dict) else None
