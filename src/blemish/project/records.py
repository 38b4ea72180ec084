"""An image's row in a project, and the encoding of its fields."""

import hashlib
import json
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from blemish.io.files import atomic_write
from blemish.io.listing import SUPPORTED_SUFFIXES, get_suffix
from blemish.structures.sample import BoxAnnotation, Sample, Split


@dataclass(frozen=True, slots=True)
class ImageRecord:
    """One image of a project, with its current annotations."""

    id: int
    hash: str  # SHA-256 of the file
    path: Path
    name: str  # the relative path at import
    size: tuple[int, int]  # width and height after EXIF orientation
    label: str | None
    boxes: Sequence[BoxAnnotation]
    masks: Sequence[Path]
    virtual: str | None
    part: str | None
    part_id: str | None  # as the line reported it
    split: Split | None
    labelled_in: int | None  # id of the first step that set its label
    skipped: bool  # excluded from the studio's labelling queue
    present: bool  # False while its import is undone, and after its removal

    @classmethod
    def from_row(cls, directory: Path, row: sqlite3.Row) -> Self:
        return cls(
            id=row["id"],
            hash=row["hash"],
            path=get_image_path(directory, row["file"]),
            name=row["name"],
            size=(row["width"], row["height"]),
            label=row["label"],
            boxes=decode_boxes(row["boxes"]),
            masks=[get_image_path(directory, file_name) for file_name in json.loads(row["masks"] or "[]")],
            virtual=row["virtual"],
            part=row["part"],
            part_id=row["part_id"],
            split=row["split"],
            labelled_in=row["labelled_in"],
            skipped=bool(row["skipped"]),
            present=bool(row["present"]),
        )

    def as_sample(self) -> Sample:
        label = self.label or ""
        return Sample(
            self.path, self.name, label, self.part, self.split, self.masks, self.boxes, self.virtual
        )


def hash_content(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def get_sample_hash(sample: Sample) -> str:
    """Return the content hash of a sample from `ImageRecord.as_sample`."""
    return Path(str(sample.source)).stem


def get_image_path(directory: Path, file_name: str) -> Path:
    """Return where `file_name` is stored. The database is untrusted, so only the base name is used."""
    base_name = Path(file_name.replace("\\", "/")).name
    return directory.joinpath("images", base_name[:2].replace(".", "_"), base_name)


def store_file(directory: Path, content: bytes, name: str) -> str:
    """Write `content` under its hash, and return the file name."""
    file_name = get_file_name(content, name)
    path = get_image_path(directory, file_name)
    if not path.exists():
        with atomic_write(path) as file:
            file.write(content)
    return file_name


def get_file_name(content: bytes, name: str) -> str:
    """Return the hash of `content`, with the extension of `name` if that is a supported one."""
    return hash_content(content) + (get_suffix(name) if get_suffix(name) in SUPPORTED_SUFFIXES else "")


def encode_boxes(boxes: Sequence[BoxAnnotation]) -> str | None:
    if not boxes:
        return None
    return json.dumps([[label, [round(float(edge), 2) for edge in box]] for label, box in boxes])


def decode_boxes(text: str | None) -> list[BoxAnnotation]:
    return [BoxAnnotation(label, tuple(box)) for label, box in json.loads(text)] if text else []
