"""Result sinks that print to standard output, and the final verdict counts."""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import typer

from blemish.cli.formatting import escape_control_characters, format_count, pad_to_width
from blemish.structures.result import Verdict

if TYPE_CHECKING:
    from blemish.outputs.sink import ResultRecord

VERDICT_COLORS = {"ok": "green", "ng": "red", "review": "yellow", "error": "magenta"}


class JsonSink:
    """Prints one line of JSON for each result, without the record's trace fields."""

    def write(self, record: ResultRecord) -> None:
        sys.stdout.write(record.result.to_json() + "\n")


class TableSink:
    """Prints a header, then one table row for each result. `classes` sets the label column's width."""

    def __init__(self, classes: Sequence[str]) -> None:
        from rich.cells import cell_len

        self._label_width = max(map(cell_len, ["label", *classes]))
        print(f"verdict  {pad_to_width('label', self._label_width)}  confidence  score  image")

    def write(self, record: ResultRecord) -> None:
        result = record.result
        verdict = typer.style(f"{result.verdict:7}", fg=VERDICT_COLORS[result.verdict])
        label = pad_to_width(result.label or "-", self._label_width)
        confidence = "-" if result.confidence is None else f"{result.confidence:.2f}"
        score = "-" if result.defect_score is None else f"{result.defect_score:.2f}"
        accepted = ", ".join(
            f"accepted {finding.label}"
            for finding in result.findings
            if result.verdict == "ok" and finding.label
        )
        note = result.reason or accepted
        image = escape_control_characters(f"{result.image}  ({note})" if note else str(result.image))
        typer.echo(f"{verdict}  {label}  {confidence:10}  {score:5}  {image}")


def print_counts(verdict_counts: Mapping[Verdict, int], noun: str = "image") -> None:
    """Print the number of results with each verdict to standard error."""
    counts = ", ".join(
        f"{verdict_counts[verdict]} {verdict}" for verdict in Verdict if verdict_counts.get(verdict)
    )
    total = format_count(sum(verdict_counts.values()), noun)
    print(f"{total}: {counts}" if counts else total, file=sys.stderr)
