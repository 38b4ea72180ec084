"""Deletes images from a project for good: their files, features and history."""

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass

from blemish.project.history import IMAGE_FIELDS, refresh_classes
from blemish.project.records import get_image_path
from blemish.project.store import Store
from blemish.teaching.example_cache import delete_cached_examples

SELECTED_IDS = "(SELECT value FROM json_each(?1))"


@dataclass(frozen=True)
class Removal:
    """`versions` are the numbers of the stored models that hold a thumbnail and features of an image."""

    image_count: int
    versions: list[int]


def remove_images(store: Store, image_ids: Sequence[int], dry_run: bool) -> Removal:
    """Delete the images with `image_ids`, as a step that cannot be undone. `dry_run` changes nothing.

    Each row remains without content, so that its id is never given to another image.
    """
    parameters = [json.dumps(list(image_ids))]
    with store.begin_changes() as changes:
        database = changes.database
        rows = database.execute(f"SELECT hash, file FROM images WHERE id IN {SELECTED_IDS}", parameters)
        file_by_hash = dict(map(tuple, rows))
        versions = database.execute(
            f"SELECT DISTINCT version FROM version_labels WHERE image IN {SELECTED_IDS} ORDER BY 1",
            parameters,
        )
        removal = Removal(len(file_by_hash), [number for (number,) in versions])
        if dry_run or not file_by_hash:
            return removal
        files = _list_referenced_files(database)
        _erase_rows(database, parameters)
        refresh_classes(database, labels_restored=True)
        changes.record_removal(removal.image_count)
        # Before the commit, so that a failure leaves the images listed and the removal can be repeated.
        for file_name in files - _list_referenced_files(database):
            path = get_image_path(store.folder, file_name)
            copies = path.parent.glob(f"{path.stem}*") if path.stem in file_by_hash else [path]
            for copy in list(copies):  # an import under another extension stores the same bytes again
                if copy == path or copy.name not in files:
                    copy.unlink(missing_ok=True)
        delete_cached_examples(store.folder / "cache", file_by_hash)
        for path in store.folder.glob("cache/pool-*.npz"):
            path.unlink(missing_ok=True)
    return removal


def _list_referenced_files(database: sqlite3.Connection) -> set[str]:
    rows = database.execute(
        """SELECT file FROM images WHERE file != ''
        UNION SELECT mask.value FROM changes, json_each(changes.value) AS mask WHERE field = 'masks'"""
    )
    return {file_name for (file_name,) in rows}


def _erase_rows(database: sqlite3.Connection, parameters: list[str]) -> None:
    cleared_fields = ", ".join(f"{field} = NULL" for field in sorted(IMAGE_FIELDS))
    for statement in (
        f"""UPDATE steps SET parameters = json_replace(parameters, '$.image', '')
        WHERE id IN (SELECT step FROM changes WHERE image IN {SELECTED_IDS})""",
        f"DELETE FROM changes WHERE image IN {SELECTED_IDS}",
        f"""UPDATE images SET hash = '-' || id, file = '', name = '', present = 0, labelled_in = NULL,
        {cleared_fields} WHERE id IN {SELECTED_IDS}""",
    ):
        database.execute(statement, parameters)
