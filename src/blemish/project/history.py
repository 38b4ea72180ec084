"""The project's change log, with undo and redo.

Every action is one step, which logs the image fields, classes and settings that it sets. The current value
of each is the latest one from an active (not undone) step, so any step can be undone while later ones remain.
The `images` and `classes` tables materialize that state.
"""

import json
import sqlite3
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal, Self

from blemish.data.class_names import find_class, find_good_class, is_good_name, normalize_class_name
from blemish.errors import DataError

BASELINE_STEP = 0  # holds the state that no user action created; it is never listed or undone
MAX_CLASS_COUNT = 1000
TEACHING_FIELDS = frozenset({"label", "boxes", "masks", "virtual", "part", "split"})
LINE_FIELDS = frozenset({"part_id", "recipe", "view", "inspected_at", "operator", "reviewed_at"})
IMAGE_FIELDS = TEACHING_FIELDS | LINE_FIELDS | {"skipped"}

type StepKind = Literal[
    "import",
    "label",
    "boxes",
    "skip",
    "add_class",
    "remove_class",
    "rename",
    "merge",
    "settings",
    "separate",
    "roll_back",
    "split",
    "remove",
]


@dataclass(frozen=True)
class Step:
    """One action in a project's history.

    Attributes
    ----------
    kind, parameters
        A description code and its values, from which an interface builds text in its own language.
    time, undone
        ISO 8601 timestamps in UTC. `undone` is None while the step is active.
    """

    id: int
    time: str
    kind: StepKind
    parameters: dict[str, Any]
    image_count: int
    undone: str | None

    @classmethod
    def from_row(cls, row: sqlite3.Row) -> Self:
        parameters = json.loads(row["parameters"])
        return cls(row["id"], row["time"], row["kind"], parameters, row["images"], row["undone"])

    @property
    def description(self) -> str:
        if self.kind == "settings":
            details = ", ".join(f"{key}={value}" for key, value in self.parameters.items())
        elif self.kind == "roll_back":
            details = f"from step {self.parameters['step']}"
        else:
            details = " → ".join(str(value) for value in self.parameters.values() if value)
        return f"{self.kind.replace('_', ' ')} {details}".strip()


def get_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def read_settings(database: sqlite3.Connection) -> dict[str, Any]:
    rows = database.execute(
        """SELECT key, value FROM setting_changes JOIN steps ON id = step
        WHERE undone IS NULL ORDER BY key, step"""
    )
    latest = dict(map(tuple, rows))
    return {key: json.loads(value) for key, value in latest.items() if value is not None}


def read_class_positions(database: sqlite3.Connection) -> dict[str, int]:
    """Return the sort key of each class, in list order."""
    return dict(map(tuple, database.execute("SELECT name, position FROM classes ORDER BY position, name")))


def find_used_classes(database: sqlite3.Connection) -> set[str]:
    """Return the classes of all labels and boxes."""
    rows = database.execute(
        """SELECT label FROM images WHERE label NOT NULL
        UNION SELECT json_extract(value, '$[0]') FROM images, json_each(boxes)"""
    )
    return {name for (name,) in rows}


