"""Active learning, as in the yarn-package paper: the learning curve of each query strategy."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from sklearn.metrics import recall_score

from blemish.api.pools import load_sample_pool
from blemish.api.sources import Data, read_dataset
from blemish.curation.pool import UNLABELLED, Pool
from blemish.curation.pool_features import PoolFeatures
from blemish.curation.suggesting import STRATEGIES, query_pool
from blemish.errors import BlemishError, DataError
from blemish.estimators.calibration import compute_softmax
from blemish.experiments.base import ExperimentConfig, Plot, Row, Table, to_percent
from blemish.features.preprocessing import Preprocessor
from blemish.model_selection.near_duplicates import label_connected_components, pair_equal_keys
from blemish.model_selection.splits import assign_folds
from blemish.postprocessing.tile_decoding import TILE_CNN_SIZE
from blemish.progress import track_progress
from blemish.structures.sample import Sample
from blemish.teaching.backbones import require_torch
from blemish.teaching.checkpoints import open_temporary_run
from blemish.teaching.extractor_setup import detect_bit_depth
from blemish.teaching.training_images import open_square_images
from blemish.training.structures import ClassificationDataset
from blemish.visualization.plots import plot_lines

OPTIONS = ("episodes", "method", "epochs")
NOTES = """\
The paper started from 1,600 labels chosen by clustering, and then labelled 100 tiles in each of 30 rounds.
With its tile CNN, margin with KL diversity ("paper") needed fewer labels than random, entropy and BvSB.

What differs here:
- The data is yours, with a third of its parts for testing. Accuracy is balanced across classes.
- The classifier is kernel ridge regression on frozen features, unless the method is tile-cnn.
- At the default size it labels 10 images in each of 24 rounds; with the tile CNN, 40 in each of 4.
- The paper's formulas are not available, so its rule follows its text. No strategy picks a near-duplicate."""

# The total number of labels after each round.
PAPER_LABEL_COUNTS = range(1600, 4601, 100)
CNN_LABEL_COUNTS = range(40, 161, 40)
RIDGE_LABEL_COUNTS = range(10, 241, 10)
CNN_DEFAULT_EPOCHS = 20

QueryFunction = Callable[[Pool, int], np.ndarray]  # (pool, count) -> rows to label


@dataclass(frozen=True, eq=False)
class SimulatedPool:
    """A fully labelled data set that acts as the annotator: it reveals a label when its row is queried."""

    features: PoolFeatures
    true_labels: np.ndarray  # (N,)
    groups: np.ndarray  # (N,), equal for photos of one part
    samples: list[Sample]

    @classmethod
    def from_data(cls, data: Data, preset: str | None = None) -> SimulatedPool:
        samples = read_dataset(data)
        # Part names are hidden from the strategies, and only used for the train/test split.
        loaded = load_sample_pool([replace(sample, part=None) for sample in samples], preset, 0)
        features = loaded.pool.survey
        same_part = pair_equal_keys([samples[index].part for index in features.indices.tolist()])
        near_duplicates = pair_equal_keys([str(group) for group in features.groups])
        groups = label_connected_components(len(features.groups), np.vstack([same_part, near_duplicates]))
        return cls(features, loaded.pool.labels, groups, loaded.samples)

    def compute_learning_curve(
        self,
        query: QueryFunction,
        label_counts: Sequence[int],
        seed: int,
        create_pool: Callable[..., Pool] = Pool,
    ) -> list[float]:
        """Return the balanced test accuracy at each of `label_counts`."""
        test_rows = np.flatnonzero(
            assign_folds(self.true_labels, self.groups, 3, np.random.default_rng(seed)) == 0
        )
        test_labels = self.true_labels[test_rows]
        labels = np.full_like(self.true_labels, UNLABELLED)
        pool = create_pool(self.features, labels, seed, test_rows)
        accuracies = []
        for count in np.diff([0, *label_counts]).tolist():
            rows = query(pool, count)
            labels = labels.copy()
            labels[rows] = self.true_labels[rows]
            pool = create_pool(self.features, labels, seed, test_rows)
            accuracies.append(
                recall_score(
                    test_labels, pool.predict(test_rows), labels=np.unique(test_labels), average="macro"
                )
            )
        return accuracies


@dataclass(frozen=True, eq=False, kw_only=True)
class TileCnnPool(Pool):
    """A pool whose classifier is a tile CNN, trained from scratch on the labelled rows."""

    images: Sequence[np.ndarray]
    epochs: float

    def predict_proba(self, rows: np.ndarray) -> np.ndarray:
        return self._probabilities[rows]

    @cached_property
    def _probabilities(self) -> np.ndarray:
        with require_torch("Training a tile CNN", "omit `method`"):
            from blemish.training.classification import count_steps, run_in_batches
            from blemish.training.tile_cnn import fit_tile_cnn
        images = [self.images[row] for row in self.labelled.tolist()]
        dataset = ClassificationDataset(
            images=images, labels=self.encoded_labels, held_out=np.zeros(len(images), bool)
        )
        with open_temporary_run(self.seed) as training_run:
            network, _, _ = fit_tile_cnn(dataset, "max", count_steps(self.epochs, len(images)), training_run)
        return compute_softmax(run_in_batches(network, self.images), 1)


def run(config: ExperimentConfig) -> Iterator[Table | Plot]:
    if config.method not in (None, "features", "tile-cnn"):
        raise BlemishError(f"`method` must be features or tile-cnn, not {config.method!r}.")
    uses_cnn = config.method == "tile-cnn"
    simulation = SimulatedPool.from_data(config.data)
    schedule = CNN_LABEL_COUNTS if uses_cnn else RIDGE_LABEL_COUNTS
    if config.full:
        schedule = PAPER_LABEL_COUNTS
    label_counts = [count for count in schedule if count <= len(simulation.true_labels) * 2 // 3]
    if not label_counts:
        raise DataError(f"`data` needs at least {schedule.start * 3 // 2} images for this experiment.")
    seeds = range(config.seed, config.seed + (config.episodes or (1 if uses_cnn else 8)))

    curves = {}
    with open_square_images(
        Preprocessor(detect_bit_depth(simulation.samples)), simulation.samples, TILE_CNN_SIZE
    ) as images:
        epochs = config.epochs or CNN_DEFAULT_EPOCHS
        create_pool = partial(TileCnnPool, images=images, epochs=epochs) if uses_cnn else Pool
        for name in track_progress(STRATEGIES, "Strategies", len(STRATEGIES)):
            query = partial(query_pool, strategy=name)
            runs = [
                simulation.compute_learning_curve(query, label_counts, seed, create_pool) for seed in seeds
            ]
            curves[name] = np.mean(runs, 0)

    reported_rounds = sorted({(len(label_counts) - 1) // divisor for divisor in (1, 2, 4, 8)})
    rows: list[Row] = [
        {
            "strategy": name,
            **{f"{label_counts[index]} labels": to_percent(curve[index]) for index in reported_rounds},
        }
        for name, curve in curves.items()
    ]
    yield Table(f"Accuracy, the mean of {len(seeds)} runs", rows)
    lines = {name: np.column_stack([label_counts, 100 * curve]) for name, curve in curves.items()}
    yield Plot("curves", plot_lines(lines, "labels", "accuracy, %"))
