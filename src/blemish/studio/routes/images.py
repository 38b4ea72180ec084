"""Routes for browsing and labelling. A label is durable before its response is sent."""

import json
from typing import Annotated, Literal

import cv2
import numpy as np
from fastapi import APIRouter, Path, Query, Response
from pydantic import BaseModel, Field, FiniteFloat

from blemish.curation.learning_curve import has_converged
from blemish.data.class_names import find_class
from blemish.errors import BlemishError
from blemish.io.images import read_image
from blemish.io.page import limit_large_images
from blemish.io.transforms import encode_jpeg, limit_image_size
from blemish.project.history import Step
from blemish.project.records import ImageRecord
from blemish.project.removal import Removal
from blemish.project.store import MAX_BOXES_PER_IMAGE
from blemish.studio import outlining
from blemish.studio.active_learning import QUEUE_LENGTH
from blemish.studio.serializers import ConfirmableRequest, Json, Question, RowId, serialize_images
from blemish.studio.workspace import Workspace, WorkspaceDependency
from blemish.teaching.extractor_setup import detect_bit_depth

router = APIRouter()

PAGE_SIZE = 96
MAX_IDS_PER_REQUEST = 100_000
MAX_PREVIEW_SIDE = 16384
SQL_FILTERS = {
    "all": "1",
    "unlabelled": "label IS NULL",
    "labelled": "label NOT NULL",
    "boxes": "(boxes NOT NULL OR masks NOT NULL)",
    "test": "split IN ('val', 'test')",
}
SEARCH_CONDITION = " OR ".join(f"instr(lower({column}), lower(?3))" for column in ("name", "part_id", "part"))
MAX_COORDINATE = 2**20
MAX_BRUSH_DIAMETER = 4096

Coordinate = Annotated[int, Field(ge=-MAX_COORDINATE, le=MAX_COORDINATE)]
Polyline = Annotated[list[tuple[Coordinate, Coordinate]], Field(min_length=1)]


class SelectionRequest(ConfirmableRequest):
    ids: Annotated[list[RowId], Field(max_length=MAX_IDS_PER_REQUEST)]


class LabelRequest(SelectionRequest):
    label: str | None


class Shape(BaseModel):
    label: str
    box: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    contours: list[Polyline] = []


class ShapesRequest(BaseModel):
    shapes: Annotated[list[Shape], Field(max_length=MAX_BOXES_PER_IMAGE)]


class OutlineRequest(BaseModel):
    """A brush stroke on `contours`, or without a `diameter` a click at the first of `points`."""

    points: Polyline
    diameter: Annotated[int, Field(ge=1, le=MAX_BRUSH_DIAMETER)] | None = None
    contours: list[Polyline] = []
    erase: bool = False


@router.get("/images")
def list_images(
    workspace: WorkspaceDependency,
    show: Literal["all", "unlabelled", "labelled", "boxes", "test"] = "all",
    label: str | None = None,
    search: str = "",
    after: RowId = 0,
) -> Json:
    condition = f"id > ?1 AND {SQL_FILTERS[show]} AND (?2 IS NULL OR label = ?2) AND ({SEARCH_CONDITION})"
    records = workspace.project.photos(condition, [after, label, search.strip()], PAGE_SIZE + 1)
    return {"images": serialize_images(workspace, records[:PAGE_SIZE]), "has_more": len(records) > PAGE_SIZE}


@router.get("/images/{image_id}")
def get_image(workspace: WorkspaceDependency, image_id: RowId) -> Json:
    return serialize_images(workspace, workspace.project.get_images_by_id([image_id]))[0]


@router.get("/images/{image_id}/shapes")
def get_shapes(workspace: WorkspaceDependency, image_id: RowId) -> Json:
    """Return the image with its boxes, each with the outline that its masks give."""
    records = workspace.project.get_images_by_id([image_id])
    shapes = [
        {"label": label, "box": box, "contours": contours}
        for (label, box), contours in outlining.read_shapes(records[0])
    ]
    return serialize_images(workspace, records)[0] | {"shapes": shapes}


@router.get("/reference-image")
def get_reference_image(workspace: WorkspaceDependency, good: str = "") -> Json | None:
    """Return the first taught image of the class `good`, on which a region of interest is drawn."""
    project = workspace.project
    records = project.photos("label = ? AND ifnull(split, 'train') = 'train'", [good], 1) or project.photos(
        limit=1
    )
    return next(iter(serialize_images(workspace, records)), None)


