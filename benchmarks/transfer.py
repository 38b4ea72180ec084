"""Two-phase transfer learning on `cats-dogs` at 100×100: the paper's settings, defaults, and plain torch."""

import time
from collections.abc import Iterator

import numpy as np

import blemish
from benchmarks.datasets import DATA_DIRECTORY
from benchmarks.measurement import Measurement
from benchmarks.peers.two_phase_transfer import train_two_phases
from blemish.estimators.kernel_ridge import select_balanced
from blemish.experiments.base import ExperimentConfig
from blemish.experiments.transfer import load_datasets, train_and_evaluate
from blemish.training.structures import ClassificationDataset


def run() -> Iterator[Measurement]:
    config = ExperimentConfig(data=DATA_DIRECTORY / "cats-dogs")
    dataset, test_set = load_datasets(config)
    accuracy, _ = _evaluate_defaults(dataset, test_set, 80)
    yield Measurement("The defaults, from 40 images per class", accuracy, "%")
    accuracy, seconds = _evaluate_defaults(dataset, test_set, len(dataset.images))
    yield Measurement("The defaults", accuracy, "%", 93, note=f"{seconds:.0f} s")

    rows: dict[str, dict] = {}
    for network in ("inception-v3", "mobilenet-v2"):
        row = rows[network] = dict(train_and_evaluate(network, dataset, test_set, config)[0])
        note = f"{row['95% interval']}; {row['phase 1']} after phase 1; {row['training, s']} s"
        yield Measurement(f"The paper's settings on `{network}`", rows[network]["phase 2"], "%", note=note)

    peer_curve = list(train_two_phases(dataset, test_set))
    results = {
        "The paper's settings": (rows["mobilenet-v2"]["phase 2"], rows["mobilenet-v2"]["training, s"]),
        "The defaults": (accuracy, seconds),
    }
    for name, (accuracy, seconds) in results.items():
        peer_epoch = next((epoch for epoch in peer_curve if epoch.accuracy >= accuracy), peer_curve[-1])
        yield Measurement(
            f"{name}, speed-up over plain torch to equal accuracy or its last epoch",
            peer_epoch.seconds / seconds,
            "×",
            2,
            note=(
                f"peer: {peer_epoch.accuracy:.1f}% at {peer_epoch.seconds:.0f} s, "
                f"{peer_curve[-1].accuracy:.1f}% at the end"
            ),
        )


def _evaluate_defaults(
    dataset: ClassificationDataset, test_set: ClassificationDataset, max_image_count: int
) -> tuple[float, float]:
    """Return the test accuracy of `teach` in percent, and its seconds from arrays to an exported model."""
    train_indices = np.flatnonzero(~dataset.held_out)
    images_by_class: dict[str, list[np.ndarray]] = {}
    for index in train_indices[select_balanced(dataset.labels[train_indices], max_image_count)]:
        images_by_class.setdefault(str(dataset.labels[index]), []).append(dataset.images[index])
    start = time.monotonic()
    inspector = blemish.teach(images_by_class, method="transfer")
    seconds = time.monotonic() - start
    predicted = np.array([result.best_class for result in inspector.inspect_many(test_set.images)], int)
    return 100 * float(np.mean(predicted == test_set.labels)), seconds
