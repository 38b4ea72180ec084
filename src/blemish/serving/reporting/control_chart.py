"""A p-chart: the fraction of parts that are not `ok` in each time interval, with three-sigma limits."""

import math
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

MAX_SUBGROUP_COUNT = 48
INTERVAL_MINUTES = (1, 2, 5, 10, 15, 30, 60, 120, 240, 480, 720)  # longer intervals are whole days
MINUTES_PER_DAY = 1440


@dataclass(frozen=True)
class Subgroup:
    """`count` of the `total` parts from `start` until before `end` are not `ok`."""

    start: datetime
    end: datetime
    count: int
    total: int
    lower_limit: float
    upper_limit: float

    @property
    def rate(self) -> float:
        return self.count / self.total

    @property
    def is_out_of_control(self) -> bool:
        return not self.lower_limit <= self.rate <= self.upper_limit


class ControlChart:
    """Counts the parts from `first` to `last` in intervals that are aligned to local midnight."""

    def __init__(self, first: datetime, last: datetime) -> None:
        minutes = (last - first) / timedelta(minutes=MAX_SUBGROUP_COUNT)
        day_minutes = MINUTES_PER_DAY * math.ceil(minutes / MINUTES_PER_DAY)
        self.interval = timedelta(
            minutes=next((item for item in INTERVAL_MINUTES if item >= minutes), day_minutes)
        )
        midnight = first.astimezone().replace(hour=0, minute=0, second=0, microsecond=0)
        self._origin = midnight.astimezone(UTC)
        self._totals: Counter[int] = Counter()
        self._counts: Counter[int] = Counter()

    def add_part(self, time: datetime, is_ok: bool) -> None:
        index = (time - self._origin) // self.interval
        self._totals[index] += 1
        self._counts[index] += not is_ok

    def compute_subgroups(self) -> list[Subgroup]:
        """Return the intervals that have parts, in time order."""
        center = self._counts.total() / max(self._totals.total(), 1)
        subgroups = []
        for index, total in sorted(self._totals.items()):
            margin = 3 * math.sqrt(center * (1 - center) / total)
            start = self._origin + index * self.interval
            limits = max(center - margin, 0), min(center + margin, 1)
            subgroups.append(Subgroup(start, start + self.interval, self._counts[index], total, *limits))
        return subgroups
