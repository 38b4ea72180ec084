"""Matches annotations to image files. Paths inside annotations are often stale, so file names rank first."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import chain, takewhile
from pathlib import Path
from urllib.parse import unquote

from blemish.data.annotations.record import AnnotationRecord, infer_split
from blemish.errors import DataError
from blemish.io.listing import is_image

# Label Studio prefixes uploaded files with 8 hexadecimal digits. A date such as 20240131 is no such prefix.
UPLOAD_PREFIX = re.compile(r"(?<![^/])(?!20\d\d[01]\d[0-3]\d)[0-9a-f]{8}(-|__)(?=[^/]+$)")


class ImageIndex:
    """The image files below `root`, indexed by stem."""

    def __init__(self, root: Path, images: Iterable[Path], records: Iterable[AnnotationRecord]) -> None:
        self.root = root
        self._images_by_stem: dict[str, list[Path]] = {}
        for image in images:
            self._images_by_stem.setdefault(normalize_name(image.stem), []).append(image)
        self._sidecar_directories = {
            record.file.parent
            for record in records
            for image in self._images_by_stem.get(normalize_name(record.file.stem), ())
            if image.parent == record.file.parent
        }

    def find_image(self, record: AnnotationRecord) -> Path | None:
        for name in chain.from_iterable(map(list_name_variants, record.image_names)):
            *directories, file_name = name.split("/")
            # `a.jpg.xml` annotates `a.jpg`, and `part.1` may lack its extension.
            stems = [os.path.splitext(file_name)[0], file_name] if is_image(file_name) else [file_name]
            images = next((self._images_by_stem[stem] for stem in stems if stem in self._images_by_stem), [])
            candidates = [image for image in images if self._is_compatible(record.file, image)]
            if candidates:
                return self._select_best(record, directories, candidates) if candidates[1:] else candidates[0]
        return None

    def _is_compatible(self, file: Path, image: Path) -> bool:
        """An annotation whose image is missing must not match an image of that name elsewhere."""
        if file.parent in self._sidecar_directories:
            return image.is_relative_to(file.parent)
        splits = {infer_split(*self._get_directories(path)[::-1]) for path in (file, image)}
        return len(splits - {None}) < 2

    def _select_best(
        self, record: AnnotationRecord, declared_directories: list[str], candidates: list[Path]
    ) -> Path:
        record_directories = self._get_directories(record.file)
        split = record.split or infer_split(record.file.stem, *record_directories[::-1])
        file_names = {
            name.rpartition("/")[2] for path in record.image_names for name in list_name_variants(path)
        }

        def score_image(image: Path) -> tuple[int, ...]:
            directories = self._get_directories(image)
            return (
                _count_common_prefix(record_directories, directories),
                _count_common_prefix(declared_directories[::-1], directories[::-1]),
                split is not None and split == infer_split(*directories[::-1]),
                len(set(record_directories) & set(directories)),
                directories == record_directories,
                normalize_name(image.name) in file_names,
            )

        first, second = sorted(candidates, key=score_image, reverse=True)[:2]
        if score_image(first) == score_image(second):
            raise DataError(f"{record.file} could mean {first} or {second}: rename or remove one.")
        return first

    def _get_directories(self, file: Path) -> list[str]:
        return [normalize_name(name) for name in file.parent.relative_to(self.root).parts]


def normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def list_name_variants(name: str) -> list[str]:
    """Return `name` normalized, then without percent-encoding, then without Label Studio's upload prefix."""
    variants = [normalize_name(text).strip().replace("\\", "/") for text in (name, unquote(name))]
    return list(dict.fromkeys([*variants, *(UPLOAD_PREFIX.sub("", variant) for variant in variants)]))


def _count_common_prefix(first: Sequence[str], second: Sequence[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, first, second, strict=False)))
