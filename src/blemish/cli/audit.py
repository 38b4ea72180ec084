"""The `audit` command."""

import sys

import blemish
from blemish.cli import options
from blemish.cli.formatting import escape_control_characters, format_count, print_rows
from blemish.cli.output_checks import check_report_output
from blemish.runtime import DEFAULT_DEVICE

MAX_ITEM_COUNT = 10  # per printed list


def audit(
    data: options.Data,
    report: options.Report = None,
    preset: options.Preset = None,
    seed: options.Seed = None,
    device: options.Device = DEFAULT_DEVICE,
    as_json: options.AsJson = False,
) -> None:
    """List labels that are probably wrong, and near-duplicates."""
    check_report_output(report, "audit")
    result = blemish.audit(data, preset=preset, seed=seed, device=device)
    if as_json:
        print(result.to_json())
    else:
        print(
            f"{format_count(result.image_count, 'image')}: "
            f"{format_count(len(result.suspects), 'suspect label')}, "
            f"{format_count(len(result.duplicate_groups), 'group')} of near-duplicates.\n"
        )
        print_rows(
            [
                {
                    "labelled": suspect.sample.label,
                    "predicted": suspect.predicted_label,
                    "confidence": f"{suspect.confidence:.2f}",
                    "image": suspect.sample.name,
                }
                for suspect in result.suspects[:MAX_ITEM_COUNT]
            ]
        )
        for group in result.duplicate_groups[:MAX_ITEM_COUNT]:
            names = ", ".join(f"{sample.name} ({sample.label or '-'})" for sample in group[:MAX_ITEM_COUNT])
            print(escape_control_characters(f"Near-duplicates: {names}"))
    if report:
        result.save_report(report)
        print(escape_control_characters(f"Report: {report}"), file=sys.stderr)
