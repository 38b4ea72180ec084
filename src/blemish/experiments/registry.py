"""The registry of experiments, and `reproduce`, which runs one."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from blemish.api.sources import Data
from blemish.errors import BlemishError
from blemish.evaluation.resampling import check_resampling_options
from blemish.experiments.base import ExperimentConfig, Plot, Table
from blemish.io.images import PathLike
from blemish.teaching.backbones import require_torch
from blemish.teaching.method import check_training_length
from blemish.visualization.plots import save_plot

# Modules of this package, imported on demand because most need torch. Each defines `run(config)`, which
# yields tables and plots, `NOTES`, and `OPTIONS`: those of `OPTIONAL_ARGUMENTS` that it accepts.
EXPERIMENTS = {
    "few-shot": "few_shot",
    "transfer": "transfer",
    "tile-cnn": "tile_cnn",
    "active-learning": "active_learning",
    "look-alikes": "virtual_classes",
    "detection": "detection",
}
OPTIONAL_ARGUMENTS = ("epochs", "episodes", "sources", "method")


@dataclass(frozen=True)
class Reproduction:
    tables: list[Table]
    plots: list[str]  # paths of PNG files
    notes: str  # the paper's findings, and how this experiment deviates from it


def reproduce(
    name: str,
    data: Data,
    *,
    plots: PathLike = "blemish-plots",
    full: bool = False,
    epochs: float | None = None,
    episodes: int | None = None,
    sources: Sequence[Data] = (),
    method: str | None = None,
    good: str | None = None,
    seed: int | None = None,
) -> Reproduction:
    """Repeat a paper's experiment on `data`.

    Parameters
    ----------
    name : {"few-shot", "transfer", "tile-cnn", "active-learning", "look-alikes", "detection"}
    data : Data
        Labelled images, as for `teach`.
    plots : path-like
        The output directory of the plots. It is created if necessary.
    full : bool
        Run at the paper's size, which may need a GPU. The default size suits two CPU cores.
    epochs : float, optional
        The length of each training run.
    episodes : int, optional
        The number of random train/test splits.
    sources : sequence of Data
        For "few-shot": data sets of other classes to pretrain on. At least one is required.
    method : {"features", "tile-cnn"}, optional
        For "active-learning": the classifier.
    good : str, optional
        The class of good parts, if its name is not a standard one.
    seed : int, optional

    Returns
    -------
    Reproduction
    """
    if name not in EXPERIMENTS:
        raise BlemishError(f"There is no experiment {name!r}: choose {', '.join(EXPERIMENTS)}.")
    check_training_length(epochs)
    check_resampling_options(episodes, 1, None)
    with require_torch(f"The experiment {name}", "use another PC"):
        experiment = import_module(f"blemish.experiments.{EXPERIMENTS[name]}")
    config = ExperimentConfig(
        data=data,
        full=full,
        epochs=epochs,
        episodes=episodes,
        sources=sources,
        method=method,
        good=good,
        seed=seed or 0,
    )
    for argument in OPTIONAL_ARGUMENTS:
        if getattr(config, argument) and argument not in experiment.OPTIONS:
            raise BlemishError(f"The experiment {name} takes no `{argument}`.")
    Path(plots).mkdir(parents=True, exist_ok=True)  # an invalid path fails before any training
    tables = []
    plot_paths = []
    for output in experiment.run(config):
        if isinstance(output, Plot):
            plot_paths.append(str(save_plot(output.figure, Path(plots, f"{name}-{output.name}.png"))))
        else:
            tables.append(output)
    return Reproduction(tables, plot_paths, experiment.NOTES)
