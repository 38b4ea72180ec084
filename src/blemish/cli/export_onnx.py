"""The `export-onnx` command."""

import re
from pathlib import Path
from typing import Annotated

from typer import Option

from blemish.cli import options
from blemish.cli.formatting import escape_control_characters
from blemish.errors import BlemishError


def export_onnx(
    model: options.ModelFile,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The ONNX file to write.")],
    size: Annotated[
        str | None,
        Option(metavar="WIDTHxHEIGHT", help="The frame size.  [default: that of the good images]"),
    ] = None,
) -> None:
    """Write a model as one ONNX graph, to run without Blemish."""
    from blemish.api.model_files import read_model

    sides = None if size is None else _parse_size(size)
    read_model(model).export_onnx(output, size=sides)
    print(escape_control_characters(f"Wrote {output}."))


def _parse_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([0-9]{1,9})[x×]([0-9]{1,9})", text.lower())):
        raise BlemishError(f"--size takes a width and a height, such as 1280x1024, not {text!r}.")
    return int(match[1]), int(match[2])
