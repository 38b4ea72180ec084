"""The `compare` command."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

import blemish
from blemish.cli import options
from blemish.cli.formatting import escape_control_characters, format_percent, print_rows
from blemish.cli.messages import rewrite_arguments
from blemish.runtime import DEFAULT_DEVICE


def compare(
    context: Context,
    data: options.Data,
    minutes: Annotated[
        float | None, Option(metavar="N", help="The approximate time budget.  [default: 5]")
    ] = None,
    folds: Annotated[int | None, Option(metavar="N", help="Cross-validation folds.  [default: 3]")] = None,
    plot: Annotated[Path | None, Option(metavar="FILE.png", help="Plot accuracy against latency.")] = None,
    good: options.Good = None,
    seed: options.Seed = None,
    device: options.Device = DEFAULT_DEVICE,
    as_json: options.AsJson = False,
) -> None:
    """Find which preset or method suits your images."""
    if plot:
        from blemish.io.output_paths import check_output_directory

        if plot.exists() or plot.suffix.lower() != ".png":
            raise blemish.BlemishError(f"--plot requires the name of a new .png file, not {plot}.")
        check_output_directory(plot.parent)
    comparison = blemish.compare(data, minutes=minutes, folds=folds, good=good, seed=seed, device=device)
    if plot:
        comparison.save_plot(plot)
    if as_json:
        print(comparison.to_json())
        return
    print(
        f"{comparison.fold_count}-fold cross-validation on {comparison.image_count} of "
        f"{comparison.total_image_count} images\n"
    )
    print_rows(
        [
            {
                "teach with": candidate.options,
                "class accuracy (95% interval)": candidate.accuracy,
                "review, %": format_percent(candidate.review_share.value),
                "escapes": candidate.escapes and f"{candidate.escapes.count} of {candidate.escapes.total}",
                "overkill, %": candidate.overkill and format_percent(candidate.overkill.value),
                "mAP50": None if candidate.map50 is None else format_percent(candidate.map50),
                "ms per frame": f"{candidate.ms_a_frame:.1f}",
                "duration, s": f"{candidate.seconds:.0f}",
            }
            for candidate in comparison.contenders
        ]
    )
    print(f"\nBest here: {comparison.best.options}. Where intervals overlap, the faster one may be as good.")
    for name, reason in comparison.skipped.items():
        print(
            escape_control_characters(f"Skipped {name}: {rewrite_arguments(reason, context.command.params)}")
        )
