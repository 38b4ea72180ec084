"""The period of a report. Times without a UTC offset are local."""

import re
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from blemish.errors import BlemishError

SHIFT_PATTERN = re.compile(r"(\d\d?)(?::(\d\d))?-(\d\d?)(?::(\d\d))?")
MIN_YEAR, MAX_YEAR = 1971, 2999  # local time conversion fails outside them on some systems
ONE_DAY = timedelta(days=1)


class Period(NamedTuple):
    """From `start` until before `end`, in UTC. None is unbounded."""

    start: datetime | None = None
    end: datetime | None = None


def parse_period(start: date | str | None, end: date | str | None) -> Period:
    """Convert datetimes, dates or their ISO 8601 text. A date means its first moment."""
    period = Period(
        None if start is None else _parse_time(start, "start").astimezone(UTC),
        None if end is None else _parse_time(end, "end").astimezone(UTC),
    )
    if period.start and period.end and period.start >= period.end:
        raise BlemishError(f"`end` ({end}) must be later than `start` ({start}).")
    return period


def parse_shift(shift: str, start_date: date | str | None, now: datetime) -> Period:
    """Return the period of `shift`, such as "22:00-06:00".

    It starts on `start_date`; by default, it is the latest one that has started by the local time `now`.
    """
    match = SHIFT_PATTERN.fullmatch(shift.replace(" ", ""))
    numbers = [int(group or 0) for group in match.groups()] if match else []
    if not numbers or max(numbers[1::2]) > 59 or numbers[0] > 23 or numbers[2:] > [24, 0]:
        raise BlemishError(f"`shift` must be two times such as 06:00-14:00, or 'current', not {shift!r}.")
    start_time, end_time = time(*numbers[:2]), time(numbers[2] % 24, numbers[3])  # type: ignore[arg-type]
    if start_date is None:
        day = now.date() if start_time <= now.time() else now.date() - ONE_DAY
    else:
        day = _parse_time(start_date, "date").date()
    end_day = day if start_time < end_time else day + ONE_DAY
    return parse_period(datetime.combine(day, start_time), datetime.combine(end_day, end_time))


def _parse_time(value: date | str, argument_name: str) -> datetime:
    try:
        parsed = datetime.fromisoformat(str(value))
    except ValueError:
        parsed = datetime.min
    if not MIN_YEAR <= parsed.year <= MAX_YEAR:
        raise BlemishError(
            f"`{argument_name}` must be a date or time such as 2027-03-01 or 2027-03-01T06:00, from the year "
            f"{MIN_YEAR} to {MAX_YEAR}, not {str(value)!r}."
        )
    return parsed
