"""Time and memory of one refit-and-query round on a large pool with cached features."""

import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.measurement import Measurement
from benchmarks.timing import ROUND_COUNT, measure_command
from blemish.curation.pool import UNLABELLED, Pool
from blemish.curation.pool_features import PoolFeatures
from blemish.curation.suggesting import query_pool

LABELLED_COUNT = 200
QUERY_COUNT = 10


def synthesize_pool(features_path: Path, row_count: int) -> Pool:
    """Return a pool whose rows each interpolate two real images of one class."""
    real = np.load(features_path)
    real_labels = real["true_labels"]
    rng = np.random.default_rng(0)
    first_rows = rng.integers(len(real_labels), size=row_count)
    labels = real_labels[first_rows]
    rows_by_label = {label: np.flatnonzero(real_labels == label) for label in np.unique(real_labels)}
    second_rows = np.array([rng.choice(rows_by_label[label]) for label in labels])
    weights = rng.random((row_count, 1), np.float32)
    image_embeddings, region_embeddings = (
        weights * real[key][first_rows] + (1 - weights) * real[key][second_rows]
        for key in ("image_embeddings", "region_embeddings")
    )
    rows = np.arange(row_count)
    features = PoolFeatures(
        rows, image_embeddings, region_embeddings, real["anomaly_scores"][first_rows], rows
    )
    return Pool(features, np.where(rows < LABELLED_COUNT, labels, UNLABELLED))


def run() -> Iterator[Measurement]:
    # Imported here so that they do not count towards the memory of the measured subprocess.
    from benchmarks.datasets import WORK_DIRECTORY, load_simulated_pool
    from benchmarks.peers.active_learning import query_clue, query_margin, query_typiclust

    simulation = load_simulated_pool("leather-6class", "fast")
    features_path = WORK_DIRECTORY / "pool_features.npz"
    np.savez(
        features_path,
        true_labels=simulation.true_labels,
        image_embeddings=simulation.features.image_embeddings,
        region_embeddings=simulation.features.region_embeddings,
        anomaly_scores=simulation.features.oddness,
    )
    small_pool = synthesize_pool(features_path, 10_000)
    workloads: dict[str, tuple[Callable[[Pool, int], np.ndarray], Pool]] = {
        "small": (query_pool, small_pool),
        "large": (query_pool, synthesize_pool(features_path, 100_000)),
        "CLUE": (query_clue, small_pool),
        "TypiClust": (query_typiclust, small_pool),
        "margin": (query_margin, small_pool),
    }
    durations: dict[str, list[float]] = {name: [] for name in workloads}
    for _ in range(ROUND_COUNT):
        for name, (query, pool) in workloads.items():
            unfitted_pool = replace(pool)
            if query is not query_pool:
                unfitted_pool.get_embeddings(slice(1))  # excludes Blemish's own fit from the peer's time
            start = time.perf_counter()
            query(unfitted_pool, QUERY_COUNT)
            durations[name].append(time.perf_counter() - start)
    seconds = {name: float(np.median(values)) for name, values in durations.items()}
    yield Measurement("One round on 10,000 images", 1000 * seconds["small"], " ms")
    for name, target in (("CLUE", 2), ("TypiClust", 2), ("margin", None)):
        speed_up = seconds[name] / seconds["small"]
        yield Measurement(f"Speed-up over scikit-activeml's {name}", speed_up, "×", target)
    ratio = seconds["large"] / seconds["small"]
    yield Measurement("Time for 100,000 images relative to 10,000", ratio, "×", at_most=15)
    peak_megabytes = measure_command(sys.executable, "-m", __name__, features_path).peak_megabytes
    yield Measurement("Peak memory for 100,000 images", peak_megabytes, " MB", at_most=4000)


if __name__ == "__main__":
    query_pool(synthesize_pool(Path(sys.argv[1]), 100_000), QUERY_COUNT)
