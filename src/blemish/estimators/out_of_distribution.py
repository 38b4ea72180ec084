"""Nearest-neighbor out-of-distribution detection. A classifier alone would give any image a taught class."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from blemish.serialization.schema import declare_schema

# Images of one surface are about 0.3 apart, and everyday scenes more than 0.6 from any surface. A few
# taught images cannot estimate either value, so the fitted limit is clipped to this range.
MAX_DISTANCE_RANGE = (0.5, 0.6)
DISTANCE_TOLERANCE = 1.25
MAX_BLANK_RATIO = 1.25


@declare_schema("out_of_distribution_detector", "references blank_references max_distance min_blank_ratio")
@dataclass(frozen=True, eq=False)
class OutOfDistributionDetector:
    references: np.ndarray  # (M, D) unit embeddings of taught images
    blank_references: np.ndarray  # (B, D) unit embeddings of frames that show nothing
    max_distance: float = MAX_DISTANCE_RANGE[1]  # to the nearest reference
    min_blank_ratio: float = 1.0  # the distance to the nearest blank over that to the nearest reference

    def compute_distances(self, embeddings: np.ndarray) -> np.ndarray:
        """Return (N, 2) distances from unit `embeddings` to the nearest reference and the nearest blank."""
        cosines = [(embeddings @ bank.T).max(1) for bank in (self.references, self.blank_references)]
        return np.sqrt(np.maximum(2 - 2 * np.stack(cosines, 1), 0))

    def fit_limits(self, distances: np.ndarray) -> Self:
        """Return a copy with limits from the (N, 2) out-of-fold `distances` of the taught images."""
        to_reference, to_blank = distances.T
        max_distance = np.clip(DISTANCE_TOLERANCE * np.quantile(to_reference, 0.99), *MAX_DISTANCE_RANGE)
        blank_ratio = np.quantile(to_blank / np.maximum(to_reference, 1e-3), 0.01)
        return replace(
            self,
            max_distance=float(max_distance),
            min_blank_ratio=float(np.clip(0.85 * blank_ratio, 1, MAX_BLANK_RATIO)),
        )
