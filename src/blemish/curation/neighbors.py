"""Nearest-neighbor search over a model's taught examples."""

from functools import cached_property

import numpy as np

from blemish.estimators.kernel_ridge import compute_block_scales, normalize_descriptors
from blemish.features.extractor import ImageFeatures
from blemish.inspector.model import Model
from blemish.postprocessing.regions import compute_residual_directions


class NeighborIndex:
    """Finds the examples of `model` with the highest cosine similarity to an image."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def find_nearest(self, features: ImageFeatures, by_region: bool, count: int) -> list[int]:
        """Return `count` indices into `model.support_set`, by descending similarity.

        With `by_region`, the most anomalous patches are compared instead of whole images, if the model
        classifies regions.
        """
        detector = self.model.anomaly_detector
        classifier = detector.region_classifier if detector else None
        if by_region and classifier and classifier.region_weight and features.patch_grid is not None:
            patches = features.patch_grid.reshape(-1, features.patch_grid.shape[2])
            similarities = self._region_embeddings @ self._embed_region(patches)
        else:
            mean, scale, embeddings = self._image_embeddings
            similarities = embeddings @ normalize_descriptors(features.descriptors[:1], mean, scale)[0]
        return np.argsort(-similarities)[:count].tolist()

    @cached_property
    def _image_embeddings(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        descriptors = np.array([example.descriptors[0] for example in self.model.support_set], np.float32)
        mean = descriptors.mean(0)
        scale = compute_block_scales(descriptors, self.model.backbone.blocks)
        return mean, scale, normalize_descriptors(descriptors, mean, scale)

    @cached_property
    def _region_embeddings(self) -> np.ndarray:
        return np.array([self._embed_region(example.patches[0]) for example in self.model.support_set])

    def _embed_region(self, patches: np.ndarray) -> np.ndarray:
        detector = self.model.anomaly_detector
        assert detector is not None
        assert detector.region_classifier is not None
        embedding = detector.region_extractor.pool_top_k_patches(
            patches, detector.frame_scorer.scorer.score_patches(patches)
        )
        return compute_residual_directions(embedding[None], detector.region_classifier.normal_mean)[0]
