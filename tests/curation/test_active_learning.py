from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy
from support import generate_surfaces, list_steel_images, save_image, write_class_directories

import blemish
from blemish.api.pools import load_sample_pool
from blemish.api.sources import read_dataset
from blemish.curation.learning_curve import compute_learning_curve, has_converged
from blemish.curation.suggesting import STRATEGIES, query_pool
from blemish.curation.uncertainty import compute_mean_divergence


@pytest.fixture(scope="module")
def steel_pool():
    """A fully labelled pool."""
    return load_sample_pool(read_dataset(list_steel_images(range(1, 300, 5))), "fast", 0).pool


def simulate_labelling(strategy, oracle, rounds, count=10):
    pool, order = replace(oracle, labels=np.full_like(oracle.labels, -1)), []
    for _ in range(rounds):
        order += query_pool(pool, count, strategy).tolist()
        pool = replace(
            pool, labels=np.where(np.isin(np.arange(len(oracle.labels)), order), oracle.labels, -1)
        )
    return pool, np.array(order)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_strategy_starts_unlabelled_and_never_repeats_a_group(steel_pool, strategy):
    order = simulate_labelling(strategy, steel_pool, 3)[1]
    assert len(set(steel_pool.survey.groups[order])) == 30


def test_coverage_beats_random_with_half_the_labels(steel_pool):
    def measure_accuracy(strategy, rounds, seed):
        pool = simulate_labelling(strategy, replace(steel_pool, seed=seed), rounds)[0]
        return (pool.predict(np.arange(len(pool.labels))) == steel_pool.labels).mean()

    assert measure_accuracy("coverage", 2, 0) > np.mean(
        [*map(partial(measure_accuracy, "random", 4), range(8))]
    )


def test_learning_curve_converges(steel_pool):
    assert not has_converged(compute_learning_curve(*simulate_labelling("coverage", steel_pool, 3)))
    assert has_converged(compute_learning_curve(*simulate_labelling("coverage", steel_pool, 10)))


@given(st.integers(0, 999), st.integers(2, 12))
def test_mean_divergence_matches_pairwise_kl(seed, count):
    probabilities = np.random.default_rng(seed).dirichlet(np.ones(4), count)
    expected = [
        sum(entropy(p, q) + entropy(q, p) for q in probabilities) / (count - 1) for p in probabilities
    ]
    assert compute_mean_divergence(probabilities) == pytest.approx(expected, rel=1e-4)


def test_rare_defects_are_suggested_without_duplicates(tmp_path):
    rare = {kind: generate_surfaces(kind, 1, 0, 128) for kind in ("crack", "pits", "rust")}
    pool = write_class_directories(tmp_path / "pool", {"good": generate_surfaces("good", 90, 0, 128), **rare})
    save_image(cv2.convertScaleAbs(rare["rust"][0], alpha=0.9), pool / "rust" / "again.jpg", quality=95)
    (pool / "empty.png").touch()
    model = blemish.teach({"good": generate_surfaces("good", 8, 1, 128)}, preset="fast")
    without_model, with_model = (
        sorted(item.name.split("/")[0] for item in result.images if "good" not in item.name)
        for result in (blemish.suggest(pool, 15, preset="fast"), blemish.suggest(pool, 6, model=model))
    )
    assert with_model == list(rare)
    assert without_model in (
        with_model,
        ["crack", "pits"],
    )  # the rust is too low in contrast to be an outlier
    assert len(blemish.suggest(pool, 200, strategy="random", preset="fast").images) == 93


@pytest.mark.parametrize(
    ("options", "message"),
    [({"count": 0}, "1 to 2000"), ({"strategy": "best"}, "no strategy"), ({}, "no images")],
)
def test_invalid_suggest_options_raise(options, message, tmp_path):
    with pytest.raises(blemish.BlemishError, match=message):
        blemish.suggest(tmp_path, preset="fast", **options)
