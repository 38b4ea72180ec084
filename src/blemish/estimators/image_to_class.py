"""The image-to-class measure of DN4, which compares local descriptors and pools afterwards.

Li et al., "Revisiting Local Descriptor based Image-to-Class Measure for Few-shot Learning", 2019.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from blemish.features.patches import INT8_SCALE
from blemish.runtime.top_k_search import TopKSearch
from blemish.serialization.schema import declare_schema

NEIGHBOR_COUNT = 3
MAX_VALUES_PER_CLASS = 2**21  # bounds the inference time

_searches = WeakKeyDictionary["SupportBank", TopKSearch]()
_compile_lock = threading.Lock()


@declare_schema("support_bank", "descriptors neighbor_count logit_scale")
@dataclass(frozen=True, eq=False)
class SupportBank:
    descriptors: np.ndarray  # (C, M, P) int8 unit vectors
    neighbor_count: int = NEIGHBOR_COUNT
    logit_scale: float = 2.5  # matches the scale of ridge decision values

    @classmethod
    def fit(cls, descriptors_by_class: Sequence[Sequence[np.ndarray]]) -> Self:
        """Sample the bank from the (N, P) local descriptors of each image of each class.

        A larger bank always has nearer neighbors, so every class keeps as many rows as the smallest.
        """
        pools = [np.concatenate(images) for images in descriptors_by_class]
        row_count = min(*map(len, pools), MAX_VALUES_PER_CLASS // pools[0].shape[1])
        rng = np.random.default_rng(0)
        return cls(np.stack([pool[np.sort(rng.permutation(len(pool))[:row_count])] for pool in pools]))

    def compute_similarities(self, query: np.ndarray) -> np.ndarray:
        """Return the (C,) mean cosine from (L, P) int8 `query` to its nearest neighbors in each class."""
        return self.compile_search(len(query)).compute_mean_products(query, self.neighbor_count)

    def decision_function(self, query: np.ndarray) -> np.ndarray:
        """Return (C,) centered negative log distances, whose scale does not depend on the backbone."""
        logits = -self.logit_scale * np.log(np.maximum(1 - self.compute_similarities(query), 0.01))
        return logits - logits.mean()

    def compile_search(self, query_count: int) -> TopKSearch:
        """Compile the search once; all images of a model have the same `query_count`."""
        with _compile_lock:
            if self not in _searches:
                _searches[self] = TopKSearch(self.descriptors, query_count, 1 / INT8_SCALE**2)
            return _searches[self]
