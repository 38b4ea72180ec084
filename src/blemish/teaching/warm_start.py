"""Reuses the unsupervised scorers of a previous model, which take most of the time of a fit.

They have not seen a new example, so their scores of it are held out, like those that the model keeps.
"""

from dataclasses import replace

import numpy as np

from blemish.inspector.fit_report import WarmStart
from blemish.inspector.model import Model, ModelSpec
from blemish.teaching.folds import FoldAssignment
from blemish.teaching.unsupervised_scoring import UnsupervisedFit, compute_example_key, score_example

MIN_LEARNED_COUNT = 40  # good images; with fewer, each one changes the scorers, and fitting is quick
MAX_UNLEARNED_FRACTION = 0.1


def create_warm_start(data: FoldAssignment, fit: UnsupervisedFit) -> WarmStart | None:
    if len(fit.learned_keys) < MIN_LEARNED_COUNT:
        return None
    pairs = zip(data.examples, fit.scores, strict=True)
    return WarmStart(
        fit.learned_keys, {compute_example_key(example): scores for example, scores in pairs if scores}
    )


def extend_previous_fit(previous: Model, spec: ModelSpec, data: FoldAssignment) -> UnsupervisedFit | None:
    """Return the scorer of `previous` with the scores of `data`, or None if it has to be fitted again."""
    warm_start = previous.report.warm_start
    detector = previous.anomaly_detector
    if warm_start is None or detector is None or data.good != previous.good:
        return None
    if (spec.settings.scorer, spec.settings.seed) != (previous.settings.scorer, previous.settings.seed):
        return None
    keys = [compute_example_key(example) for example in data.examples]
    is_good = data.is_good
    is_learned = np.isin(keys, warm_start.learned_keys)
    is_new = ~np.isin(keys, list(warm_start.scores))
    if (
        is_learned.sum() < len(warm_start.learned_keys)  # a removed image must be forgotten
        or (is_good & ~is_learned).sum() > MAX_UNLEARNED_FRACTION * is_learned.sum()
        or np.isin(data.groups[is_new], data.groups[is_learned]).any()  # its part is not held out
    ):
        return None

    scorer = replace(detector.frame_scorer, discriminator=None, false_positives=None)
    scores = [warm_start.scores.get(key) for key in keys]
    for index, example in enumerate(data.examples):
        if is_new[index] and example.patches:
            frame_scores = scorer.score_frame(example.frame)
            statistics = scorer.compute_statistics(scorer.compute_maps(frame_scores))
            is_anomalous = detector.fusion.compute_scores(statistics)[0] > detector.thresholds.anomaly
            if is_good[index] and is_anomalous and not example.is_false_positive:
                return None  # it needs outlier screening
            scores[index] = score_example(scorer, example, is_good[index], frame_scores)
    return UnsupervisedFit(scorer, scores, warm_start.learned_keys)
