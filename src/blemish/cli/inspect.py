"""The `inspect` command."""

import os
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

import blemish
from blemish.cli import options
from blemish.cli.exit_codes import EXIT_FAIL_ON, EXIT_PARTIAL_FAILURE
from blemish.cli.results import JsonSink, TableSink, print_counts
from blemish.cli.sinks import SinkOptions, parse_sinks
from blemish.io.output_paths import check_output_directory
from blemish.progress import track_progress
from blemish.runtime import DEFAULT_DEVICE
from blemish.structures.result import Verdict


def inspect(
    model: options.ModelFile,
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Images, directories or videos.")],
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each image.")] = False,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Also write the results as a CSV.")] = None,
    draw: Annotated[
        Path | None, Option(metavar="DIR", help="Also write each image with its result drawn on it.")
    ] = None,
    fail_on: Annotated[
        Literal["ng", "review"] | None,
        Option(help="Exit with 3 if an image is ng; or, with `review`, if one is anything but ok."),
    ] = None,
    min_confidence: Annotated[
        float | None,
        Option(
            min=0, max=1, metavar="SHARE", help="List findings from this confidence. Verdicts do not change."
        ),
    ] = None,
    tta: options.Tta = False,
    device: options.Device = DEFAULT_DEVICE,
    export: Annotated[
        tuple[str, Path] | None,
        Option(
            metavar="FORMAT DIR",
            help=f"Also write the findings into a new directory, as masks, yolo-seg, {options.BOX_FORMATS}.",
        ),
    ] = None,
    parquet: Annotated[
        Path | None, Option(metavar="DIR", help="Write the results there, and skip files that have one.")
    ] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Distribute the work over a Ray cluster.")
    ] = None,
    sinks: SinkOptions = None,
) -> None:
    """Inspect images with a model."""
    from blemish.batch.runner import run_batch
    from blemish.io.listing import is_single_image_file
    from blemish.outputs.csv_file import CsvSink
    from blemish.outputs.sink import ResultRecord, ResultSink

    sink_targets = parse_sinks(sinks)
    for directory in filter(None, (draw, parquet, export and export[1])):
        check_output_directory(directory)
    inspector = blemish.load(model, batch=not is_single_image_file(paths), tta=tta, device=device)
    verdict_counts: Counter[Verdict] = Counter()
    with ExitStack() as stack:
        # Entering a sink validates its path but writes nothing, so a wrong option loses no earlier output.
        outputs: list[ResultSink] = []
        write_annotations = None
        if csv:
            outputs.append(stack.enter_context(CsvSink(csv, inspector.classes)))
        if export:
            from blemish.outputs.annotations import open_annotation_writer

            write_annotations = stack.enter_context(open_annotation_writer(*export, inspector.classes))
        results = run_batch(inspector, paths, draw, ray, parquet, min_confidence, sink_targets)
        if parquet or not sys.stdout.isatty():  # in a terminal, the results themselves show the progress
            results = track_progress(
                results, "Inspecting", _count_files(paths) if sys.stderr.isatty() else None
            )
        if as_json:
            outputs.append(JsonSink())
        elif not parquet:
            outputs.append(TableSink(inspector.classes))
        for result in results:
            verdict_counts[result.verdict] += 1
            record = ResultRecord(result)
            for sink in outputs:
                sink.write(record)
            if write_annotations:
                write_annotations(result)
    if verdict_counts.total() > 1 or parquet:
        print_counts(verdict_counts)
    if verdict_counts[Verdict.ERROR]:
        raise Exit(EXIT_PARTIAL_FAILURE)
    if fail_on and any(verdict.severity >= Verdict(fail_on).severity for verdict in verdict_counts):
        raise Exit(EXIT_FAIL_ON)


def _count_files(paths: list[str]) -> int | None:
    """Return the number of input files without opening them, or None if a directory cannot be listed."""
    from blemish.io.listing import list_files

    try:
        return sum(sum(1 for _ in list_files(path)) if os.path.isdir(path) else 1 for path in paths)
    except blemish.DataError:
        return None
