"""Models taught from a project, each stored with a snapshot of its training labels."""

import json
import sqlite3
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from blemish.errors import DataError
from blemish.inspector.model_file import get_model_id
from blemish.io.archive import Archive
from blemish.project.database import open_transaction
from blemish.project.history import get_timestamp
from blemish.project.records import decode_boxes, encode_boxes, get_sample_hash
from blemish.project.store import Store
from blemish.structures.sample import BoxAnnotation, Sample

type LabelSnapshot = dict[
    int, tuple[str, list[BoxAnnotation], str | None]
]  # image id: label, boxes, virtual label


@dataclass(frozen=True)
class Version:
    number: int
    model: str  # the model id
    time: str
    summary: dict[str, Any]

    @classmethod
    def from_row(cls, row: sqlite3.Row) -> Self:
        return cls(int(row["id"]), row["model"], row["time"], json.loads(row["summary"]))


def get_version_path(store: Store, version: Version) -> Path:
    return store.folder / "models" / f"{version.number}.blemish"


def add_version(store: Store, model: Archive, samples: Sequence[Sample], summary: dict[str, Any]) -> Version:
    """Store `model`, taught from the project's `samples`. An already stored model keeps its version."""
    identifier = get_model_id(model)
    temporary_path = store.folder / "models" / f".{uuid.uuid4().hex}.blemish"
    model.save(temporary_path)  # outside the transaction, whose lock would block labelling
    try:
        with open_transaction(store.folder, write=True) as database:
            is_new = database.execute(
                "INSERT OR IGNORE INTO versions (model, time, summary) VALUES (?, ?, '')",
                [identifier, get_timestamp()],
            ).rowcount
            database.execute(
                "UPDATE versions SET summary = ? WHERE model = ?", [json.dumps(summary), identifier]
            )
            row = database.execute("SELECT * FROM versions WHERE model = ?", [identifier]).fetchone()
            version = Version.from_row(row)
            if is_new:
                database.executemany(
                    "INSERT INTO version_labels SELECT ?, id, ?, ?, ? FROM images WHERE hash = ?",
                    [
                        (
                            version.number,
                            sample.label,
                            encode_boxes(sample.marks),
                            sample.virtual,
                            get_sample_hash(sample),
                        )
                        for sample in samples
                    ],
                )
            temporary_path.replace(get_version_path(store, version))
    finally:
        temporary_path.unlink(missing_ok=True)
    return version


def remove_version(store: Store, version: Version) -> None:
    """Delete `version` with its files."""
    with open_transaction(store.folder, write=True) as database:
        database.execute("DELETE FROM version_labels WHERE version = ?", [version.number])
        database.execute("DELETE FROM versions WHERE id = ?", [version.number])
        path = get_version_path(store, version)
        path.unlink(missing_ok=True)
        path.with_suffix(".onnx").unlink(missing_ok=True)


def list_versions(store: Store) -> list[Version]:
    with open_transaction(store.folder) as database:
        return [Version.from_row(row) for row in database.execute("SELECT * FROM versions ORDER BY id")]


def find_version(store: Store, number: int) -> Version:
    for version in list_versions(store):
        if version.number == number:
            return version
    raise DataError(f"The project has no model version {number}.")


def read_version_labels(store: Store, version: Version) -> LabelSnapshot:
    with open_transaction(store.folder) as database:
        rows = database.execute("SELECT * FROM version_labels WHERE version = ?", [version.number])
        return {row["image"]: (row["label"], decode_boxes(row["boxes"]), row["virtual"]) for row in rows}
