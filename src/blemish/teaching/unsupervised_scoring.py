"""Fits the scorers that learn from good images alone, and scores each example without its own part."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from blemish.estimators.layout_scorer import LayoutScorer
from blemish.features.patches import PatchSet, dequantize_int8, sample_patches
from blemish.features.tiling import MAX_WHOLE_FRAME_ASPECT
from blemish.inspector.fit_report import HeldOutScores
from blemish.inspector.frame_scorer import LOCAL, MAP_COUNT, FrameScorer, PatchScores, get_layout_grid
from blemish.inspector.settings import Settings
from blemish.inspector.support_set import SupportExample
from blemish.model_selection.cross_validation import predict_out_of_fold, split_by_fold
from blemish.model_selection.thresholds import detect_outliers
from blemish.teaching.folds import FoldAssignment
from blemish.teaching.scorers import SCORERS

MIN_LAYOUT_PARTS = 8
MAX_LAYOUT_RESIDUAL = 0.1  # as a fraction of the patch variance; above it, parts are not in a fixture
MIN_CALIBRATION_PATCHES = 0.9  # as a fraction of the most patches that a good example keeps
STRIP_QUANTILE = 0.75  # across a strip, and then over images
STRIP_WINDOW = 9  # cells by which the edge of the material may drift
MIN_SCREENING_FOLDS = 3
MAX_SCREENING_IMAGES = 8  # per fold, to fit its scorer


@dataclass(frozen=True, eq=False)
class UnsupervisedFit:
    scorer: FrameScorer  # without a discriminator or false positives
    scores: list[HeldOutScores | None]  # per example; None for a defect taught before any good image
    learned_keys: list[str]  # of the good examples that `scorer` was fitted to


def compute_example_key(example: SupportExample) -> str:
    """Return a string that changes with anything that the held-out scores of `example` depend on."""
    checksum = zlib.crc32(example.patches[0].tobytes()) if example.patches else 0
    counts = len(example.patches), len(example.synthetic)
    return f"{example.digest[:16]} {checksum} {counts} {example.is_false_positive} {example.label}"


def compute_statistics(scorer: FrameScorer, frame: PatchSet) -> np.ndarray:
    return scorer.compute_statistics(scorer.compute_maps(scorer.score_frame(frame)))


def screen_good_images(data: FoldAssignment, settings: Settings) -> np.ndarray:
    """Return an (N,) mask of the good examples that score like defects.

    Each image is scored by several scorers that each know one other fold, and the upper median counts.
    Ordinary cross-validation would miss two similar defects, because each makes the other look normal.
    """
    is_outlier = np.zeros(len(data.examples), bool)
    indices = np.flatnonzero(data.is_good & [not example.is_false_positive for example in data.examples])
    frames = [data.examples[index].frame for index in indices.tolist()]
    splits = split_by_fold(data.folds[indices])
    if len(splits) < MIN_SCREENING_FOLDS:
        return is_outlier
    scores = np.full((len(frames), len(splits)), np.nan)
    for column, (others, members) in enumerate(splits):
        member_frames = [frames[row] for row in members[:MAX_SCREENING_IMAGES]]
        scorer = FrameScorer(SCORERS[settings.scorer](member_frames, settings.seed), line_length=0)
        scores[others, column] = [compute_statistics(scorer, frames[row])[LOCAL] for row in others]
    scores /= np.nanmedian(scores, axis=0) + 1e-9
    is_outlier[indices] = detect_outliers(np.nanquantile(scores, 0.5, axis=1, method="higher"))
    return is_outlier


def fit_unsupervised_scorer(data: FoldAssignment, settings: Settings) -> UnsupervisedFit:
    """Fit a `FrameScorer` to all good examples and one per fold, and score each example out of fold."""
    is_good = data.is_good
    all_indices = np.arange(len(data.examples))
    fit_patch_scorer = SCORERS[settings.scorer]

    def fit_scorer(indices: np.ndarray) -> FrameScorer:
        frames = [data.examples[index].frame for index in indices if is_good[index]]
        if not frames:  # a single good part is split by patch
            frames = [PatchSet(example.frame.patches[::2]) for example in data.select_examples(is_good)]
        overviews = [PatchSet.from_grid(frame.overview) for frame in frames if frame.overview is not None]
        grids = [grid for frame in frames if (grid := get_layout_grid(frame)) is not None]
        has_layout = data.count_parts(is_good) >= MIN_LAYOUT_PARTS and len(grids) > 1
        return FrameScorer(
            scorer=fit_patch_scorer(frames, settings.seed),
            overview_scorer=fit_patch_scorer(overviews, settings.seed) if overviews else None,
            layout_scorer=LayoutScorer.fit(grids) if has_layout else None,
        )

    fold_scorers = cast(
        list[FrameScorer],
        predict_out_of_fold(fit_scorer, lambda fitted, rows: [fitted] * len(rows), data.folds),
    )
    frame_scores = {
        index: fold_scorers[index].score_frame(example.frame)
        for index, example in enumerate(data.examples)
        if example.patches
    }
    is_calibrating = is_good & select_calibration_examples(data)
    good_scores = [frame_scores[index] for index in np.flatnonzero(is_calibrating).tolist()]
    position_scales = _fit_strip_scales(good_scores)
    has_layout = _is_layout_repeatable(good_scores, settings.seed)

    def complete_scorer(scorer: FrameScorer) -> FrameScorer:
        layout_scorer = scorer.layout_scorer if has_layout else None
        return replace(scorer, position_scales=position_scales, layout_scorer=layout_scorer)

    scores: list[HeldOutScores | None] = [None] * len(data.examples)
    for index, unscaled in frame_scores.items():
        scorer = complete_scorer(fold_scorers[index])
        scaled = unscaled._replace(
            local=scorer.scale_scores(unscaled.frame, unscaled.local),
            layout=unscaled.layout if has_layout else None,
        )
        scores[index] = score_example(scorer, data.examples[index], is_good[index], scaled)
    learned_keys = [compute_example_key(example) for example in data.select_examples(is_good)]
    return UnsupervisedFit(complete_scorer(fit_scorer(all_indices)), scores, learned_keys)


def score_example(
    scorer: FrameScorer, example: SupportExample, is_good: bool, frame_scores: PatchScores
) -> HeldOutScores:
    """Complete the `frame_scores` that `scorer` gave with those of the other patches of `example`."""
    views = [] if example.frame_patches is None else [example.target]
    views += [] if is_good else map(PatchSet, example.patches[1:])
    view_scores = [
        scorer.scale_scores(view, scorer.scorer.score_patches(view.patches, view.positions)) for view in views
    ]
    synthetic = [compute_statistics(scorer, synthetic.frame) for synthetic in example.synthetic]
    return HeldOutScores(
        local=frame_scores.local,
        layout=frame_scores.layout,
        overview=frame_scores.overview,
        target=None if example.frame_patches is None else view_scores.pop(0),
        augmented=view_scores,
        synthetic_statistics=np.reshape(synthetic, (-1, MAP_COUNT)) if synthetic else None,
    )


def select_calibration_examples(data: FoldAssignment) -> np.ndarray:
    """False positives were selected for their high scores, and a small sample of patches scores too low."""

    def count_patches(example: SupportExample) -> int:
        return len(example.frame.patches) if example.patches else 0

    is_false_positive = np.array([example.is_false_positive for example in data.examples])
    is_candidate = ~is_false_positive | is_false_positive[data.is_good].all()
    counts = np.array([count_patches(example) for example in data.examples])
    is_complete = np.array([bool(example.patches) and example.frame.is_complete for example in data.examples])
    return is_candidate & (
        is_complete | (counts >= MIN_CALIBRATION_PATCHES * counts[data.is_good & is_candidate].max())
    )


def _fit_strip_scales(good_scores: Sequence[PatchScores]) -> np.ndarray | None:
    """Return divisors along a line-scan strip, above 1 where good material varies, such as at its edges."""
    frames = [scores for scores in good_scores if scores.frame.is_complete]
    shape = frames[0].frame.grid_shape if frames else (1, 1)
    if max(shape) <= MAX_WHOLE_FRAME_ASPECT * min(shape):
        return None
    from scipy.ndimage import maximum_filter1d  # slow to import, and not needed for inference

    short_axis = int(np.argmin(shape))
    maps = [
        scores.frame.scatter_values(scores.local, 0)
        for scores in frames
        if list(scores.frame.grid_shape) == list(shape)
    ]
    profiles = maximum_filter1d(np.quantile(maps, STRIP_QUANTILE, axis=1 + short_axis), STRIP_WINDOW)
    levels = np.quantile(profiles, STRIP_QUANTILE, axis=0)
    median = np.median(levels[levels > 0]) if levels.any() else 1
    return np.expand_dims(np.maximum(levels / median, 1), short_axis).astype(np.float32)


def _is_layout_repeatable(good_scores: Sequence[PatchScores], seed: int) -> bool:
    residuals = [scores.layout for scores in good_scores if scores.layout is not None]
    if not residuals:
        return False
    variance = (
        dequantize_int8(sample_patches([scores.frame for scores in good_scores], 8192, seed)).var(0).sum()
    )
    return bool(
        np.mean([np.square(residual).mean() for residual in residuals]) < MAX_LAYOUT_RESIDUAL * variance
    )
