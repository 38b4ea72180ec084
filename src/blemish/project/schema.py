"""The project format, as a chain of migrations. docs/projects.md describes the resulting tables."""

import json
import logging
import sqlite3
from pathlib import Path

from blemish.data.class_names import is_good_name
from blemish.errors import DataError
from blemish.project.database import open_transaction
from blemish.project.history import BASELINE_STEP, get_timestamp

log = logging.getLogger(__name__)

FORMAT_1_STATEMENTS = (
    """CREATE TABLE images (
        id INTEGER PRIMARY KEY, hash TEXT NOT NULL UNIQUE, file TEXT NOT NULL, name TEXT NOT NULL,
        width INTEGER NOT NULL, height INTEGER NOT NULL, added TEXT NOT NULL,
        label TEXT, boxes TEXT, masks TEXT, virtual TEXT, part TEXT, split TEXT, labelled_in INTEGER)""",
    "CREATE INDEX images_by_label ON images (label)",
    "CREATE INDEX images_by_name ON images (name)",
    """CREATE TABLE steps (
        id INTEGER PRIMARY KEY, time TEXT NOT NULL, kind TEXT NOT NULL, what TEXT NOT NULL,
        images INTEGER NOT NULL, undone TEXT)""",
    "CREATE INDEX steps_undone ON steps (undone) WHERE undone NOT NULL",
    """CREATE TABLE changes (
        image INTEGER NOT NULL REFERENCES images, field TEXT NOT NULL, step INTEGER NOT NULL REFERENCES steps,
        value TEXT, PRIMARY KEY (image, field, step)) WITHOUT ROWID""",
    "CREATE INDEX changes_by_step ON changes (step)",
    "CREATE TABLE classes (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE)",
    """CREATE TABLE versions (
        id INTEGER PRIMARY KEY, model TEXT NOT NULL UNIQUE, time TEXT NOT NULL, summary TEXT NOT NULL)""",
    """CREATE TABLE version_labels (
        version INTEGER NOT NULL REFERENCES versions, image INTEGER NOT NULL REFERENCES images,
        label TEXT NOT NULL, boxes TEXT, virtual TEXT, PRIMARY KEY (version, image)) WITHOUT ROWID""",
    "CREATE TABLE settings (key TEXT PRIMARY KEY, value TEXT NOT NULL)",
)
FORMAT_2_STATEMENTS = (
    "ALTER TABLE images ADD present INTEGER NOT NULL DEFAULT 0",
    *(
        f"ALTER TABLE images ADD {column} TEXT"
        for column in ("skipped", "part_id", "recipe", "view", "inspected_at", "operator", "reviewed_at")
    ),
    "CREATE INDEX images_present ON images (present)",
    "CREATE INDEX images_skipped ON images (skipped) WHERE skipped NOT NULL",
    "CREATE INDEX images_by_part_id ON images (part_id) WHERE part_id NOT NULL",
    "ALTER TABLE steps RENAME what TO parameters",
    "ALTER TABLE steps ADD undoable INTEGER NOT NULL DEFAULT 1",
    "ALTER TABLE steps ADD redo_order INTEGER",
    "CREATE INDEX steps_to_redo ON steps (redo_order) WHERE redo_order NOT NULL",
    """CREATE TABLE class_changes (
        name TEXT NOT NULL, step INTEGER NOT NULL REFERENCES steps, position INTEGER,
        PRIMARY KEY (name, step)) WITHOUT ROWID""",
    """CREATE TABLE setting_changes (
        key TEXT NOT NULL, step INTEGER NOT NULL REFERENCES steps, value TEXT,
        PRIMARY KEY (key, step)) WITHOUT ROWID""",
    "CREATE TABLE revisions (scope TEXT PRIMARY KEY, number INTEGER NOT NULL)",
    "INSERT INTO revisions VALUES ('project', 0), ('images', 0), ('teaching', 0)",
    # What format 1 kept outside its history becomes the baseline.
    "UPDATE images SET present = 1",
    f"INSERT INTO changes SELECT id, 'present', {BASELINE_STEP}, '1' FROM images",
    f"INSERT INTO class_changes SELECT name, {BASELINE_STEP}, id FROM classes",
    f"INSERT INTO setting_changes SELECT key, {BASELINE_STEP}, nullif(value, 'null') FROM settings",
    "DROP TABLE settings",
    "ALTER TABLE classes RENAME TO format_1_classes",
    "CREATE TABLE classes (name TEXT PRIMARY KEY, position INTEGER NOT NULL)",
    "INSERT INTO classes SELECT name, id FROM format_1_classes",
    "DROP TABLE format_1_classes",
)


def _create_format_1(database: sqlite3.Connection) -> None:
    for statement in FORMAT_1_STATEMENTS:
        database.execute(statement)


def _migrate_to_format_2(database: sqlite3.Connection) -> None:
    for statement in FORMAT_2_STATEMENTS:
        database.execute(statement)
    for step_id, kind, text in database.execute("SELECT id, kind, parameters FROM steps").fetchall():
        if kind == "rename":
            old, _, new = text.partition(" → ")
            parameters = {"old": old, "new": new}
        else:
            parameters = {{"label": "label", "boxes": "image"}.get(kind, "source"): text or None}
        database.execute("UPDATE steps SET parameters = ? WHERE id = ?", [json.dumps(parameters), step_id])
    database.execute(
        """INSERT INTO steps (id, time, kind, parameters, images, undoable)
        VALUES (?, ?, 'baseline', '{}', 0, 0)""",
        [BASELINE_STEP, get_timestamp()],
    )
    _attach_good_class_to_rename(database)


def _attach_good_class_to_rename(database: sqlite3.Connection) -> None:
    """Make the `good` setting depend on the rename that may have written it.

    Format 1 moved `good` to the target of a merge and did not restore it on undo, which left a defect class
    as the good class. The earlier value is not stored, so `good` is unset whenever that step is undone.
    """
    setting = database.execute("SELECT value FROM setting_changes WHERE key = 'good'").fetchone()
    if setting is None or setting["value"] is None:
        return
    good_class = json.loads(setting["value"])
    step = database.execute(
        """SELECT id, undone FROM steps WHERE kind = 'rename' AND json_extract(parameters, '$.new') = ?
        ORDER BY id DESC""",
        [good_class],
    ).fetchone()
    if step is None or is_good_name(good_class):
        return
    database.execute("UPDATE setting_changes SET step = ? WHERE key = 'good'", [step["id"]])
    if step["undone"]:
        log.warning(
            "The good class %r was the target of an undone rename, so it is unset: choose it again.",
            good_class,
        )


MIGRATIONS = (_create_format_1, _migrate_to_format_2)
FORMAT_VERSION = len(MIGRATIONS)


def migrate_project(directory: Path) -> None:
    """Create the database or upgrade it to `FORMAT_VERSION`, in one transaction."""
    with open_transaction(directory) as database:
        if _read_format_version(database, directory) == FORMAT_VERSION:
            return
    with open_transaction(directory, write=True) as database:
        # Read again under the write lock: another process may have migrated it.
        for migration in MIGRATIONS[_read_format_version(database, directory) :]:
            migration(database)
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _read_format_version(database: sqlite3.Connection, directory: Path) -> int:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise DataError(
            f"{directory} was saved by a newer Blemish (format {version}; this one reads up to "
            f"{FORMAT_VERSION}): upgrade Blemish."
        )
    return version
