"""Routes for the project's state, settings, classes, history and background jobs."""

from dataclasses import fields
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field, FiniteFloat

from blemish.data.class_names import find_class, require_class
from blemish.errors import BlemishError
from blemish.inspector.settings import Settings
from blemish.project.history import Step, detect_good_class
from blemish.studio.serializers import ConfirmableRequest, Json, Question, RowId
from blemish.studio.workspace import WorkspaceDependency

router = APIRouter()

MAX_LISTED_STEPS = 100_000
MAX_ROI_VERTICES = 1000
VISIBLE_SETTINGS = ("pixel_size", "accept", "roi_polygons", "thresholds")

Fraction = Annotated[float, Field(ge=0, le=1)]
Polygon = Annotated[list[tuple[Fraction, Fraction]], Field(min_length=3, max_length=MAX_ROI_VERTICES)]


class SettingsRequest(BaseModel):
    good: str | None = None
    preset: Literal["accurate", "fast"] | None = None
    review_budget: FiniteFloat | None = None
    thresholds: list[FiniteFloat] | None = None
    pixel_size: FiniteFloat | None = None
    accept: dict[str, str | FiniteFloat] | None = None
    roi_polygons: list[Polygon] | None = None


class ClassRequest(ConfirmableRequest):
    name: str
    old: str | None = None


class UndoRequest(BaseModel):
    step: RowId | None = None


@router.get("/state")
def get_state(workspace: WorkspaceDependency) -> Json:
    project = workspace.project
    revision = project.get_revision()
    classes = project.classes()
    settings = project.get_settings()
    job = workspace.visible_job
    model = workspace.model
    undo, redo = project.get_undo_and_redo_steps()
    return {
        "name": project.folder.name,
        "images": project.count_images(),
        "labelled": sum(classes.values()),
        "classes": [{"name": name, "count": count} for name, count in classes.items()],
        "good": find_class(settings.get("good", ""), classes) or detect_good_class(classes),
        "preset": settings.get("preset", "accurate"),
        "settings": {key: settings.get(key) for key in VISIBLE_SETTINGS},
        "revision": revision.project,
        "updates": workspace.update_count,
        "undo": undo,
        "redo": redo,
        "model": model and model.inspector.id,
        "fit": model and model.revision,
        "accuracy": model and model.accuracy,
        "current": workspace.is_model_current(revision),
        "job": job and {key: getattr(job, key) for key in ("kind", "phase", "completed", "total")},
        "paused": workspace.is_paused,
        "errors": workspace.errors,
        "pending_imports": [pending.preview for pending in list(workspace.pending_imports.values())],
        "imported": workspace.last_import,
    }


@router.post("/settings")
def update_settings(workspace: WorkspaceDependency, request: SettingsRequest) -> Step | None:
    """Refuse settings that `teach` would refuse, so that they never reach the project."""
    project = workspace.project
    options = request.model_dump(mode="json", exclude_unset=True)
    if request.good:
        options["good"] = require_class(request.good, list(project.classes()))
    if "roi_polygons" in options:
        options["roi"] = None  # a mask file that was set in Python
    names = {field.name for field in fields(Settings)}
    merged = project.get_settings() | options
    Settings(**{name: value for name, value in merged.items() if name in names and value is not None})
    return project.configure(**options)


@router.post("/classes")
def update_class(workspace: WorkspaceDependency, request: ClassRequest) -> Step | Question | None:
    """Add the class `name`, or rename or merge `old` to it."""
    project = workspace.project
    existing = find_class(request.name, project.classes().keys() - {request.old})
    if request.old is None and existing:
        raise BlemishError(f"The class {existing!r} already exists.")
    if request.old is None:
        return project.add_class(request.name)
    if existing and not request.confirmed:
        return Question("merge", {"old": request.old, "name": existing})
    return project.rename_class(request.old, request.name)


@router.post("/classes/remove")
def remove_class(workspace: WorkspaceDependency, request: ClassRequest) -> Step | Question | None:
    if not request.confirmed:
        return Question("removeClass", {"name": request.name})
    return workspace.project.remove_class(request.name)


@router.get("/history")
def list_steps(
    workspace: WorkspaceDependency, limit: Annotated[int, Query(ge=1, le=MAX_LISTED_STEPS)]
) -> Json:
    project = workspace.project
    return {"steps": project.list_recent_steps(limit), "hidden_ids": project.get_hidden_ids()}


@router.post("/undo")
def undo_step(workspace: WorkspaceDependency, request: UndoRequest) -> Step:
    return workspace.project.undo(request.step)


@router.post("/redo")
def redo_step(workspace: WorkspaceDependency) -> Step:
    return workspace.project.redo()


@router.post("/jobs/{action}")
def control_jobs(workspace: WorkspaceDependency, action: Literal["cancel", "resume", "dismiss"]) -> None:
    if action == "cancel":
        workspace.cancel_visible_job()
    for queue in workspace.queues:
        if action == "resume":
            queue.paused = False
        elif action == "dismiss":
            queue.errors.clear()
