"""The `separate` command."""

from typing import Annotated, Any

from typer import Option

import blemish
from blemish.cli import options
from blemish.cli.formatting import format_percent, print_table
from blemish.cli.model_summary import print_model_summary

MAX_PAIR_COUNT = 10


@options.add_options(options.parse_teaching_options, exclude=["review"])
def separate(
    data: options.Data,
    output: options.Output,
    budget: Annotated[
        str | None,
        Option(
            "--review",
            metavar="PERCENT",
            help="Parts that virtual classes may send to review.  [default: 20%]",
        ),
    ] = None,
    rounds: Annotated[int | None, Option(metavar="N", help="The maximum round count.  [default: 2]")] = None,
    algorithm: Annotated[str | None, Option(metavar="neighbours|fixed", help="[default: neighbours]")] = None,
    **teaching_options: Any,
) -> None:
    """Teach with look-alike defects moved into virtual classes."""
    from blemish.io.archive import check_archive_output

    check_archive_output(output, "model")
    fraction = None if budget is None else options.parse_fraction(budget, "--review")
    separation = blemish.separate(
        data, budget=fraction, rounds=rounds, algorithm=algorithm, **teaching_options
    )
    inspector = separation.inspector()
    inspector.save(output)
    print_model_summary(output, inspector.info())
    print("\nOn the taught images, each held out:")
    print_table(
        ("round", "virtual classes", "made virtual", "review share", "mean precision"),
        (
            (
                index,
                metrics.virtual_classes,
                *map(format_percent, (metrics.made_virtual, metrics.review_share, metrics.mean_precision)),
            )
            for index, metrics in enumerate(item.measures for item in separation.rounds)
        ),
    )
    initial_pairs = separation.rounds[0].pairs
    if not initial_pairs:
        print("\nNo classes are confused.")
        return
    final_counts = {(first, second): count for first, second, count in separation.rounds[-1].pairs}
    print()
    print_table(
        ("most confused", "mistakes before", "after"),
        (
            (f"{first} and {second}", count, final_counts.get((first, second), 0))
            for first, second, count in initial_pairs[:MAX_PAIR_COUNT]
        ),
    )
