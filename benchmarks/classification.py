"""Few-shot classification accuracy, with the peers on the same episodes."""

from collections.abc import Iterator

import numpy as np

from benchmarks.datasets import get_sample_path, load_resampler
from benchmarks.measurement import Measurement
from benchmarks.peers.classifiers import fit_linear_probe, fit_prototypes, load_dinov2, load_resnet
from blemish.evaluation.metrics import Evaluation

EPISODE_COUNTS = {"neu-det": 600, "leather-6class": 200}
ACCURACY_TARGETS: dict[tuple[str, str], dict[int, float]] = {  # by shots
    ("neu-det", "accurate"): {1: 88, 5: 98.5, 10: 99.4},
    ("neu-det", "fast"): {1: 81, 5: 96.5, 10: 98.2},
    ("leather-6class", "accurate"): {5: 68, 10: 78},
}
# By preset: the peer's name, extractor and classifier, and the maximum ratio of error rates.
PEERS = {
    "fast": ("easyfsl prototypes on ResNet-18", load_resnet, fit_prototypes, 0.5),
    "accurate": ("DINOv2-S with a logistic probe", load_dinov2, fit_linear_probe, 1),
}


def run() -> Iterator[Measurement]:
    for (name, preset), targets in ACCURACY_TARGETS.items():
        error_rates = {}
        for shots, target in targets.items():
            evaluation = load_resampler(name, preset).evaluate_episodes(EPISODE_COUNTS[name], shots)
            accuracy = evaluation.accuracy
            assert accuracy.value is not None
            error_rates[shots] = 1 - accuracy.value
            note = (
                f"±{100 * (accuracy.high - accuracy.value):.2f}; "
                f"calibration error {100 * _compute_calibration_error(evaluation):.1f}; "
                f"{evaluation.review_rate.value:.0%} review"
            )
            title = f"`{name}`, `{preset}`, {shots}-shot"
            yield Measurement(title, 100 * accuracy.value, "%", target, note=note)
        if name == "neu-det":
            yield from _compare_with_peer(name, preset, error_rates)
    load_resampler.cache_clear()


def _compare_with_peer(name: str, preset: str, error_rates: dict[int, float]) -> Iterator[Measurement]:
    peer_name, load_extractor, fit_classifier, max_ratio = PEERS[preset]
    resampler = load_resampler(name, preset)
    features = load_extractor()([get_sample_path(sample) for sample in resampler.samples])
    labels = resampler.labels
    for shots, error_rate in error_rates.items():
        episode_error_rates = []
        for supports, queries in resampler.draw_episodes(EPISODE_COUNTS[name], shots):
            predict = fit_classifier(features[supports], labels[supports])
            episode_error_rates.append((predict(features[queries]) != labels[queries]).mean())
        peer_error_rate = float(np.mean(episode_error_rates))
        yield Measurement(
            f"Error rate of `{preset}` relative to {peer_name}, {shots}-shot",
            error_rate / peer_error_rate,
            "×",
            at_most=max_ratio,
            note=f"peer: {1 - peer_error_rate:.2%}",
        )


def _compute_calibration_error(evaluation: Evaluation) -> float:
    """Return the expected calibration error (ECE) over the evaluation's confidence bins."""
    weighted_gaps = (
        abs(calibration_bin.mean_confidence - calibration_bin.accuracy.value) * calibration_bin.accuracy.total
        for calibration_bin in evaluation.confidence
        if calibration_bin.accuracy.value is not None
    )
    return sum(weighted_gaps) / evaluation.images
