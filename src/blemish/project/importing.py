"""Copies images into a project's content-addressed storage, with their annotations."""

import json
import os
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from blemish.errors import ImageError
from blemish.io.images import read_file, read_single_page
from blemish.io.page import limit_large_images
from blemish.progress import track_progress
from blemish.project.history import ChangeSet, get_timestamp
from blemish.project.records import encode_boxes, get_file_name, store_file
from blemish.project.store import Store
from blemish.runtime.parallel import map_in_order
from blemish.structures.sample import BoxAnnotation, Sample


@dataclass
class ImportSummary:
    new_count: int = 0
    duplicate_count: int = 0  # already in the project, or repeated in this import
    labelled_count: int = 0  # images whose annotations this import set or changed
    relabelled_count: int = 0  # those among them that had a different label
    skipped: dict[str, str] = field(default_factory=dict)  # name: reason
    kept_count: int = 0  # images whose edits in the project differ from the import, and were kept
    class_counts: dict[str, int] = field(default_factory=dict)  # of the `labelled_count` images
    new_classes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _StoredSample:
    sample: Sample
    file_name: str
    size: tuple[int, int]
    mask_names: list[str]


def import_samples(
    store: Store,
    samples: Sequence[Sample],
    source: str,
    undoable: bool = True,
    *,
    overwrite: bool = False,
    dry_run: bool = False,
) -> ImportSummary:
    """Copy `samples` into the project, then record them as one step.

    Parameters
    ----------
    samples
        An empty label leaves the image's annotations unchanged.
    source
        The origin to name in the history.
    undoable
        False records no step, so that background imports of unlabelled images do not affect undo and redo.
    overwrite
        Replace annotations that were edited in the project, instead of keeping them.
    dry_run
        Return the summary, and change nothing.
    """

    def store_content(content: bytes, name: str) -> str:
        return get_file_name(content, name) if dry_run else store_file(store.folder, content, name)

    def store_sample(sample: Sample) -> _StoredSample | tuple[str, str]:
        try:
            content = sample.source if isinstance(sample.source, bytes) else read_file(sample.source)  # type: ignore[arg-type]
            with limit_large_images():
                height, width = read_single_page(content).samples.shape[:2]
            mask_names = [store_content(read_file(mask), mask.name) for mask in sample.masks]  # type: ignore[arg-type]
        except ImageError as error:
            return sample.name, str(error)
        return _StoredSample(sample, store_content(content, sample.name), (width, height), mask_names)

    summary = ImportSummary()
    copies_by_hash: dict[str, list[_StoredSample]] = {}
    for stored in track_progress(
        map_in_order(store_sample, samples, os.cpu_count() or 1), "Importing", len(samples)
    ):
        if isinstance(stored, tuple):
            name, reason = stored
            summary.skipped[name] = reason
        else:
            copies_by_hash.setdefault(Path(stored.file_name).stem, []).append(stored)

    with store.begin_changes() as changes:
        previous_classes = set(changes.classes)
        changes.database.execute("SAVEPOINT import")
        for content_hash, copies in copies_by_hash.items():
            row = _insert_image(changes.database, content_hash, copies[0])
            is_new = not row["present"]
            if is_new:
                changes.add_image(row["id"])
            summary.new_count += is_new
            summary.duplicate_count += len(copies) - is_new
            if labelled_copies := [copy for copy in copies if copy.sample.label]:
                _update_annotations(changes, row, labelled_copies, summary, overwrite)
        summary.new_classes = [name for name in changes.classes if name not in previous_classes]
        if dry_run:
            changes.database.execute("ROLLBACK TO import")
        elif undoable:
            changes.record_step("import", {"source": _replace_surrogates(source)})
        else:
            changes.record_baseline()
    return summary


def _insert_image(database: sqlite3.Connection, content_hash: str, stored: _StoredSample) -> sqlite3.Row:
    """Return the image's row. An image whose import is undone keeps its id and takes the new name."""
    database.execute(
        """INSERT INTO images (hash, file, name, width, height, added) VALUES (?, ?, ?, ?, ?, ?)
        ON CONFLICT (hash) DO UPDATE SET file = excluded.file, name = excluded.name, added = excluded.added
        WHERE NOT present""",
        [
            content_hash,
            stored.file_name,
            _replace_surrogates(stored.sample.name),
            *stored.size,
            get_timestamp(),
        ],
    )
    return database.execute("SELECT * FROM images WHERE hash = ?", [content_hash]).fetchone()


def _update_annotations(
    changes: ChangeSet,
    row: sqlite3.Row,
    copies: Sequence[_StoredSample],
    summary: ImportSummary,
    overwrite: bool,
) -> None:
    """Apply the annotations of identical files, unless their labels conflict or would revert an edit."""
    sample = copies[0].sample
    for copy in copies:
        if copy.sample.label != sample.label:
            summary.skipped[sample.name] = (
                f"it is identical to {copy.sample.name}, which has another label, so both are ignored"
            )
            return
    previous_classes = dict(changes.classes) if row["present"] else None
    boxes = encode_boxes([BoxAnnotation(changes.ensure_class(label), box) for label, box in sample.marks])
    label = changes.ensure_class(sample.label)
    mask_names = list(dict.fromkeys(name for copy in copies for name in copy.mask_names))
    annotations = {
        "boxes": boxes,
        "masks": json.dumps(mask_names) if mask_names else None,
        "virtual": sample.virtual,
    }
    # Annotations that the import lacks are kept only if the label is unchanged.
    values = {key: value for key, value in annotations.items() if value or label != row["label"]}
    metadata = {"label": label, "part": sample.part, "split": sample.split}
    values |= {key: value for key, value in metadata.items() if value}
    changed_fields = {key for key, value in values.items() if row[key] != value}
    if not changed_fields:
        return
    if previous_classes is not None and not overwrite and _is_edited(changes.database, row, changed_fields):
        changes.classes = previous_classes
        summary.kept_count += 1
        return
    changes.update_image(row, **values)
    summary.labelled_count += 1
    summary.relabelled_count += row["label"] not in (None, label)
    summary.class_counts[label] = summary.class_counts.get(label, 0) + 1


def _is_edited(database: sqlite3.Connection, row: sqlite3.Row, fields: set[str]) -> bool:
    """Return whether the current value of any of `fields` comes from a step other than an import."""
    sources = database.execute(
        """SELECT field, kind, max(step) FROM changes JOIN steps ON id = step
        WHERE image = ? AND undone IS NULL GROUP BY field""",
        [row["id"]],
    )
    return any(name in fields and kind != "import" for name, kind, _ in sources)


def _replace_surrogates(text: str) -> str:
    """SQLite rejects the surrogates that stand for undecodable bytes in a file name."""
    return text.encode(errors="replace").decode()
