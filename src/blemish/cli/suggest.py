"""The `suggest` command."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import blemish
from blemish.cli import options
from blemish.cli.formatting import print_rows
from blemish.runtime import DEFAULT_DEVICE


def suggest(
    pool: Annotated[Path, Argument(metavar="POOL", help="A directory of images, or a project.")],
    count: Annotated[int, Option("-n", "--count", metavar="N", help="The number of images.")] = 10,
    model: Annotated[
        Path | None, Option("--model", metavar="MODEL", help="Its images count as labelled.")
    ] = None,
    strategy: Annotated[
        str | None,
        Option(metavar="NAME", help="coverage, random, entropy, bvsb or paper.  [default: coverage]"),
    ] = None,
    preset: options.Preset = None,
    seed: options.Seed = None,
    device: options.Device = DEFAULT_DEVICE,
    as_json: options.AsJson = False,
) -> None:
    """List the images that are most worth labelling."""
    suggestions = blemish.suggest(
        pool, count, model=model, strategy=strategy, preset=preset, seed=seed, device=device
    )
    if as_json:
        sys.stdout.writelines(suggestion.to_json() + "\n" for suggestion in suggestions.images)
    else:
        print_rows(
            [
                {
                    "guess": item.guess,
                    "confidence": item.confidence and f"{item.confidence:.2f}",
                    # A project stores files by hash, so its images are shown by name.
                    "image": item.image if Path(item.image).as_posix().endswith(item.name) else item.name,
                }
                for item in suggestions.images
            ]
        )
    if len(suggestions.images) < count:
        print(
            f"Only {len(suggestions.images)} are left that repeat neither each other nor a labelled image.",
            file=sys.stderr,
        )
    curve = suggestions.learning_curve
    if curve and curve[-1].changed is not None:
        status = "More labels have stopped helping" if suggestions.has_converged else "More labels still help"
        label_count = curve[-1].labels - curve[-2].labels
        print(
            f"{status}: the last {label_count} changed {curve[-1].changed:.1%} of the guesses.",
            file=sys.stderr,
        )
