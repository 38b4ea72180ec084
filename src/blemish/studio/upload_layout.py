"""Reads a directory of uploaded files, which may hold several data sets, into samples."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from blemish.api.project import Project
from blemish.data.annotations.class_lists import LIST_SUFFIXES
from blemish.data.annotations.reader import ANNOTATION_SUFFIXES
from blemish.data.class_directories import IMAGE_DIRECTORY_NAMES
from blemish.data.class_names import GENERIC_DEFECT_NAMES, find_class, get_name_key, is_good_name
from blemish.data.dataset import Dataset, normalize_labels
from blemish.data.label_table import TABLE_SUFFIXES, find_label_tables, read_label_table
from blemish.data.masks import AMBIGUOUS_DIRECTORY_NAMES, MASK_DIRECTORY_NAMES
from blemish.io.listing import get_suffix, is_ignored_file, is_image, list_files
from blemish.structures.sample import SPLIT_NAMES, Sample

SEPARATE_DIRECTORY_NAME = ".separate"
ARCHIVE_SUFFIXES = frozenset(".rar .7z .tar .gz .tgz .bz2 .xz .zst .zip".split())
METADATA_SUFFIXES = frozenset({*ANNOTATION_SUFFIXES, *LIST_SUFFIXES, *TABLE_SUFFIXES, ".txt"})
# Directories that are one part of a data set's layout.
LAYOUT_NAMES = frozenset(
    {*SPLIT_NAMES, *IMAGE_DIRECTORY_NAMES, *MASK_DIRECTORY_NAMES, *AMBIGUOUS_DIRECTORY_NAMES}
)
GENERIC_NAMES = LAYOUT_NAMES | frozenset(
    "photos photo pictures pics data dataset new dcim camera downloads unlabelled unlabeled "
    "照片 图片 图像 数据 未标注".split()
)


class UploadReader:
    """Reads the untrusted `directory`, in which each of `archives` is an extracted zip."""

    def __init__(self, project: Project, directory: Path, archives: Collection[Path]) -> None:
        self._project = project
        self._directory = directory
        self._archives = archives
        self._classes = list(project.classes())

    def read_samples(self, labelled: bool) -> Dataset:
        """Return the samples, and the reason for each file or directory that gives none."""
        parent = _unwrap_directory(self._directory)
        separate = self._find_separate_datasets(parent) if labelled else []
        roots = [(parent, False)]
        for index, path in enumerate(separate):
            # Hidden from `parent`, which would read it as a class.
            target = self._directory / SEPARATE_DIRECTORY_NAME / str(index) / path.name
            target.parent.mkdir(parents=True, exist_ok=True)
            root = _unwrap_directory(path)
            roots.append((target / root.relative_to(path), self._is_archive_name(root)))
            path.rename(target)
        roots[0] = parent, parent == self._directory or self._is_archive_name(parent)

        samples: list[Sample] = []
        skipped: dict[Path, str] = {}
        for root, is_container in roots:
            dataset = self._read_dataset(root, labelled)
            if labelled and self._is_class_directory(root, is_container, dataset):
                dataset[:] = normalize_labels(
                    replace(sample, name=f"{root.name}/{sample.name}", label=root.name) for sample in dataset
                )
            samples += dataset
            skipped |= _find_unused_files(root, dataset) | dataset.skipped
        skipped.pop(self._directory / SEPARATE_DIRECTORY_NAME, None)
        return Dataset(samples, "upload", skipped)

    def _read_dataset(self, root: Path, labelled: bool) -> Dataset:
        skipped: dict[Path, str] = {}
        tables = find_label_tables(root, skipped) if labelled else []
        listed = normalize_labels(read_label_table(tables[0], confined=True)) if len(tables) == 1 else []
        others = self._project.read_samples(root, labelled and not listed, exclude=listed)
        skipped |= others.skipped
        if len(tables) > 1:
            skipped |= {
                table: "one of several label tables" for table in tables if table.stem.lower() != "labels"
            }
        return Dataset(listed + others, "upload", skipped)

    def _find_separate_datasets(self, parent: Path) -> list[Path]:
        """Return the subdirectories of `parent` that are data sets of their own, not classes."""
        entries = _list_entries(parent)
        if any(get_suffix(path) in METADATA_SUFFIXES for path in entries):  # it may refer to any of them
            return []
        directories = [path for path in entries if path.is_dir()]
        has_class_sibling = any(self._is_known_class(path.name) for path in directories)

        def is_separate(path: Path) -> bool:
            if path.name.lower() in LAYOUT_NAMES or self._is_known_class(path.name):
                return False
            root = _unwrap_directory(path)
            subdirectories = [entry for entry in _list_entries(root) if entry.is_dir()]
            if any(self._is_known_class(entry.name) for entry in (root, *subdirectories)):
                return True
            # Beside good.zip, a zip of only images is a class too.
            is_flat = not subdirectories and self._is_archive_name(root)
            return path in self._archives and not (is_flat and has_class_sibling)

        return list(filter(is_separate, directories))

    def _is_class_directory(self, root: Path, is_container: bool, dataset: Dataset) -> bool:
        """Return whether `root` holds only unlabelled images, and its name is their class."""
        if any(sample.label for sample in dataset) or any(path.is_dir() for path in _list_entries(root)):
            return False
        return self._is_known_class(root.name) or not (is_container or root.name.lower() in GENERIC_NAMES)

    def _is_archive_name(self, directory: Path) -> bool:
        return any(path.name == directory.name and directory.is_relative_to(path) for path in self._archives)

    def _is_known_class(self, name: str) -> bool:
        return bool(
            is_good_name(name)
            or get_name_key(name) in GENERIC_DEFECT_NAMES
            or find_class(name, self._classes)
        )


def _list_entries(directory: Path) -> list[Path]:
    return sorted(path for path in directory.glob("*") if not is_ignored_file(path.name))


def _unwrap_directory(directory: Path) -> Path:
    """Descend while `directory` holds nothing but one subdirectory."""
    while len(entries := _list_entries(directory)) == 1 and entries[0].is_dir():
        directory = entries[0]
    return directory


def _find_unused_files(root: Path, dataset: Dataset) -> dict[Path, str]:
    used = {sample.source for sample in dataset}
    paths = list_files(
        str(root), lambda path: not is_image(path) and get_suffix(path) not in METADATA_SUFFIXES
    )
    return {
        path: "an archive that cannot be opened here: extract it, and add the folder"
        if get_suffix(path) in ARCHIVE_SUFFIXES
        else "not an image"
        for path in map(Path, paths)
        if path not in used
    }
