"""The `blemish` command. Each subcommand imports the library only when it runs."""

import gc
import io
import logging
import os
import sys
from typing import Annotated

import typer

from blemish.cli import (
    audit,
    backbone,
    compare,
    demo,
    evaluate,
    export_onnx,
    inspect,
    line,
    projects,
    report,
    reproduce,
    separate,
    studio,
    suggest,
    teach,
)
from blemish.cli.exit_codes import EXIT_USAGE_ERROR
from blemish.cli.formatting import escape_control_characters
from blemish.cli.messages import get_command_parameters, rewrite_arguments
from blemish.cli.method_options import TeachingCommand
from blemish.errors import BlemishError

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
for command in (
    demo.demo,
    teach.teach,
    teach.add,
    teach.remove,
    teach.info,
    inspect.inspect,
    export_onnx.export_onnx,
    evaluate.evaluate,
    compare.compare,
    suggest.suggest,
    separate.separate,
    audit.audit,
    studio.studio,
    line.serve,
    line.watch,
    report.report,
    reproduce.reproduce,
):
    takes_method_options = command in (teach.teach, evaluate.evaluate, separate.separate)
    app.command(cls=TeachingCommand if takes_method_options else None)(command)
app.add_typer(projects.app, name="project")
app.add_typer(backbone.app, name="backbone")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"blemish {version('blemish')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Industrial surface inspection from very few examples."""


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _print_message(record.getMessage())


def _print_message(message: str) -> None:
    if "`" in message:  # building the parameters takes tens of milliseconds
        message = rewrite_arguments(message, get_command_parameters(app, sys.argv[1:]))
    print(*map(escape_control_characters, message.split("\n")), sep="\n", file=sys.stderr)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    # The decoders' own messages would duplicate each result's `reason`.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    logging.getLogger("tifffile").addHandler(logging.NullHandler())
    logger = logging.getLogger("blemish")
    logger.addHandler(_StderrHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        app(prog_name="blemish")
    except (BlemishError, OSError) as error:
        _print_message(f"Error: {error}")
        sys.exit(EXIT_USAGE_ERROR)
    finally:
        # Skips the final garbage collection (up to 0.5 s). With torch loaded, that would report leaks.
        if "torch" not in sys.modules:
            gc.freeze()
