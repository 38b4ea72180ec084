"""Rewrites the Python arguments that library messages name to the flags of a command."""

import ast
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from typer import Typer
from typer.core import TyperGroup, TyperOption
from typer.main import get_command

ARGUMENT_PATTERN = re.compile(r"`([a-z_][a-z0-9_]*)(?:=([^`\n]+))?`")
# Python arguments whose command parameter has another name.
PARAMETER_ALIASES = {"review_budget": "budget", "sources": "source", "modbus_clients": "modbus_client"}


def get_command_parameters(app: Typer, argv: Sequence[str]) -> Sequence[Any]:
    """Return the parameters of the command that `argv`, without the program name, selects."""
    command = get_command(app)
    for word in argv:
        if isinstance(command, TyperGroup):
            command = command.commands.get(word, command)
    return command.params


def rewrite_arguments(message: str, command_parameters: Sequence[Any]) -> str:
    """Replace each backticked ``name`` or ``name=value`` in `message` with its command-line spelling.

    Backticked text that names none of `command_parameters`, which are Typer's, is unchanged.
    """
    parameters = {parameter.name: parameter for parameter in command_parameters}

    def rewrite_match(match: re.Match[str]) -> str:
        name, value = match.groups()
        parameter = parameters.get(name) or parameters.get(PARAMETER_ALIASES.get(name, ""))
        if parameter is None:
            return match[0]
        if isinstance(parameter, TyperOption):
            return _format_option(parameter, value)
        metavar = (parameter.metavar or name.upper()).strip("[].")
        return metavar if value is None else f"{metavar} {value}"

    return ARGUMENT_PATTERN.sub(rewrite_match, message)


def _format_option(option: TyperOption, source: str | None) -> str:
    """`source` is a Python literal, or a placeholder such as N."""
    flag = max(option.opts, key=len)
    if source is None:
        return flag
    try:
        value: Any = ast.literal_eval(source)
    except ValueError, SyntaxError, TypeError:
        return f"{flag} {source}"
    match value:
        case True:
            return flag
        case False | None:
            return option.secondary_opts[0] if option.secondary_opts else f"no {flag}"
        case Mapping():
            values = [f"{key}={item}" for key, item in value.items()]
        case list() | tuple():
            values = [str(item) for item in value]
        case _:
            values = [source if value is ... else str(value)]
    return " ".join(f"{flag} {shlex.quote(item)}" for item in values)
