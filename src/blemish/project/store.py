"""Queries and edits on a project's images, classes and settings. Each edit is one undoable step."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from blemish.data.class_names import find_class, normalize_class_name, require_class
from blemish.errors import DataError
from blemish.io.images import PathLike
from blemish.io.listing import is_ignored_file
from blemish.project.database import DATABASE_NAME, is_project, open_transaction
from blemish.project.history import (
    BASELINE_STEP,
    ChangeSet,
    Step,
    detect_good_class,
    find_label_before_boxes,
    find_latest_step,
    find_redo_step,
    find_used_classes,
    read_settings,
    redo_step,
    undo_step,
)
from blemish.project.records import (
    ImageRecord,
    decode_boxes,
    encode_boxes,
    get_sample_hash,
    hash_content,
    store_file,
)
from blemish.project.schema import migrate_project
from blemish.structures.rasterization import fill_polygons
from blemish.structures.sample import BoxAnnotation, Sample, Split, get_dominant_label

MAX_BOXES_PER_IMAGE = 1000
MIN_HASH_PREFIX_LENGTH = 8
ROI_MASK_SIDE = 1024  # the mask is resized to each frame

# An id; a name, a trailing part of it or a hash prefix; or the path of a file with the same bytes.
type ImageKey = int | str | Path


class Revision(NamedTuple):
    """Counters for cache invalidation, which undo and redo also increment."""

    project: int  # any change
    images: int  # a change to the set of images
    teaching: int  # a change to annotations or settings


class Store:
    """A project directory. It holds no connection, so threads and processes can share a project.

    Every edit returns its `Step`, or None if it changed nothing.

    Parameters
    ----------
    folder
        The project directory. A project of an older format is migrated in place.
    create
        Create the project if `folder` is missing or empty.
    """

    def __init__(self, folder: PathLike, create: bool = False) -> None:
        self.folder = Path(folder).absolute()
        if not is_project(self.folder):
            if not create:
                raise DataError(
                    f"There is no project {folder}: `blemish project add` or `blemish studio` creates one."
                )
            has_files = any(not is_ignored_file(path.name) for path in self.folder.glob("*"))
            # Checked again, because another process may have created the project since.
            if (has_files or self.folder.is_file()) and not is_project(self.folder):
                raise DataError(f"{folder} holds other files and no {DATABASE_NAME}: use a new directory.")
            self.folder.mkdir(parents=True, exist_ok=True)
        migrate_project(self.folder)

    def __fspath__(self) -> str:
        return str(self.folder)

    def __str__(self) -> str:
        return str(self.folder)

    def photos(self, where: str = "1", values: Sequence[object] = (), limit: int = -1) -> list[ImageRecord]:
        """Return the images that match an SQL condition, ordered by id.

        Parameters
        ----------
        where
            A condition on the `images` table, with a placeholder for each of `values`.
        limit
            The maximum number of rows, or -1 for all.
        """
        query = f"SELECT * FROM images WHERE present AND ({where}) ORDER BY id LIMIT {limit:d}"
        return [ImageRecord.from_row(self.folder, row) for row in self._fetch_rows(query, values)]

    def get_image(self, image: ImageKey, include_hidden: bool = False) -> ImageRecord:
        """With `include_hidden`, an image whose import is undone is found too."""
        with open_transaction(self.folder) as database:
            return ImageRecord.from_row(self.folder, _find_image(database, image, include_hidden))

    def get_hidden_ids(self) -> list[int]:
        """Return the images whose import is undone. Their files are kept for `redo`."""
        return [
            row["id"] for row in self._fetch_rows("SELECT id FROM images WHERE present = 0 AND file != ''")
        ]

    def get_images_by_id(self, image_ids: Iterable[int]) -> list[ImageRecord]:
        """Return a record for each id in order, including images whose import is undone."""
        with open_transaction(self.folder) as database:
            rows = [
                database.execute("SELECT * FROM images WHERE id = ?", [image_id]).fetchone()
                for image_id in image_ids
            ]
        if None in rows:
            raise DataError("`image_ids` holds an id that the project does not have.")
        return [ImageRecord.from_row(self.folder, row) for row in rows]

    def count_images(self) -> int:
        return self._fetch_rows("SELECT count(*) FROM images WHERE present = 1")[0][0]

    def list_samples(self) -> list[Sample]:
        """Return the labelled images. If any is in `val` or `test`, those without a split are in `train`."""
        samples = [record.as_sample() for record in self.photos("label NOT NULL")]
        has_splits = any(sample.split in ("val", "test") for sample in samples)
        return [
            replace(sample, split=(sample.split or "train") if has_splits else None) for sample in samples
        ]

    def get_image_ids(self, samples: Iterable[Sample]) -> list[int]:
        """Return the id of each sample from `list_samples`."""
        ids_by_hash = dict(map(tuple, self._fetch_rows("SELECT hash, id FROM images")))
        return [ids_by_hash[get_sample_hash(sample)] for sample in samples]

    def get_labels(self) -> dict[int, tuple[str, int]]:
        """Map the id of each labelled image to its label and the id of the step that first labelled it."""
        rows = self._fetch_rows("SELECT id, label, labelled_in FROM images WHERE label NOT NULL")
        return {image_id: (label, step_id) for image_id, label, step_id in rows}

    def get_skipped_ids(self) -> list[int]:
        return [row["id"] for row in self._fetch_rows("SELECT id FROM images WHERE skipped NOT NULL")]

    def get_virtual_labels(self, step_id: int) -> dict[int, str | None]:
        """Map image ids to their virtual labels as of `step_id`."""
        rows = self._fetch_rows(
            """SELECT image, value FROM changes JOIN steps ON id = step
            WHERE field = 'virtual' AND undone IS NULL AND step <= ? ORDER BY step""",
            [step_id],
        )
        return dict(map(tuple, rows))

    def get_revision(self) -> Revision:
        return Revision(**dict(map(tuple, self._fetch_rows("SELECT scope, number FROM revisions"))))

    def get_settings(self) -> dict[str, Any]:
        """Return the project's default options for `teach`."""
        with open_transaction(self.folder) as database:
            return read_settings(database)

    def get_teaching_options(self) -> dict[str, Any]:
        """Return the settings as arguments of `teach`, without those for classes that have no images."""
        options = self.get_settings()
        if polygons := options.pop("roi_polygons", None):
            scaled = [np.multiply(polygon, ROI_MASK_SIDE) - 0.5 for polygon in polygons]
            options["roi"] = 255 * fill_polygons(scaled, ROI_MASK_SIDE, ROI_MASK_SIDE)
        if options.keys() & {"accept", "thresholds"}:
            rows = self._fetch_rows("SELECT label, split FROM images WHERE label NOT NULL GROUP BY 1, 2")
            classes = {label for label, split in rows if split not in ("val", "test")}
            good_class = find_class(options.get("good", ""), classes) or detect_good_class(classes)
            tolerances = options.pop("accept", {}).items()
            defect_classes = classes - {good_class}
            if good_class:
                options["accept"] = {
                    name: size for name, size in tolerances if find_class(name, defect_classes)
                }
            else:
                options.pop("thresholds", None)
        return options

    def classes(self) -> dict[str, int]:
        """Return the image count of each class, in order of creation."""
        rows = self._fetch_rows(
            """SELECT name, (SELECT count(*) FROM images WHERE label = classes.name) FROM classes
            ORDER BY position, name"""
        )
        return dict(map(tuple, rows))

    def history(self, image: ImageKey | None = None) -> list[Step]:
        """Return all steps, or those that changed `image`, oldest first. Undone steps are included."""
        with open_transaction(self.folder) as database:
            rows = database.execute(
                """SELECT * FROM steps
                WHERE id != ?1 AND (?2 IS NULL OR id IN (SELECT step FROM changes WHERE image = ?2))
                ORDER BY id""",
                [BASELINE_STEP, None if image is None else _find_image(database, image)["id"]],
            )
            return [Step.from_row(row) for row in rows]

    def list_recent_steps(self, limit: int) -> list[Step]:
        """Return the latest `limit` steps, newest first. Undone steps are included."""
        rows = self._fetch_rows(
            "SELECT * FROM steps WHERE id != ? ORDER BY id DESC LIMIT ?", [BASELINE_STEP, limit]
        )
        return [Step.from_row(row) for row in rows]

    def get_undo_and_redo_steps(self) -> tuple[Step | None, Step | None]:
        """Return the steps that `undo` and `redo` would act on."""
        with open_transaction(self.folder) as database:
            return find_latest_step(database), find_redo_step(database)

    def list_round_steps(self) -> list[int]:
        """Return the step ids of the look-alike rounds that are neither undone nor rolled back."""
        step_ids: list[int] = []
        query = "SELECT * FROM steps WHERE kind IN ('separate', 'roll_back') AND undone IS NULL ORDER BY id"
        for step in map(Step.from_row, self._fetch_rows(query)):
            if step.kind == "separate":
                step_ids.append(step.id)
            else:
                step_ids = [step_id for step_id in step_ids if step_id < step.parameters["step"]]
        return step_ids

    @contextmanager
    def begin_changes(self) -> Iterator[ChangeSet]:
        """Open a write transaction for one step."""
        with open_transaction(self.folder, write=True) as database:
            yield ChangeSet(database)

    def label(self, images: Iterable[ImageKey], name: str | None) -> Step | None:
        """Assign the class `name` to `images`, or remove their labels if it is None.

        Boxes of the previous class are renamed. The good class and None remove boxes and masks. A changed
        label removes the virtual label.
        """
        keys = [self._resolve_path(image) for image in images]
        with self.begin_changes() as changes:
            label = None if name is None else changes.ensure_class(name)
            is_defect = label is not None and not changes.is_good_class(label)
            for key in keys:
                row = _find_image(changes.database, key)
                if row["label"] == label:
                    continue
                boxes = _rename_boxes(row, row["label"], label) if is_defect else []
                masks = row["masks"] if is_defect else None
                changes.update_image(
                    row, label=label, boxes=encode_boxes(boxes), masks=masks, virtual=None, skipped=None
                )
            return changes.record_step("label", {"label": label})

    def skip_images(self, images: Iterable[ImageKey]) -> Step | None:
        """Exclude `images` from the studio's labelling queue."""
        keys = [self._resolve_path(image) for image in images]
        with self.begin_changes() as changes:
            for key in keys:
                changes.update_image(_find_image(changes.database, key), skipped="1")
            return changes.record_step("skip", {})

    def set_boxes(
        self, image: ImageKey, boxes: Sequence[tuple[str, Sequence[float]]], mask: np.ndarray | None = None
    ) -> Step | None:
        """Replace the boxes and masks of `image`, and label it with the class of the largest total box area.

        Parameters
        ----------
        boxes
            Pairs of a class and (x0, y0, x1, y1) in pixels. If empty, a label that only boxes gave reverts to
            the one before them.
        mask
            The defects' pixels, as an (H, W) boolean array.
        """
        if len(boxes) > MAX_BOXES_PER_IMAGE:
            raise DataError(f"An image holds at most {MAX_BOXES_PER_IMAGE} boxes, not {len(boxes)}.")
        key = self._resolve_path(image)
        with self.begin_changes() as changes:
            row = _find_image(changes.database, key)
            clipped = [
                BoxAnnotation(changes.ensure_class(label), _clip_box(row, box)) for label, box in boxes
            ]
            for label, _ in clipped:
                if changes.is_good_class(label):
                    raise DataError(f"A box marks a defect, but {label!r} is the good class.")
            image_label = row["label"]
            if clipped:
                image_label = get_dominant_label(clipped)
            elif row["boxes"]:
                previous_label = find_label_before_boxes(changes.database, row["id"])
                image_label = previous_label and changes.ensure_class(previous_label)
            masks = self._store_mask(row, mask) if clipped and mask is not None else None
            changes.update_image(row, label=image_label, boxes=encode_boxes(clipped), masks=masks)
            return changes.record_step("boxes", {"image": row["name"]})

    def set_virtual(self, virtual: Mapping[int, str | None], source: str = "") -> Step | None:
        """Record one round of look-alike separation. Class labels are unchanged.

        Parameters
        ----------
        virtual
            The virtual label, or None, for each image id.
        source
            The algorithm or interface to name in the history.
        """
        with self.begin_changes() as changes:
            for virtual_name in filter(None, set(virtual.values())):
                check_virtual_name(virtual_name, changes.classes)
            for image_id, name in virtual.items():
                row = _find_image(changes.database, image_id)
                changes.update_image(row, virtual=normalize_class_name(name) if name else None)
            return changes.record_step("separate", {"source": source})

    def roll_back_rounds(self, step_id: int) -> Step | None:
        """Revert the look-alike round of `step_id` and all later ones, as one step."""
        if step_id not in self.list_round_steps():
            raise DataError(f"Step {step_id} is not a current look-alike round.")
        previous_labels = self.get_virtual_labels(step_id - 1)
        with self.begin_changes() as changes:
            # A virtual label that a later change of class cleared stays cleared.
            rows = changes.database.execute(
                """SELECT * FROM images WHERE id IN (SELECT image FROM (
                    SELECT image, kind, max(step) AS latest FROM changes JOIN steps ON id = step
                    WHERE field = 'virtual' AND undone IS NULL GROUP BY image)
                WHERE latest >= ? AND kind IN ('separate', 'roll_back'))""",
                [step_id],
            )
            for row in rows:
                changes.update_image(row, virtual=previous_labels.get(row["id"]))
            return changes.record_step("roll_back", {"step": step_id}, allow_empty=True)

    def set_split(self, images: Iterable[ImageKey], split: Split | None) -> Step | None:
        """Move `images` to `split`. Those in "val" and "test" are not taught."""
        keys = [self._resolve_path(image) for image in images]
        with self.begin_changes() as changes:
            for key in keys:
                changes.update_image(_find_image(changes.database, key), split=split)
            return changes.record_step("split", {"split": split})

    def set_good_class(self, name: str) -> Step | None:
        """Make the existing class `name` the class of good parts."""
        return self.configure(good=require_class(name, list(self.classes())))

    def add_class(self, name: str) -> Step | None:
        with self.begin_changes() as changes:
            return changes.record_step("add_class", {"name": changes.ensure_class(name)})

    def remove_class(self, name: str) -> Step | None:
        """Remove a class that no label or box uses."""
        with self.begin_changes() as changes:
            name = require_class(name, list(changes.classes))
            if name in find_used_classes(changes.database):
                raise DataError(f"The class {name!r} is in use: relabel its images and boxes first.")
            if changes.is_good_class(name):
                changes.settings.pop("good", None)
            del changes.classes[name]
            _move_tolerance(changes, name, None)
            changes.preserve_good_class()
            return changes.record_step("remove_class", {"name": name})

    def rename_class(self, old: str, new: str) -> Step | None:
        """Rename `old`, or merge it into `new` if that class exists.

        The good class remains the good class under its new name, and cannot be merged into a defect class.
        """
        with self.begin_changes() as changes:
            old = require_class(old, list(changes.classes))
            position = changes.classes.pop(old)
            merge_target = find_class(new, changes.classes)
            new = merge_target or normalize_class_name(new)
            changes.classes.setdefault(new, position)
            if changes.is_good_class(old) and new != old:
                if merge_target is None:
                    changes.settings["good"] = new
                elif not changes.is_good_class(new):
                    raise DataError(
                        f"The good class {old!r} cannot be merged into the defect class {new!r}. "
                        "Relabel its images, or choose another good class first."
                    )
            _move_tolerance(changes, old, None if merge_target else new)
            changes.preserve_good_class()
            is_defect = not changes.is_good_class(new)
            rows = changes.database.execute("SELECT * FROM images WHERE label = ? OR boxes NOT NULL", [old])
            for row in rows:
                boxes = _rename_boxes(row, old, new if is_defect else None)
                changes.update_image(row, boxes=encode_boxes(boxes))
                if row["label"] == old and is_defect:
                    changes.update_image(row, label=new)
                elif row["label"] == old:  # an image with a box of another defect must not become good
                    changes.update_image(row, label=get_dominant_label(boxes) if boxes else new, masks=None)
            return changes.record_step("merge" if merge_target else "rename", {"old": old, "new": new})

    def configure(self, **options: Any) -> Step | None:
        """Set the project's default options for `teach`. None unsets an option."""
        with self.begin_changes() as changes:
            merged = changes.settings | options
            changes.settings = {key: value for key, value in merged.items() if value is not None}
            return changes.record_step("settings", options)

    def undo(self, step: int | None = None) -> Step:
        """Undo the step with id `step`, by default the latest active one. Later steps remain in effect."""
        with open_transaction(self.folder, write=True) as database:
            return undo_step(database, step)

    def redo(self) -> Step:
        """Restore the most recently undone step. A new step clears the redo stack."""
        with open_transaction(self.folder, write=True) as database:
            return redo_step(database)

    def _fetch_rows(self, query: str, values: Sequence[object] = ()) -> list[sqlite3.Row]:
        with open_transaction(self.folder) as database:
            return database.execute(query, values).fetchall()

    def _store_mask(self, row: sqlite3.Row, mask: np.ndarray) -> str:
        """Write `mask` as a PNG, and return the value of the field `masks`."""
        if mask.shape != (row["height"], row["width"]):
            raise DataError(f"`mask` has the shape {mask.shape}, unlike the image {row['name']}.")
        content = cv2.imencode(".png", (mask > 0) * np.uint8(255))[1].tobytes()
        return json.dumps([store_file(self.folder, content, "mask.png")])

    def _resolve_path(self, image: ImageKey) -> ImageKey:
        """Replace a path by an id, so that no file is hashed under the write lock."""
        return self.get_image(image).id if isinstance(image, Path) else image


