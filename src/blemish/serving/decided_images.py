"""Copies of the images of decided parts, which outlive the eviction of retained images."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from blemish.io.files import atomic_write
from blemish.serving.history import History
from blemish.serving.parts import Part

MAX_DEFECT_COUNT = 1000  # confirmed defects per recipe
MAX_RECENT_COUNT = 100  # other decisions per recipe


class DecidedImages:
    """Files named `ID-VIEW` in the history's directory. View 0 is the only file of a part."""

    def __init__(self, history: History) -> None:
        self._history = history

    def find_image(self, result_id: str, recipe: str | None, view: int) -> Path | None:
        if self._history.directory is None:
            return None
        path = self._get_directory(recipe) / f"{result_id}-{view}"
        return path if path.exists() else None

    def save_image(self, part: Part, view: int, content: bytes) -> None:
        with atomic_write(self._get_directory(part.recipe) / f"{part.id}-{view}") as file:
            file.write(content)

    def list_defects(self, recipe: str, view: int | None) -> list[tuple[str, Path]]:
        """Return the part id and image of each confirmed defect of `recipe` in `view`, or in any view."""
        defects = []
        for result_id, part_id, defect_view in self._history.list_decided_parts(
            recipe, True, MAX_DEFECT_COUNT
        ):
            path = self.find_image(result_id, recipe, defect_view) or self.find_image(result_id, recipe, 0)
            if path and view in (None, defect_view):
                defects.append((part_id or result_id, path))
        return defects

    def prune_images(self, recipe: str | None, required_ids: Collection[str]) -> None:
        """Delete all images but those of `required_ids`, the confirmed defects and the recent decisions."""
        defects = self._history.list_decided_parts(recipe, True, MAX_DEFECT_COUNT)
        others = self._history.list_decided_parts(recipe, False, MAX_RECENT_COUNT)
        kept_ids = {*required_ids, *(result_id for result_id, _, _ in defects + others)}
        for path in self._get_directory(recipe).glob("*"):
            if path.name.rpartition("-")[0] not in kept_ids:
                with suppress(PermissionError):  # open in another program on Windows; the next call retries
                    path.unlink()

    def _get_directory(self, recipe: str | None) -> Path:
        assert self._history.directory is not None
        return self._history.directory / f"images-{recipe or ''}"
