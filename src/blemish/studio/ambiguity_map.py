"""The state of the look-alike views: the 2D map, and virtual labels that are not yet saved."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from blemish.curation.map_cells import Cell, compute_cell_indices, grid_cells, thin
from blemish.data.class_names import normalize_class_name
from blemish.project.history import BASELINE_STEP, Step
from blemish.project.store import Store, check_virtual_name
from blemish.studio.active_learning import ProjectEmbeddings
from blemish.studio.current_model import CurrentModel

MAX_POINT_COUNT = 1500
MAX_ROUND_COUNT = 6


@dataclass(frozen=True)
class MapFilter:
    classes: Sequence[str] = ()  # empty selects all
    max_confidence: float = 1


class AmbiguityMap:
    """Every array has one row for each support example of `model`. An empty virtual label means none."""

    def __init__(
        self, store: Store, model: CurrentModel, embeddings: ProjectEmbeddings, previous: AmbiguityMap | None
    ) -> None:
        self.store = store
        self.model = model
        self.image_ids = np.array(model.image_ids)
        self.class_indices = np.searchsorted(model.classes, model.true_labels)
        self._replace_labels(model.virtual_labels)
        self._saved_labels = self.virtual_labels.copy()
        if previous and previous.model.image_ids == model.image_ids:  # keeps the layout between rounds
            self.coordinates: np.ndarray = previous.coordinates
            self.layout_id: int = previous.layout_id
        else:
            self.coordinates = embeddings.project_to_plane(model.image_ids)
            self.layout_id = model.revision
        self._drafts: list[dict[int, str | None]] = previous._drafts if previous else []  # before each edit
        if previous:
            self._restore_draft(previous.pending_labels)
        self.rounds = self._evaluate_rounds()

    @property
    def draft_edit_count(self) -> int:
        return len(self._drafts)

    @property
    def pending_labels(self) -> dict[int, str | None]:
        """The unsaved virtual labels by image id."""
        return {
            int(self.image_ids[row]): self.virtual_labels[row] or None
            for row in np.flatnonzero(self.virtual_labels != self._saved_labels)
        }

    def filter_rows(self, map_filter: MapFilter) -> np.ndarray:
        """For a pair of classes, mistakes for a third class are left out, as in the matrix."""
        is_selected = np.array(
            [not map_filter.classes or name in map_filter.classes for name in self.model.classes]
        )
        is_uncertain = self.model.confidences <= map_filter.max_confidence
        is_visible = is_selected[self.class_indices] & is_uncertain
        if len(map_filter.classes) > 1:
            is_visible &= ~self.model.is_unresolved | np.isin(self.model.predicted_labels, map_filter.classes)
        return np.flatnonzero(is_visible)

    def sample_rows(self, map_filter: MapFilter) -> np.ndarray:
        """Subsample the rows to draw, with priority for misclassified and virtual examples."""
        rows = self.filter_rows(map_filter)
        has_priority = self.model.is_unresolved | self.is_virtual
        return rows[thin(self.coordinates[rows], MAX_POINT_COUNT, has_priority[rows])]

    def compute_cells(self, map_filter: MapFilter, grid_size: int) -> list[Cell]:
        """A cell counts the model's mistakes. It is marked as one until unsaved virtual labels cover them."""
        rows = self.filter_rows(map_filter)
        is_mistake = self.model.is_unresolved[rows]
        is_drafted = (self.is_virtual & (self.virtual_labels != self._saved_labels))[rows]
        points = self.coordinates[rows]
        counted = grid_cells(points, grid_size, is_mistake, np.zeros_like(is_mistake))
        marked = grid_cells(points, grid_size, is_mistake, is_drafted | (self.is_virtual[rows] & ~is_mistake))
        return [replace(cell, mistakes=other.mistakes) for cell, other in zip(marked, counted, strict=True)]

    def find_rows_in_cells(self, map_filter: MapFilter, grid_size: int, cells: Sequence[int]) -> np.ndarray:
        rows = self.filter_rows(map_filter)
        return rows[np.isin(compute_cell_indices(self.coordinates[rows], grid_size), cells)]

    def assign_label(self, rows: np.ndarray, name: str | None) -> None:
        if name is not None:
            name = normalize_class_name(name)
            check_virtual_name(name, self.store.classes())
        labels = self.virtual_labels.copy()
        labels[rows] = name or ""
        self._edit_draft(labels)

    def propose_labels(self, name_template: str) -> None:
        """Add proposed labels to the rows without one, named by `name_template`, which holds "{number}"."""
        proposed = self.model.propose_virtual_labels([name or None for name in self.virtual_labels])
        names = {name: name for name in self.virtual_labels}
        used_names = {*names, *self.store.classes()}
        candidates = (name_template.replace("{number}", str(number)) for number in count(1))
        labels = self.virtual_labels.copy()
        for row in np.flatnonzero(~self.is_virtual & (self._saved_labels == "")):
            name = proposed[row] or ""
            if name and name not in names:
                names[name] = next(candidate for candidate in candidates if candidate not in used_names)
            labels[row] = names.get(name, "")
        self._edit_draft(labels)

    def discard_labels(self) -> None:
        self._edit_draft(self._saved_labels)

    def undo_draft_edit(self) -> None:
        if self._drafts:
            self._restore_draft(self._drafts.pop())

    def save_labels(self) -> Step | None:
        step = self.store.set_virtual(self.pending_labels, "studio")
        self._saved_labels = self.virtual_labels.copy()
        self._drafts.clear()
        return step

    def _edit_draft(self, virtual_labels: np.ndarray) -> None:
        if (virtual_labels != self.virtual_labels).any():
            self._drafts.append(self.pending_labels)
            self._replace_labels(virtual_labels)

    def _restore_draft(self, pending_labels: dict[int, str | None]) -> None:
        pairs = zip(self.model.image_ids, self._saved_labels, strict=True)
        self._replace_labels([pending_labels.get(image_id, saved) for image_id, saved in pairs])

    def _replace_labels(self, virtual_labels: Sequence[str | None] | np.ndarray) -> None:
        self.virtual_labels = np.array([name or "" for name in virtual_labels], object)
        self.is_virtual = self.virtual_labels != ""

    def _evaluate_rounds(self) -> list[dict[str, Any]]:
        """Return the metrics of the baseline and of the latest rounds, under the current class labels."""
        step_ids = [BASELINE_STEP, *self.store.list_round_steps()]
        rounds = []
        for number, step_id in enumerate(step_ids):
            if number == 0 or number >= len(step_ids) - MAX_ROUND_COUNT:
                labels = self.model.virtual_labels  # the last row is the current model
                if step_id != step_ids[-1]:
                    labels = [*map(self.store.get_virtual_labels(step_id).get, self.model.image_ids)]
                rounds.append(
                    {"number": number, "step": step_id, **self.model.evaluate_virtual_labels(labels)}
                )
        return rounds