class ChangeSet:
    """Collects the changes of one step inside a write transaction.

    Attributes
    ----------
    classes
        The pending class list: a sort key for each name.
    settings
        The pending settings.
    """

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        self._stored_classes = read_class_positions(database)
        self._stored_settings = read_settings(database)
        self.classes = dict(self._stored_classes)
        self.settings = dict(self._stored_settings)
        self._image_changes: dict[tuple[int, str], str | None] = {}

    def is_good_class(self, name: str) -> bool:
        chosen = self.settings.get("good")
        return is_good_name(name, chosen) or (not chosen and name == self._detected_good_class)

    def preserve_good_class(self) -> None:
        """Store the good class as a setting if the pending class names no longer identify it."""
        detected = self._detected_good_class
        if detected in self.classes and detect_good_class(self.classes) is None:
            self.settings.setdefault("good", detected)

    @cached_property
    def _detected_good_class(self) -> str | None:
        return detect_good_class(self._stored_classes)

    def ensure_class(self, name: str) -> str:
        """Return the project's spelling of `name`, and add the class if it is new."""
        if name in self.classes:
            return name
        if existing := find_class(name, self.classes):
            return existing
        if len(self.classes) >= MAX_CLASS_COUNT:
            raise DataError(f"A project holds at most {MAX_CLASS_COUNT} classes.")
        name = normalize_class_name(name)
        self.classes[name] = max(self.classes.values(), default=0) + 1
        return name

    def add_image(self, image_id: int) -> None:
        self._image_changes[image_id, "present"] = "1"

    def update_image(self, row: sqlite3.Row, **values: str | None) -> None:
        """Set the `IMAGE_FIELDS` whose value differs from that in `row`."""
        for field, value in values.items():
            if row[field] != value:
                self._image_changes[row["id"], field] = value

    def record_step(
        self, kind: StepKind, parameters: Mapping[str, Any], allow_empty: bool = False
    ) -> Step | None:
        """Apply the changes as a new step. Return None if nothing changed, unless `allow_empty`."""
        if not (
            allow_empty
            or self._image_changes
            or self.classes != self._stored_classes
            or self.settings != self._stored_settings
        ):
            return None
        step = self._insert_step(kind, parameters, len({image_id for image_id, _ in self._image_changes}))
        self._apply_changes(step.id)
        return step

    def record_removal(self, image_count: int) -> None:
        """Log that images were deleted, as a step that cannot be undone."""
        self._insert_step("remove", {}, image_count)
        for scope in ("project", "images", "teaching"):
            _increment_revision(self.database, scope)

    def _insert_step(self, kind: StepKind, parameters: Mapping[str, Any], image_count: int) -> Step:
        """Append a step and clear the redo stack."""
        self.database.execute("UPDATE steps SET redo_order = NULL WHERE redo_order NOT NULL")
        row = self.database.execute(
            """INSERT INTO steps (time, kind, parameters, images, undoable) VALUES (?, ?, ?, ?, ?)
            RETURNING *""",
            [get_timestamp(), kind, json.dumps(parameters), image_count, kind != "remove"],
        ).fetchone()
        return Step.from_row(row)

    def record_baseline(self) -> None:
        """Apply the changes outside undo and redo, as for images that the line adds in the background."""
        self._apply_changes(BASELINE_STEP)

    def _apply_changes(self, step_id: int) -> None:
        self.database.executemany(
            "REPLACE INTO changes (image, field, step, value) VALUES (?, ?, ?, ?)",
            [(image_id, field, step_id, value) for (image_id, field), value in self._image_changes.items()],
        )
        self.database.executemany(
            "REPLACE INTO class_changes (name, step, position) VALUES (?, ?, ?)",
            [(name, step_id, value) for name, value in _diff_mappings(self._stored_classes, self.classes)],
        )
        self.database.executemany(
            "REPLACE INTO setting_changes (key, step, value) VALUES (?, ?, ?)",
            [
                (key, step_id, None if value is None else json.dumps(value))
                for key, value in _diff_mappings(self._stored_settings, self.settings)
            ],
        )
        _refresh_images(self.database, list(self._image_changes))
        refresh_classes(self.database, labels_restored=False)
        if self.settings != self._stored_settings:
            _increment_revision(self.database, "teaching")
        _increment_revision(self.database, "project")


def find_latest_step(database: sqlite3.Connection) -> Step | None:
    """Return the latest active step."""
    row = database.execute(
        "SELECT * FROM steps WHERE undone IS NULL AND id != ? ORDER BY id DESC LIMIT 1", [BASELINE_STEP]
    ).fetchone()
    return Step.from_row(row) if row else None


def find_redo_step(database: sqlite3.Connection) -> Step | None:
    """Return the step on top of the redo stack."""
    row = database.execute(
        "SELECT * FROM steps WHERE redo_order NOT NULL ORDER BY redo_order DESC LIMIT 1"
    ).fetchone()
    return Step.from_row(row) if row else None


def find_label_before_boxes(database: sqlite3.Connection, image_id: int) -> str | None:
    """Return the label that an image had apart from its box edits, under that class's current name."""
    row = database.execute(
        """SELECT step, value FROM changes JOIN steps ON id = step
        WHERE image = ? AND field = 'label' AND undone IS NULL AND kind NOT IN ('boxes', 'rename', 'merge')
        ORDER BY step DESC LIMIT 1""",
        [image_id],
    ).fetchone()
    if row is None:
        return None
    label = row["value"]
    renames = database.execute(
        "SELECT * FROM steps WHERE id > ? AND undone IS NULL AND kind IN ('rename', 'merge') ORDER BY id",
        [row["step"]],
    )
    for step in map(Step.from_row, renames):
        if step.parameters["old"] == label:
            label = step.parameters["new"]
    return label


def undo_step(database: sqlite3.Connection, step_id: int | None) -> Step:
    """Deactivate `step_id`, or the latest active step, and push it on the redo stack."""
    latest = find_latest_step(database)
    if step_id is None and latest and latest.kind == "remove":
        raise DataError(
            "The latest step deleted images, and cannot be undone. Earlier steps can be undone one by one, "
            "from the history."
        )
    row = database.execute(
        """UPDATE steps SET undone = ?1,
            redo_order = (SELECT ifnull(max(redo_order), 0) + 1 FROM steps WHERE redo_order NOT NULL)
        WHERE id = (SELECT max(id) FROM steps WHERE undone IS NULL AND undoable AND id = ifnull(?2, id))
        RETURNING *""",
        [get_timestamp(), step_id],
    ).fetchone()
    if row is None and step_id is None:
        raise DataError("There is nothing to undo.")
    if row is None:
        raise DataError(f"Step {step_id} does not exist, or is already undone.")
    _refresh_step(database, row["id"])
    _check_restored_labels(database, row["id"])
    return Step.from_row(row)


