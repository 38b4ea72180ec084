"""Virtual classes on `leather-6class`, with `fast` and 30 training images per class, over 8 episodes."""

from collections.abc import Iterator

import numpy as np

from benchmarks.datasets import DATA_DIRECTORY
from benchmarks.measurement import Measurement
from blemish.experiments.base import ExperimentConfig
from blemish.experiments.virtual_classes import CONFIDENCE_BASELINE, evaluate_algorithms


def run() -> Iterator[Measurement]:
    episodes = evaluate_algorithms(ExperimentConfig(data=DATA_DIRECTORY / "leather-6class"), "fast")

    def average_metric(algorithm: str, metric: str, round_index: int = -1) -> float:
        return float(np.mean([getattr(rounds[round_index], metric) for rounds in episodes[algorithm]]))

    precision = 100 * average_metric("neighbours", "mean_precision")
    initial_precision = 100 * average_metric("fixed", "mean_precision", 0)
    yield Measurement(
        "Gain in mean precision over the initial model",
        precision - initial_precision,
        " points",
        4.6,
        note=f"{precision:.1f} against {initial_precision:.1f}",
    )
    yield Measurement(
        "Gain over the fixed algorithm",
        precision - 100 * average_metric("fixed", "mean_precision"),
        " points",
        1.9,
        note=f"its review rate is {average_metric('fixed', 'review_share'):.1%}",
    )
    yield Measurement(
        "Gain over a confidence threshold at the same review rate",
        precision - 100 * average_metric(CONFIDENCE_BASELINE, "mean_precision"),
        " points",
    )
    yield Measurement(
        "Virtual classes",
        average_metric("neighbours", "virtual_classes"),
        at_most=average_metric("fixed", "virtual_classes"),
    )
    review_rates = [100 * rounds[-1].review_share for rounds in episodes["neighbours"]]
    note = f"{min(review_rates):.1f} to {max(review_rates):.1f}"
    yield Measurement("Review rate", float(np.mean(review_rates)), "%", at_most=20, note=note)
