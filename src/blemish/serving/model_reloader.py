"""Holds the active model of one file, replaces it when the file changes, and rolls that back."""

import logging
import sqlite3
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from blemish.api.inspector import Inspector
from blemish.api.model_files import load
from blemish.errors import BlemishError, ModelError
from blemish.io.file_signature import FileSignature, get_file_signature
from blemish.io.files import atomic_write
from blemish.runtime import DEFAULT_DEVICE
from blemish.serving.history import History, ModelState
from blemish.serving.monitoring.alarms import Alarms
from blemish.structures.result import Verdict

logger = logging.getLogger(__name__)

MAX_WARMUP_SIDE = 2048  # pixels
MAX_LISTED_PARTS = 5


@dataclass(frozen=True)
class ModelRecords:
    """What the history holds for one model file.

    Attributes
    ----------
    key : str
        Identifies its `ModelState`.
    directory : Path
        Holds copies of the active and the previous model, so that both outlive the file and the process.
    list_defects : callable
        Returns the part id and image file of each confirmed defect in the views that the model inspects.
    """

    history: History
    key: str
    directory: Path
    list_defects: Callable[[], Sequence[tuple[str, Path]]]

    def get_copy_path(self, model_id: str) -> Path:
        return self.directory / f"{model_id}.blemish"

    def save_state(self, state: ModelState) -> None:
        self.history.set_model_state(self.key, state)
        for path in self.directory.glob("*.blemish"):
            if path.stem not in (state.active, state.previous):
                path.unlink()


class ModelReloader:
    """Without `records`, there are no confirmed defects to replay and no model to roll back to.

    Requests in flight finish with the model that they started with.
    """

    def __init__(
        self, path: Path, alarms: Alarms, records: ModelRecords | None = None, device: str = DEFAULT_DEVICE
    ) -> None:
        self.path = path
        self._device = device
        self._alarms = alarms
        self._records = records
        self._lock = threading.Lock()
        self._state = records.history.get_model_state(records.key) if records else None
        self._attempted_signature = self._polled_signature = get_file_signature(path)
        self._rolled_back_signature: FileSignature | None = None
        self.inspector = self._select_initial_model(self._load_file())

    @property
    def previous_id(self) -> str | None:
        return self._state.previous if self._state else None

    def reload_if_changed(self) -> None:
        """Reload a changed file once its signature is the same in two consecutive calls."""
        previous_signature = self._polled_signature
        self._polled_signature = get_file_signature(self.path)
        if self._polled_signature == previous_signature != self._attempted_signature:
            self.reload_model()

    def reload_model(self) -> str | None:
        """Load the file now, unless it is unchanged since a rollback. Return the message of a refusal."""
        with self._lock:
            self._attempted_signature = get_file_signature(self.path)
            if self._rolled_back_signature and self._rolled_back_signature == self._attempted_signature:
                return None
            self._rolled_back_signature = None
            try:
                inspector = self._load_file()
                if inspector.id != self.inspector.id:
                    self._accept_model(inspector)
                    logger.info("The model %s replaces %s.", inspector.id, self.inspector.id)
                    self.inspector = inspector
            except (BlemishError, OSError, MemoryError, sqlite3.Error) as error:
                return self._report_refusal(self.inspector.id, error)
            self._alarms.set_alarm("model", None)
            return None

    def roll_back(self) -> None:
        """Activate the previous model until the file is written again. The file is not modified."""
        with self._lock:
            if self._records is None:
                raise BlemishError("A rollback requires `log`, beside which the previous model is stored.")
            if self.previous_id is None:
                raise BlemishError(f"{self.path.name} has no previous model to roll back to.")
            inspector = _load_and_warm_up(self._records.get_copy_path(self.previous_id), self._device)
            state = ModelState(inspector.id, rolled_back=self._file_model_id)
            self._records.save_state(state)
            logger.warning("The model %s is rolled back to %s.", self.inspector.id, inspector.id)
            self._state = state
            self._rolled_back_signature = self._attempted_signature
            self.inspector = inspector
            self._alarms.set_alarm("model", None)

    def _select_initial_model(self, inspector: Inspector) -> Inspector:
        """Return `inspector`, or the stored active model: a restart must not bypass a refusal or rollback."""
        state = self._state
        if self._records is None or state is None:
            self._accept_model(inspector)
            return inspector
        if inspector.id == state.active:
            return inspector
        if inspector.id == state.rolled_back:
            logger.warning("%s was rolled back, so %s stays active.", self.path.name, state.active)
            self._rolled_back_signature = self._attempted_signature
        else:
            try:
                self._accept_model(inspector)
            except ModelError as error:
                self._report_refusal(state.active, error)
            else:
                return inspector
        return _load_and_warm_up(self._records.get_copy_path(state.active), self._device)

    def _load_file(self) -> Inspector:
        inspector = _load_and_warm_up(self.path, self._device)
        self._file_model_id = inspector.id
        return inspector

    def _accept_model(self, inspector: Inspector) -> None:
        """Store `inspector` as the active model, or raise ModelError."""
        if self._records is None:
            return
        _replay_defects(inspector, self._records.list_defects())
        content = self.path.read_bytes()
        if get_file_signature(self.path) != self._attempted_signature:
            raise ModelError(f"{self.path} changed while it was being loaded.")
        with atomic_write(self._records.get_copy_path(inspector.id)) as file:
            file.write(content)
        state = ModelState(inspector.id, self._state.active if self._state else None)
        self._records.save_state(state)
        self._state = state

    def _report_refusal(self, active_id: str, error: Exception) -> str:
        message = f"The new model in {self.path.name} is refused, and {active_id} stays active. {error}"
        self._alarms.set_alarm("model", message)
        return message


def _replay_defects(inspector: Inspector, defects: Sequence[tuple[str, Path]]) -> None:
    """Raise ModelError unless `inspector` gives `ng` or `review` for each of the confirmed `defects`."""
    passed = []
    for part_id, path in defects:
        result = inspector.inspect(path, batch=True)
        if result.verdict == Verdict.ERROR:
            raise ModelError(f"It cannot inspect the confirmed defect {part_id}: {result.reason}.")
        if result.verdict == Verdict.OK:
            passed.append(part_id)
    if passed:
        listed = ", ".join(passed[:MAX_LISTED_PARTS]) + (", …" if passed[MAX_LISTED_PARTS:] else "")
        raise ModelError(f"It passes {len(passed)} of {len(defects)} confirmed defects: {listed}.")


def _load_and_warm_up(path: Path, device: str) -> Inspector:
    """Inspect one frame of the taught size, which verifies the model and compiles its networks."""
    inspector = load(path, batch=True, device=device)
    statistics = inspector.model.support_set[0].statistics
    frame = np.full(np.minimum((statistics.height, statistics.width), MAX_WARMUP_SIDE), 128, np.uint8)
    result = inspector.inspect(frame, batch=True)
    if result.verdict == Verdict.ERROR:
        raise ModelError(f"{path} failed to inspect a warm-up frame: {result.reason}.")
    return inspector
