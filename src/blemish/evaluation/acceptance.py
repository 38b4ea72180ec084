"""An acceptance test: metrics of parts, compared with stated limits."""

import datetime
from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Literal

from scipy.special import betaincinv

from blemish.errors import BlemishError
from blemish.evaluation.part_metrics import PartMetrics
from blemish.model_selection.intervals import Rate

MAX_REQUIRED_PART_COUNT = 10**12
DEFAULT_MIN_REPEATABILITY = 0.9

Status = Literal["pass", "fail", "inconclusive", "not tested"]


@dataclass(frozen=True, kw_only=True)
class AcceptanceCriteria:
    """Limits on the metrics of parts. The field names are arguments of `evaluate`.

    With `min_repeatability` None, `DEFAULT_MIN_REPEATABILITY` applies if there are repeat photos.
    """

    max_escapes: float = 0.05
    max_false_rejects: float = 0.05
    max_reviews: float = 0.2
    min_kappa: float = 0.75
    min_repeatability: float | None = None

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is not None and not 0 < limit < 1:
                raise BlemishError(f"`{name}` must be above 0 and below 1 (100%), not {limit:g}.")


@dataclass(frozen=True)
class CriterionResult:
    """One criterion and its outcome.

    Attributes
    ----------
    name : str
        A field of `AcceptanceCriteria`.
    title : str
    limit : float
    measured : Rate, float or None
        A float for kappa, or None if that is undefined.
    status : {"pass", "fail", "inconclusive", "not tested"}
        A rate passes if its whole 95% interval meets `limit`, and fails if its value does not.
    required_part_count : int or None
        For an inconclusive rate, the total at which it passes if there is no further mistake.
    """

    name: str
    title: str
    limit: float
    measured: Rate | float | None
    status: Status
    required_part_count: int | None = None

    def format_limit(self) -> str:
        bound = "at most" if self.name.startswith("max") else "at least"
        return (
            f"{bound} {100 * self.limit:g}%" if isinstance(self.measured, Rate) else f"{bound} {self.limit:g}"
        )

    def format_measurement(self) -> str:
        return f"{self.measured:.3f}" if isinstance(self.measured, float) else str(self.measured or "-")

    def format_count(self) -> str:
        return f"{self.measured.count} of {self.measured.total}" if isinstance(self.measured, Rate) else ""


@dataclass(frozen=True)
class Acceptance:
    """The acceptance test of a model, or of a teaching method by cross-validation.

    Attributes
    ----------
    parts : PartMetrics
    criteria : AcceptanceCriteria
    model : str or None
        The model id; None for cross-validation, which tests one model per fold.
    error_count : int
        Test images that could not be inspected. The test cannot pass with any.
    date : datetime.date
        In local time.
    """

    parts: PartMetrics
    criteria: AcceptanceCriteria
    model: str | None = None
    error_count: int = 0
    date: datetime.date = field(default_factory=datetime.date.today)

    @property
    def results(self) -> list[CriterionResult]:
        criteria, rates, kappa = self.criteria, self.parts.rates, self.parts.kappa
        kappa_status: Status = "inconclusive"
        if kappa is not None:
            kappa_status = "pass" if kappa >= criteria.min_kappa else "fail"
        repeatability = self.parts.repeatability
        repeat_arguments = (
            "min_repeatability",
            "Repeatability",
            criteria.min_repeatability or DEFAULT_MIN_REPEATABILITY,
            repeatability,
        )
        return [
            _check_rate("max_escapes", "Escapes", criteria.max_escapes, rates.escape_rate),
            _check_rate("max_false_rejects", "False rejects", criteria.max_false_rejects, rates.reject_rate),
            _check_rate("max_reviews", "Reviews", criteria.max_reviews, rates.review_rate),
            CriterionResult("min_kappa", "Kappa", criteria.min_kappa, kappa, kappa_status),
            _check_rate(*repeat_arguments)
            if repeatability.total or criteria.min_repeatability
            else CriterionResult(*repeat_arguments, "not tested"),
        ]

    @property
    def status(self) -> Status:
        statuses = {result.status for result in self.results}
        if "fail" in statuses:
            return "fail"
        return "inconclusive" if "inconclusive" in statuses or self.error_count else "pass"


def _check_rate(name: str, title: str, limit: float, rate: Rate) -> CriterionResult:
    is_maximum = name.startswith("max")
    if rate.value is not None and (rate.value > limit if is_maximum else rate.value < limit):
        return CriterionResult(name, title, limit, rate, "fail")
    if rate.high <= limit if is_maximum else rate.low >= limit:
        return CriterionResult(name, title, limit, rate, "pass")
    mistake_count, max_rate = (rate.count, limit) if is_maximum else (rate.total - rate.count, 1 - limit)
    return CriterionResult(
        name, title, limit, rate, "inconclusive", _find_sample_size(mistake_count, max_rate)
    )


def _find_sample_size(mistake_count: int, max_rate: float) -> int:
    """Return the least total at which the Clopper-Pearson upper bound is at most `max_rate`."""
    return bisect_left(
        range(MAX_REQUIRED_PART_COUNT),
        True,
        lo=mistake_count + 1,
        key=lambda total: bool(betaincinv(mistake_count + 1, total - mistake_count, 0.975) <= max_rate),
    )
