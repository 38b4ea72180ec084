"""One open project and the state derived from it, which follows changes from any tab or process."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Annotated, Any, Self

from fastapi import Depends, Request

from blemish.api.project import Project
from blemish.curation.learning_curve import LearningCurvePoint
from blemish.errors import BlemishError
from blemish.project.store import Revision
from blemish.structures.sample import Sample
from blemish.studio.active_learning import ActiveLearner, ProjectEmbeddings
from blemish.studio.ambiguity_map import AmbiguityMap
from blemish.studio.current_model import CurrentModel
from blemish.studio.jobs import Job, JobQueue

TEACH_DEBOUNCE_SECONDS = 1.0
VERSION_CACHE_SIZE = 3
SUGGEST_DUTY_CYCLE = 0.25  # so that few labelling requests compete with it for the CPU
MAX_SUGGEST_INTERVAL_SECONDS = 3.0
EMBED_DUTY_CYCLE = 0.2  # for the few images at a time that a line adds
# New images beyond both limits are embedded at once, with a progress bar.
MAX_BACKGROUND_IMAGE_COUNT = 50
MAX_BACKGROUND_FRACTION = 0.05


@dataclass(frozen=True)
class PendingImport:
    """An upload that waits for confirmation. `preview` is the summary that its import would give."""

    samples: list[Sample]
    preview: dict[str, Any]


class Workspace:
    """Keeps `embeddings`, `active_learner` and `model` up to date, while it is entered as a context manager.

    Each has its own job queue, so that images from a line delay neither teaching nor the labelling queue.

    Attributes
    ----------
    update_count
        Incremented after each background job, so that the views know when to reload.
    """

    def __init__(self, project: Project, device: str) -> None:
        self.project = project
        self.device = device
        self.embeddings: ProjectEmbeddings | None = None
        self.active_learner: ActiveLearner | None = None
        self.model: CurrentModel | None = None
        self.pending_imports: dict[str, PendingImport] = {}  # by batch
        self.last_import: dict[str, Any] | None = None
        self.update_count = 0
        self.load_version = lru_cache(VERSION_CACHE_SIZE)(partial(project.inspector, device=device))
        self.jobs = JobQueue(self._poll_model_job)
        self._embedding_jobs = JobQueue(self._poll_embedding_job)
        self.queues = (self.jobs, self._embedding_jobs, JobQueue(self._poll_suggestion_job))
        self._job_inputs: dict[str, object] = {}  # for each job kind, the cache key of its last run
        self._polled_revision: int | None = None
        self._next_teach_time = 0.0  # time.monotonic()
        self._next_suggest_time = 0.0
        self._next_embed_time = 0.0
        self._embedding_lock = threading.Lock()
        self._ambiguity_map: AmbiguityMap | None = None
        self._map_lock = threading.Lock()
        self._curve_learner: ActiveLearner | None = None
        self._curve_lock = threading.Lock()

    def __enter__(self) -> Self:
        for queue in self.queues:
            queue.start()
        return self

    def __exit__(self, *_: object) -> None:
        for queue in self.queues:
            queue.stop()

    @property
    def errors(self) -> list[str]:
        return list(dict.fromkeys(error for queue in self.queues for error in queue.errors.copy().values()))

    @property
    def visible_job(self) -> Job | None:
        jobs = (self.jobs.visible_job, self._embedding_jobs.visible_job)
        return next((job for job in jobs if job and job.is_visible), None)

    @property
    def is_paused(self) -> bool:
        return any(queue.paused for queue in self.queues)

    def cancel_visible_job(self) -> None:
        (self.jobs if self.jobs.visible_job else self._embedding_jobs).cancel_job()

    def is_model_current(self, revision: Revision) -> bool:
        return self._job_inputs.get("teach") == revision.teaching

    def require_model(self) -> CurrentModel:
        model = self.model
        if model is None:
            raise BlemishError("There is no model yet: label some images first.")
        return model

    def get_learning_curve(self) -> list[LearningCurvePoint]:
        """Return a cached curve, since computing one takes seconds on a large project."""
        with self._curve_lock:
            learner = self.active_learner
            if learner is None:
                return []
            if self._curve_learner is None or not learner.can_share_curve(self._curve_learner):
                self._curve_learner = learner
            return self._curve_learner.curve

    def get_ambiguity_map(self) -> AmbiguityMap:
        with self._map_lock:
            model = self.require_model()
            if self._ambiguity_map is None or self._ambiguity_map.model is not model:
                if self.embeddings is None or (self.embeddings.find_rows(model.image_ids) < 0).any():
                    self._update_embeddings()
                if self.embeddings is None:
                    raise BlemishError("There is no model yet: label some images first.")
                self._ambiguity_map = AmbiguityMap(self.project, model, self.embeddings, self._ambiguity_map)
            return self._ambiguity_map

    def _poll_model_job(self) -> Job | None:
        revision = self.project.get_revision()
        if revision.teaching != self._polled_revision:
            self._polled_revision = revision.teaching
            self._next_teach_time = time.monotonic() + TEACH_DEBOUNCE_SECONDS
        # The first embedding job converts the backbone, and the labelling queue waits for it.
        if time.monotonic() < self._next_teach_time or not self._is_preset_embedded():
            return None
        return self._create_job_if_stale(
            "teach", revision.teaching, lambda: self._update_model(revision.teaching)
        )

    def _is_preset_embedded(self) -> bool:
        return self._job_inputs.get("preset", "") == self.project.get_settings().get("preset")

    def _poll_embedding_job(self) -> Job | None:
        preset = self.project.get_settings().get("preset")

        def embed_images() -> None:
            start_time = time.monotonic()
            try:
                self._update_embeddings()
            except Exception:
                self._job_inputs["preset"] = preset
                raise
            self._job_inputs["preset"] = preset
            self._next_embed_time = start_time + (time.monotonic() - start_time) / EMBED_DUTY_CYCLE

        job = self._create_job_if_stale("embed", (self.project.get_revision().images, preset), embed_images)
        if job is None or self.embeddings is None or not self._is_preset_embedded():
            return job
        embedded_count = len(self.embeddings.image_ids)
        new_count = self.project.count_images() - embedded_count
        job.is_visible = new_count > max(MAX_BACKGROUND_IMAGE_COUNT, MAX_BACKGROUND_FRACTION * embedded_count)
        return job if job.is_visible or time.monotonic() >= self._next_embed_time else None

    def _poll_suggestion_job(self) -> Job | None:
        if time.monotonic() < self._next_suggest_time:
            return None
        embeddings = self.embeddings
        cache_key = (self.project.get_revision(), embeddings)
        return self._create_job_if_stale(
            "suggest", cache_key, lambda: self._update_active_learner(embeddings)
        )

    def _create_job_if_stale(self, kind: str, cache_key: object, function: Callable[[], None]) -> Job | None:
        """A failed job is not retried until `cache_key` changes. A cancelled job is retried."""

        def run_job() -> None:
            try:
                function()
            except Exception:
                self._job_inputs[kind] = cache_key
                raise
            finally:
                self.update_count += 1
            self._job_inputs[kind] = cache_key

        return None if self._job_inputs.get(kind) == cache_key else Job(kind, run_job)

    def _update_embeddings(self) -> None:
        with self._embedding_lock:
            self.embeddings = ProjectEmbeddings.from_project(self.project, self.device)

    def _update_active_learner(self, embeddings: ProjectEmbeddings | None) -> None:
        start_time = time.monotonic()
        self.active_learner = ActiveLearner(self.project, embeddings) if embeddings else None
        interval = (time.monotonic() - start_time) / SUGGEST_DUTY_CYCLE
        self._next_suggest_time = start_time + min(interval, MAX_SUGGEST_INTERVAL_SECONDS)

    def _update_model(self, revision: int) -> None:
        try:
            has_labels = any(self.project.classes().values())
            self.model = (
                CurrentModel.from_project(self.project, revision, self.model, device=self.device)
                if has_labels
                else None
            )
        except Exception:
            self.model = None  # the previous model does not match the current labels
            raise


async def _get_workspace(request: Request) -> Workspace:
    return request.app.state.workspace


WorkspaceDependency = Annotated[Workspace, Depends(_get_workspace)]
