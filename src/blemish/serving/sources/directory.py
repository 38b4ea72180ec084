"""A directory as a frame source: each part gets one result, once its files are completely written."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, NamedTuple

from blemish.errors import BlemishError, ImageError
from blemish.io.images import Frame, read_file
from blemish.io.listing import get_suffix, is_image, should_inspect
from blemish.io.video import VIDEO_SUFFIXES
from blemish.outputs.sink import format_timestamp
from blemish.serving.recipes import RecipeSpec
from blemish.serving.request import InspectionRequest, compute_image_hash
from blemish.serving.sources.base import FrameSource, SourceConfig
from blemish.serving.sources.directory_poller import DirectoryPoller, PendingFile
from blemish.serving.sources.files import FileSubmitter, is_logged, reject_frame_skipping
from blemish.serving.sources.part_pattern import PartPattern
from blemish.serving.sources.preallocation import has_zero_tail, is_partly_written
from blemish.serving.station import RecordFuture, Station

LOOP_INTERVAL_SECONDS = 0.02
LOG_RETRY_SECONDS = 1
MAX_POLL_TIME_FRACTION = 0.1
MOVE_CHECK_SECONDS = 0.05  # per iteration, so that a bulk move does not delay new images
ZERO_TAIL_SETTLE_SECONDS = 1
UNSTABLE_TIMEOUT_FACTOR = 6  # multiplies `wait`


class DirectorySource(FrameSource):
    is_polling: ClassVar[bool] = True

    def __init__(self, config: SourceConfig) -> None:
        reject_frame_skipping(config)
        self._config = config
        self._directory = Path(config.location).resolve()
        self._pattern = PartPattern(config.part_pattern, self._directory) if config.part_pattern else None
        for name, path in (("keep", config.outputs.keep), ("project", config.outputs.project)):
            if path and Path(path).resolve().is_relative_to(self._directory):
                raise BlemishError(
                    f"`{name}` is inside the watched directory, so its images would be inspected again."
                )

    @staticmethod
    def accepts_location(location: str) -> bool:
        return Path(location).is_dir()

    def check_recipes(self, specs: Sequence[RecipeSpec]) -> None:
        group_names = self._pattern.group_names if self._pattern else ()
        for name, model_paths, view_count in specs:
            if (view_count or 1) > 1 and self._pattern is None:
                raise BlemishError(
                    f"{name!r} has {view_count} views: pass `part_pattern` to group the files."
                )
            if len(model_paths) > 1 and "view" not in group_names:
                raise BlemishError(
                    f"{name!r} has a model for each view: `part_pattern` needs a group `view`."
                )
        if len(specs) > 1 and not self._config.outputs.has_plc and "recipe" not in group_names:
            raise BlemishError("Several recipes need a PLC, or a group `recipe` in `part_pattern`.")

    def run(self, station: Station, stop: threading.Event) -> None:
        _DirectoryWatcher(self._directory, self._pattern, self._config, station, stop).run()


class _FileGroup(NamedTuple):
    """The files of one part. `is_due` is False while more of them are expected."""

    files: list[PendingFile]
    is_due: bool = True


class _DirectoryWatcher:
    """The files of a part are submitted and logged together, so a kill cannot split them."""

    def __init__(
        self,
        directory: Path,
        pattern: PartPattern | None,
        config: SourceConfig,
        station: Station,
        stop: threading.Event,
    ) -> None:
        has_views = any((recipe.view_count or 1) > 1 for recipe in station.recipes.values())
        self._grouping_pattern = pattern if has_views else None
        self._config = config
        self._station = station
        self._stop = stop
        self._submitter = FileSubmitter(station, pattern)
        self._index = self._submitter.index
        self._poller = DirectoryPoller(str(directory), self._index, config.wait)
        self._last_poll_time = self._next_poll_time = -math.inf
        self._in_flight: dict[RecordFuture, list[PendingFile]] = {}
        self._completed: list[PendingFile] = []

    def run(self) -> None:
        alarms = self._station.alarms
        while not self._stop.is_set():
            self._poll_if_due()
            move_check_deadline = time.monotonic() + MOVE_CHECK_SECONDS
            for group in self._group_files():
                if self._stop.is_set():
                    break
                file = group.files[0]
                if file.is_move_candidate and get_suffix(file.path) not in VIDEO_SUFFIXES:
                    if time.monotonic() < move_check_deadline:
                        self._verify_move(file)
                elif self._process_group(group) and "log" in alarms.active:
                    self._stop.wait(LOG_RETRY_SECONDS)  # one part at a time probes the log
            self._collect_results()
            self._poller.mark_completed(self._completed)
            self._completed = []
            if self._config.once and (not self._poller.pending or alarms.status == "fault"):
                return
            self._stop.wait(LOOP_INTERVAL_SECONDS)

    def _poll_if_due(self) -> None:
        handshake = self._station.handshake
        is_plc_waiting = handshake is not None and not handshake.get_state().is_ready
        start_time = time.monotonic()
        if start_time < self._next_poll_time and not is_plc_waiting:
            return
        lost_paths, errors = self._poller.poll_directory()
        self._station.alarms.set_alarm("source", next(iter(errors), None))
        for path in lost_paths:
            request = InspectionRequest.from_error(path, "the file was deleted before it could be read")
            self._submitter.submit_part([request])
        self._next_poll_time = start_time + (time.monotonic() - start_time) / MAX_POLL_TIME_FRACTION
        if not errors:
            self._last_poll_time = start_time
        if handshake:
            handshake.last_poll_time = start_time

    def _verify_move(self, file: PendingFile) -> None:
        """Complete `file` if its content is logged. Inode, size and mtime alone can all be reused."""
        image_hash = compute_image_hash(_read_content(file.path))
        if not file.is_unchanged():
            return
        file.is_move_candidate = False
        if self._index.has_image_hash(image_hash, _get_file_time(file)):
            self._completed.append(file)

    def _group_files(self) -> list[_FileGroup]:
        """Return the files that are not being inspected, by part, oldest first."""
        groups = []
        files_by_part: dict[tuple[str, str | None], list[PendingFile]] = defaultdict(list)
        idle_files = (file for file in self._poller.pending.values() if not file.future)
        for file in sorted(idle_files, key=_get_sort_key):
            pattern = None if file.is_move_candidate or file.is_unstable else self._grouping_pattern
            if pattern and is_image(file.path) and (identity := pattern.parse_path(file.path)):
                files_by_part[identity.part_id, identity.recipe].append(file)
            else:
                groups.append(_FileGroup([file]))
        for (part_id, recipe_name), files in files_by_part.items():
            groups += self._create_groups(part_id, recipe_name, files)
        return sorted(groups, key=lambda group: _get_sort_key(group.files[-1]))

    def _create_groups(
        self, part_id: str, recipe_name: str | None, files: list[PendingFile]
    ) -> list[_FileGroup]:
        """A part is due with all of its views, `wait` after its last one, or before its trigger times out."""
        received_time = min(file.detected_time for file in files)
        request = InspectionRequest(Frame(None, b""), None, part_id, None, received_time, recipe=recipe_name)
        recipe = self._station.find_recipe(request)
        if recipe and recipe.view_count == 1:
            return [_FileGroup([file]) for file in files]
        if recipe and len(files) >= (recipe.view_count or 1):
            return [_FileGroup(files)]
        deadline = max(file.changed_time for file in files) + self._config.wait
        if self._station.handshake and (trigger := self._station.handshake.find_trigger(request)):
            deadline = trigger.view_deadline
        # The poll time, because files that arrived during a long backlog are not listed yet.
        return [_FileGroup(files, is_due=self._last_poll_time >= deadline)]

    def _process_group(self, group: _FileGroup) -> bool:
        """Advance the files of one part by one step. Return whether a request was submitted."""
        if unsettled := [file for file in group.files if not self._poller.is_settled(file)]:
            if any(file.retry_time == -math.inf for file in unsettled):  # a changed file ends the delay
                for file in unsettled:
                    file.retry_time = -math.inf
            return any(map(self._report_if_unstable, unsettled))
        file = group.files[0]
        if get_suffix(file.path) in VIDEO_SUFFIXES:
            if self._submitter.submit_video(
                file.path, _get_file_time(file), self._stop, file.is_move_candidate
            ):
                self._completed.append(file)
            return True
        if not should_inspect(file.path):
            self._completed.append(file)
            return False
        return group.is_due and self._submit_images(group.files)

    def _submit_images(self, files: list[PendingFile]) -> bool:
        requests = [self._read_request(file) for file in files]
        ready_requests = [request for request in requests if request]
        if len(ready_requests) < len(files):
            return False
        future = self._submitter.submit_part(ready_requests)
        self._in_flight[future] = files
        for file in files:
            file.future = future
        return True

    def _read_request(self, file: PendingFile) -> InspectionRequest | None:
        """Return None if `file` has a result already, or is not completely written."""
        unchanged_seconds = time.monotonic() - file.changed_time
        content = _read_content(file.path)
        if not file.is_unchanged():
            return None
        file_time = _get_file_time(file)
        request = self._submitter.create_request(Frame(file.path, content), file_time, file.detected_time)
        if self._index.has_result(file.path, request.image_hash, file_time):
            self._completed.append(file)
            return None
        may_be_incomplete = unchanged_seconds < self._config.wait
        if may_be_incomplete:
            required_seconds = min(_get_required_settle_seconds(content), self._config.wait)
            if unchanged_seconds < required_seconds:
                file.retry_time = file.changed_time + required_seconds
                return None
        return replace(request, is_tentative=may_be_incomplete)

    def _collect_results(self) -> None:
        for future in [future for future in self._in_flight if future.done()]:
            files = self._in_flight.pop(future)
            for file in files:
                file.future = None
            if is_logged(future):
                self._completed += files
            elif future.result() is None:  # a tentative request failed
                retry_time = max(file.changed_time for file in files) + self._config.wait
                for file in files:
                    file.retry_time = retry_time

    def _report_if_unstable(self, file: PendingFile) -> bool:
        """Record an error for an image that is overwritten faster than it can be read."""
        wait = self._config.wait
        timeout = UNSTABLE_TIMEOUT_FACTOR * wait
        if not is_image(file.path) or file.unstable_seconds < timeout:
            return False
        file.unstable_seconds = 0
        file.is_unstable = True
        file.detected_time = file.changed_time
        reason = f"the file did not stabilize within {timeout:g} s (wait={wait:g} s)"
        self._submitter.submit_part([InspectionRequest.from_error(file.path, reason)])
        return True


def _read_content(path: str) -> bytes | ImageError:
    try:
        return read_file(path)
    except ImageError as error:
        return error


def _get_sort_key(file: PendingFile) -> tuple[int, str]:
    return file.signature.modified_ns, file.path


def _get_file_time(file: PendingFile) -> str:
    return format_timestamp(file.signature.modified_ns / 1e9)


def _get_required_settle_seconds(content: bytes | ImageError) -> float:
    """Return how long a file with `content` must be unchanged; infinity if it appears incomplete."""
    if isinstance(content, ImageError):
        return math.inf
    if not has_zero_tail(content):
        return 0
    return math.inf if is_partly_written(content) else ZERO_TAIL_SETTLE_SECONDS
