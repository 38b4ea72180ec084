"""Command-line flags for the options that the teaching methods declare."""

from inspect import Parameter, Signature
from typing import Annotated, Any

import typer
from typer.core import TyperCommand


class TeachingCommand(TyperCommand):
    """A command that also takes the options of every method.

    They are added when the parameters are first read, because importing the methods would slow down
    `blemish --help` and every other command.
    """

    _has_method_flags = False

    @property
    def params(self) -> list[Any]:
        """Always the same list, because Typer appends to it and pops from it to create `--help`."""
        if not self._has_method_flags:
            self._parameters += _build_method_flags()
            self._has_method_flags = True
        return self._parameters

    @params.setter
    def params(self, parameters: list[Any]) -> None:
        self._parameters = list(parameters)
        self._has_method_flags = False


def _build_method_flags() -> list[Any]:
    from blemish.teaching.registry import METHODS

    parameters = {}
    for method in METHODS.values():
        for name, field in method.get_options().items():
            flag = typer.Option(
                f"--{name.replace('_', '-')}", help=field.metadata["help"], metavar=field.metadata["metavar"]
            )
            value_type = field.metadata["cli_type"] | None
            annotation: Any = Annotated[value_type, flag]
            parameters[name] = Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)

    def declare_flags() -> None:
        """Typer derives the flags from this function's signature."""

    declare_flags.__signature__ = Signature([*parameters.values()])  # type: ignore[attr-defined]
    declare_flags.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    app = typer.Typer(add_completion=False)
    app.command()(declare_flags)
    return typer.main.get_command(app).params
