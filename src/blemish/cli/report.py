"""The `report` command."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import blemish
from blemish.cli.formatting import escape_control_characters, format_percent, print_table
from blemish.cli.output_checks import check_report_output
from blemish.errors import BlemishError


def report(
    log: Annotated[Path, Argument(metavar="LOG", help="The log of serve or watch.", show_default=False)],
    output: Annotated[
        list[Path] | None,
        Option("--output", "-o", metavar="FILE", help="An .html page or a .csv table to write. Repeatable."),
    ] = None,
    shift: Annotated[
        str | None, Option(metavar="HH:MM-HH:MM|current", help="A shift, in local time.")
    ] = None,
    date: Annotated[
        str | None,
        Option(metavar="YYYY-MM-DD", help="The day on which the shift starts.  [default: the latest]"),
    ] = None,
    start: Annotated[
        str | None, Option(metavar="TIME", help="The period's start, as 2027-03-01T06:00.")
    ] = None,
    end: Annotated[str | None, Option(metavar="TIME", help="The first moment after the period.")] = None,
    recipe: Annotated[str | None, Option(metavar="NAME", help="Count only this recipe.")] = None,
) -> None:
    """Report yield, defects, overruled verdicts and alarms for a shift or any period."""
    from blemish.serving.reporting.csv_report import check_csv_path

    paths = output or []
    for path in paths:
        if path.suffix.lower() == ".csv":
            check_csv_path(path)
        elif path.suffix.lower() in (".html", ".htm"):
            check_report_output(path, "production")
        else:
            raise BlemishError(f"--output requires an .html or a .csv file, not {path}.")
    summary = blemish.report(log, start=start, end=end, shift=shift, date=date, recipe=recipe)
    if any(summary.period):
        first, last = (
            time.astimezone().isoformat(" ", "seconds") if time else "open" for time in summary.period
        )
        print(f"Period: {first} to {last}", file=sys.stderr)
    rows = [(name or "-", verdicts) for name, verdicts in summary.recipes.items()]
    print_table(
        ("recipe", "parts", *summary.verdicts, "yield %"),
        (
            (
                name,
                total,
                *verdicts.values(),
                format_percent(verdicts[blemish.Verdict.OK] / total if total else None),
            )
            for name, verdicts in (rows if len(rows) == 1 else [*rows, ("all", summary.verdicts)])
            for total in [sum(verdicts.values())]
        ),
    )
    if not summary.part_count:
        print("No part matches the period and recipe.", file=sys.stderr)
    for path in paths:
        (summary.save_csv if path.suffix.lower() == ".csv" else summary.save_html)(path)
        print(escape_control_characters(f"Report: {path}"), file=sys.stderr)