def redo_step(database: sqlite3.Connection) -> Step:
    """Reactivate the step on top of the redo stack."""
    row = database.execute(
        """UPDATE steps SET undone = NULL, redo_order = NULL
        WHERE redo_order = (SELECT max(redo_order) FROM steps WHERE redo_order NOT NULL) RETURNING *"""
    ).fetchone()
    if row is None:
        raise DataError("There is nothing to redo.")
    _refresh_step(database, row["id"])
    return Step.from_row(row)


def _check_restored_labels(database: sqlite3.Connection, step_id: int) -> None:
    """Refuse an undo that restores a defect label whose name a later rename gave to the good class."""
    good_class = read_settings(database).get("good")
    conflict = database.execute(
        """SELECT rename.id FROM setting_changes JOIN steps AS rename ON rename.id = step
        WHERE key = 'good' AND value = ?1 AND undone IS NULL
        AND kind = 'rename' AND json_extract(parameters, '$.new') = ?2 AND EXISTS (
            SELECT 1 FROM images
            WHERE label = ?2 AND id IN (SELECT image FROM changes WHERE step = ?3) AND rename.id > (
                SELECT max(step) FROM changes JOIN steps ON steps.id = step
                WHERE image = images.id AND field = 'label' AND undone IS NULL))""",
        [json.dumps(good_class), good_class, step_id],
    ).fetchone()
    if conflict:
        raise DataError(
            f"Undoing step {step_id} would restore the label {good_class!r}, which step {conflict['id']} "
            f"made the name of the good class: undo step {conflict['id']} first."
        )


def _refresh_step(database: sqlite3.Connection, step_id: int) -> None:
    """Recompute everything that `step_id` logged."""
    keys = list(map(tuple, database.execute("SELECT image, field FROM changes WHERE step = ?", [step_id])))
    _refresh_images(database, keys)
    refresh_classes(database, labels_restored=True)
    if database.execute("SELECT 1 FROM setting_changes WHERE step = ?", [step_id]).fetchone():
        _increment_revision(database, "teaching")
    _increment_revision(database, "project")


def _refresh_images(database: sqlite3.Connection, keys: list[tuple[int, str]]) -> None:
    """Recompute the (image id, field) pairs in `keys`. An image is present while it has an active change."""
    active = "FROM changes JOIN steps ON steps.id = step WHERE image = images.id AND undone IS NULL"
    fields = IMAGE_FIELDS.intersection(field for _, field in keys)
    for field in fields:
        source = f"{active} AND field = '{field}'"
        assignments = f"{field} = (SELECT value {source} ORDER BY step DESC LIMIT 1)"
        if field == "label":
            assignments += f", labelled_in = (SELECT min(step) {source})"
        database.executemany(
            f"UPDATE images SET {assignments} WHERE id = ?",
            [(image_id,) for image_id, changed_field in keys if changed_field == field],
        )
    annotated_ids = [image_id for image_id, field in keys if field in TEACHING_FIELDS]
    labelled_rows = database.execute(
        "SELECT 1 FROM images WHERE id IN (SELECT value FROM json_each(?)) AND +label NOT NULL LIMIT 1",
        [json.dumps(annotated_ids)],
    )
    if labelled_rows.fetchall() or "label" in fields:  # the part of an unlabelled image is not taught
        _increment_revision(database, "teaching")
    toggled = database.executemany(
        f"UPDATE images SET present = NOT present WHERE id = ? AND present != EXISTS (SELECT 1 {active})",
        {(image_id,) for image_id, _ in keys},
    )
    if toggled.rowcount > 0:
        _increment_revision(database, "images")


def refresh_classes(database: sqlite3.Connection, labels_restored: bool) -> None:
    """Recompute the class list. A class in use stays listed even if the step that added it is undone."""
    rows = database.execute(
        "SELECT name, position, undone FROM class_changes JOIN steps ON id = step ORDER BY name, step"
    )
    latest: dict[str, int | None] = {}
    first_positions: dict[str, int] = {}
    for name, position, undone in rows:
        if not undone:
            latest[name] = position
        if position is not None:
            first_positions.setdefault(name, position)
    positions = {name: position for name, position in latest.items() if position is not None}
    stored_positions = read_class_positions(database)
    if labels_restored or stored_positions.keys() - positions.keys():  # avoids a table scan for each label
        for name in find_used_classes(database):
            positions.setdefault(name, first_positions.get(name, 0))
    if positions != stored_positions:
        database.execute("DELETE FROM classes")
        database.executemany("INSERT INTO classes (name, position) VALUES (?, ?)", positions.items())


def _increment_revision(
    database: sqlite3.Connection, scope: Literal["project", "images", "teaching"]
) -> None:
    database.execute("UPDATE revisions SET number = number + 1 WHERE scope = ?", [scope])


def detect_good_class(classes: Iterable[str]) -> str | None:
    """Return the class whose name means good, or None if there is not exactly one."""
    try:
        return find_good_class(classes)
    except DataError:
        return None


def _diff_mappings[V](before: Mapping[str, V], after: Mapping[str, V]) -> list[tuple[str, V | None]]:
    """Return the items of `after` that differ from `before`, with None for a deleted key."""
    return [(key, after.get(key)) for key in {**before, **after} if before.get(key) != after.get(key)]
