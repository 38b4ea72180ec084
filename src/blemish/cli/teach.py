"""The `teach`, `add`, `remove` and `info` commands."""

import json
from typing import Annotated, Any

from typer import Argument, Option

import blemish
from blemish.cli import options
from blemish.cli.formatting import print_table
from blemish.cli.model_summary import print_model_summary
from blemish.runtime import DEFAULT_DEVICE


@options.add_options(options.parse_teaching_options)
def teach(
    data: options.Data,
    output: options.Output,
    **teaching_options: Any,
) -> None:
    """Teach a model from labelled images."""
    from blemish.io.archive import check_archive_output

    check_archive_output(output, "model")
    inspector = blemish.teach(data, **teaching_options)
    inspector.save(output)
    print_model_summary(output, inspector.info())


def add(
    model: options.ModelFile,
    label: options.ClassName,
    images: Annotated[list[str], Argument(metavar="IMAGE...", help="Images, or directories of them.")],
    part: Annotated[str | None, Option(metavar="NAME", help="These images all show this one part.")] = None,
    force: Annotated[bool, Option("--force", help="Forget the taught images that contradict these.")] = False,
    device: options.Device = DEFAULT_DEVICE,
) -> None:
    """Teach more images of a class, or a new class, in place."""
    print_model_summary(model, blemish.add(model, label, images, part=part, force=force, device=device))


def remove(
    model: options.ModelFile,
    label: options.ClassName,
    images: Annotated[
        list[str] | None,
        Argument(
            metavar="[IMAGE]...", help="Files, or names or ids from `info --examples`. None: the whole class."
        ),
    ] = None,
) -> None:
    """Take images or a whole class out of a model, in place."""
    print_model_summary(model, blemish.remove(model, label, images or None))


def info(
    model: options.ModelFile,
    examples: Annotated[bool, Option("--examples", help="List every taught image.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Show what a model knows."""
    model_info = blemish.info(model)
    if as_json:
        print(json.dumps(model_info, default=vars))
        return
    print_model_summary(model, model_info)
    if examples:
        print()
        print_table(
            ("id", "class", "image", "part"),
            (
                (example.id, example.label, example.name, example.part or f"#{example.part_number}")
                for example in model_info.examples
            ),
        )
