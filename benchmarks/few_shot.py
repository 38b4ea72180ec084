"""DN4 on Conv-64F, trained on `tiny-imagenet` and tested on `neu-det`, compared with its paper."""

from collections.abc import Iterator

import numpy as np

from benchmarks.datasets import DATA_DIRECTORY, load_resampler
from benchmarks.measurement import Measurement
from blemish.api.sources import read_dataset
from blemish.experiments.few_shot import PAPER_ACCURACIES, SHOTS
from blemish.experiments.few_shot_evaluator import FewShotEvaluator
from blemish.model_selection.intervals import compute_mean_and_margin
from blemish.teaching.source_backbones import EpisodicConfig, train_source_backbone

EPISODE_COUNT = 600
ADAPTED_EPISODE_COUNTS = {5: 20, 10: 12}  # by shots


def run() -> Iterator[Measurement]:
    source = DATA_DIRECTORY / "tiny-imagenet"
    backbone, _ = train_source_backbone(read_dataset(source), source, EpisodicConfig())
    evaluator = FewShotEvaluator(load_resampler("neu-det", "fast"))
    for index, shots in enumerate(SHOTS):
        episodes = evaluator.resampler.draw_episodes(EPISODE_COUNT, shots)
        baseline = evaluator.score_dn4(backbone, episodes)
        mean, margin = np.multiply(100, compute_mean_and_margin(baseline))
        target = PAPER_ACCURACIES["DN4 on conv-64f"][index]
        yield Measurement(f"Plain, {shots}-shot", mean, "%", target, note=f"±{margin:.2f}")

        episodes = episodes[: ADAPTED_EPISODE_COUNTS[shots]]
        adapted, adapted_and_expanded = evaluator.score_adapted(backbone, 1, episodes)
        variants = {
            "expanded": evaluator.score_dn4(backbone, episodes, expand=True),
            "adapted": adapted,
            "adapted and expanded": adapted_and_expanded,
        }
        for name, accuracies in variants.items():
            gain, margin = np.multiply(100, compute_mean_and_margin(accuracies - baseline[: len(episodes)]))
            yield Measurement(
                f"{name.capitalize()}, {shots}-shot",
                100 * accuracies.mean(),
                "%",
                PAPER_ACCURACIES[name][index] if name in PAPER_ACCURACIES else None,
                note=f"{gain:+.2f} ± {margin:.2f} on the same {len(episodes)} episodes",
            )
