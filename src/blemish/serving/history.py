"""The SQLite history beside a log: its parts by time and id, operator decisions, alarms and models.

The parts are derived from the log and outlive its rotation. The other tables have no other copy.
"""

import json
import os
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from blemish.errors import BlemishError
from blemish.outputs.json_lines import read_first_record
from blemish.outputs.sink import ResultRecord, format_timestamp
from blemish.serving.monitoring.alarms import AlarmEvent
from blemish.serving.parts import FLAGGED_VERDICTS, Decision, Part, PartView, compact_view, get_defect_label
from blemish.structures.result import Verdict

LOCK_TIMEOUT_SECONDS = 10
LOG_CHUNK_BYTES = 2**22
READ_CHUNK_ROWS = 2000
MAX_UNLOGGED_COUNT = 1000  # parts in the history of a station without a log
MAX_TEXT = "\U0010ffff"  # sorts after any timestamp or part id
SCHEMA = """
PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS position (id INTEGER PRIMARY KEY, first_line BLOB, offset INTEGER);
CREATE TABLE IF NOT EXISTS results (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE NOT NULL, time TEXT NOT NULL, recipe TEXT, part_id TEXT,
    verdict TEXT NOT NULL, label TEXT, is_pending INTEGER NOT NULL, details TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS results_by_time ON results (time);
CREATE INDEX IF NOT EXISTS results_by_part_id ON results (part_id, number DESC) WHERE part_id NOT NULL;
CREATE INDEX IF NOT EXISTS pending_results ON results (number) WHERE is_pending;
CREATE TABLE IF NOT EXISTS shift (id INTEGER PRIMARY KEY, start TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS counts (
    recipe TEXT, verdict TEXT, label TEXT, count INTEGER, PRIMARY KEY (recipe, verdict, label)) WITHOUT ROWID;
CREATE TRIGGER IF NOT EXISTS count_result AFTER INSERT ON results BEGIN
    INSERT INTO shift VALUES (1, new.time) ON CONFLICT DO NOTHING;
    INSERT INTO counts VALUES (ifnull(new.recipe, ''), new.verdict, ifnull(new.label, ''), 1)
    ON CONFLICT DO UPDATE SET count = count + 1;
END;
CREATE TABLE IF NOT EXISTS decisions (
    number INTEGER PRIMARY KEY, result_id TEXT NOT NULL, verdict TEXT NOT NULL, label TEXT,
    view INTEGER NOT NULL, operator TEXT NOT NULL, time TEXT NOT NULL,
    is_exported INTEGER NOT NULL DEFAULT 0);
CREATE INDEX IF NOT EXISTS decisions_by_result ON decisions (result_id);
CREATE INDEX IF NOT EXISTS unexported_decisions ON decisions (number) WHERE NOT is_exported;
CREATE TABLE IF NOT EXISTS alarms (name TEXT, scope TEXT, message TEXT, start TEXT, end TEXT);
CREATE INDEX IF NOT EXISTS alarms_by_end ON alarms (end);
CREATE TABLE IF NOT EXISTS models (key TEXT PRIMARY KEY, active TEXT, previous TEXT, rolled_back TEXT);
"""
INSERT_RESULT = """
INSERT INTO results (id, time, recipe, part_id, verdict, label, is_pending, details)
VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO NOTHING
"""
SELECT_PARTS = """
SELECT r.number, r.id, r.time, r.recipe, r.part_id, r.verdict, r.label, r.details,
    d.verdict, d.label, d.view, d.operator, d.time
FROM results r LEFT JOIN decisions d ON d.number = (SELECT max(number) FROM decisions WHERE result_id = r.id)
"""


class AlarmPeriod(NamedTuple):
    name: str
    message: str
    start: str
    end: str | None  # None while it is active


class ShiftCount(NamedTuple):
    recipe: str  # empty if unknown, as is `label`
    verdict: str
    label: str
    part_count: int


