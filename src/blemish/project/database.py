"""Transactions on a project's SQLite file."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from blemish.errors import DataError

DATABASE_NAME = "project.sqlite"
LOCK_TIMEOUT_SECONDS = 120


def is_project(directory: Path) -> bool:
    return (directory / DATABASE_NAME).is_file()


@contextmanager
def open_transaction(directory: Path, write: bool = False) -> Iterator[sqlite3.Connection]:
    """Yield a connection whose changes are durable when the block exits, and rolled back if it raises.

    The rollback journal is used instead of WAL, so that an idle project has one database file.
    """
    try:
        connection = sqlite3.connect(
            directory / DATABASE_NAME, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None
        )
        with closing(connection) as database:
            database.row_factory = sqlite3.Row
            database.execute("PRAGMA synchronous = EXTRA")
            database.execute("PRAGMA secure_delete = ON")  # the name of a removed image is overwritten
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield database
            database.execute("COMMIT")
    except sqlite3.DatabaseError as error:
        operation = "written" if write else "read"
        raise DataError(f"The project {directory} cannot be {operation}: {error}.") from error
