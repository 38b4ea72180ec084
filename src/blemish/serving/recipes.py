"""Recipes: the named products of a station, each with one model, or one model for each view."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from os.path import abspath
from pathlib import Path
from typing import Any, NamedTuple

from blemish.errors import BlemishError, ModelError
from blemish.io.images import PathLike
from blemish.runtime import DEFAULT_DEVICE
from blemish.serving.decided_images import DecidedImages
from blemish.serving.history import History
from blemish.serving.model_reloader import ModelRecords, ModelReloader
from blemish.serving.monitoring.alarms import Alarms

MAX_VIEW_COUNT = 32


class RecipeSpec(NamedTuple):
    """A recipe before its models are loaded. The fields are those of `Recipe`."""

    name: str
    model_paths: list[Path]
    view_count: int | None


@dataclass(frozen=True)
class Recipe:
    """One product.

    Attributes
    ----------
    models : list of ModelReloader
        One for all views, or one for each.
    view_count : int or None
        The number of views that a part must have. None accepts the images that are submitted together.
    """

    name: str
    models: list[ModelReloader]
    view_count: int | None

    @property
    def view_names(self) -> list[str]:
        """The stems of the model files; empty if the views share a model."""
        return [model.path.stem for model in self.models] if len(self.models) > 1 else []

    def get_model(self, view: int) -> ModelReloader:
        """Return the model of the view number `view`, or the last one for a surplus view."""
        return self.models[min(view, len(self.models)) - 1]

    def find_view(self, view: str) -> int | None:
        """Return the number of the view with this name or number."""
        if view in self.view_names:
            return self.view_names.index(view) + 1
        numbers = {str(number): number for number in range(1, (self.view_count or MAX_VIEW_COUNT) + 1)}
        return numbers.get(view.lstrip("0"))

    def assign_views(self, views: Sequence[str | None]) -> list[int | None]:
        """Return the number of each image's view; None if that view is unknown, repeated or surplus.

        An image whose entry in `views` is None takes the lowest number that is still free.
        """
        free_numbers = list(range(1, (self.view_count or len(views)) + 1))
        numbers: list[int | None] = [None] * len(views)
        for index, view in sorted(enumerate(views), key=lambda item: item[1] is None):
            number = next(iter(free_numbers), None) if view is None else self.find_view(view)
            if number in free_numbers:
                free_numbers.remove(number)
                numbers[index] = number
        return numbers

    def reload_changed_models(self) -> None:
        for model in self.models:
            model.reload_if_changed()

    def to_dict(self) -> dict[str, Any]:
        models = [
            {"file": model.path.name, "id": model.inspector.id, "previous": model.previous_id}
            for model in self.models
        ]
        return {"name": self.name, "views": self.view_count, "models": models}


def resolve_recipes(paths: Sequence[PathLike], view_count: int | None) -> list[RecipeSpec]:
    """Validate `paths`: each is a model file with `view_count` views, or a directory with one per view."""
    if view_count is not None and not 1 <= view_count <= MAX_VIEW_COUNT:
        raise BlemishError(f"`views` must be from 1 to {MAX_VIEW_COUNT}, not {view_count}.")
    if not paths:
        raise BlemishError("`model` must name at least one model file.")
    specs: dict[str, RecipeSpec] = {}
    for path in map(Path, paths):
        model_paths = sorted(path.glob("[!.]*.blemish"))
        if len(model_paths) > MAX_VIEW_COUNT:
            raise BlemishError(
                f"{path} holds {len(model_paths)} models: the limit is {MAX_VIEW_COUNT} views."
            )
        if model_paths:
            spec = RecipeSpec(Path(abspath(path)).name, model_paths, len(model_paths))
        elif not path.is_file():  # reported here, so that a wrong call creates no log
            raise ModelError(f"There is no model file {path}, nor a directory with one for each view.")
        else:
            spec = RecipeSpec(path.stem, [path], view_count)
        name = spec.name.encode(errors="replace").decode()
        if name in specs:
            raise BlemishError(f"Two recipes are named {name!r}: rename one of their files.")
        specs[name] = spec._replace(name=name)
    return list(specs.values())


def load_recipe(spec: RecipeSpec, alarms: Alarms, history: History, device: str = DEFAULT_DEVICE) -> Recipe:
    decided_images = DecidedImages(history)
    has_model_per_view = len(spec.model_paths) > 1
    models = []
    for view, path in enumerate(spec.model_paths, 1):
        key = f"{spec.name}/{view}"
        records = None
        if history.directory:
            list_defects = partial(
                decided_images.list_defects, spec.name, view if has_model_per_view else None
            )
            records = ModelRecords(history, key, history.directory / f"models-{key}", list_defects)
        models.append(ModelReloader(path, alarms.with_scope(key), records, device))
    return Recipe(spec.name, models, spec.view_count)
