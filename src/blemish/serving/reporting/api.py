"""`blemish.report`."""

import datetime
from pathlib import Path

from blemish.errors import BlemishError
from blemish.io.images import PathLike
from blemish.serving.history import open_history
from blemish.serving.reporting.period import parse_period, parse_shift
from blemish.serving.reporting.summary import ProductionReport, summarize_history

CURRENT_SHIFT = "current"


def report(
    log: PathLike,
    *,
    start: datetime.date | str | None = None,
    end: datetime.date | str | None = None,
    shift: str | None = None,
    date: datetime.date | str | None = None,
    recipe: str | None = None,
) -> ProductionReport:
    """Summarize the results of a station for one period; by default, all of them. The station may be running.

    Parameters
    ----------
    log : path
        The `log` of `serve` or `watch`.
    start, end : datetime, date or str, optional
        The period is from `start` until before `end`. Text is ISO 8601; times without an offset are local.
    shift : str, optional
        In place of `start` and `end`: two local times, such as "22:00-06:00", or "current" for the shift
        that the operator's page counts.
    date : date or str, optional
        The day on which `shift` starts. By default, it is the latest one that has started.
    recipe : str, optional
        Counts only this recipe's parts.

    Returns
    -------
    ProductionReport
    """
    if shift is not None and (start is not None or end is not None):
        raise BlemishError("Pass either `shift`, or `start` and `end`.")
    if date is not None and shift in (None, CURRENT_SHIFT):
        raise BlemishError("`date` requires a `shift` with two times, such as 00:00-24:00.")
    if shift is None or shift == CURRENT_SHIFT:
        period = parse_period(start, end)
    else:
        period = parse_shift(shift, date, datetime.datetime.now())
    path = Path(log)
    with open_history(path) as history:
        if shift == CURRENT_SHIFT:
            period = parse_period(history.get_shift_counts()[0], None)
        try:
            return summarize_history(history, path.name, period, recipe)
        except (ValueError, TypeError) as error:
            raise BlemishError(f"{path} has a result with an invalid time or box: {error}.") from error
