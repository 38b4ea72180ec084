"""The function `compare`: which preset or method suits a data set."""

import logging
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from blemish.api.fit_inputs import prepare_inputs
from blemish.api.inspector import Inspector
from blemish.api.sources import Data
from blemish.errors import BlemishError, ModelError
from blemish.estimators.kernel_ridge import select_balanced
from blemish.evaluation.comparison import CandidateResult, Comparison
from blemish.evaluation.resampling import Resampler, check_resampling_options
from blemish.runtime import DEFAULT_DEVICE
from blemish.structures.sample import Sample
from blemish.teaching.method import check_training_length
from blemish.teaching.support_set import build_support_set, plan_budgets

log = logging.getLogger(__name__)

DEFAULT_MINUTES = 5.0
DEFAULT_FOLD_COUNT = 3
EXTRACTION_TIME_FRACTION = 0.25  # of the budget, for the features of `accurate`
MIN_IMAGES_PER_CLASS = 12
MIN_TRAINING_SECONDS_PER_FOLD = 15
TIMED_FRAME_COUNT = 8


@dataclass(frozen=True)
class _Candidate:
    options: dict[str, Any]
    trains_network: bool = False

    def __str__(self) -> str:
        """The public `options` of a result, which are flags."""
        return " ".join(f"--{name} {value}" for name, value in self.options.items())


def compare(
    data: Data,
    *,
    minutes: float | None = None,
    folds: int | None = None,
    good: str | None = None,
    seed: int | None = None,
    format: str | None = None,
    device: str = DEFAULT_DEVICE,
) -> Comparison:
    """Cross-validate each preset and method on the same folds.

    Parameters
    ----------
    data, good, seed, format, device
        As in `teach`. A large data set is subsampled to fit `minutes`.
    minutes : float, default 5
    folds : int, default 3
    """
    check_training_length(minutes=minutes)
    check_resampling_options(None, 1, folds)
    seconds = 60 * (minutes or DEFAULT_MINUTES)
    fold_count = folds or DEFAULT_FOLD_COUNT
    options: dict[str, Any] = {"good": good, "seed": seed, "device": device}
    deadline = time.monotonic() + seconds
    extraction_seconds = EXTRACTION_TIME_FRACTION * seconds
    samples, total_count = _subsample_data(data, options | {"format": format}, extraction_seconds)
    pending = _list_candidates(samples)
    results: list[CandidateResult] = []
    skipped = {}
    while pending:
        candidate = pending.pop(0)
        remaining = deadline - time.monotonic()
        # The remaining time is divided among as many trained methods as it suffices for.
        affordable_count = int(remaining / fold_count / MIN_TRAINING_SECONDS_PER_FOLD)
        run_count = min(1 + sum(other.trains_network for other in pending), affordable_count)
        is_out_of_time = run_count < 1 if candidate.trains_network else remaining < extraction_seconds
        if len(results) >= 2 and is_out_of_time:
            skipped[str(candidate)] = "no time was left: raise `minutes`"
            continue
        log.info("Trying %s.", candidate)
        limit = (
            {"minutes": remaining / max(run_count, 1) / fold_count / 60} if candidate.trains_network else {}
        )
        try:
            result, samples = _cross_validate(candidate, samples, fold_count, options | limit)
        except BlemishError as error:
            if not results and not isinstance(error, ModelError):
                raise
            skipped[str(candidate)] = str(error)
        else:
            results.append(result)
    if not results:
        raise ModelError(next(iter(skipped.values())))
    return Comparison(len(samples), total_count, fold_count, results, skipped)


def _subsample_data(data: Data, options: dict[str, Any], seconds: float) -> tuple[list[Sample], int]:
    """Return a class-balanced subset whose features take about `seconds`, and the size of `data`."""
    inputs = prepare_inputs(data, (), method="features", **options)
    rng = np.random.default_rng(inputs.settings.seed)
    samples = [inputs.samples[index] for index in rng.permutation(len(inputs.samples)).tolist()]
    timed = samples[: 2 * inputs.session.stream_count]
    start = time.monotonic()
    budgets = plan_budgets(timed, inputs.good, inputs.method.augmented_count)
    build_support_set(inputs.session, inputs.extractor, timed, budgets)
    images_per_second = len(timed) / (time.monotonic() - start)
    classes, labels = np.unique([sample.label for sample in samples], return_inverse=True)
    count = max(int(seconds * images_per_second), MIN_IMAGES_PER_CLASS * len(classes))
    return [samples[index] for index in select_balanced(labels, count).tolist()], len(samples)


def _list_candidates(samples: list[Sample]) -> list[_Candidate]:
    has_boxes = any(sample.marks or sample.masks for sample in samples)
    method = {"method": "features"} if has_boxes else {}
    candidates = [_Candidate({"preset": preset} | method) for preset in ("fast", "accurate")]
    if len({sample.label for sample in samples}) > 1:
        trained = ["detector", "tile-cnn", "transfer"] if has_boxes else ["transfer", "tile-cnn"]
        candidates.append(_Candidate({"method": "dn4"}))
        candidates += [_Candidate({"method": name}, trains_network=True) for name in trained]
    return candidates


def _cross_validate(
    candidate: _Candidate, samples: list[Sample], fold_count: int, options: dict[str, Any]
) -> tuple[CandidateResult, list[Sample]]:
    """Also return `samples` with part names, so that the next candidate gets the same folds."""
    start = time.monotonic()
    resampler = Resampler(prepare_inputs(samples, (), **candidate.options, **options))
    evaluation = resampler.evaluate_folds(fold_count)
    seconds = time.monotonic() - start
    assert resampler.last_model is not None
    inspector = Inspector(resampler.last_model, "compared", device=options["device"])
    latencies = []
    for sample in resampler.samples[: TIMED_FRAME_COUNT + 1]:
        start = time.perf_counter()
        inspector.inspect(sample.source)
        latencies.append(time.perf_counter() - start)
    result = CandidateResult(
        options=str(candidate),
        accuracy=evaluation.accuracy,
        review_share=evaluation.review_rate,
        escapes=evaluation.detection.escapes if evaluation.detection else None,
        overkill=evaluation.detection.overkill if evaluation.detection else None,
        map50=evaluation.boxes.map50 if evaluation.boxes else None,
        ms_a_frame=1000 * float(np.median(latencies[1:])),
        seconds=seconds,
    )
    pairs = zip(resampler.samples, resampler.groups, strict=True)
    return result, [replace(sample, part=str(group)) for sample, group in pairs]
