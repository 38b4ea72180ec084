"""Imports retained images into a project, and labels the images of decided parts."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from blemish.data.class_names import DEFAULT_DEFECT_LABEL, DEFAULT_GOOD_LABEL
from blemish.errors import BlemishError
from blemish.io.decoding import detect_image_suffix
from blemish.project.importing import import_samples
from blemish.project.records import hash_content
from blemish.project.store import Store
from blemish.serving.decided_images import DecidedImages
from blemish.serving.history import History
from blemish.serving.monitoring.alarms import Alarms
from blemish.serving.parts import Decision, Part
from blemish.serving.sinks.image_retention import RETAINED_NAME_PATTERN, ImageRetentionSink
from blemish.structures.result import Verdict
from blemish.structures.sample import Sample

MAX_BACKLOG_COUNT = 1000
MAX_DECISIONS_PER_CALL = 100
RETAINED_NAME_CONDITION = "name GLOB '[0-9]*T*-*.ng.*' OR name GLOB '[0-9]*T*-*.review.*'"


class _LineImage(NamedTuple):
    name: str
    path: Path
    part: Part | None
    view: int  # 0 for the only image of a part


class ProjectImporter:
    """The unlabelled backlog is limited to `MAX_BACKLOG_COUNT` images and to `retention.max_bytes`."""

    def __init__(
        self, project_directory: Path, retention: ImageRetentionSink, history: History, alarms: Alarms
    ) -> None:
        self._store = Store(project_directory, create=True)
        self._retention = retention
        self._history = history
        self._decided_images = DecidedImages(history)
        self._alarms = alarms
        names = (image.name for image in self._store.photos(RETAINED_NAME_CONDITION))
        self._last_imported_name = max(filter(RETAINED_NAME_PATTERN.fullmatch, names), default="")

    def update_project(self) -> None:
        """Import new images and decisions. After a failure, the next call repeats the same work."""
        try:
            if images := self._select_retained_images():
                self._import_images(images)
                self._last_imported_name = images[-1].name
            for number, result_id in self._history.list_unexported_decisions(MAX_DECISIONS_PER_CALL):
                if (part := self._history.get_part(result_id)) and part.decision:
                    self._export_decision(part, part.decision)
                self._history.mark_exported(number)
        except (OSError, BlemishError, sqlite3.Error) as error:
            self._alarms.set_alarm("project", f"Images and decisions cannot be added to `project`: {error}")
        else:
            self._alarms.set_alarm("project", None)

    def _select_retained_images(self) -> list[_LineImage]:
        """Return the oldest new images that fit into the backlog."""
        paths = self._retention.list_files_after(self._last_imported_name)
        if not paths:
            return []
        backlog = self._store.photos(
            f"label IS NULL AND ({RETAINED_NAME_CONDITION})", limit=MAX_BACKLOG_COUNT
        )
        available_bytes = self._retention.max_bytes - sum(image.path.stat().st_size for image in backlog)
        images = []
        for path in filter(Path.exists, paths[: MAX_BACKLOG_COUNT - len(backlog)]):
            available_bytes -= path.stat().st_size
            if available_bytes < 0:
                break
            match = RETAINED_NAME_PATTERN.fullmatch(path.name)
            assert match is not None
            images.append(
                _LineImage(path.name, path, self._history.get_part(match["id"]), int(match["view"] or 0))
            )
        return images

    def _export_decision(self, part: Part, decision: Decision) -> None:
        """Label all decided images as good, or the one with the defect. The other views prove nothing."""
        for view in sorted({0, *(entry.view for entry in part.views)}):
            path = self._decided_images.find_image(part.id, part.recipe, view)
            if path is None:
                continue
            name = f"{part.id}-{view}{detect_image_suffix(path.read_bytes())}"
            image_ids = self._import_images([_LineImage(name, path, part, view)])
            if image_ids and (decision.verdict == Verdict.OK or view in (0, decision.view)):
                self._store.label(image_ids, self._get_class_name(decision))
            else:
                self._store.label(image_ids, None)  # an earlier decision may have labelled it

    def _get_class_name(self, decision: Decision) -> str:
        with self._store.begin_changes() as changes:
            if decision.verdict == Verdict.OK:
                default = changes.settings.get("good") or DEFAULT_GOOD_LABEL
                return next(filter(changes.is_good_class, changes.classes), default)
            if decision.label is None or changes.is_good_class(decision.label):
                return DEFAULT_DEFECT_LABEL
            return decision.label

    def _import_images(self, images: Sequence[_LineImage]) -> list[int]:
        """Import `images` with the fields of their parts, outside undo. Return the ids of the usable ones."""
        samples = [Sample(image.path, image.name, "") for image in images]
        skipped = import_samples(self._store, samples, "the line", undoable=False).skipped
        imported = [
            (hash_content(image.path.read_bytes()), image) for image in images if image.name not in skipped
        ]
        image_ids = []
        with self._store.begin_changes() as changes:
            for content_hash, image in imported:
                row = changes.database.execute(
                    "SELECT * FROM images WHERE hash = ?", [content_hash]
                ).fetchone()
                image_ids.append(row["id"])
                if image.part and (image.part.decision or not row["operator"]):
                    changes.update_image(row, **_get_line_fields(image.part, image.view, row["part"]))
            changes.record_baseline()
        return image_ids


def _get_line_fields(part: Part, view: int, group: str | None) -> dict[str, str | None]:
    """`part` groups the images of one physical part, so that a split does not separate them."""
    return {
        "part": group or f"{part.recipe}/{part.part_id or part.id}",
        "part_id": part.part_id,
        "recipe": part.recipe,
        "view": str(view) if view else None,
        "inspected_at": part.time,
        "operator": part.decision.operator if part.decision else None,
        "reviewed_at": part.decision.time if part.decision else None,
    }
