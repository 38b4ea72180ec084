"""Atomic writes and file locks."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from blemish.errors import BlemishError, ModelError

# Windows refuses to replace a file that a reader, an indexer or a virus scanner holds open, with
# ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION or ERROR_LOCK_VIOLATION.
WINDOWS_SHARING_ERRORS = frozenset({5, 32, 33})
REPLACE_RETRY_DELAYS = (0.01, 0.03, 0.1, 0.3, 0.5, 1.0, 1.0, 2.0)  # seconds


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` once it is complete and synchronized to disk.

    Raises
    ------
    BlemishError
        If writing fails. An existing file at `path` is then unchanged.
    """
    target = path.resolve()
    temporary_path = target.with_name(f".blemish-{uuid.uuid4().hex[:12]}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary_path.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, temporary_path)
            replace_file(temporary_path, target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise BlemishError(f"{path} could not be written: {error.strerror or error}.") from error


def replace_file(source: Path, target: Path) -> None:
    """Rename `source` to `target` atomically, retrying for about 5 s on a Windows sharing violation."""
    for delay in REPLACE_RETRY_DELAYS:
        try:
            os.replace(source, target)
            return
        except PermissionError as error:
            if getattr(error, "winerror", None) not in WINDOWS_SHARING_ERRORS:
                raise
        time.sleep(delay)
    os.replace(source, target)


def check_empty_directory(directory: Path) -> None:
    """Raise BlemishError unless `directory` is empty or does not exist."""
    if directory.is_file() or any(directory.glob("*")):
        raise BlemishError(
            f"{directory} is not an empty folder, and labels in it could be overwritten: give a new one."
        )


@contextmanager
def lock_model_file(path: Path, must_exist: bool = True) -> Iterator[None]:
    """Hold an inter-process lock on `path`, so that concurrent updates are not lost.

    Parameters
    ----------
    path : Path
        The model file.
    must_exist : bool
        Raise ModelError if `path` is not a file. Pass False to lock a model that is about to be created.
    """
    from filelock import FileLock  # slow to import

    if must_exist and not path.is_file():
        raise ModelError(f"There is no model file {path}.")
    target = path.resolve()
    lock = FileLock(target.with_name(f".{target.name}.lock"))
    try:
        lock.acquire()
    except OSError as error:
        raise BlemishError(f"{path} cannot be locked: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()
