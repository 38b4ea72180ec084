"""Routes for the four linked views of look-alike separation."""

from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter
from pydantic import BaseModel, Field

from blemish.curation.map_cells import MAX_GRID_SIZE, Cell
from blemish.project.history import Step
from blemish.studio.ambiguity_map import MapFilter
from blemish.studio.serializers import ConfirmableRequest, Json, Question, RowId, serialize_image_ids
from blemish.studio.workspace import WorkspaceDependency

router = APIRouter(prefix="/look-alikes")

MAX_THUMBNAIL_COUNT = 40
MAX_PAIR_COUNT = 12


class ViewRequest(BaseModel):
    classes: list[str] = []
    max_confidence: Annotated[float, Field(ge=0, le=1)] = 1
    grid_size: Annotated[int, Field(ge=1, le=MAX_GRID_SIZE)] = 12
    cells: list[Annotated[int, Field(ge=0, lt=MAX_GRID_SIZE**2)]] = []  # selected, as row-major indices

    @property
    def map_filter(self) -> MapFilter:
        return MapFilter(self.classes, self.max_confidence)


class AssignRequest(ViewRequest):
    """Assigns `name` to the virtual class `merge_source`, or else to the selected cells."""

    name: str | None
    merge_source: str | None = None


class ProposeRequest(BaseModel):
    name_template: Annotated[str, Field(pattern=r"\{number\}", max_length=100)]


@router.post("/overview")
def get_overview(workspace: WorkspaceDependency, request: ViewRequest) -> Json:
    state = workspace.get_ambiguity_map()
    model = state.model
    rows = state.sample_rows(request.map_filter)
    names, counts = np.unique(state.virtual_labels[state.is_virtual], return_counts=True)
    points = np.column_stack(
        [state.coordinates[rows].round(4), state.class_indices[rows], model.is_unresolved[rows]]
    )
    return {
        "classes": model.classes,
        "virtual": model.virtual_classes,
        "matrix": model.confusion.compute_matrix(model.virtual_classes),
        "pairs": model.confusion.count_confused_pairs()[:MAX_PAIR_COUNT],
        "points": points.tolist(),
        "virtual_counts": list(zip(names.tolist(), counts.tolist(), strict=True)),
        "pending_count": len(state.pending_labels),
        "draft_edit_count": state.draft_edit_count,
        "layout_id": state.layout_id,
        "budget": model.review_budget,
        "rounds": state.rounds,
    }


@router.post("/cells")
def get_cells(workspace: WorkspaceDependency, request: ViewRequest) -> list[Cell]:
    return workspace.get_ambiguity_map().compute_cells(request.map_filter, request.grid_size)


@router.post("/detail")
def get_detail(workspace: WorkspaceDependency, request: ViewRequest) -> Json:
    """Return the selected cells' images, or else the remaining mistakes, by ascending confidence."""
    state = workspace.get_ambiguity_map()
    model = state.model

    def serialize_rows(rows: np.ndarray) -> Json:
        listed_rows = rows[np.argsort(model.confidences[rows], kind="stable")][:MAX_THUMBNAIL_COUNT]
        details = (
            {"predicted_label": model.predicted_labels[row], "virtual": state.virtual_labels[row]}
            for row in listed_rows
        )
        images = serialize_image_ids(workspace, state.image_ids[listed_rows].tolist(), details)
        return {"count": len(rows), "images": images}

    if request.cells:
        rows = state.find_rows_in_cells(request.map_filter, request.grid_size, request.cells)
    else:
        rows = state.filter_rows(request.map_filter)
        rows = rows[model.is_unresolved[rows]]
    is_mistake = model.is_unresolved[rows]
    return {"mistakes": serialize_rows(rows[is_mistake]), "correct": serialize_rows(rows[~is_mistake])}


@router.post("/assign")
def assign_label(workspace: WorkspaceDependency, request: AssignRequest) -> None:
    state = workspace.get_ambiguity_map()
    if request.merge_source:
        rows = np.flatnonzero(state.virtual_labels == request.merge_source)
    else:
        rows = state.find_rows_in_cells(request.map_filter, request.grid_size, request.cells)
    state.assign_label(rows, request.name)


@router.post("/propose")
def propose_labels(workspace: WorkspaceDependency, request: ProposeRequest) -> None:
    workspace.get_ambiguity_map().propose_labels(request.name_template)


@router.post("/roll-back/{step_id}")
def roll_back(
    workspace: WorkspaceDependency, step_id: RowId, request: ConfirmableRequest
) -> Step | Question | None:
    """Revert the round of `step_id` and the later ones."""
    later_count = sum(later > step_id for later in workspace.project.list_round_steps())
    if later_count and not request.confirmed:
        return Question("rollBack", {"count": later_count})
    return workspace.project.roll_back_rounds(step_id)


@router.post("/{action}")
def edit_labels(workspace: WorkspaceDependency, action: Literal["undo", "discard", "confirm"]) -> Step | None:
    state = workspace.get_ambiguity_map()
    match action:
        case "undo":
            state.undo_draft_edit()
        case "discard":
            state.discard_labels()
        case "confirm":
            return state.save_labels()
    return None
