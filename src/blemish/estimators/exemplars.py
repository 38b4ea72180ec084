"""Recognizes individual taught patches, so that no threshold has to move for one image."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from blemish.features.patches import dequantize_int8, split_chunks
from blemish.serialization.schema import declare_schema

RADIUS_FRACTION = 0.6  # of the distance to the nearest contrasting patch
MIN_RADIUS = 0.15  # above the difference that int8 rounding and bf16 cause


@declare_schema("exemplar_bank", "exemplars radii")
@dataclass(frozen=True, eq=False)
class ExemplarBank:
    exemplars: np.ndarray  # (M, P) int8
    radii: np.ndarray  # (M,)

    @classmethod
    def fit(cls, exemplars: np.ndarray, contrasting: Iterable[np.ndarray]) -> Self:
        """Give each of (M, P) `exemplars` a radius that excludes the (N, P) arrays in `contrasting`."""
        unit_bank = cls(exemplars, np.ones(len(exemplars), np.float32))
        distances = np.min([unit_bank.compute_exemplar_distances(patches) for patches in contrasting], axis=0)
        return cls(exemplars, np.maximum(RADIUS_FRACTION * distances, MIN_RADIUS))

    def compute_exemplar_distances(self, patches: np.ndarray) -> np.ndarray:
        """Return the (M,) distance from each exemplar to the nearest of (N, P) `patches`, in radii."""
        return np.stack([self._compute_distances(chunk).min(0) for chunk in split_chunks(patches)]).min(0)

    def compute_patch_distances(self, patches: np.ndarray) -> np.ndarray:
        """Return the (N,) distance from each of (N, P) `patches` to the nearest exemplar, in its radii."""
        return np.concatenate([self._compute_distances(chunk).min(1) for chunk in split_chunks(patches)])

    def _compute_distances(self, patches: np.ndarray) -> np.ndarray:
        queries = dequantize_int8(patches)
        exemplars = dequantize_int8(self.exemplars)
        squared = (
            np.vecdot(queries, queries)[:, None] - 2 * queries @ exemplars.T + np.vecdot(exemplars, exemplars)
        )
        return np.sqrt(np.maximum(squared, 0)) / self.radii
