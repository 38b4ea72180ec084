"""The configuration and the outputs that all experiments share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from blemish.api.fit_inputs import prepare_inputs
from blemish.api.sources import Data
from blemish.errors import DataError
from blemish.evaluation.resampling import Resampler
from blemish.model_selection.splits import assign_folds

Row = dict[str, str | float | None]


@dataclass(frozen=True, kw_only=True)
class ExperimentConfig:
    """The arguments of `reproduce`."""

    data: Data
    full: bool = False
    epochs: float | None = None
    episodes: int | None = None
    sources: Sequence[Data] = ()
    method: str | None = None
    good: str | None = None
    seed: int = 0

    def create_resampler(self) -> Resampler:
        """Read `data` with the `fast` preset, which gives its labels and near-duplicate groups."""
        return Resampler(
            prepare_inputs(self.data, (), preset="fast", method="features", good=self.good, seed=self.seed)
        )


@dataclass(frozen=True)
class Table:
    """A table of results. Rates are in percent."""

    title: str
    rows: list[Row]


@dataclass(frozen=True)
class Plot:
    name: str
    figure: Figure


def select_test_fold(
    resampler: Resampler, fold_count: int, seed: int, is_eligible: np.ndarray | None = None
) -> np.ndarray:
    """Return an (N,) mask of one of `fold_count` stratified, grouped folds of the eligible images."""
    labels = resampler.labels
    if is_eligible is None:
        is_eligible = np.ones(len(labels), bool)
    rng = np.random.default_rng(seed)
    is_test = np.zeros(len(labels), bool)
    is_test[is_eligible] = (
        assign_folds(labels[is_eligible], resampler.groups[is_eligible], fold_count, rng) == 0
    )
    if not is_test.any() or set(labels[is_eligible & ~is_test]) != set(labels[is_eligible]):
        raise DataError("`data` has too few parts of each class for a train/test split.")
    return is_test


def to_percent(fraction: float | np.floating) -> float:
    return round(100 * float(fraction), 2)
