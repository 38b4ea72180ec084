"""The `demo` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument

import blemish
from blemish.cli import options
from blemish.cli.evaluate import print_summary_rates
from blemish.cli.model_summary import print_model_summary
from blemish.cli.results import TableSink
from blemish.runtime import DEFAULT_DEVICE

DEFAULT_DIRECTORY = Path("blemish-demo")


def demo(
    output_directory: Annotated[
        Path, Argument(metavar="[FOLDER]", help="The output directory.")
    ] = DEFAULT_DIRECTORY,
    preset: options.Preset = None,
    device: options.Device = DEFAULT_DEVICE,
) -> None:
    """Draw sample surfaces, teach them, inspect new ones and write a report."""
    from blemish.outputs.sink import ResultRecord

    outputs = blemish.demo(output_directory, preset=preset, device=device)
    info = blemish.info(outputs.model)
    print(f"\n$ blemish teach {outputs.data} -o {outputs.model}")
    print_model_summary(outputs.model, info)
    print(f"\n$ blemish inspect {outputs.model} {output_directory / 'new'} --draw {outputs.overlays}")
    table = TableSink(list(info.classes))
    for result in outputs.results:
        table.write(ResultRecord(result))
    print(f"\n$ blemish evaluate {outputs.model} {outputs.data} --report {outputs.report}")
    print_summary_rates(outputs.evaluation)
    print(f"\nOpen {outputs.report} in a browser, and look at the pictures in {outputs.overlays}.")
