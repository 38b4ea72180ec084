"""For each stage of a model, its part of the outputs, and conditions under which it lets a part pass.

The scores come from the code that inspects. Only the decision is written again: `decide_verdict` branches
on findings, whose number varies. Together the conditions are sufficient for `ok`, but not necessary.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from blemish.estimators.calibration import apply_platt_scaling, compute_softmax
from blemish.features.tile_inputs import generate_tile_inputs, get_tile_augmentations
from blemish.inspector.ambiguity import AmbiguityClassifier
from blemish.inspector.anomaly_detector import AnomalyDetector, get_patches
from blemish.inspector.box_detector import BoxDetector
from blemish.inspector.quality_gate import DEVIATIONS, SHARPNESS, QualityGate
from blemish.inspector.reference_comparator import SCORE_EXPONENT, ReferenceComparator
from blemish.inspector.scores import ScoringContext
from blemish.model_selection.thresholds import compute_defect_margin
from blemish.postprocessing.box_decoding import DenseBoxDecoder
from blemish.postprocessing.tile_decoding import TileClassDecoder

# By these fractions a value must clear its limit. Two runtimes in float32 differ by under half the first.
SCORE_MARGIN = 0.01
STATISTIC_MARGIN = 0.002  # for statistics of the pixels
# These depend on the pose, which the graph estimates up to a fraction of a pixel away from Blemish's.
WARPED_MARGIN = 0.06  # for all scores and the sharpness, if the backbone sees the warped frame
COMPARISON_MARGIN = 0.25
POSE_MARGIN = 0.1
VARIANT_MARGIN = 0.5  # grey levels within which a second variant may be the nearest


@dataclass
class GraphOutputs:
    """Tensors, filled in by one stage after another."""

    class_probabilities: Any  # (C,)
    margin: float  # on scores
    has_decisive_comparison: bool
    defect_score: Any = np.nan
    anomaly_map: Any = field(default_factory=lambda: np.full((1, 1), np.nan))
    accept_threshold: float = 0  # on the scale of `defect_score`
    reject_threshold: float = 0
    conditions: list[Any] = field(default_factory=list)  # the part passes if all are true

    def require_below(self, value: Any, limit: Any, margin: float | None = None) -> None:
        """Add the condition that `value` is under a non-negative `limit` by `margin`. NaN fails."""
        self.conditions.append(value < limit * (1 - (self.margin if margin is None else margin)))


def _trace_quality_gate(gate: QualityGate, context: ScoringContext, outputs: GraphOutputs) -> None:
    statistics = context.features.statistics
    alignment = context.features.alignment
    is_warped = alignment is not None and alignment.is_warped
    margin = SCORE_MARGIN if is_warped else STATISTIC_MARGIN
    outputs.require_below(gate.min_brightness, statistics.brightness, margin)
    outputs.require_below(gate.min_contrast, statistics.contrast, margin)
    for name in DEVIATIONS if gate.has_good_class else ():
        low, high = gate.get_limits(name)
        range_margin = WARPED_MARGIN if is_warped and name in SHARPNESS else margin
        outputs.require_below(low, getattr(statistics, name), range_margin)
        outputs.require_below(getattr(statistics, name), high, range_margin)
    detector = gate.out_of_distribution
    ((to_reference, to_blank),) = detector.compute_distances(
        context.session.backbone.get_embeddings(context.features.descriptors)
    )
    outputs.require_below(to_reference, detector.max_distance)
    outputs.require_below(detector.min_blank_ratio * to_reference, to_blank)


def _trace_anomaly_detector(
    detector: AnomalyDetector, context: ScoringContext, outputs: GraphOutputs
) -> None:
    patches = get_patches(context)
    thresholds = detector.thresholds
    patch_scores = detector.frame_scorer.score_frame(patches, 1 - outputs.margin)
    anomaly_score, defect_score, outputs.anomaly_map = detector.fuse_scores(patch_scores)
    coarse_maps = [values for values in (patch_scores.layout, patch_scores.overview) if values is not None]
    outputs.conditions.append(np.isfinite(sum(values.sum() for values in (patch_scores.local, *coarse_maps))))
    logits = context.image_logits
    if classifier := detector.region_classifier:
        embedding = _embed_top_region(detector, context, outputs.anomaly_map, anomaly_score)
        (logits,), (outputs.class_probabilities,), _ = classifier.combine_logits(embedding, context, True)
    good_index = context.classes.index(context.good or "")
    defect_score = defect_score + thresholds.classifier_weight * compute_defect_margin(logits, good_index)
    outputs.defect_score = defect_score
    outputs.accept_threshold, outputs.reject_threshold = thresholds.accept, thresholds.reject

    outputs.require_below(defect_score, thresholds.reject)
    if not outputs.has_decisive_comparison:
        outputs.conditions.append(thresholds.accept > 0)
        outputs.require_below(defect_score, thresholds.accept)
    if classifier or not outputs.has_decisive_comparison:
        outputs.require_below(anomaly_score, 1)
    if classifier and not classifier.matched_filters:
        # Like the previous condition, this leaves one region, to which no tolerance applies.
        outputs.require_below(detector.region_extractor.compute_region_score(outputs.anomaly_map), 1)
    outputs.require_below(1, detector.compute_hard_example_distance(patches))
    if thresholds.checks_class:
        # Logits are about 1 higher for the true class, so the margin is a fraction of that.
        rivals = np.where(np.arange(len(logits)) == good_index, -np.inf, logits)
        outputs.conditions.append(logits[good_index] - rivals.max() > outputs.margin)


def _embed_top_region(
    detector: AnomalyDetector, context: ScoringContext, anomaly_map: Any, anomaly_score: Any
) -> Any:
    """Return the (1, P) embedding. It equals that of `embed_regions` unless there are several regions."""
    grid = context.features.patch_grid
    assert grid is not None
    assert detector.region_classifier is not None
    attention = anomaly_map
    if filters := detector.region_classifier.matched_filters:
        _, is_region = detector.region_extractor.find_active_cells(anomaly_map, 1)
        is_steered = (is_region > 0) | (anomaly_score < 1)
        attention = np.where(is_steered, filters.compute_attention(grid, anomaly_map), anomaly_map)
    patches = grid.reshape(anomaly_map.size, -1)
    return detector.region_extractor.pool_top_k_patches(patches, attention.ravel())[None]


def _trace_comparator(
    comparator: ReferenceComparator, context: ScoringContext, outputs: GraphOutputs
) -> None:
    """Blemish restores an untaught pose and runs the backbone on that. The graph does not pass it."""
    alignment = context.features.alignment
    assert alignment is not None
    transform = alignment.transform
    assert transform is not None
    accept = outputs.accept_threshold or 1
    outputs.require_below(comparator.aligner.min_correlation, transform.correlation, COMPARISON_MARGIN)
    if not alignment.is_warped:
        outputs.require_below(comparator.compute_pose_distance(transform), 1, POSE_MARGIN)
    if comparator.is_decisive:
        reject = max(outputs.reject_threshold, 1)
        outputs.defect_score, outputs.anomaly_map = (
            outputs.defect_score / reject,
            outputs.anomaly_map / reject,
        )
        outputs.accept_threshold = outputs.reject_threshold = outputs.reject_threshold / reject
    if (model := comparator.variation_model) is None:
        return
    frame = comparator.align_frame(context.features)
    outputs.require_below(comparator.min_visible_fraction, model.compute_visible_fraction(frame))
    distances, scores = model.score_variants(frame)
    score = np.where(distances <= distances.min() + VARIANT_MARGIN, scores, 0).max()
    outputs.require_below(score, 1, COMPARISON_MARGIN)
    outputs.defect_score = np.maximum(outputs.defect_score, accept * score**SCORE_EXPONENT)


def _trace_box_detector(detector: BoxDetector, context: ScoringContext, outputs: GraphOutputs) -> None:
    """Bound the confidence of every box, without decoding any."""
    decoder = detector.decoder
    inputs = generate_tile_inputs(detector.tiling, context.features.load_pixels(), detector.tta)
    tiles = np.stack(list(context.session.get_trained_model(detector.network).run(inputs)))
    if type(decoder) is DenseBoxDecoder:
        # A box's score is at most the mean of its `vote_count` best anchors per member and augmentation.
        pass_count = tiles.shape[1] * len(get_tile_augmentations(detector.tta))
        logits = tiles[..., 4:].reshape(-1, pass_count * tiles.shape[2], len(detector.classes))
        votes = np.sort(logits, 1)[:, -decoder.vote_count * pass_count :]
        score = (1 / (1 + np.exp(-votes))).mean(1).max()
    elif type(decoder) is TileClassDecoder:
        score = (1 - compute_softmax(tiles)[:, -1]).max()
    else:
        raise TypeError(f"{type(decoder).__name__} is no known decoder")
    confidence = apply_platt_scaling(score, *detector.platt_parameters)
    outputs.require_below(confidence.round(4), detector.review_threshold, 2 * outputs.margin)
    box_score = outputs.reject_threshold * confidence / detector.reject_threshold
    outputs.defect_score = np.maximum(
        outputs.defect_score, box_score * (confidence >= detector.review_threshold)
    )


def _trace_ambiguity_classifier(
    classifier: AmbiguityClassifier, context: ScoringContext, outputs: GraphOutputs
) -> None:
    probabilities = outputs.class_probabilities.round(4)[None]
    _, ambiguity = classifier.score_image(context.features.descriptors[0], probabilities)
    outputs.conditions.append(ambiguity < classifier.threshold - 2 * outputs.margin)


STAGE_TRACERS: dict[type, Callable[[Any, ScoringContext, GraphOutputs], None]] = {
    QualityGate: _trace_quality_gate,
    AnomalyDetector: _trace_anomaly_detector,
    ReferenceComparator: _trace_comparator,
    BoxDetector: _trace_box_detector,
    AmbiguityClassifier: _trace_ambiguity_classifier,
}
