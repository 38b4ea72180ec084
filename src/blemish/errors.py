"""Exceptions that are shown to the user. Each message names the cause and the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager


class BlemishError(Exception):
    """An invalid argument or unusable input."""


class ImageError(BlemishError):
    """One image cannot be read."""


class DataError(BlemishError):
    """A data set cannot be used."""


class NoLabelsError(DataError):
    """A directory contains neither class directories nor annotations."""


class ModelError(BlemishError):
    """A model or backbone cannot be downloaded, loaded or run."""


@contextmanager
def require_extra(extra: str, feature: str, alternative: str = "") -> Iterator[None]:
    """Convert an ImportError in the block to a ModelError that names the missing `extra`."""
    try:
        yield
    except ImportError as error:
        remedy = f'`pip install ".[{extra}]"` in Blemish\'s source directory'
        if alternative:
            remedy += f", or {alternative}"
        raise ModelError(
            f"{feature} needs the '{extra}' extra ({error}). Install it with {remedy}."
        ) from error
