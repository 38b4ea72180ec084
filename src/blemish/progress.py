"""Progress reporting on standard error: a bar in a terminal, otherwise periodic log lines."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Literal

logger = logging.getLogger(__name__)

LOG_INTERVAL_SECONDS = 10

Unit = Literal["items", "%"]
# Called with (description, completed, total). It may raise an exception to cancel the work.
Listener = Callable[[str, int, int | None], None]
listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def track_progress[T](
    items: Iterable[T], description: str, total: int | None = None, unit: Unit = "items"
) -> Iterator[T]:
    """Yield `items` and report progress, to the context's `listener` if one is set.

    Parameters
    ----------
    items : iterable
    description : str
        The name of the task.
    total : int, optional
        The number of items, if known.
    unit : {"items", "%"}
        With ``"%"``, each item is one percent of the task, and no item count is shown.
    """
    callback = listener.get()
    if callback is not None:
        return _track_with_listener(items, description, total, callback)
    if sys.stderr is not None and sys.stderr.isatty():
        return _track_with_bar(items, description, total, unit)
    return _track_with_log(items, description, total, unit)


def _track_with_listener[T](
    items: Iterable[T], description: str, total: int | None, callback: Listener
) -> Iterator[T]:
    callback(description, 0, total)
    for completed, item in enumerate(items, 1):
        yield item
        callback(description, completed, total)


def _track_with_bar[T](items: Iterable[T], description: str, total: int | None, unit: Unit) -> Iterator[T]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    count_columns = [MofNCompleteColumn()] if unit == "items" else []
    with Progress(
        *Progress.get_default_columns(),
        *count_columns,
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        yield from bar.track(items, total=total, description=description)


def _track_with_log[T](items: Iterable[T], description: str, total: int | None, unit: Unit) -> Iterator[T]:
    suffix = "%" if unit == "%" else f" of {total}" if total else ""
    next_log_time = time.monotonic() + LOG_INTERVAL_SECONDS
    for completed, item in enumerate(items, 1):
        yield item
        if time.monotonic() >= next_log_time:
            logger.info("%s: %d%s", description, completed, suffix)
            next_log_time = time.monotonic() + LOG_INTERVAL_SECONDS
