"""The `--sink` option of `inspect`, `serve` and `watch`."""

from typing import Annotated

from typer import BadParameter, Option

SinkOptions = Annotated[
    list[str] | None,
    Option(
        "--sink", metavar="NAME=TARGET", help="Also write to this sink, as in jsonl=FILE. Can be repeated."
    ),
]


def parse_sinks(arguments: list[str] | None) -> dict[str, str]:
    sinks: dict[str, str] = {}
    for argument in arguments or ():
        name, _, target = argument.partition("=")
        if not target or name in sinks:
            raise BadParameter(f"expected NAME=TARGET, once per name, not {argument!r}", param_hint="--sink")
        sinks[name] = target
    return sinks
