"""Compact per-image features of a pool: embeddings, anomaly scores and near-duplicate groups."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np
from sklearn.cluster import MiniBatchKMeans
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from blemish.errors import DataError
from blemish.estimators.centroid_scorer import CentroidScorer
from blemish.estimators.kernel_ridge import compute_block_scales
from blemish.features.backbone import Backbone
from blemish.features.patches import PatchSet
from blemish.inspector.support_set import SupportExample
from blemish.model_selection.near_duplicates import (
    find_near_duplicates,
    label_connected_components,
    pair_equal_keys,
)
from blemish.postprocessing.regions import RegionExtractor
from blemish.teaching.example_extraction import REDUCED_PATCH_COUNT

MAX_IMAGE_COUNT = 1_000_000
MAX_FIT_IMAGE_COUNT = 1000  # used to fit the projections and the anomaly scorer
IMAGE_EMBEDDING_SIZE = 192
REGION_EMBEDDING_SIZE = 48
BUCKET_SIZE = 2000  # near-duplicates are searched within k-means clusters of about this size
# Beyond this ratio of anomaly scores, one image shows a defect that the other does not.
MAX_DUPLICATE_SCORE_RATIO = 1.25

# Yields the example for each index, in order, or None for an unreadable image.
ExampleLoader = Callable[[Sequence[int]], Iterable[SupportExample | None]]


@dataclass(frozen=True, eq=False)
class PoolFeatures:
    """Features of the N readable images of a pool.

    Attributes
    ----------
    indices : ndarray of shape (N,)
        The ascending input index of each row.
    image_embeddings : ndarray of shape (N, D_image)
        Of the whole image, with a mean squared norm of about 1.
    region_embeddings : ndarray of shape (N, D_region)
        Of the most anomalous patches, with a mean squared norm of about 1.
    oddness : ndarray of shape (N,)
        The anomaly score, relative to the pool's typical patches.
    groups : ndarray of shape (N,)
        Equal for copies and near-duplicates.
    """

    indices: np.ndarray
    image_embeddings: np.ndarray
    region_embeddings: np.ndarray
    oddness: np.ndarray
    groups: np.ndarray


def compute_pool_features(backbone: Backbone, image_count: int, load_examples: ExampleLoader) -> PoolFeatures:
    """Compute the features of `image_count` images, holding at most `MAX_FIT_IMAGE_COUNT` examples."""
    if image_count > MAX_IMAGE_COUNT:
        raise DataError(f"{image_count} images are too many for one pool: the limit is {MAX_IMAGE_COUNT}.")
    order = np.random.default_rng(0).permutation(image_count).tolist()
    loaded = zip(order, load_examples(order), strict=True)
    readable = ((index, example) for index, example in loaded if example is not None)
    fit_examples = list(islice(readable, MAX_FIT_IMAGE_COUNT))
    if not fit_examples:
        raise DataError("None of the images can be read.")
    encoder = _ExampleEncoder(backbone, [example for _, example in fit_examples])
    rows = sorted(
        (index, *encoder.transform(example), example.thumbnail, example.digest, example.part)
        for index, example in chain(fit_examples, readable)
    )
    indices, image_embeddings, region_embeddings, scores, thumbnails, digests, parts = zip(*rows, strict=True)
    del rows
    image_embeddings = np.array(image_embeddings, np.float32)
    scores = np.array(scores, np.float32)
    edges = [
        _find_duplicate_pairs(list(thumbnails), image_embeddings, scores),
        pair_equal_keys(digests),
        pair_equal_keys(parts),
    ]
    groups = label_connected_components(len(indices), np.concatenate(edges))
    return PoolFeatures(
        np.array(indices), image_embeddings, np.array(region_embeddings, np.float32), scores, groups
    )


class _ExampleEncoder:
    def __init__(self, backbone: Backbone, examples: list[SupportExample]) -> None:
        descriptors = np.array([example.descriptors[0] for example in examples], np.float32)
        scale = compute_block_scales(descriptors, backbone.blocks)
        self.image_projection = _Projection(descriptors, scale, IMAGE_EMBEDDING_SIZE)
        self.scorer = None
        self.region_projection = None
        patch_sets = [example.patches[0][:REDUCED_PATCH_COUNT] for example in examples if example.patches]
        if patch_sets:
            # The second half of each patch set is a random sample, so it represents typical patches.
            typical_patches = np.concatenate([patches[len(patches) // 2 :] for patches in patch_sets])
            scorer = CentroidScorer.fit([PatchSet(typical_patches)], seed=0)
            distances = [scorer.score_patches(patches) for patches in patch_sets]
            self.scorer = replace(scorer, cluster_scales=scorer.fit_cluster_scales(patch_sets, distances))
            regions = np.array(
                [
                    RegionExtractor().pool_top_k_patches(patches, self.scorer.score_patches(patches))
                    for patches in patch_sets
                ],
                np.float32,
            )
            unit_scale = np.ones(regions.shape[1], np.float32)
            self.region_projection = _Projection(regions, unit_scale, REGION_EMBEDDING_SIZE)

    def transform(self, example: SupportExample) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the image embedding, the region embedding and the anomaly score."""
        image_embedding = self.image_projection.transform(example.descriptors[0])
        if self.scorer is None or self.region_projection is None or not example.patches:
            size = self.region_projection.component_count if self.region_projection else 1
            return image_embedding, np.zeros(size), float(np.linalg.norm(image_embedding))
        patches = example.patches[0][:REDUCED_PATCH_COUNT]
        distances = self.scorer.score_patches(patches)
        region_embedding = self.region_projection.transform(
            RegionExtractor().pool_top_k_patches(patches, distances)
        )
        return image_embedding, region_embedding, RegionExtractor().compute_region_score(distances)


class _Projection:
    """PCA of ``rows * scale``, normalized so that the projected rows have a mean squared norm of 1."""

    def __init__(self, rows: np.ndarray, scale: np.ndarray, max_component_count: int) -> None:
        self.mean = rows.mean(0)
        self.component_count = min(max_component_count, *rows.shape)
        centered = (rows - self.mean) * scale
        pca = PCA(self.component_count, svd_solver="full")
        with np.errstate(invalid="ignore"):  # the unused explained variance is 0/0 for identical rows
            components = pca.fit(centered).components_.T
        rms_norm = np.sqrt(np.square(centered @ components).sum(1).mean())
        self.matrix = scale[:, None] * components / max(rms_norm, 1e-6)

    def transform(self, row: np.ndarray) -> np.ndarray:
        return (row - self.mean).astype(np.float32) @ self.matrix


def _find_duplicate_pairs(
    thumbnails: list[np.ndarray], image_embeddings: np.ndarray, anomaly_scores: np.ndarray
) -> np.ndarray:
    embeddings = normalize(image_embeddings)
    buckets = np.zeros(len(embeddings), int)
    if len(embeddings) > 2 * BUCKET_SIZE:
        buckets = MiniBatchKMeans(len(embeddings) // BUCKET_SIZE, random_state=0).fit_predict(embeddings)
    pairs = find_near_duplicates(thumbnails, embeddings, buckets)
    scores = anomaly_scores[pairs]
    return pairs[scores.max(1) <= MAX_DUPLICATE_SCORE_RATIO * scores.min(1)]
