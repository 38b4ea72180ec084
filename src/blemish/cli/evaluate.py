"""The `evaluate` command."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Exit, Option

import blemish
from blemish.cli import options
from blemish.cli.exit_codes import EXIT_FAIL_ON, EXIT_PARTIAL_FAILURE
from blemish.cli.formatting import escape_control_characters, format_count, format_percent, print_table
from blemish.cli.output_checks import check_report_output

if TYPE_CHECKING:
    from blemish.evaluation.acceptance import Acceptance
    from blemish.evaluation.metrics import Evaluation


@options.add_options(options.parse_teaching_options)
def evaluate(
    paths: Annotated[list[Path], Argument(metavar="[MODEL] DATA", help="A model, and labelled images.")],
    episodes: Annotated[
        int | None, Option(metavar="N", help="Without a model: teach N times from a few random images.")
    ] = None,
    shots: Annotated[
        int | None, Option(metavar="N", help="Images per class in an episode.  [default: 5]")
    ] = None,
    folds: Annotated[int | None, Option(metavar="N", help="Without a model: cross-validate.")] = None,
    view_pattern: Annotated[
        str | None, Option(metavar="REGEX", help="Extracts the view from an image name.")
    ] = None,
    max_escapes: Annotated[
        str | None, Option(metavar="PERCENT", help="Criterion: defective parts that are ok.")
    ] = None,
    max_false_rejects: Annotated[
        str | None, Option(metavar="PERCENT", help="Criterion: good parts that are ng.")
    ] = None,
    max_reviews: Annotated[
        str | None, Option(metavar="PERCENT", help="Criterion: good parts that are review.")
    ] = None,
    min_kappa: Annotated[
        float | None, Option(metavar="K", help="Criterion: agreement with the labels.")
    ] = None,
    min_repeatability: Annotated[
        str | None, Option(metavar="PERCENT", help="Criterion: parts with one verdict over repeat photos.")
    ] = None,
    report: options.Report = None,
    as_json: options.AsJson = False,
    **teaching_options: Any,
) -> None:
    """Measure how far a model can be trusted."""
    if len(paths) > 2:
        raise BadParameter(f"expected at most 2 paths, got {len(paths)}", param_hint="[MODEL] DATA")
    check_report_output(report, "evaluation")
    percentages = {
        "max_escapes": max_escapes,
        "max_false_rejects": max_false_rejects,
        "max_reviews": max_reviews,
        "min_repeatability": min_repeatability,
    }
    limits: dict[str, Any] = {
        name: options.parse_fraction(text, f"--{name.replace('_', '-')}")
        for name, text in percentages.items()
        if text is not None
    }
    if min_kappa is not None:
        limits["min_kappa"] = min_kappa
    evaluation = blemish.evaluate(
        *paths,
        episodes=episodes,
        shots=shots,
        folds=folds,
        view_pattern=view_pattern,
        **limits,
        **teaching_options,
    )
    if as_json:
        print(evaluation.to_json())
    else:
        print_evaluation(evaluation)
    notes = [f"Not counted: {name}: {cause}" for name, cause in evaluation.errors.items()]
    if overlap := list(evaluation.training_overlap):
        notes.insert(
            0, f"Not counted, because the part was also taught: {len(overlap)}, such as {overlap[0]}"
        )
    for note in notes:
        print(escape_control_characters(note), file=sys.stderr)
    if report:
        evaluation.save_report(report)
        print(escape_control_characters(f"Report: {report}"), file=sys.stderr)
    if evaluation.errors:
        raise Exit(EXIT_PARTIAL_FAILURE)
    if limits and evaluation.acceptance and evaluation.acceptance.status != "pass":
        raise Exit(EXIT_FAIL_ON)


def print_evaluation(evaluation: Evaluation) -> None:
    print(f"{evaluation.method}: {evaluation.images} results\n")
    print_summary_rates(evaluation)
    print()
    if evaluation.boxes:
        print_table(
            ("boxes", "precision", "recall", "AP50", "AP50-95"),
            (
                (
                    name,
                    metrics.precision,
                    metrics.recall,
                    *map(format_percent, (metrics.ap50, metrics.ap50_95)),
                )
                for name, metrics in evaluation.boxes.classes.items()
            ),
        )
        print()
    print_table(
        ("class", "precision", "recall"),
        ((name, metrics.precision, metrics.recall) for name, metrics in evaluation.classes.items()),
    )
    print()
    numbers = [str(index + 1) for index in range(len(evaluation.confusion))]
    rows = zip(numbers, evaluation.confusion.items(), strict=True)
    print_table(
        ("true \\ predicted", *numbers),
        ((f"{number} {name}", *counts.values()) for number, (name, counts) in rows),
    )
    if evaluation.acceptance:
        _print_acceptance(evaluation.acceptance)


def _print_acceptance(acceptance: Acceptance) -> None:
    print(f"\nAcceptance on {format_count(len(acceptance.parts.results), 'part')}: {acceptance.status}")
    print_table(
        ("criterion", "limit", "measured (95% interval)", "parts", "result"),
        (
            (
                result.title,
                result.format_limit(),
                result.format_measurement(),
                result.format_count(),
                f"{result.status}: needs {result.required_part_count} such parts"
                if result.required_part_count
                else result.status,
            )
            for result in acceptance.results
        ),
    )


def print_summary_rates(evaluation: Evaluation) -> None:
    print_table(
        ("", "rate (95% interval)", "count"),
        ((name, rate, f"{rate.count} of {rate.total}") for name, rate in evaluation.summary_rates.items()),
    )
    if evaluation.detection:
        print("Pass, review and reject rates count good images; the escape rate counts defective ones.")
    if boxes := evaluation.boxes:
        print(f"\nmAP50: {format_percent(boxes.map50)}   mAP50-95: {format_percent(boxes.map50_95)}")
    if evaluation.detection and evaluation.detection.auroc is not None:
        print(f"\nAUROC of the defect score: {format_percent(evaluation.detection.auroc)}")
