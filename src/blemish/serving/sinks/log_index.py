"""The SQLite index beside the log: inspected files, image hashes, the MQTT outbox and drift alarms."""

import os
import sqlite3
import threading
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from blemish.errors import BlemishError
from blemish.io.file_signature import FileSignature

LOCK_TIMEOUT_SECONDS = 2  # lets a previous process exit
MAX_HASH_COUNT = 1_000_000  # hashes retained after their files are deleted or overwritten
SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS position (id INTEGER PRIMARY KEY, first BLOB, end INTEGER);
CREATE TABLE IF NOT EXISTS results (image BLOB PRIMARY KEY, hash TEXT, file_time TEXT) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS results_by_hash ON results (hash);
CREATE TABLE IF NOT EXISTS hashes (number INTEGER PRIMARY KEY, hash TEXT UNIQUE NOT NULL, file_time TEXT);
INSERT OR IGNORE INTO hashes (hash, file_time)
    SELECT hash, file_time FROM results WHERE NOT EXISTS (SELECT 1 FROM hashes) ORDER BY file_time DESC;
CREATE TABLE IF NOT EXISTS drifts (scope TEXT PRIMARY KEY, reason TEXT);
CREATE TABLE IF NOT EXISTS finished (image BLOB PRIMARY KEY, stamp TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS outbox (number INTEGER PRIMARY KEY AUTOINCREMENT, line BLOB);
COMMIT;
"""
UPSERT_HASH = """
INSERT INTO hashes (hash, file_time) VALUES (?, ?)
ON CONFLICT (hash) DO UPDATE SET file_time = max(file_time, excluded.file_time)
"""
PRUNE_HASHES = """
DELETE FROM hashes WHERE number <= (SELECT max(number) FROM hashes) - ?
AND NOT EXISTS (SELECT 1 FROM results WHERE results.hash = hashes.hash)
"""


class LogPosition(NamedTuple):
    first_line: bytes  # identifies the log file across rotations
    offset: int


class LogEntry(NamedTuple):
    values: dict[str, Any]
    line: bytes


class LogIndex:
    """Thread-safe. The database stays locked while it is open, which limits a log to one process."""

    def __init__(self, log_path: Path) -> None:
        path = log_path.with_name(f".{log_path.name}.index")
        self._lock = threading.Lock()
        try:
            self._database = sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS, check_same_thread=False)
            self._database.executescript(SCHEMA)
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise BlemishError(
                    f"Another Blemish process writes to {log_path}: pass another `log`."
                ) from error
            raise BlemishError(
                f"{path} cannot be opened: {error}. If it is damaged, delete it: it is rebuilt from the log."
            ) from error

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def get_position(self) -> LogPosition | None:
        """Return the end of the indexed portion of the log; None for a new index."""
        rows = self._fetch_rows("SELECT first, end FROM position")
        return LogPosition(*rows[0]) if rows else None

    def add_entries(self, entries: Sequence[LogEntry], position: LogPosition, should_publish: bool) -> None:
        """Index `entries` and advance to `position`, in one transaction."""
        file_rows = [
            (os.fsencode(view["image"]), view["image_hash"], view["file_time"])
            for values, _ in entries
            for view in values.get("views") or [values]
            if view.get("file_time")
        ]
        with self._open_transaction() as database:
            database.executemany("REPLACE INTO results VALUES (?, ?, ?)", file_rows)
            database.executemany(UPSERT_HASH, [row[1:] for row in file_rows if row[1]])
            if should_publish:
                database.executemany("INSERT INTO outbox (line) VALUES (?)", [[line] for _, line in entries])
            database.execute("REPLACE INTO position VALUES (1, ?, ?)", position)

    def has_result(self, image_name: str, image_hash: str | None, file_time: str) -> bool:
        """Return whether this version of a file is logged.

        A later `file_time` is a new photo, even with identical content. An earlier one is not, because
        copy tools restore the original time after writing.
        """
        query = "SELECT 1 FROM results WHERE image = ? AND hash IS ? AND file_time >= ?"
        return bool(self._fetch_rows(query, os.fsencode(image_name), image_hash, file_time))

    def has_image_hash(self, image_hash: str | None, min_file_time: str = "") -> bool:
        """Return whether this content is logged under any file name, at `min_file_time` or later."""
        query = "SELECT 1 FROM hashes WHERE hash = ? AND file_time >= ?"
        return bool(self._fetch_rows(query, image_hash, min_file_time))

    def get_drift_reasons(self) -> dict[str, str]:
        return dict(self._fetch_rows("SELECT scope, reason FROM drifts WHERE reason NOT NULL"))

    def set_drift_reason(self, scope: str, reason: str | None) -> None:
        with suppress(sqlite3.Error), self._open_transaction() as database:  # the log reports a full disk
            database.execute("REPLACE INTO drifts VALUES (?, ?)", [scope, reason])

    def is_completed(self, path: str, signature: FileSignature) -> bool:
        """Return whether the file was processed with this signature, so that it need not be read."""
        query = "SELECT 1 FROM finished WHERE image = ? AND stamp = ?"
        return bool(self._fetch_rows(query, os.fsencode(path), str(tuple(signature))))

    def mark_completed(self, signatures: Mapping[str, FileSignature]) -> None:
        rows = [(os.fsencode(path), str(tuple(signature))) for path, signature in signatures.items()]
        with self._open_transaction() as database:
            database.executemany("REPLACE INTO finished VALUES (?, ?)", rows)

    def prune_files(self, existing_paths: Container[str], max_hash_count: int = MAX_HASH_COUNT) -> None:
        """Delete the rows of files that no longer exist. The frames `FILE#N` belong to `FILE`."""

        def is_deleted(encoded_name: bytes) -> bool:
            name = os.fsdecode(encoded_name)
            return name not in existing_paths and name.rpartition("#")[0] not in existing_paths

        with self._open_transaction() as database:
            database.create_function("is_deleted", 1, is_deleted)
            database.execute("DELETE FROM results WHERE is_deleted(image)")
            database.execute("DELETE FROM finished WHERE is_deleted(image)")
            database.execute(PRUNE_HASHES, [max_hash_count])

    def read_outbox(self, after_number: int, limit: int) -> list[tuple[int, bytes]]:
        """Return up to `limit` unpublished log lines, each with its sequence number."""
        query = "SELECT number, line FROM outbox WHERE number > ? ORDER BY number LIMIT ?"
        return self._fetch_rows(query, after_number, limit)

    def mark_published(self, last_number: int) -> None:
        with self._open_transaction() as database:
            database.execute("DELETE FROM outbox WHERE number <= ?", [last_number])

    def _fetch_rows(self, query: str, *parameters: object) -> list[Any]:
        with self._lock:
            return self._database.execute(query, parameters).fetchall()

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._database:
            yield self._database
