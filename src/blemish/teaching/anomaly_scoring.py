"""Adds the discriminator and the false positives to a frame scorer, and cross-validates it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from blemish.estimators.exemplars import ExemplarBank
from blemish.estimators.patch_discriminator import PatchDiscriminator
from blemish.features.patches import PatchSet, sample_patches
from blemish.inspector.fit_report import HeldOutScores
from blemish.inspector.frame_scorer import LOCAL, MAP_COUNT, FrameScorer, PatchScores
from blemish.inspector.settings import Settings
from blemish.model_selection.cross_validation import predict_out_of_fold
from blemish.teaching.folds import FoldAssignment
from blemish.teaching.unsupervised_scoring import UnsupervisedFit, select_calibration_examples

SINGLE_PART_FACTOR = 1.15  # another part differs more than two halves of one part do
FALSE_POSITIVE_SCORE_FRACTION = 0.8  # of the lowest good image score; higher patches are exempted
FALSE_POSITIVE_TOP_COUNT = 16  # patches with the highest logits, which are exempted too
MAX_FALSE_POSITIVE_PATCHES = 2048
MAX_CONTRAST_PATCHES = 32768


@dataclass(frozen=True, eq=False)
class CrossValidatedScorer:
    """Each list and array has one entry per example."""

    scorer: FrameScorer  # fitted to all examples
    scores: list[HeldOutScores | None]
    statistics: np.ndarray  # (N, MAP_COUNT) out of fold; NaN for a defect taught before any good image
    is_calibrating: np.ndarray  # has enough patches for an unbiased score, and is no false positive


def cross_validate_scorer(
    data: FoldAssignment, unsupervised: UnsupervisedFit, settings: Settings
) -> CrossValidatedScorer:
    """Complete the scorer of `unsupervised`, and compute the statistics of each example out of fold."""
    is_good = data.is_good
    has_patches = np.array([bool(example.patches) for example in data.examples])
    is_calibrating = select_calibration_examples(data)
    has_several_parts = bool(data.is_validated[is_good].all())
    all_indices = np.arange(len(data.examples))
    scorer = unsupervised.scorer
    fold_scorers = [scorer] * len(all_indices)  # only their discriminators differ
    scores = {}
    target_scores = {}
    for index, (example, held_out) in enumerate(zip(data.examples, unsupervised.scores, strict=True)):
        if held_out:
            scores[index] = target_scores[index] = _create_patch_scores(
                example.frame, held_out.local
            )._replace(layout=held_out.layout, overview=held_out.overview)
            if held_out.target is not None:
                target_scores[index] = _create_patch_scores(example.target, held_out.target)

    if has_several_parts and len(set(data.folds[has_patches & ~is_good])) > 1:

        def fit_discriminator(indices: np.ndarray) -> PatchDiscriminator:
            rows = indices[has_patches[indices]]
            patches = [target_scores[row].frame.patches for row in rows]
            return PatchDiscriminator.fit(
                patches, [target_scores[row].local for row in rows], ~is_good[rows], settings.seed
            )

        scorer = replace(scorer, discriminator=fit_discriminator(all_indices))
        discriminators = predict_out_of_fold(
            fit_discriminator, lambda fitted, rows: [fitted] * len(rows), data.folds
        )
        fold_scorers = [
            replace(old, discriminator=new) for old, new in zip(fold_scorers, discriminators, strict=True)
        ]

    statistics = np.full((len(all_indices), MAP_COUNT), np.nan)
    for index, frame_scores in scores.items():
        statistics[index] = fold_scorers[index].compute_statistics(
            fold_scorers[index].compute_maps(frame_scores)
        )
    if not has_several_parts:
        statistics[is_good] *= SINGLE_PART_FACTOR
    good_statistics = statistics[is_good & is_calibrating]
    for index in all_indices[~is_good & [example.frame_patches is not None for example in data.examples]]:
        # Anything that stands out beside an annotation, such as a pen mark, will be absent in production.
        target = fold_scorers[index].compute_statistics(
            fold_scorers[index].compute_maps(target_scores[index])
        )
        statistics[index] = np.fmax(target, np.minimum(statistics[index], np.median(good_statistics, axis=0)))

    false_positives = [scores[index] for index in scores if data.examples[index].is_false_positive]
    if false_positives:
        others = [
            example.frame for example in data.examples if example.patches and not example.is_false_positive
        ]
        bank = _fit_false_positives(
            scorer, false_positives, others, good_statistics[:, LOCAL].min(), settings.seed
        )
        scorer = replace(scorer, false_positives=bank)
    return CrossValidatedScorer(scorer, unsupervised.scores, statistics, is_calibrating)


def _create_patch_scores(frame: PatchSet, local: np.ndarray) -> PatchScores:
    return PatchScores(frame, local, np.zeros(len(local), bool), None, None)


def _fit_false_positives(
    scorer: FrameScorer,
    false_positives: Sequence[PatchScores],
    others: Sequence[PatchSet],
    min_score: float,
    seed: int,
) -> ExemplarBank | None:
    """Exempt the patches that raised each false alarm, within a radius that excludes all other images."""
    selections = []
    priorities = []
    for scores in false_positives:
        rows = np.flatnonzero(scores.local > FALSE_POSITIVE_SCORE_FRACTION * min_score)
        if scorer.discriminator:
            logits = scorer.discriminator.decision_function(scores.frame.patches, scores.local)
            rows = np.union1d(rows, np.argsort(-logits)[:FALSE_POSITIVE_TOP_COUNT])
        selections.append(scores.frame.patches[rows])
        priorities.append(np.argsort(np.argsort(-scores.local[rows])))
    exemplars = np.concatenate(selections)[
        np.argsort(np.concatenate(priorities))[:MAX_FALSE_POSITIVE_PATCHES]
    ]
    if not (len(exemplars) and others):
        return None
    return ExemplarBank.fit(exemplars, [sample_patches(others, MAX_CONTRAST_PATCHES, seed)])
