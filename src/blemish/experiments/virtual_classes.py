"""Virtual classes for look-alike defects: the paper's metrics, on held-out images."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from blemish.api.fit_inputs import prepare_inputs
from blemish.api.separate import DEFAULT_ROUND_COUNT, run_rounds
from blemish.api.sources import read_dataset
from blemish.curation.confusion import Confusion, SeparationMetrics
from blemish.estimators.kernel_ridge import select_balanced
from blemish.evaluation.resampling import Resampler
from blemish.experiments.base import ExperimentConfig, Plot, Row, Table, to_percent
from blemish.inspector.pipeline import inspect_features
from blemish.model_selection.splits import Split
from blemish.progress import track_progress
from blemish.visualization.plots import plot_lines

OPTIONS = ("episodes",)
TRAIN_IMAGES_PER_CLASS = 30
DEFAULT_IMAGES_PER_CLASS = 120
DEFAULT_EPISODE_COUNT = 8
CONFIDENCE_BASELINE = "confidence cut"
NOTES = """\
The paper had 945 images in 4 classes, and a person chose the regions. After 2 rounds, mean precision was
4.6 points over the start and 1.9 over the fixed algorithm. It states no held-out split.

What differs here:
- The data is yours: 30 images a class are taught, and those of other parts are tested. At the default size,
  120 a class are used.
- The regions are chosen automatically ("neighbours"), within a review rate of 20%.
- Retraining fits kernel ridge regression to frozen features and the first model's scores; that model still
  predicts the labels.
- The confidence cut reviews the test images of lowest confidence, as many as "neighbours" reviews."""

RoundMetrics = list[SeparationMetrics]  # before the first round, and after each round


def run(config: ExperimentConfig) -> Iterator[Table | Plot]:
    results = evaluate_algorithms(config)
    with_start = {"start": [rounds[:1] for rounds in results["fixed"]], **results}
    yield Table(
        "On held-out images", [_build_summary_row(name, episodes) for name, episodes in with_start.items()]
    )

    rows = []
    for class_name in results["fixed"][0][0].precision:
        row: Row = {"class": class_name}
        for name, episodes in with_start.items():
            precisions = np.array([rounds[-1].precision[class_name] for rounds in episodes], float)
            row[name] = to_percent(np.nanmean(precisions))
        rows.append(row)
    yield Table("Precision", rows)

    # An episode that stopped early keeps its last value.
    lines = {
        name: [
            (index, to_percent(np.mean([rounds[: index + 1][-1].mean_precision for rounds in episodes])))
            for index in range(DEFAULT_ROUND_COUNT + 1)
        ]
        for name, episodes in results.items()
    }
    yield Plot("rounds", plot_lines(lines, "round", "mean precision, %"))


def evaluate_algorithms(config: ExperimentConfig, preset: str | None = None) -> dict[str, list[RoundMetrics]]:
    """Return the test metrics of each episode, by algorithm."""
    samples = list(read_dataset(config.data))
    classes, labels = np.unique([sample.label for sample in samples], return_inverse=True)
    order = np.random.default_rng(config.seed).permutation(len(samples))
    count = len(samples) if config.full else DEFAULT_IMAGES_PER_CLASS * len(classes)
    samples = [
        replace(samples[index], virtual=None)
        for index in order[select_balanced(labels[order], count)].tolist()
    ]
    resampler = Resampler(
        prepare_inputs(samples, (), method="features", preset=preset, good=config.good, seed=config.seed)
    )
    episodes = resampler.draw_episodes(
        config.episodes or DEFAULT_EPISODE_COUNT, TRAIN_IMAGES_PER_CLASS, len(samples)
    )
    resampler.extract_examples([train_indices for train_indices, _ in episodes])
    results = [
        _evaluate_episode(resampler, episode)
        for episode in track_progress(episodes, "Separating", len(episodes))
    ]
    return {name: [result[name] for result in results] for name in results[0]}


def _evaluate_episode(resampler: Resampler, episode: Split) -> dict[str, RoundMetrics]:
    train_indices, test_indices = episode
    base_model = resampler.teach(train_indices)
    test_features = [resampler.features[index] for index in test_indices.tolist()]
    results = [inspect_features(base_model, resampler.inputs.session, features) for features in test_features]
    true_labels = np.take(resampler.classes, resampler.labels[test_indices])
    predicted_labels = np.array([result.best_class for result in results])

    def create_confusion(is_reviewed: list[bool] | np.ndarray) -> Confusion:
        return Confusion(
            base_model.classes, true_labels, predicted_labels, np.where(is_reviewed, "virtual", "")
        )

    metrics: dict[str, RoundMetrics] = {"fixed": [], "neighbours": []}
    for algorithm, rounds in metrics.items():
        for separation_round in run_rounds(base_model, algorithm, DEFAULT_ROUND_COUNT).rounds:
            model = separation_round.model
            is_reviewed = [
                model.ambiguity_classifier is not None
                and model.ambiguity_classifier.get_review_reason(
                    features.descriptors[0], model.classes, result.scores
                )
                is not None
                and not (result.verdict == "ng" and result.label is None)
                for features, result in zip(test_features, results, strict=True)
            ]
            rounds.append(create_confusion(is_reviewed).compute_metrics(model))
    confidence_ranks = np.argsort(np.argsort([max(result.scores.values()) for result in results]))
    metrics[CONFIDENCE_BASELINE] = [
        create_confusion(confidence_ranks < reference.review_share * len(results)).compute_metrics(base_model)
        for reference in metrics["neighbours"]
    ]
    return metrics


def _build_summary_row(name: str, episodes: list[RoundMetrics]) -> Row:
    final = [rounds[-1] for rounds in episodes]
    round_count = round(float(np.mean([len(rounds) - 1 for rounds in episodes])), 1)
    return {
        "algorithm": name,
        "rounds": None if name == CONFIDENCE_BASELINE else round_count,
        "virtual classes": round(float(np.mean([metrics.virtual_classes for metrics in final])), 1),
        "made virtual": to_percent(np.mean([metrics.made_virtual for metrics in final])),
        "review share": to_percent(np.mean([metrics.review_share for metrics in final])),
        "mean precision": to_percent(np.mean([metrics.mean_precision for metrics in final])),
    }
