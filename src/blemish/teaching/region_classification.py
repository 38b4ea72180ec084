"""Fits the classifier of anomalous regions."""

from typing import NamedTuple

import numpy as np

from blemish.estimators.kernel_ridge import MAX_LANDMARKS, select_balanced
from blemish.estimators.matched_filters import MatchedFilterBank, NormalPatchCovariance
from blemish.features.patches import sample_patches
from blemish.inspector.fit_report import HeldOutScores
from blemish.inspector.region_classifier import RegionClassifier
from blemish.model_selection.cross_validation import predict_out_of_fold
from blemish.postprocessing.regions import RegionExtractor, compute_residual_directions
from blemish.teaching.classification import AugmentedDescriptors, ClassifierFit, cross_validate_ridge
from blemish.teaching.folds import FoldAssignment

REGION_WEIGHT = 0.8
MEAN_SAMPLE_COUNT = 8192
# Image logits alone are used if their out-of-fold log-likelihood exceeds
# LIKELIHOOD_FACTOR x that of the combined logits + LIKELIHOOD_MARGIN.
LIKELIHOOD_FACTOR = 1.1
LIKELIHOOD_MARGIN = 1.0
MAX_FLIP_SCORE_RATIO = 1.2
KNOWN_SIMILARITY_RANGE = (0.3, 0.8)
# A typical region has up to this multiple of the largest cosine distance within its class.
TYPICAL_DISTANCE_FACTOR = 1.5
MIN_TYPICAL_SIMILARITY = 0.85


class ScoredPatches(NamedTuple):
    patches: np.ndarray  # (N, P) int8
    scores: np.ndarray  # (N,) where 1 is the threshold for a finding

    def embed_region(self, filters: MatchedFilterBank | None) -> np.ndarray:
        attention = filters.compute_attention(self.patches, self.scores) if filters else self.scores
        return RegionExtractor().pool_top_k_patches(self.patches, attention)


def fit_region_classifier(
    data: FoldAssignment,
    held_out_scores: list[HeldOutScores],
    anomaly_threshold: float,
    image_classifier: ClassifierFit,
    seed: int,
) -> tuple[RegionClassifier, np.ndarray]:
    """Return the classifier, and (N, C) out-of-fold logits combined with those of `image_classifier`."""

    is_defect = ~data.is_good
    views = []
    for example, scores in zip(data.examples, held_out_scores, strict=True):
        view_scores = [scores.local if scores.target is None else scores.target, *scores.augmented]
        pairs = zip(example.patches, view_scores, strict=False)  # augmentations of good images have no scores
        views.append(
            _drop_anomalous_flips(
                [ScoredPatches(patches, values / anomaly_threshold) for patches, values in pairs]
            )
        )
    filters, fold_filters = _fit_matched_filters(data, views)
    rows = AugmentedDescriptors(
        [
            np.array([view.embed_region(bank) for view in example_views])
            for example_views, bank in zip(views, fold_filters, strict=True)
        ]
    )
    # Inference has no annotations, so calibration also sees an annotated defect's whole frame.
    unguided = rows.values[: len(views)].copy()
    for index, example in enumerate(data.examples):
        if example.frame_patches is not None:
            frame = ScoredPatches(example.frame_patches, held_out_scores[index].local / anomaly_threshold)
            unguided[index] = frame.embed_region(fold_filters[index])
    blocks = [(rows.values.shape[1], 1.0)]
    estimator, (logits, unguided_logits) = cross_validate_ridge(data, rows, blocks, 1, [unguided])

    def combine_logits(region_logits: np.ndarray) -> np.ndarray:
        return REGION_WEIGHT * region_logits + (1 - REGION_WEIGHT) * image_classifier.logits

    # The top patches say little about a defect that covers the whole frame, such as a grain fault.
    to_exceed = (
        LIKELIHOOD_FACTOR * data.compute_log_likelihood(combine_logits(logits), is_defect) + LIKELIHOOD_MARGIN
    )
    uses_regions = image_classifier.combines_with_regions and not (
        data.compute_log_likelihood(image_classifier.logits, is_defect) > to_exceed
    )
    conservative_logits = np.where((unguided_logits > logits)[:, [data.good_index]], unguided_logits, logits)

    good_frames = [example.frame for example in data.select_examples(data.is_good)]
    normal_mean = sample_patches(good_frames, MEAN_SAMPLE_COUNT, seed).mean(0, dtype=np.float32)
    directions = compute_residual_directions(rows.values, normal_mean)
    references = np.flatnonzero(is_defect[rows.example_indices])
    references = references[select_balanced(data.labels[rows.example_indices[references]], MAX_LANDMARKS)]
    min_known, min_typical = _fit_similarity_limits(
        data, directions, references, rows.example_indices[references]
    )
    classifier = RegionClassifier(
        estimator=estimator,
        inverse_temperature=data.fit_inverse_temperature(logits),
        region_weight=REGION_WEIGHT if uses_regions else 0.0,
        normal_mean=normal_mean,
        reference_directions=directions[references],
        reference_labels=data.labels[rows.example_indices[references]],
        min_typical_similarities=min_typical,
        min_known_similarity=min_known,
        matched_filters=filters,
    )
    return classifier, combine_logits(conservative_logits) if uses_regions else image_classifier.logits


