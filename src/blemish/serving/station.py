"""The inspection loop. Images are inspected concurrently, and parts are recorded in submission order.

Each part passes through the drift check, the log, the PLC handshake and the sinks, in that order.
"""

import threading
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from itertools import count
from queue import SimpleQueue
from typing import Any, NamedTuple, Self

from blemish.errors import ImageError
from blemish.outputs.sink import ResultRecord, ResultSink, ViewImage
from blemish.serving.monitoring.alarms import Alarms
from blemish.serving.monitoring.drift import DriftMonitor
from blemish.serving.monitoring.metrics import MetricsCollector
from blemish.serving.plc.handshake import Handshake, Trigger
from blemish.serving.recipes import Recipe
from blemish.serving.request import InspectionRequest
from blemish.serving.review import ReviewService
from blemish.serving.sinks.result_log import LOG_ERRORS, ResultLog
from blemish.structures.result import Result, Verdict, combine_views

REQUESTS_PER_STREAM = 4  # in flight, per inference stream
UNKNOWN_RECIPE = "unknown_recipe"
MISSING_VIEW = "missing_view"
UNEXPECTED_VIEW = "unexpected_view"
DUPLICATE_IMAGE = "duplicate_image"

RecordFuture = Future[ResultRecord | None]


class _View(NamedTuple):
    number: int
    request: InspectionRequest | None  # None if it is missing
    result: Future[Result]

    @property
    def is_tentative_failure(self) -> bool:
        result = self.result.result()
        is_final = result.reason_code in (UNEXPECTED_VIEW, DUPLICATE_IMAGE)
        is_failure = result.verdict == Verdict.ERROR and not is_final
        return is_failure and self.request is not None and self.request.is_tentative


class _Job(NamedTuple):
    first_request: InspectionRequest  # the earliest one
    recipe: Recipe | None
    views: list[_View]
    record: RecordFuture

    @property
    def futures(self) -> list[Future[Result]]:
        return [view.result for view in self.views]


