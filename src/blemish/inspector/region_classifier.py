"""Classifies anomalous regions from their pooled patch features."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from blemish.estimators.calibration import compute_softmax
from blemish.estimators.kernel_ridge import KernelRidgeClassifier
from blemish.estimators.matched_filters import MatchedFilterBank
from blemish.inspector.scores import ScoringContext
from blemish.postprocessing.regions import Region, RegionExtractor, compute_residual_directions
from blemish.serialization.schema import declare_schema


class RegionClasses(NamedTuple):
    """One row per region."""

    logits: np.ndarray  # (R, C)
    probabilities: np.ndarray  # (R, C)
    is_known: np.ndarray  # (R,) similar enough to a taught defect to be given a class
    is_typical: np.ndarray  # (R,) as similar to its class as the taught examples are to each other


@declare_schema(
    "region_classifier",
    "estimator inverse_temperature region_weight normal_mean reference_directions reference_labels "
    "min_typical_similarities min_known_similarity matched_filters",
)
@dataclass(frozen=True, eq=False)
class RegionClassifier:
    """Kernel ridge on region embeddings, with open-set rejection by cosine similarity."""

    estimator: KernelRidgeClassifier
    inverse_temperature: float
    region_weight: float  # logits = region_weight x region logits + (1 - region_weight) x image logits
    normal_mean: np.ndarray  # (P,) the mean patch of good images
    reference_directions: np.ndarray  # (M, P) unit vectors from `normal_mean` to each taught defect
    reference_labels: np.ndarray  # (M,)
    min_typical_similarities: list[float]  # per class
    min_known_similarity: float
    matched_filters: MatchedFilterBank | None

    def extract_regions(
        self, extractor: RegionExtractor, grid: np.ndarray, anomaly_map: np.ndarray, anomaly_score: float
    ) -> tuple[list[Region], np.ndarray]:
        """Return the regions to classify, and the (rows, columns) attention map that weights the pooling."""
        if self.matched_filters and anomaly_score < 1:
            attention = self.matched_filters.compute_attention(grid, anomaly_map)
            return [replace(extractor.extract_regions(attention, np.inf)[0], score=anomaly_score)], attention
        regions = extractor.extract_regions(anomaly_map, 1)
        attention = anomaly_map.copy()
        if self.matched_filters:
            # Only inside regions, so that a faint, harmless class elsewhere cannot determine their class.
            for cells in (region.cells for region in regions):
                attention[cells] = self.matched_filters.compute_attention(grid[cells], anomaly_map[cells])
        return regions, attention

    def combine_logits(
        self, embeddings: np.ndarray, context: ScoringContext, use_image_logits: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the (R, C) logits and probabilities of (R, P) `embeddings`, and their (R, 1) own weights."""
        weights = np.ones((len(embeddings), 1))
        # Other regions would influence the image logits, so those are used only for a single region.
        if use_image_logits and (len(embeddings) == 1 or not self.region_weight):
            weights[0] = self.region_weight
        logits = weights * self.estimator.decision_function(embeddings) + (1 - weights) * context.image_logits
        inverse_temperatures = np.where(weights == 1, self.inverse_temperature, context.inverse_temperature)
        return logits, compute_softmax(logits * inverse_temperatures), weights

    def classify_regions(
        self, embeddings: np.ndarray, context: ScoringContext, use_image_logits: bool
    ) -> RegionClasses:
        """Classify (R, P) region `embeddings`, of which the first is the top region."""
        logits, probabilities, weights = self.combine_logits(embeddings, context, use_image_logits)
        similarities = compute_residual_directions(embeddings, self.normal_mean) @ self.reference_directions.T
        labels = logits.argmax(1)
        class_similarities = np.where(self.reference_labels == labels[:, None], similarities, 0).max(1)
        return RegionClasses(
            logits=logits,
            probabilities=probabilities,
            is_known=(similarities.max(1) >= self.min_known_similarity) | (weights[:, 0] == 0),
            is_typical=class_similarities >= np.take(self.min_typical_similarities, labels),
        )


def embed_regions(
    extractor: RegionExtractor, grid: np.ndarray, attention: np.ndarray, regions: list[Region]
) -> np.ndarray:
    """Return (R, P). As in teaching, the top region pools over the frame, except the other regions."""
    remainder = attention.copy()
    for region in regions[1:]:
        remainder[region.cells] = 0
    top = extractor.pool_top_k_patches(grid.reshape(remainder.size, -1), remainder.ravel())
    others = [
        extractor.pool_top_k_patches(grid[region.cells], attention[region.cells]) for region in regions[1:]
    ]
    return np.stack([top, *others]).astype(np.float32)