@router.get("/previews/{image_id}/{content_hash}")
def get_preview(
    workspace: WorkspaceDependency,
    image_id: RowId,
    content_hash: Annotated[str, Path(pattern="^[0-9a-f]{64}$")],
    side: Annotated[int, Query(ge=16, le=MAX_PREVIEW_SIDE)] = MAX_PREVIEW_SIDE,
) -> Response:
    """Return the model's input, oriented and in 8 bits, as a JPEG. `content_hash` is only a cache key."""
    (record,) = workspace.project.get_images_by_id([image_id])
    pixels = limit_image_size(_read_pixels(workspace, record), side)
    return Response(
        encode_jpeg(pixels), media_type="image/jpeg", headers={"Cache-Control": "private, max-age=3600"}
    )


@router.get("/queue")
def get_queue(workspace: WorkspaceDependency) -> Json:
    """Return the images to label next. Until they have embeddings, they are in order of import."""
    learner = workspace.active_learner
    suggested = workspace.project.get_images_by_id(learner.queue if learner else [])
    records = [record for record in suggested if record.present and not (record.label or record.skipped)]
    if not records:
        records = workspace.project.photos("label IS NULL AND skipped IS NULL", (), QUEUE_LENGTH)
    return {"images": serialize_images(workspace, records)}


@router.get("/curve")
def get_learning_curve(workspace: WorkspaceDependency) -> Json:
    points = workspace.get_learning_curve()
    return {
        "label_counts": [point.labels for point in points],
        "accuracies": [point.expected_accuracy for point in points],
        "change_rates": [point.changed for point in points],
        "converged": has_converged(points),
    }


@router.post("/label")
def label_images(workspace: WorkspaceDependency, request: LabelRequest) -> Step | Question | None:
    project = workspace.project
    if not request.confirmed:
        annotated = project.photos(
            f"id IN (SELECT value FROM json_each(?)) AND {SQL_FILTERS['boxes']}", [json.dumps(request.ids)]
        )
        if annotated and (request.label is None or _is_good_class(workspace, request.label)):
            return Question("discardBoxes", {"count": len(annotated)})
    return project.label(request.ids, request.label)


@router.post("/remove")
def remove_images(workspace: WorkspaceDependency, request: SelectionRequest) -> Removal | Question:
    removal = workspace.project.remove(request.ids, dry_run=not request.confirmed)
    if request.confirmed:
        return removal
    values = {"count": removal.image_count, "versions": ", ".join(map(str, removal.versions))}
    return Question("removeTaughtImages" if removal.versions else "removeImages", values)


@router.post("/images/{image_id}/skip")
def skip_image(workspace: WorkspaceDependency, image_id: RowId) -> Step | None:
    return workspace.project.skip_images([image_id])


@router.post("/images/{image_id}/boxes")
def set_boxes(workspace: WorkspaceDependency, image_id: RowId, request: ShapesRequest) -> Step | None:
    project = workspace.project
    size = project.get_image(image_id).size
    mask = outlining.draw_mask([(shape.box, shape.contours) for shape in request.shapes], size)
    return project.set_boxes(image_id, [(shape.label, shape.box) for shape in request.shapes], mask)


@router.post("/images/{image_id}/outline")
def compute_outline(workspace: WorkspaceDependency, image_id: RowId, request: OutlineRequest) -> Json | None:
    """Return the box and contours after a click or stroke, or None if nothing is left. Nothing is saved."""
    record = workspace.project.get_image(image_id)
    if request.diameter:
        mask = outlining.fill_contours(request.contours, record.size)
        outlining.paint_stroke(mask, request.points, request.diameter, request.erase)
    else:
        mask = outlining.segment_at_point(_read_pixels(workspace, record), *request.points[0]).view(np.uint8)
    x, y, width, height = cv2.boundingRect(mask)
    return (
        {"box": [x, y, x + width, y + height], "contours": outlining.trace_contours(mask)} if width else None
    )


def _is_good_class(workspace: Workspace, name: str) -> bool:
    with workspace.project.begin_changes() as changes:
        return changes.is_good_class(find_class(name, changes.classes) or name)


def _read_pixels(workspace: Workspace, record: ImageRecord) -> np.ndarray:
    if not record.name:
        raise BlemishError("The image was deleted.")
    embeddings = workspace.embeddings
    with limit_large_images():
        bit_depth = (embeddings and embeddings.bit_depth) or detect_bit_depth([record.as_sample()])
        return read_image(record.path, bit_depth)