class ModelState(NamedTuple):
    """The model ids that belong to one model file."""

    active: str
    previous: str | None = None
    rolled_back: str | None = None  # the file's id at a rollback, so that a restart does not undo it


class History:
    """Thread-safe, and several processes can open one. Times are strings from `format_timestamp`.

    Without `log_path`, it is kept in memory and filled through `write`.

    Attributes
    ----------
    directory : Path or None
        Holds the database, the images of decided parts and copies of accepted models.
    """

    def __init__(self, log_path: Path | None) -> None:
        self.directory = log_path.with_name(f".{log_path.name}.history") if log_path else None
        self._lock = threading.RLock()
        try:
            if self.directory:
                self.directory.mkdir(exist_ok=True)
            path = self.directory / "history.sqlite" if self.directory else ":memory:"
            self._database = sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS, check_same_thread=False)
            self._database.executescript(SCHEMA)
        except (OSError, sqlite3.Error) as error:
            raise BlemishError(
                f"The history {self.directory} cannot be opened: {error}. If it is damaged, move it away: "
                "it is rebuilt from the log, without operator decisions and alarms."
            ) from error

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def update_from_log(self, file: BinaryIO) -> None:
        """Add the complete lines of the log `file` that are new. Lines that are not results are skipped."""
        first_line = read_first_record(file)
        size = os.fstat(file.fileno()).st_size
        rows = self._fetch_rows(
            "SELECT offset FROM position WHERE first_line = ? AND offset <= ?", first_line, size
        )
        offset = rows[0][0] if rows else 0
        file.seek(offset)
        while offset < size and (lines := file.readlines(LOG_CHUNK_BYTES)):
            if not lines[-1].endswith(b"\n"):
                lines.pop()
                size = 0  # ends the loop: another process may be writing that line
            offset += sum(map(len, lines))
            with self._open_transaction() as database:
                database.executemany(INSERT_RESULT, filter(None, map(_parse_line, lines)))
                database.execute("REPLACE INTO position VALUES (1, ?, ?)", [first_line, offset])

    def write(self, record: ResultRecord) -> None:
        """Add a result that no log holds, and delete those beyond `MAX_UNLOGGED_COUNT`."""
        with self._open_transaction() as database:
            number = database.execute(INSERT_RESULT, _create_row(record.to_dict())).lastrowid
            database.execute("DELETE FROM results WHERE number <= ? - ?", [number, MAX_UNLOGGED_COUNT])

    def iter_parts(
        self, start: str | None = None, end: str | None = None, recipe: str | None = None
    ) -> Iterator[Part]:
        """Yield the parts from `start` until before `end` in time order, of `recipe` or of all recipes."""
        query = f"""{SELECT_PARTS} WHERE r.time >= ?1 AND (r.time > ?1 OR r.number > ?2) AND r.time < ?3
            AND (?4 IS NULL OR r.recipe = ?4) ORDER BY r.time, r.number LIMIT {READ_CHUNK_ROWS}"""
        last_time, last_number = start or "", 0
        while rows := self._fetch_rows(query, last_time, last_number, end or MAX_TEXT, recipe):
            yield from map(_create_part, rows)
            last_number, _, last_time, *_ = rows[-1]

    def get_time_range(self) -> tuple[str, str] | None:
        """Return the times of the first and the last part."""
        query = "SELECT (SELECT min(time) FROM results), (SELECT max(time) FROM results)"
        ((first, last),) = self._fetch_rows(query)
        return (first, last) if first else None

    def get_part(self, result_id: str) -> Part | None:
        return next(iter(self._select_parts("WHERE r.id = ?", result_id)), None)

    def list_recent_parts(self, limit: int) -> list[Part]:
        """Return the latest parts, newest first."""
        return self._select_parts("ORDER BY r.number DESC LIMIT ?", limit)

    def list_recent_verdicts(self, limit: int) -> list[str]:
        """Return the latest verdicts, oldest first."""
        rows = self._fetch_rows("SELECT verdict FROM results ORDER BY number DESC LIMIT ?", limit)
        return [verdict for (verdict,) in reversed(rows)]

    def list_pending_parts(self, limit: int) -> list[Part]:
        """Return the `ng` and `review` parts of this shift that have no decision, oldest first."""
        return self._select_parts("WHERE is_pending ORDER BY r.number LIMIT ?", limit)

    def count_pending_parts(self, limit: int) -> int:
        query = "SELECT count(*) FROM (SELECT 1 FROM results WHERE is_pending LIMIT ?)"
        return self._fetch_rows(query, limit)[0][0]

    def search_parts(self, part_id_prefix: str, limit: int) -> list[Part]:
        """Return the matching parts in order of part id, and newest first for each id."""
        clause = "WHERE part_id >= ? AND part_id < ? ORDER BY part_id, r.number DESC LIMIT ?"
        return self._select_parts(clause, part_id_prefix, part_id_prefix + MAX_TEXT, limit)

    def get_shift_counts(self) -> tuple[str | None, list[ShiftCount]]:
        """Return the start of the shift, None before the first part, and the counts since."""
        with self._lock:
            ((start,),) = self._fetch_rows("SELECT max(start) FROM shift")
            return start, [ShiftCount(*row) for row in self._fetch_rows("SELECT * FROM counts")]

    def start_shift(self) -> None:
        """Reset the counts and empty the queue of pending parts. No part or decision is deleted."""
        with self._open_transaction() as database:
            database.execute("DELETE FROM counts")
            database.execute("UPDATE results SET is_pending = 0 WHERE is_pending")
            database.execute("REPLACE INTO shift VALUES (1, ?)", [format_timestamp(time.time())])

    def add_decision(self, result_id: str, decision: Decision) -> None:
        """Store `decision` durably. Earlier decisions on the part are kept, and superseded."""
        with self._open_durable_transaction() as database:
            database.execute(
                """INSERT INTO decisions (result_id, verdict, label, view, operator, time)
                VALUES (?, ?, ?, ?, ?, ?)""",
                [result_id, *decision],
            )
            database.execute("UPDATE results SET is_pending = 0 WHERE id = ?", [result_id])

    def list_decided_parts(
        self, recipe: str | None, is_defect: bool, limit: int
    ) -> list[tuple[str, str | None, int]]:
        """Return the result id, part id and view of the parts last decided as defects, or else as good."""
        query = """SELECT r.id, r.part_id, d.view FROM decisions d CROSS JOIN results r ON r.id = d.result_id
            WHERE d.verdict = ? AND r.recipe IS ?
            AND d.number = (SELECT max(number) FROM decisions WHERE result_id = d.result_id)
            ORDER BY d.number DESC LIMIT ?"""
        return self._fetch_rows(query, Verdict.NG if is_defect else Verdict.OK, recipe, limit)

    def list_unexported_decisions(self, limit: int) -> list[tuple[int, str]]:
        """Return the number and result id of the oldest decisions that have not reached a project."""
        query = "SELECT number, result_id FROM decisions WHERE NOT is_exported ORDER BY number LIMIT ?"
        return self._fetch_rows(query, limit)

    def mark_exported(self, decision_number: int) -> None:
        with self._open_transaction() as database:
            database.execute("UPDATE decisions SET is_exported = 1 WHERE number = ?", [decision_number])

    def add_alarm_events(self, events: Iterable[AlarmEvent]) -> None:
        with self._open_transaction() as database:
            for event_time, name, scope, message in events:
                key = [name, _replace_surrogates(scope)]
                database.execute(
                    "UPDATE alarms SET end = ? WHERE end IS NULL AND name = ? AND scope = ?",
                    [event_time, *key],
                )
                if message:
                    row = [*key, _replace_surrogates(message), event_time]
                    database.execute("INSERT INTO alarms VALUES (?, ?, ?, ?, NULL)", row)

    def end_alarms(self) -> None:
        """End all active alarms, which a stopped or killed station has left."""
        with self._open_transaction() as database:
            database.execute("UPDATE alarms SET end = ? WHERE end IS NULL", [format_timestamp(time.time())])

    def list_alarms(self, start: str | None = None, end: str | None = None) -> list[AlarmPeriod]:
        """Return the alarms that were active at any time from `start` until before `end`, oldest first."""
        query = """SELECT name, message, start, end FROM alarms
            WHERE (end >= ? OR end IS NULL) AND start < ? ORDER BY start"""
        return [AlarmPeriod(*row) for row in self._fetch_rows(query, start or "", end or MAX_TEXT)]

    def get_model_state(self, key: str) -> ModelState | None:
        rows = self._fetch_rows("SELECT active, previous, rolled_back FROM models WHERE key = ?", key)
        return ModelState(*rows[0]) if rows else None

    def set_model_state(self, key: str, state: ModelState) -> None:
        with self._open_durable_transaction() as database:
            database.execute("REPLACE INTO models VALUES (?, ?, ?, ?)", [key, *state])

    def _select_parts(self, clause: str, *parameters: object) -> list[Part]:
        return list(map(_create_part, self._fetch_rows(f"{SELECT_PARTS} {clause}", *parameters)))

    def _fetch_rows(self, query: str, *parameters: object) -> list[Any]:
        with self._lock:
            return self._database.execute(query, parameters).fetchall()

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._database:
            yield self._database

    @contextmanager
    def _open_durable_transaction(self) -> Iterator[sqlite3.Connection]:
        """Commit with fsync, which rows that the log can restore do not need."""
        with self._lock:
            self._database.execute("PRAGMA synchronous = FULL")
            try:
                with self._database:
                    yield self._database
            finally:
                self._database.execute("PRAGMA synchronous = NORMAL")