def _fit_similarity_limits(
    data: FoldAssignment, directions: np.ndarray, references: np.ndarray, reference_examples: np.ndarray
) -> tuple[float, list[float]]:
    """Return both limits from each defect's cosine to the nearest other part of its class."""
    queries = np.flatnonzero(~data.is_good & data.is_validated)
    is_same_class = data.labels[queries, None] == data.labels[reference_examples]
    is_other_part = data.groups[queries, None] != data.groups[reference_examples]
    cosines = directions[queries] @ directions[references].T
    similarities = np.where(is_same_class & is_other_part, cosines, 0).max(1)
    min_known = np.mean(KNOWN_SIMILARITY_RANGE)
    if len(queries):
        min_known = np.clip(np.quantile(similarities, 0.1) - 0.1, *KNOWN_SIMILARITY_RANGE)
    max_distances = [
        1 - float(similarities[data.labels[queries] == label].min(initial=0.99))
        for label in range(len(data.classes))
    ]
    min_typical = [
        max(1 - TYPICAL_DISTANCE_FACTOR * distance, MIN_TYPICAL_SIMILARITY) for distance in max_distances
    ]
    return float(min_known), min_typical


def _fit_matched_filters(
    data: FoldAssignment, views: list[list[ScoredPatches]]
) -> tuple[MatchedFilterBank | None, list[MatchedFilterBank | None]]:
    """Return the filters of all defects, and for each example those fitted without its fold."""
    is_defect = ~data.is_good
    good_patches = [views[index][0].patches for index in np.flatnonzero(~is_defect)]
    covariance = NormalPatchCovariance.fit(np.concatenate(good_patches))
    defects = np.flatnonzero(is_defect)
    embeddings = np.array(
        [np.mean([view.embed_region(None) for view in views[index]], 0) for index in defects]
    )

    def fit_fold(indices: np.ndarray) -> MatchedFilterBank | None:
        mask = np.isin(defects, indices)
        return covariance.fit_filters(embeddings[mask], data.labels[defects[mask]])

    fold_filters = predict_out_of_fold(fit_fold, lambda bank, indices: [bank] * len(indices), data.folds)
    return fit_fold(defects), fold_filters


def _drop_anomalous_flips(views: list[ScoredPatches]) -> list[ScoredPatches]:
    """Drop the flips that are anomalous everywhere, as mirrored print is."""
    # The second half of a coreset is a uniform sample.
    backgrounds = [np.median(view.scores[len(view.scores) // 2 :]) for view in views]
    pairs = zip(views, backgrounds, strict=True)
    return [view for view, background in pairs if background <= MAX_FLIP_SCORE_RATIO * backgrounds[0]]
