"""Label efficiency of query strategies, and the labels required to discover every rare defect class."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.datasets import DATA_DIRECTORY, GOOD_CLASSES, WORK_DIRECTORY, load_simulated_pool
from benchmarks.measurement import Measurement
from benchmarks.peers.active_learning import query_margin, query_random, query_typiclust
from blemish.api.pools import load_sample_pool
from blemish.api.sources import read_dataset
from blemish.curation.pool import UNLABELLED
from blemish.curation.suggesting import query_pool
from blemish.experiments.active_learning import QueryFunction

SEEDS = range(8)
RANDOM_BUDGETS = {"leather-6class": (60, 120, 240), "neu-det": (30, 60), "magnetic-tile": (30, 60, 120)}
PEERS: dict[str, QueryFunction] = {
    "the paper's rule": partial(query_pool, strategy="paper"),
    "scikit-activeml's margin": query_margin,
    "TypiClust": query_typiclust,
}
IMBALANCED_SETS = {"magnetic-tile": GOOD_CLASSES["magnetic-tile"], "leather-6class": "non defective"}
IMAGES_PER_DEFECT_CLASS = 2
GOOD_IMAGES_PER_DEFECT = 49


def run() -> Iterator[Measurement]:
    for name in RANDOM_BUDGETS:
        yield from measure_label_efficiency(name)
    for name, good in IMBALANCED_SETS.items():
        yield measure_class_discovery(name, good)


def measure_label_efficiency(name: str) -> Iterator[Measurement]:
    simulation = load_simulated_pool(name)
    budgets = RANDOM_BUDGETS[name]
    label_counts = list(range(10, budgets[-1] + 1, 5 if name == "neu-det" else 10))
    strategies: dict[str, QueryFunction] = {"random": query_random, "the default": query_pool, **PEERS}
    curves = {
        title: 100
        * np.mean([simulation.compute_learning_curve(query, label_counts, seed) for seed in SEEDS], 0)
        for title, query in strategies.items()
    }
    for budget in budgets:
        accuracy = curves["random"][label_counts.index(budget)]
        required = {
            title: float(np.interp(accuracy, np.maximum.accumulate(curve), label_counts, right=np.inf))
            for title, curve in curves.items()
        }
        yield Measurement(
            f"`{name}`, labels to match {budget} random ones",
            required["the default"],
            at_most=min(
                budget if name == "magnetic-tile" else budget / 2, *(required[title] for title in PEERS)
            ),
            note=f"{accuracy:.1f}%; " + ", ".join(f"{title} {required[title]:.0f}" for title in PEERS),
        )
    for title, curve in curves.items():
        note = ", ".join(f"{curve[label_counts.index(budget)]:.1f} at {budget}" for budget in budgets[:-1])
        yield Measurement(f"`{name}`, accuracy of {title} at {budgets[-1]}", curve[-1], "%", note=note)


def measure_class_discovery(name: str, good: str) -> Measurement:
    """Each seed has its own pool with 2% defects, whose features are fitted to that pool alone."""
    samples = [replace(sample, part=None, masks=()) for sample in read_dataset(DATA_DIRECTORY / name)]
    good_samples = [sample for sample in samples if sample.label == good]
    defect_classes = sorted({sample.label for sample in samples} - {good})
    class_count = len(defect_classes) + 1
    counts = []
    random_counts = []
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        defects = []
        for label in defect_classes:
            candidates = [sample for sample in samples if sample.label == label]
            indices = rng.choice(len(candidates), IMAGES_PER_DEFECT_CLASS, replace=False)
            defects += [candidates[index] for index in indices]
        pool_samples = [*good_samples[: GOOD_IMAGES_PER_DEFECT * len(defects)], *defects]
        pool = load_sample_pool(pool_samples, None, seed, cache=WORK_DIRECTORY / name).pool
        true_labels = pool.labels
        pool = replace(pool, labels=np.full_like(true_labels, UNLABELLED))
        queried: list[int] = []
        while len(set(true_labels[queried])) < class_count and len(pool.open):
            queried += query_pool(pool, 10).tolist()
            is_queried = np.isin(np.arange(len(true_labels)), queried)
            pool = replace(pool, labels=np.where(is_queried, true_labels, UNLABELLED))
        counts.append(min(_count_until_all_classes(true_labels[queried], class_count), len(true_labels)))
        random_counts += [
            _count_until_all_classes(rng.permutation(true_labels), class_count) for _ in range(500)
        ]
    random_mean = float(np.mean(random_counts))
    return Measurement(
        f"`{name}` with 2% defects, labels until every class is seen",
        float(np.mean(counts)),
        at_most=random_mean / 5,
        note=f"{min(counts):.0f} to {max(counts):.0f}; random: {random_mean:.0f} of {len(true_labels)}",
    )


def _count_until_all_classes(labels: np.ndarray, class_count: int) -> float:
    """Return the length of the shortest prefix of `labels` with `class_count` classes, or infinity."""
    first_indices = np.unique(labels, return_index=True)[1]
    return float(first_indices.max() + 1) if len(first_indices) == class_count else np.inf