@contextmanager
def open_history(log_path: Path) -> Iterator[History]:
    """Yield the history of the log at `log_path`, with all of its lines. A station may be running."""
    if not log_path.is_file():
        raise BlemishError(f"There is no log file {log_path}.")
    with log_path.open("rb") as file:
        read_first_record(file)
    with closing(History(log_path.resolve())) as history:
        try:
            with log_path.open("rb") as file:
                history.update_from_log(file)
            yield history
        except sqlite3.Error as error:
            raise BlemishError(f"The history {history.directory} cannot be used: {error}.") from error


def convert_record(record: ResultRecord) -> Part:
    """Return the part that the history would hold for `record`."""
    *columns, _, details = _create_row(record.to_dict())
    return _create_part([0, *columns, details, None])


def _parse_line(line: bytes) -> Sequence[object] | None:
    try:
        return _create_row(json.loads(line))
    except ValueError, KeyError, TypeError, AttributeError:
        return None


def _create_row(values: dict[str, Any]) -> Sequence[object]:
    verdict = Verdict(values["verdict"])
    details = [
        *map(values.get, ("reason", "reason_code", "model")),
        values.get("view") or 1,
        [compact_view(view) for view in values.get("views") or [values]],
    ]
    optional = (values.get("recipe"), values.get("part_id"), verdict, get_defect_label(values))
    return (
        _replace_surrogates(values["id"]),
        _replace_surrogates(values["time"]),
        *(None if text is None else _replace_surrogates(text) for text in optional),
        verdict in FLAGGED_VERDICTS,
        json.dumps(details, separators=(",", ":")),
    )


def _create_part(row: Sequence[Any]) -> Part:
    _, result_id, result_time, recipe, part_id, verdict, label, details, *decision = row
    reason, reason_code, model, view, views = json.loads(details)
    return Part(
        id=result_id,
        time=result_time,
        recipe=recipe,
        part_id=part_id,
        verdict=Verdict(verdict),
        label=label,
        reason=reason,
        reason_code=reason_code,
        model=model,
        view=view,
        views=list(map(PartView.from_compact, views)),
        decision=Decision(Verdict(decision[0]), *decision[1:]) if decision[0] else None,
    )


def _replace_surrogates(text: str) -> str:
    """SQLite rejects the surrogates that stand for undecodable bytes in a file name."""
    return text.encode(errors="replace").decode()
