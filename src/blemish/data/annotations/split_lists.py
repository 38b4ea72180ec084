"""Splits defined by a data.yaml, or by lists such as Darknet's train.txt and VOC's ImageSets."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from blemish.data.annotations.class_lists import YAML_SUFFIXES, read_data_yaml
from blemish.data.text import read_text
from blemish.errors import DataError
from blemish.io.listing import get_suffix, is_image
from blemish.structures.sample import SPLIT_NAMES, Split


class SplitLists:
    """Listed paths are often stale, so only their last two components are compared."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._image_splits: dict[tuple[str, ...], set[Split]] = {}
        self._directory_splits: dict[tuple[str, ...], set[Split]] = {}
        self._existing_files = {(file.parent.name.casefold(), file.stem.casefold()) for file in files}
        lists = {file.name.casefold(): file for file in files if get_suffix(file) == ".txt"}
        for file in files:
            if get_suffix(file) in YAML_SUFFIXES:
                for key, value in read_data_yaml(file).items():
                    if key not in SPLIT_NAMES:
                        continue
                    for path in value if isinstance(value, list) else [value]:
                        tail = _get_path_tail(str(path))
                        if tail and tail[-1] in lists:
                            self._read_list(lists[tail[-1]], SPLIT_NAMES[key])
                        else:
                            self._directory_splits.setdefault(tail, set()).add(SPLIT_NAMES[key])
            elif get_suffix(file) == ".txt" and file.parent.name.lower() not in ("action", "layout"):
                split = SPLIT_NAMES.get(file.stem.lower().removeprefix("autosplit_"))
                if split:
                    self._read_list(file, split)

    def get_split(self, image: Path) -> Split | None:
        *directories, _ = (part.casefold() for part in image.absolute().parts)
        stem = image.stem.casefold()
        candidates = [self._image_splits.get(key) for key in ((directories[-1], stem), (stem,))]
        ends = range(len(directories), 0, -1)
        candidates += [
            self._directory_splits.get(tuple(directories[end - count : end]))
            for end in ends
            for count in (2, 1)
        ]
        splits = next(filter(None, candidates), set())
        return "train" if "train" in splits else min(splits, default=None)

    def _read_list(self, file: Path, split: Split) -> None:
        try:
            lines = read_text(file).splitlines()
        except ValueError as error:
            raise DataError(f"The split list {file} cannot be read: {error}.") from error
        for line in lines:
            if tail := _get_path_tail(line):
                stem = Path(tail[-1]).stem if is_image(tail[-1]) else tail[-1]
                key = (*tail[:-1], stem)
                self._image_splits.setdefault(key if key in self._existing_files else (stem,), set()).add(
                    split
                )


def _get_path_tail(path: str) -> tuple[str, ...]:
    parts = PurePosixPath(path.strip().casefold().replace("\\", "/")).parts
    return tuple(part for part in parts[-2:] if part not in ("..", "/"))
