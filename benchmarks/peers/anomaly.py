"""Scores of anomalib's PatchCore and AnomalyDINO on the draws of the development suite.

The networks, preprocessing and image scores are anomalib's. The coreset selection and the nearest-neighbour
search are faster equivalents of its own, so that the suite takes minutes on one core. Speed benchmarks use
the unmodified models in `benchmarks.peers.anomalib_models`.

`python -m benchmarks.peers.anomaly [SET ...]` fills the cache in `BLEMISH_BENCHMARK_CACHE`.
"""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import cv2
import numpy as np
import torch
from anomalib.data.utils import read_image
from anomalib.models import AnomalyDINO, Patchcore
from anomalib.models.components import SparseRandomProjection
from sklearn.metrics import roc_auc_score
from torch.nn import functional

from benchmarks.suite import DEVELOPMENT_SUITE, Draw, draw_split, load_pool

SEEDS = range(5)
LOCALIZATION_SETS = ("ksdd2", "hazelnut", "bottle", "magnetic-tile")
CORESET_CANDIDATE_COUNT = 512
SEARCH_DIMENSION = 64
SEARCH_BATCH_SIZE = 64

# Maps each setting to an image score and a square grid of patch scores, which is None unless requested.
type Predictions = dict[str, tuple[float, torch.Tensor | None]]


@dataclass(frozen=True)
class PeerResult:
    """One peer's output on one draw, for the images `draw.test_good + draw.test_defects` in that order.

    Attributes
    ----------
    is_defective : ndarray of shape (n_images,)
    scores : dict of str to ndarray of shape (n_images,)
        Image scores by setting. A setting that anomalib cannot fit to the draw is absent.
    anomaly_maps : dict of str to float16 ndarray of shape (n_images, size, size)
        Maps by setting, of the whole frame resized to a square. Empty except for seed 0 of
        `LOCALIZATION_SETS`.
    """

    is_defective: np.ndarray
    scores: dict[str, np.ndarray]
    anomaly_maps: dict[str, np.ndarray]


