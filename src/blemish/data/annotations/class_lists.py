"""The files that map class indices to names."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from blemish.data.class_names import get_name_key
from blemish.data.text import read_text
from blemish.errors import DataError
from blemish.io.listing import get_suffix

LIST_NAMES = ("classes.txt", "class_names.txt", "labelmap.txt")
LIST_SUFFIXES = (".names", ".labels")
YAML_SUFFIXES = (".yaml", ".yml")
MAX_PARENT_LEVELS = 3
MAX_YAML_BYTES = 2**20
COMMENT_LINE = re.compile(r"#\s+[^\d\s]")  # such as CVAT's "# label:color_rgb"; "#1 crack" is a name


def is_class_list(file: Path) -> bool:
    return file.name.lower() in LIST_NAMES or get_suffix(file) in LIST_SUFFIXES + YAML_SUFFIXES


class ClassLists:
    """Each label directory uses its nearest list, so two directories may order their classes differently."""

    def __init__(self) -> None:
        self.find_list = cache(_find_nearest_list)

    def get_name(self, file: Path, index: int) -> str:
        source, names = self.find_list(file.parent)
        if index not in names:
            raise ValueError(f"class {index} is not among the {len(names)} of {source}")
        return names[index]


def read_data_yaml(file: Path) -> dict[str, Any]:
    """Return the content of an Ultralytics data.yaml, or {} for any other YAML file."""
    import yaml  # slow to import

    with _convert_errors(file, yaml.YAMLError):
        text = read_text(file) if file.stat().st_size <= MAX_YAML_BYTES else ""
        return (
            dict(yaml.load(text, yaml.BaseLoader)) if "names" in text else {}
        )  # keeps `no` and `010` as text


def _find_nearest_list(directory: Path) -> tuple[Path, dict[int, str]]:
    directories = [directory, *Path(os.path.abspath(directory)).parents][: MAX_PARENT_LEVELS + 1]
    files = (file for parent in directories for file in sorted(parent.glob("[!.]*")) if is_class_list(file))
    lists: list[tuple[Path, dict[int, str]]] = []
    for file in files:
        # A data.yaml further up also applies to these labels. Other lists there belong to other directories.
        applies = not lists or file.parent == lists[0][0].parent or file.name.lower() == "data.yaml"
        if applies and (names := _read_names(file)):
            lists.append((file, names))
    if not lists:
        raise ValueError("no data.yaml or classes.txt next to or above it names its classes")
    source, names = lists[0]
    for other_source, other_names in lists[1:]:
        if any(
            get_name_key(other_names.get(index, name)) != get_name_key(name) for index, name in names.items()
        ):
            raise DataError(
                f"{source} and {other_source} number the classes differently: delete the stale one."
            )
    return source, names


def _read_names(file: Path) -> dict[int, str]:
    with _convert_errors(file):
        if get_suffix(file) in YAML_SUFFIXES:
            settings = read_data_yaml(file)
            if "kpt_shape" in settings:
                raise DataError(f"{file} describes key points: export the set as boxes or polygons.")
            names = settings.get("names", [])
        else:
            lines = read_text(file).strip().splitlines()
            names = [line.strip() for line in lines if not COMMENT_LINE.match(line)]
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        names_by_index = {int(index): name for index, name in pairs}
        if isinstance(names, str) or not all(
            isinstance(name, str) and name for name in names_by_index.values()
        ):
            raise ValueError("an empty or nested entry makes the class indices ambiguous")
    return names_by_index


@contextmanager
def _convert_errors(file: Path, *error_types: type[Exception]) -> Iterator[None]:
    error_types += ValueError, TypeError, RecursionError
    try:
        yield
    except error_types as error:
        raise DataError(f"{file} is not a list of class names: {error}.") from error
