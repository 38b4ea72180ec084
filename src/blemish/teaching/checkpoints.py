"""Time budgets and checkpoint files of training runs."""

import hashlib
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np

from blemish.teaching.backbones import get_cache_directory
from blemish.teaching.context import FitContext
from blemish.teaching.method import TrainingMethod
from blemish.training.structures import TrainingRun

# The part of a time budget that is reserved for validation, export and calibration.
RESERVED_FRACTION = 0.03
RESERVED_SECONDS = 10


def open_training_run(context: FitContext, config: TrainingMethod) -> AbstractContextManager[TrainingRun]:
    """Equal images, labels and `config` give equal checkpoint names, so an interrupted run resumes."""
    settings = context.inputs.settings
    roi = context.inputs.extractor.preprocessor.roi
    pairs = zip(context.examples, context.samples, strict=True)
    run_key = (
        [(example.digest, example.label, sample.marks) for example, sample in pairs],
        context.groups.tolist(),
        config,
        settings.smallest_defect,
        None if roi is None else hashlib.sha256(roi.tobytes()).hexdigest(),
    )
    return open_resumable_run(run_key, settings.seed, config.minutes, context.start_time)


@contextmanager
def open_resumable_run(
    run_key: object, seed: int, minutes: float | None = None, start_time: float | None = None
) -> Iterator[TrainingRun]:
    """Checkpoints are named by `run_key`, and deleted when the block succeeds."""
    seconds = 60 * (minutes or np.inf) * (1 - RESERVED_FRACTION)
    deadline = (start_time or time.monotonic()) + max(seconds - RESERVED_SECONDS, seconds / 2)
    checkpoint = get_cache_directory() / "training" / f"{hash_repr((run_key, seed))}.pt"
    yield TrainingRun(seed, deadline, checkpoint)
    for file in checkpoint.parent.glob(f"{checkpoint.stem}*.pt"):
        file.unlink(missing_ok=True)


@contextmanager
def open_temporary_run(seed: int) -> Iterator[TrainingRun]:
    """For a run without a deadline that is never resumed."""
    with tempfile.TemporaryDirectory() as directory:
        yield TrainingRun(seed, np.inf, Path(directory, "run.pt"))


def hash_repr(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]
