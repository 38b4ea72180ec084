"""Operator review: finds the images of recent and flagged parts, and records decisions on them."""

import threading
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from blemish.data.class_names import normalize_class_name
from blemish.errors import BlemishError
from blemish.io.images import Frame
from blemish.outputs.sink import ResultRecord, format_timestamp
from blemish.serving.decided_images import MAX_DEFECT_COUNT, DecidedImages
from blemish.serving.history import History
from blemish.serving.parts import FLAGGED_VERDICTS, Decision, Part, PartView
from blemish.serving.sinks.image_retention import ImageRetentionSink, encode_frame
from blemish.structures.result import Result, Verdict

MAX_RECENT_COUNT = 24
MAX_FLAGGED_COUNT = 200
MAX_CACHE_BYTES = 2**26  # of images, in each of the two caches
MAX_OPERATOR_LENGTH = 100


class PartImage(NamedTuple):
    source: Frame | Path
    file_view: int  # 0 if it is the part's only file, which may have a page for each view


class RecordCache:
    """The latest records, with their images. One thread adds; any thread reads."""

    def __init__(self, max_count: int) -> None:
        self.records: dict[str, ResultRecord] = {}
        self._max_count = max_count
        self._total_bytes = 0

    def add_record(self, record: ResultRecord) -> None:
        self.records[record.id] = record
        self._total_bytes += _count_image_bytes(record)
        while len(self.records) > (1 if self._total_bytes > MAX_CACHE_BYTES else self._max_count):
            self._total_bytes -= _count_image_bytes(self.records.pop(next(iter(self.records))))


class ReviewService:
    """Looks for an image in memory, among the copies of decided parts, then among the retained files.

    With `has_project`, the copies are kept until their decision is exported.
    """

    def __init__(self, history: History, retention: ImageRetentionSink | None, has_project: bool) -> None:
        self.history = history
        self.decided_images = DecidedImages(history)
        self.last_record: ResultRecord | None = None
        self._retention = retention
        self._has_project = has_project
        self._recent = RecordCache(MAX_RECENT_COUNT)
        self._flagged = RecordCache(MAX_FLAGGED_COUNT)
        self._decision_lock = threading.Lock()

    def add_record(self, record: ResultRecord) -> None:
        self._recent.add_record(record)
        if self._retention is None and record.result.verdict in FLAGGED_VERDICTS:
            self._flagged.add_record(record)
        self.last_record = record

    def get_record(self, result_id: str) -> ResultRecord | None:
        return self._recent.records.get(result_id) or self._flagged.records.get(result_id)

    def find_image(self, part: Part, view: int) -> PartImage | None:
        if all(entry.verdict == Verdict.ERROR for entry in part.views if entry.view == view):
            return None
        if (record := self.get_record(part.id)) and (frame := record.get_view_image(view).frame):
            return PartImage(frame, view if record.view_images else 0)
        for file_view in (view, 0):
            path = self.decided_images.find_image(part.id, part.recipe, file_view)
            if path is None and self._retention:
                path = self._retention.find_image(part.id, file_view)
            if path:
                return PartImage(path, file_view)
        return None

    def get_view_result(self, part: Part, view: int, image: PartImage) -> Result:
        """Return the worst page of `view`. Once it has left memory, it has boxes and no anomaly map."""
        indexes = [index for index, entry in enumerate(part.views) if entry.view == view]
        index = max(indexes, key=lambda index: part.views[index].verdict.severity)
        if record := self.get_record(part.id):
            return (record.result.views or [record.result])[index]
        entry = part.views[index]
        return Result(
            image=None,
            verdict=entry.verdict,
            findings=entry.findings,
            model=part.model,
            size=entry.size,
            page=indexes.index(index) if image.file_view else index,
        )

    def decide_part(
        self, part: Part, verdict: Verdict, operator: str, view: int | None, label: str | None
    ) -> None:
        """Store a decision durably, after copies of the images that it concerns.

        `view` defaults to the deciding view, and `label`, for `NG`, to the defect class found there.
        """
        operator = operator.strip()
        view = part.view if view is None else view
        entries = [entry for entry in part.views if entry.view == view]
        if self.history.directory is None:
            raise BlemishError("Decisions require `log`, beside which they are stored.")
        if not 0 < len(operator) <= MAX_OPERATOR_LENGTH or not "".join(operator.split()).isprintable():
            raise BlemishError(f"`operator` must be a name of 1 to {MAX_OPERATOR_LENGTH} characters.")
        if part.verdict == Verdict.ERROR:
            raise BlemishError("A part with the verdict `error` cannot be decided: inspect it again.")
        if not entries:
            raise BlemishError(f"The part has no view {view}.")
        if verdict == Verdict.OK:
            label = None
        else:
            label = normalize_class_name(label) if label else max(entries, key=_get_severity).label
        views = {view, *(entry.view for entry in part.views if entry.verdict in FLAGGED_VERDICTS)}
        with self._decision_lock:
            for image in filter(None, (self.find_image(part, number) for number in views)):
                self._copy_image(part, image)
            self.history.add_decision(
                part.id, Decision(verdict, label, view, operator, format_timestamp(time.time()))
            )
            unexported = self.history.list_unexported_decisions(MAX_DEFECT_COUNT) if self._has_project else []
            self.decided_images.prune_images(part.recipe, [result_id for _, result_id in unexported])

    def _copy_image(self, part: Part, image: PartImage) -> None:
        if not self.decided_images.find_image(part.id, part.recipe, image.file_view):
            source = image.source
            content = source.read_bytes() if isinstance(source, Path) else encode_frame(source)
            self.decided_images.save_image(part, image.file_view, content)


def _get_severity(entry: PartView) -> int:
    return entry.verdict.severity


def _count_image_bytes(record: ResultRecord) -> int:
    frames = [image.frame for image in record.view_images.values()] or [record.frame]
    contents = [frame.content for frame in frames if frame]
    return sum(memoryview(content).nbytes for content in contents if isinstance(content, bytes | np.ndarray))