class Station:
    """Inspects submitted parts and records their results, while it is open as a context manager.

    Attributes
    ----------
    recipes : dict of str to Recipe
        By name, in the order of their PLC numbers.
    sinks : mapping of str to ResultSink
        By name. They receive every result, except those that the log failed to store.
    max_in_flight : int
        The number of unfinished requests that keeps all inference streams busy.
    """

    def __init__(
        self,
        recipes: Sequence[Recipe],
        alarms: Alarms,
        log: ResultLog | None,
        handshake: Handshake | None,
        sinks: Mapping[str, ResultSink],
        review: ReviewService,
    ) -> None:
        self._first_model = recipes[0].models[0]
        stream_count = self._first_model.inspector.get_session(batch=True).stream_count
        self.recipes = {recipe.name: recipe for recipe in recipes}
        self.alarms = alarms
        self.log = log
        self.handshake = handshake
        self.sinks = sinks
        self.review = review
        self.drift = DriftMonitor(recipes, alarms, log.index if log else None)
        self.metrics = MetricsCollector(alarms, self.drift, list(self.recipes))
        self.max_in_flight = REQUESTS_PER_STREAM * stream_count
        self._unlogged_count = 0
        self._workers = ThreadPoolExecutor(stream_count + 1, "inspect")  # the extra thread overlaps decoding
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()  # None ends the recorder
        self._recorder = threading.Thread(target=self._run_recorder, name="record", daemon=True)

    def __enter__(self) -> Self:
        self._recorder.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._jobs.put(None)
        self._recorder.join()
        self._workers.shutdown()

    def submit_request(self, request: InspectionRequest) -> RecordFuture:
        """Queue a part of one image. See `submit_part`."""
        return self.submit_part([request])

    def submit_part(self, requests: Sequence[InspectionRequest]) -> RecordFuture:
        """Queue the images of one part without blocking; the caller must bound its own parts in flight.

        `requests` share their `part_id` and `recipe`. The future resolves to the record, or to None if a
        tentative request resulted in `error`.
        """
        first_request = min(requests, key=lambda request: request.received_time)
        recipe = self.find_recipe(first_request)
        if recipe is None or (first_request.is_error_report and len(requests) == 1):
            views = [
                self._refuse_image(number, request, recipe) for number, request in enumerate(requests, 1)
            ]
        else:
            views = self._start_views(recipe, requests)
        job = _Job(first_request, recipe, views, Future())
        job.record.set_running_or_notify_cancel()  # a caller's cancellation must not drop the record
        self._jobs.put(job)
        return job.record

    def find_recipe(self, request: InspectionRequest) -> Recipe | None:
        """Return the recipe that `request` names, or else the only one, or else that of its PLC trigger."""
        if request.recipe is not None:
            return self.recipes.get(request.recipe)
        if len(self.recipes) == 1:
            return next(iter(self.recipes.values()))
        trigger = self.handshake.find_trigger(request) if self.handshake else None
        return self.recipes.get(trigger.recipe or "") if trigger else None

    def get_health(self) -> dict[str, Any]:
        return {
            "status": self.alarms.status,
            "model": self._first_model.inspector.id,
            "alarms": self.alarms.active,
            "recipes": [
                recipe.to_dict() | {"number": number, "drift": self.drift.is_drifting(recipe.name)}
                for number, recipe in enumerate(self.recipes.values(), 1)
            ],
        }

    def _start_views(self, recipe: Recipe, requests: Sequence[InspectionRequest]) -> list[_View]:
        """Inspect each expected image. Surplus images are numbered after the expected views."""
        view_count = recipe.view_count or len(requests)
        numbers = recipe.assign_views([request.view for request in requests])
        surplus_numbers = count(view_count + 1)
        numbers_by_hash: dict[str | None, int] = {}
        views = []
        for number, request in zip(numbers, requests, strict=True):
            if number is None:
                cause = (
                    "surplus" if request.view is None else f"an unknown or repeated view, {request.view!r}"
                )
                reason = f"the image is {cause} (views of the recipe: {view_count})"
                views.append(
                    _create_error_view(next(surplus_numbers), request, recipe, reason, UNEXPECTED_VIEW)
                )
            elif request.image_hash and request.image_hash in numbers_by_hash:
                reason = f"the image is identical to that of view {numbers_by_hash[request.image_hash]}"
                views.append(_create_error_view(number, request, recipe, reason, DUPLICATE_IMAGE))
            else:
                numbers_by_hash[request.image_hash] = number
                inspect = recipe.get_model(number).inspector.inspect
                views.append(_View(number, request, self._workers.submit(inspect, request.frame, batch=True)))
        for number in set(range(1, view_count + 1)).difference(numbers):
            views.append(_create_error_view(number, None, recipe, "no image arrived", MISSING_VIEW))
        return sorted(views, key=lambda view: view.number)

    def _refuse_image(self, number: int, request: InspectionRequest, recipe: Recipe | None) -> _View:
        """Return the error that `request` carries, or else the one for its unknown recipe."""
        if isinstance(request.frame.content, ImageError):
            code = UNKNOWN_RECIPE if recipe is None and request.recipe is not None else request.reason_code
            return _create_error_view(number, request, recipe, str(request.frame.content), code)
        cause = (
            "no recipe is selected" if request.recipe is None else f"there is no recipe {request.recipe!r}"
        )
        reason = f"{cause} (recipes: {', '.join(self.recipes)})"
        return _create_error_view(number, request, None, reason, UNKNOWN_RECIPE)

    def _run_recorder(self) -> None:
        """Record consecutive finished jobs as one batch, so that they share one fsync."""
        pending: deque[_Job | None] = deque()
        while first_job := pending.popleft() if pending else self._jobs.get():
            wait(first_job.futures)
            while not self._jobs.empty():
                pending.append(self._jobs.get())
            batch = [first_job]
            while pending and (next_job := pending[0]) and all(map(Future.done, next_job.futures)):
                batch.append(next_job)
                pending.popleft()
            try:
                self._record_batch(batch)
            except Exception as error:  # every future must resolve, or its caller blocks forever
                self.alarms.set_alarm("station", f"Recording failed: {error!r}. Restart Blemish.")
                for job in batch:
                    if not job.record.done():
                        job.record.set_exception(error)

    def _record_batch(self, batch: list[_Job]) -> None:
        jobs = []
        for job in batch:
            if any(view.is_tentative_failure for view in job.views):
                job.record.set_result(None)
            else:
                jobs.append(job)
        batch_hashes: set[str] = set()
        claims = [self._claim_trigger(job, batch_hashes) for job in jobs]
        records = self._write_to_log([self._create_record(job, trigger) for job, trigger in claims])
        for (job, trigger), record in zip(claims, records, strict=True):
            if self.handshake and trigger:
                self.handshake.answer_trigger(trigger, record.result.verdict)
            if record.is_durable:
                self._write_to_sinks(record)
            if record.is_durable or not job.first_request.file_time:  # an unlogged file is inspected again
                self.metrics.count_record(record, job.first_request.received_time)
                self.review.add_record(record)
            job.record.set_result(record)

    def _claim_trigger(self, job: _Job, batch_hashes: set[str]) -> tuple[_Job, Trigger | None]:
        """Return `job` and the PLC trigger that it answers, and add its files to `batch_hashes`.

        A part with a file of known content answers none. If it is the trigger's part, that view is `error`.
        """
        if self.handshake is None:
            return job, None
        hashes = {
            number: request.image_hash
            for number, request, _ in job.views
            if request and request.file_time and request.image_hash
        }
        stale_numbers = {
            number
            for number, image_hash in hashes.items()
            if self.log and (image_hash in batch_hashes or self.log.index.has_image_hash(image_hash))
        }
        batch_hashes.update(hashes.values())
        request = replace(job.first_request, recipe=job.recipe.name) if job.recipe else job.first_request
        if stale_numbers and self.handshake.find_trigger(request):
            reason = "the file is identical to an earlier one"
            views = [
                _create_error_view(view.number, view.request, job.recipe, reason, DUPLICATE_IMAGE)
                if view.number in stale_numbers
                else view
                for view in job.views
            ]
            job = job._replace(views=views)
        return job, self.handshake.claim_trigger(request, bool(stale_numbers))

    def _create_record(self, job: _Job, trigger: Trigger | None) -> ResultRecord:
        first_request = job.first_request
        if trigger is None and first_request.recipe is None and len(self.recipes) > 1:
            # The recipe is that of a trigger that the images did not answer, so it may be another product's.
            views = [view for view in job.views if view.request]
            refused = [self._refuse_image(number, request, None) for number, request, _ in views if request]
            job = job._replace(recipe=None, views=refused)
        results = [view.result.result() for view in job.views]
        if job.recipe:
            results = [
                self.drift.check_result(job.recipe, view.number, result)
                for view, result in zip(job.views, results, strict=True)
            ]
        images = {
            number: ViewImage(request.frame, request.image_hash, request.file_time)
            for number, request, _ in job.views
            if request
        }
        if len(results) == 1:
            result, image, images = results[0], images[job.views[0].number], {}
        else:
            result = combine_views(
                [replace(result, view=view.number) for view, result in zip(job.views, results, strict=True)]
            )
            image = images.get(result.view or 0, ViewImage())
        return ResultRecord(
            result=result,
            part_id=first_request.part_id or (str(trigger.part_id) if trigger else first_request.file_stem),
            recipe=job.recipe.name if job.recipe else None,
            view_images=images,
            **image._asdict(),
        )

    def _write_to_log(self, records: list[ResultRecord]) -> list[ResultRecord]:
        """Return `records`, or `error` records if the write fails. The next write logs their count."""
        if self.log is None or not records:
            return records
        try:
            self.log.append_records(
                [self._create_gap_record(), *records] if self._unlogged_count else records
            )
        except LOG_ERRORS as error:
            cause = getattr(error, "strerror", None) or error
            self.alarms.set_alarm("log", f"{self.log.path} cannot be written, so no part passes: {cause}")
            self._unlogged_count += sum(not _is_from_file(record) for record in records)
            return [_mark_unlogged(record, cause) for record in records]
        self._unlogged_count = 0
        self.alarms.set_alarm("log", None)
        return records

    def _create_gap_record(self) -> ResultRecord:
        reason = f"results that could not be recorded before this one: {self._unlogged_count}"
        return ResultRecord(Result.from_error(None, reason, self._first_model.inspector.id, "log_gap"))

    def _write_to_sinks(self, record: ResultRecord) -> None:
        failures = []
        for name, sink in self.sinks.items():
            try:
                sink.write(record)
            except Exception as error:  # one sink must not affect the verdict or the other sinks
                failures.append(f"The sink {name!r} failed to write a result: {error!r}.")
        self.alarms.set_alarm("sink", " ".join(failures) or None)


def _create_error_view(
    number: int, request: InspectionRequest | None, recipe: Recipe | None, reason: str, reason_code: str
) -> _View:
    model_id = recipe.get_model(number).inspector.id if recipe else ""
    future: Future[Result] = Future()
    future.set_result(
        Result.from_error(request.frame.name if request else None, reason, model_id, reason_code)
    )
    return _View(number, request, future)


def _is_from_file(record: ResultRecord) -> bool:
    return bool(record.file_time) or any(image.file_time for image in record.view_images.values())


def _mark_unlogged(record: ResultRecord, cause: object) -> ResultRecord:
    reason = f"the result could not be recorded: {cause}"
    failure = Result.from_error(record.result.image, reason, record.result.model, "log_failed")
    return replace(record, result=failure, is_durable=False)
