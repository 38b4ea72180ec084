"""The `reproduce` command."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import blemish
from blemish.cli import options
from blemish.cli.formatting import escape_control_characters, print_rows

EXPERIMENT_NAMES = "few-shot, transfer, tile-cnn, active-learning, look-alikes or detection"


def reproduce(
    name: Annotated[str, Argument(metavar="NAME", help=f"The experiment: {EXPERIMENT_NAMES}.")],
    data: options.Data,
    plots: Annotated[Path, Option(metavar="DIR", help="Where to write the plots.")] = Path("blemish-plots"),
    full: Annotated[bool, Option("--full", help="Run at the paper's size. May need a GPU.")] = False,
    sources: Annotated[
        list[Path] | None,
        Option("--source", metavar="DATA", help="few-shot: classes to pretrain on. Repeatable."),
    ] = None,
    episodes: Annotated[int | None, Option(metavar="N", help="The number of random splits.")] = None,
    method: Annotated[str | None, Option(metavar="tile-cnn", help="active-learning: the classifier.")] = None,
    epochs: options.Epochs = None,
    good: options.Good = None,
    seed: options.Seed = None,
    as_json: options.AsJson = False,
) -> None:
    """Repeat a paper's experiment."""
    reproduction = blemish.reproduce(
        name,
        data,
        plots=plots,
        full=full,
        sources=sources or (),
        episodes=episodes,
        method=method,
        epochs=epochs,
        good=good,
        seed=seed,
    )
    if as_json:
        print(json.dumps(reproduction, default=vars))
        return
    for table in reproduction.tables:
        print(table.title)
        print_rows(table.rows)
        print()
    print(reproduction.notes)
    print("", *(escape_control_characters(f"Plot: {path}") for path in reproduction.plots), sep="\n")
