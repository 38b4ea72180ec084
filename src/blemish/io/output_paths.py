"""Checks that an output can be written without replacing a file of another kind."""

import os
from pathlib import Path

from blemish.errors import BlemishError

HEADER_SIZE = 1024  # bytes searched for a signature


def check_output_directory(directory: Path) -> None:
    """Raise `BlemishError` unless `directory` is, or can be created as, a writable directory."""
    resolved = directory.resolve()
    ancestor = next(path for path in (resolved, *resolved.parents) if path.exists())
    if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
        raise BlemishError(f"{directory} cannot be written: {ancestor} is not a writable directory.")


def check_output_file(path: Path, kind: str, signature: bytes) -> None:
    """Raise `BlemishError` unless `path` is writable and is new, empty or an earlier output of `kind`.

    Parameters
    ----------
    path : Path
    kind : str
        Names the output in the error message, such as "an evaluation report".
    signature : bytes
        Occurs in the first `HEADER_SIZE` bytes of every output of this kind.
    """
    if path.is_dir():
        raise BlemishError(f"{path} is a directory: pass the name of a file.")
    if not path.exists():
        check_output_directory(path.parent)
    elif path.is_file():
        with path.open("rb") as file:
            header = file.read(HEADER_SIZE)
        if header and signature not in header:
            raise BlemishError(f"{path} exists and is not {kind}: choose another name.")