class PatchCorePeer:
    """PatchCore with `num_neighbors` 1 and 9."""

    image_size = 256

    def __init__(self) -> None:
        self.module = Patchcore(post_processor=False, evaluator=False, visualizer=False).eval()
        self.model = self.module.model.to(memory_format=torch.channels_last)

    def extract_features(self, path: Path) -> torch.Tensor:
        image = load_input(self.module, path).contiguous(memory_format=torch.channels_last)
        layers = self.model.feature_extractor(image)
        pooled = {name: self.model.feature_pooler(layer) for name, layer in layers.items()}
        return self.model.reshape_embedding(self.model.generate_embedding(pooled))

    def fit(self, features: Sequence[torch.Tensor]) -> None:
        patches = torch.vstack(list(features))
        projected = SparseRandomProjection(eps=0.9).fit(patches).transform(patches)
        bank = patches[select_coreset(projected, int(len(patches) * self.module.coreset_sampling_ratio))]
        self.model.memory_bank = bank
        self.squared_norms = bank.square().sum(1)
        self.basis = torch.pca_lowrank(bank, SEARCH_DIMENSION)[2]
        self.reduced_bank = bank @ self.basis

    def predict(self, patches: torch.Tensor, with_map: bool) -> Predictions:
        if with_map:
            distances, indices = find_nearest(patches, self.model.memory_bank, self.squared_norms)
        else:
            distances, indices = self._find_farthest_patch(patches)
        predictions: Predictions = {}
        for count in (1, 9):
            self.model.num_neighbors = count
            score = self.model.compute_anomaly_score(distances[None], indices[None], patches)
            predictions[f"num_neighbors={count}"] = float(score), distances if with_map else None
        return predictions

    def _find_farthest_patch(self, patches: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return nearest-neighbour distances and indices that are exact at the largest distance.

        The image score depends on that patch alone. A search in a PCA subspace gives every patch an upper
        bound, and patches are searched in full until the largest value is an exact one.
        """
        bank = self.model.memory_bank
        _, indices = find_nearest(patches @ self.basis, self.reduced_bank, self.reduced_bank.square().sum(1))
        distances = bank.index_select(0, indices).sub_(patches).norm(dim=1)
        is_exact = torch.zeros(len(patches), dtype=torch.bool)
        for batch in distances.argsort(descending=True).split(SEARCH_BATCH_SIZE):
            distances[batch], indices[batch] = find_nearest(patches[batch], bank, self.squared_norms)
            is_exact[batch] = True
            if is_exact[distances.argmax()]:
                break
        return distances, indices


class AnomalyDinoPeer:
    """AnomalyDINO with `masking` off and on. Features are pairs of patches and their foreground mask."""

    image_size = 252

    def __init__(self) -> None:
        self.module = AnomalyDINO(post_processor=False, evaluator=False, visualizer=False).eval()
        self.model = self.module.model

    def extract_features(self, path: Path) -> tuple[torch.Tensor, torch.Tensor]:
        tokens = self.model.extract_features(load_input(self.module, path))
        grid_size = self.image_size // self.model.patch_size
        reset_global_seeds()
        masks = self.model.compute_background_masks(tokens.numpy(), (grid_size, grid_size))
        return functional.normalize(tokens[0], dim=1), torch.from_numpy(masks[0])

    def fit(self, features: Sequence[tuple[torch.Tensor, torch.Tensor]]) -> None:
        foreground = torch.vstack([patches[mask] for patches, mask in features])
        self.foreground_count = len(foreground)
        self.bank = torch.vstack([foreground, *(patches[~mask] for patches, mask in features)])

    def predict(self, features: tuple[torch.Tensor, torch.Tensor], with_map: bool) -> Predictions:
        patches, mask = features
        similarities = patches @ self.bank.T
        distances = {"masking=False": (1 - similarities.amax(1)).clamp(0, 2)}
        if self.foreground_count:
            nearest = similarities[:, : self.foreground_count].amax(1)
            distances["masking=True"] = (1 - nearest).clamp(0, 2) * mask
        return {
            setting: (float(self.model.mean_top1p(values[None])), values if with_map else None)
            for setting, values in distances.items()
        }


PEERS: dict[str, type] = {"PatchCore": PatchCorePeer, "AnomalyDINO": AnomalyDinoPeer}


def get_peer_results(peer_name: str, set_name: str) -> list[PeerResult]:
    """Return the result of a peer on `draw_split(load_pool(set_name), seed)` for each of `SEEDS`.

    Results are cached under `BLEMISH_BENCHMARK_CACHE`, which must be emptied if the pools or draws change.
    """
    directory = Path(os.environ["BLEMISH_BENCHMARK_CACHE"], f"anomalib-{version('anomalib')}", peer_name)
    paths = {seed: directory / f"{set_name}-{seed}.npz" for seed in SEEDS}
    missing_seeds = [seed for seed, path in paths.items() if not path.exists()]
    if missing_seeds:
        directory.mkdir(parents=True, exist_ok=True)
        peer = PEERS[peer_name]()
        feature_cache: dict[Path, object] = {}
        for seed in missing_seeds:
            draw = draw_split(load_pool(set_name), seed)
            with_maps = seed == 0 and set_name in LOCALIZATION_SETS
            _save_result(_score_draw(peer, draw, feature_cache, with_maps), paths[seed])
    return [_load_result(path) for path in paths.values()]


def compute_mean_aurocs(results: Sequence[PeerResult]) -> dict[str, float]:
    """Return the mean image AUROC, in percent, of each setting that could be fitted to every draw."""
    return {
        setting: 100 * float(np.mean([roc_auc_score(r.is_defective, r.scores[setting]) for r in results]))
        for setting in results[0].scores
        if all(setting in result.scores for result in results)
    }


def load_input(module: Patchcore | AnomalyDINO, path: Path) -> torch.Tensor:
    """Return the image at `path` as a batch of one, preprocessed for `module`."""
    return module.pre_processor.transform(read_image(path, as_tensor=True))[None]


def reset_global_seeds() -> None:
    """Seed the global generators, which anomalib's random projection and PCA use."""
    torch.manual_seed(0)
    np.random.seed(0)


def find_nearest(
    queries: torch.Tensor, bank: torch.Tensor, squared_norms: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each query's Euclidean distance to its nearest row of `bank`, and the index of that row."""
    partial = torch.addmm(squared_norms, queries, bank.T, alpha=-2)
    indices = torch.from_numpy(partial.numpy().argmin(1))
    squared = partial.gather(1, indices[:, None])[:, 0] + queries.square().sum(1)
    return squared.clamp_min(0).sqrt(), indices


def select_coreset(points: torch.Tensor, count: int) -> list[int]:
    """Return the `count` indices that anomalib's `KCenterGreedy` selects, up to rounding.

    Distances to the coreset only fall. So centres are chosen among the farthest candidates for as long as
    no other point can be farther, and all distances are then updated with one matrix product.
    """
    selected = [int(torch.randint(len(points), (1,)))]
    points = points - points.mean(0)
    squared_norms = points.square().sum(1)
    distances = torch.full((len(points),), torch.inf)
    batch = selected.copy()
    while len(selected) < count:
        partial = torch.addmm(squared_norms[batch], points, points[batch].T, alpha=-2)
        distances = torch.minimum(distances, (partial.amin(1) + squared_norms).clamp_min(0))
        distances[batch] = -torch.inf
        top = distances.topk(CORESET_CANDIDATE_COUNT)
        pairwise = torch.cdist(points[top.indices], points[top.indices]).square().fill_diagonal_(-torch.inf)
        remaining = top.values
        batch = []
        while remaining.max() >= top.values[-1] and len(selected) + len(batch) < count:
            best = remaining.argmax()
            batch.append(int(top.indices[best]))
            remaining = torch.minimum(remaining, pairwise[best])
        selected += batch
    return selected


def render_anomaly_map(patch_scores: torch.Tensor, size: int) -> np.ndarray:
    """Return the map of anomalib's `AnomalyMapGenerator`, computed with a separable filter."""
    grid_size = round(len(patch_scores) ** 0.5)
    enlarged = functional.interpolate(patch_scores.view(1, 1, grid_size, grid_size), (size, size))
    return cv2.GaussianBlur(enlarged[0, 0].numpy(), (33, 33), 4).astype(np.float16)


@torch.no_grad()
def _score_draw(peer, draw: Draw, feature_cache: dict[Path, object], with_maps: bool) -> PeerResult:
    test_images = draw.test_good + draw.test_defects
    for image in draw.train_good + test_images:
        if image.path not in feature_cache:
            feature_cache[image.path] = peer.extract_features(image.path)
    reset_global_seeds()
    peer.fit([feature_cache[image.path] for image in draw.train_good])
    rows = [peer.predict(feature_cache[image.path], with_maps) for image in test_images]
    return PeerResult(
        is_defective=np.array([not image.is_good for image in test_images]),
        scores={setting: np.array([row[setting][0] for row in rows]) for setting in rows[0]},
        anomaly_maps={
            setting: np.stack([render_anomaly_map(row[setting][1], peer.image_size) for row in rows])
            for setting in rows[0]
            if with_maps
        },
    )


def _save_result(result: PeerResult, path: Path) -> None:
    arrays: dict = {f"scores:{setting}": scores for setting, scores in result.scores.items()}
    arrays |= {f"maps:{setting}": maps for setting, maps in result.anomaly_maps.items()}
    temporary_path = path.with_suffix(".partial.npz")
    np.savez(temporary_path, is_defective=result.is_defective, **arrays)
    temporary_path.replace(path)


def _load_result(path: Path) -> PeerResult:
    with np.load(path) as arrays:
        scores, anomaly_maps = (
            {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
            for prefix in ("scores:", "maps:")
        )
        return PeerResult(arrays["is_defective"], scores, anomaly_maps)


def main() -> None:
    for set_name in sys.argv[1:] or DEVELOPMENT_SUITE:
        for peer_name in PEERS:
            for setting, auroc in compute_mean_aurocs(get_peer_results(peer_name, set_name)).items():
                print(f"{set_name}: {peer_name} ({setting}), AUROC {auroc:.1f}", flush=True)


if __name__ == "__main__":
    main()
