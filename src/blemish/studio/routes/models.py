"""Routes for the model's validation metrics, inspection of single images, and versions."""

import base64
from dataclasses import replace
from itertools import islice
from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter, Query, Request
from fastapi.responses import FileResponse
from pydantic import FiniteFloat
from starlette.concurrency import run_in_threadpool

from blemish.api.inspector import Inspector
from blemish.api.teach import teach
from blemish.errors import BlemishError
from blemish.io.images import ImageSource
from blemish.io.transforms import encode_jpeg
from blemish.model_selection.intervals import VerdictRates
from blemish.project.history import Step
from blemish.project.versions import Version
from blemish.structures.result import Verdict
from blemish.studio.current_model import CurrentModel, get_bit_depth
from blemish.studio.jobs import Job
from blemish.studio.serializers import (
    ConfirmableRequest,
    Json,
    Question,
    RowId,
    serialize_image_ids,
    serialize_result,
)
from blemish.studio.workspace import Workspace, WorkspaceDependency
from blemish.visualization.overlay import draw_result

router = APIRouter()

MAX_THUMBNAIL_COUNT = 12
PREVIEW_SIDE = 1024
MAX_TRAINING_MINUTES = 600


@router.get("/trust")
def get_validation(workspace: WorkspaceDependency) -> Json:
    """Return the model's rates, the examples that limit its thresholds, and its worst mistakes."""
    model = workspace.require_model()
    # Defects predicted as good come first, then the most confident mistakes.
    rows = np.flatnonzero(model.is_unresolved)
    order = np.lexsort((-model.confidences[rows], model.predicted_labels[rows] != (model.good_class or "")))
    rows = rows[order][:MAX_THUMBNAIL_COUNT]
    details = (
        {
            "label": model.true_labels[row],  # as taught; the project's label may have changed since
            "predicted_label": model.predicted_labels[row],
            "confidence": float(model.confidences[row]),
        }
        for row in rows
    )
    highest_good, lowest_defects = (
        serialize_image_ids(workspace, scores, ({"score": score} for score in scores.values()))
        for scores in model.find_limiting_examples()
    )
    return {
        "model": model.inspector.id,
        "accuracy": model.accuracy,
        "mistake_count": int(model.is_unresolved.sum()),
        "detection": model.summarize_detection(),
        "highest_good": highest_good,
        "lowest_defects": lowest_defects,
        "mistakes": serialize_image_ids(workspace, [model.image_ids[row] for row in rows], details),
    }


@router.get("/trust/suspects")
def list_suspect_labels(workspace: WorkspaceDependency) -> list[Json]:
    learner = workspace.active_learner
    label_issues = learner.label_issues if learner else {}
    details = ({"predicted_label": label} for label in label_issues.values())
    return serialize_image_ids(workspace, islice(label_issues, MAX_THUMBNAIL_COUNT), details)


@router.get("/trust/preview")
def preview_rates(workspace: WorkspaceDependency, accept: FiniteFloat, reject: FiniteFloat) -> VerdictRates:
    return workspace.require_model().preview_rates(workspace.project, accept, reject)


@router.post("/trust/hold-out")
def hold_out_images(workspace: WorkspaceDependency) -> Step | None:
    return workspace.project.set_split(_require_current_model(workspace).sample_test_ids(), "test")


@router.post("/trust/teach-all")
def teach_all_images(workspace: WorkspaceDependency) -> Step | None:
    project = workspace.project
    return project.set_split([record.id for record in project.photos("split IN ('val', 'test')")], None)


@router.get("/images/{image_id}/result")
def inspect_project_image(workspace: WorkspaceDependency, image_id: RowId) -> Json:
    """Return the current model's result. Its boxes come from the latest detector version, if any."""
    (record,) = workspace.project.get_images_by_id([image_id])
    response = _inspect_image(workspace, workspace.require_model().inspector, record.path)
    detectors = [
        version
        for version in workspace.project.versions()
        if version.summary["method"].startswith("detector")
    ]
    if detectors:
        detector_result = workspace.load_version(detectors[-1].number).inspect(record.path)
        response["result"]["findings"] = detector_result.to_dict()["findings"]
    return response


@router.post("/try")
async def inspect_upload(
    workspace: WorkspaceDependency, request: Request, version: RowId | None = None
) -> Json:
    """Inspect the request body without storing it."""
    content = await request.body()

    def inspect_content() -> Json:
        inspector = (
            workspace.require_model().inspector if version is None else workspace.load_version(version)
        )
        return _inspect_image(workspace, inspector, content, include_preview=True)

    return await run_in_threadpool(inspect_content)


@router.get("/versions")
def list_versions(workspace: WorkspaceDependency) -> Json:
    return {
        "versions": workspace.project.versions(),
        "has_boxes": bool(workspace.project.photos("boxes NOT NULL", (), 1)),
    }


@router.post("/versions")
def save_version(workspace: WorkspaceDependency) -> Version:
    return _require_current_model(workspace).save_version(workspace.project)


@router.post("/versions/{number}/remove")
def remove_version(
    workspace: WorkspaceDependency, number: RowId, request: ConfirmableRequest
) -> Question | None:
    if not request.confirmed:
        return Question("removeVersion", {"number": number})
    workspace.project.remove_version(number)
    workspace.load_version.cache_clear()  # the number can be used again
    workspace.update_count += 1
    return None


@router.post("/versions/{number}/onnx")
def export_onnx(workspace: WorkspaceDependency, number: RowId) -> None:
    """Export apart from the download, so that the view can show why a model is refused."""
    workspace.load_version(number).export_onnx(workspace.project.get_model_path(number).with_suffix(".onnx"))


@router.post("/detector")
def train_detector(
    workspace: WorkspaceDependency, minutes: Annotated[float, Query(gt=0, le=MAX_TRAINING_MINUTES)]
) -> None:
    def run_training() -> None:
        teach(workspace.project, method="detector", minutes=minutes, device=workspace.device)
        workspace.update_count += 1

    workspace.jobs.submit_job(Job("detector", run_training))


@router.get("/versions/{number}/file")
def download_version(
    workspace: WorkspaceDependency, number: RowId, format: Literal["blemish", "onnx"] = "blemish"
) -> FileResponse:
    project = workspace.project
    path = project.get_model_path(number).with_suffix(f".{format}")
    if not path.is_file():
        raise BlemishError(f"There is no model file {path.name}.")
    return FileResponse(path, filename=f"{project.folder.name}-{path.name}")


def _require_current_model(workspace: Workspace) -> CurrentModel:
    model = workspace.require_model()
    if model.revision != workspace.project.get_revision().teaching:
        raise BlemishError("The model is still being taught from the latest labels: try again in a moment.")
    return model


def _inspect_image(
    workspace: Workspace, inspector: Inspector, image: ImageSource, include_preview: bool = False
) -> Json:
    result = inspector.inspect(image)
    model = workspace.model
    neighbor_ids = model.find_neighbors(image, result) if model else []
    response: Json = {
        "result": serialize_result(result),
        "neighbors": serialize_image_ids(workspace, neighbor_ids),
    }
    if include_preview and result.verdict != Verdict.ERROR:
        without_overlays = replace(result, findings=[], heat_map=None)
        pixels = draw_result(image, without_overlays, get_bit_depth(inspector), PREVIEW_SIDE, banner=False)
        response["preview"] = "data:image/jpeg;base64," + base64.b64encode(encode_jpeg(pixels)).decode()
    return response