def check_virtual_name(name: str, classes: Iterable[str]) -> None:
    """Raise DataError if the virtual label `name` is one of the real `classes`."""
    if existing := find_class(name, classes):
        raise DataError(f"{existing!r} is a real class: give the virtual label another name.")


def _move_tolerance(changes: ChangeSet, old: str, new: str | None) -> None:
    """Give the tolerance of the class `old` to `new`, or drop it if `new` is None."""
    tolerances = dict(changes.settings.get("accept", {}))
    if key := find_class(old, tolerances):
        size = tolerances.pop(key)
        changes.settings["accept"] = tolerances | ({new: size} if new else {})


def _find_image(database: sqlite3.Connection, image: ImageKey, include_hidden: bool = False) -> sqlite3.Row:
    def select_rows(condition: str, *values: object) -> list[sqlite3.Row]:
        scope = "file != ''" if include_hidden else "present"
        return database.execute(
            f"SELECT * FROM images WHERE {scope} AND {condition} LIMIT 2", values
        ).fetchall()

    if isinstance(image, Path):
        rows = select_rows("hash = ?", hash_content(image.read_bytes()))
    elif isinstance(image, str):
        name = image.replace("\\", "/")
        prefix = Path(name).stem.lower()
        rows = (
            select_rows("name = ?", name)
            or select_rows(
                "hash BETWEEN ?1 AND ?1 || 'g' AND length(?1) >= ?2", prefix, MIN_HASH_PREFIX_LENGTH
            )
            or select_rows("substr(name, -length(?1)) = ?1", f"/{name}")
        )
    else:
        rows = select_rows("id = ?", int(image))
    if len(rows) != 1:
        raise DataError(
            f"{image} matches {'several' if rows else 'none'} of the project's images. "
            "`blemish project list` shows their names and hashes."
        )
    return rows[0]


def _rename_boxes(row: sqlite3.Row, old: str, new: str | None) -> list[BoxAnnotation]:
    """Return the boxes of `row` with class `old` renamed, or dropped if `new` is None."""
    renamed = ((new if label == old else label, box) for label, box in decode_boxes(row["boxes"]))
    return [BoxAnnotation(label, box) for label, box in renamed if label]


def _clip_box(row: sqlite3.Row, box: Sequence[float]) -> tuple[float, ...]:
    corners = np.clip(box, 0, [row["width"], row["height"]] * 2) if len(box) == 4 else np.zeros(4)
    if not (corners[2:] - corners[:2] >= 1).all():
        raise DataError(
            f"{list(box)} is not a box [x0, y0, x1, y1] of at least 1 pixel within {row['name']}."
        )
    return tuple(corners.tolist())
