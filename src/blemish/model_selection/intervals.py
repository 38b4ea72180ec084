"""Rates with 95% confidence intervals."""

from dataclasses import dataclass

import numpy as np

from blemish.serialization.schema import declare_schema
from blemish.structures.result import Verdict


@declare_schema("rate", "value low high count total")
@dataclass(frozen=True)
class Rate:
    """`count` out of `total`, with the 95% interval [`low`, `high`]. `value` is None if `total` is 0."""

    value: float | None
    low: float
    high: float
    count: int
    total: int

    def __str__(self) -> str:
        if self.value is None:
            return "-"
        return f"{100 * self.value:.1f}% ({100 * self.low:.1f} to {100 * self.high:.1f})"


@declare_schema("verdict_rates", "pass_rate review_rate reject_rate escape_rate")
@dataclass(frozen=True)
class VerdictRates:
    """Good images that are `ok`, `review` and `ng`, and defective images that are `ok`."""

    pass_rate: Rate
    review_rate: Rate
    reject_rate: Rate
    escape_rate: Rate

    def get_named_rates(self) -> dict[str, Rate]:
        """Return the rates by display name, in the order in which they are shown."""
        return {
            "Pass rate": self.pass_rate,
            "Review rate": self.review_rate,
            "Reject rate": self.reject_rate,
            "Escape rate": self.escape_rate,
        }


def estimate_verdict_rates(
    verdicts: np.ndarray, is_good: np.ndarray, groups: np.ndarray, confidence: float = 0.95
) -> VerdictRates:
    """Count (N,) `verdicts` by image. The intervals count the images of one of `groups` as one trial."""

    def estimate_rate(rows: np.ndarray, verdict: Verdict) -> Rate:
        return estimate_binomial_rate(verdicts[rows] == verdict, groups[rows], confidence)

    return VerdictRates(
        pass_rate=estimate_rate(is_good, Verdict.OK),
        review_rate=estimate_rate(is_good, Verdict.REVIEW),
        reject_rate=estimate_rate(is_good, Verdict.NG),
        escape_rate=estimate_rate(~is_good, Verdict.OK),
    )


def estimate_binomial_rate(successes: np.ndarray, groups: np.ndarray, confidence: float = 0.95) -> Rate:
    """Estimate a rate with its Clopper-Pearson interval.

    Parameters
    ----------
    successes : bool ndarray of shape (N,)
    groups : ndarray of shape (N,)
        The part index of each image. Images of one part are correlated, so they count as one trial.
    """
    from scipy.special import betaincinv  # slow to import, and not needed for inference

    if not len(successes):
        return Rate(None, 0, 1, 0, 0)
    value = float(successes.mean())
    trial_count = len(np.unique(groups))
    success_count = value * trial_count
    failure_count = (1 - value) * trial_count
    low = float(betaincinv(success_count, failure_count + 1, (1 - confidence) / 2)) if success_count else 0.0
    high = float(betaincinv(success_count + 1, failure_count, (1 + confidence) / 2)) if failure_count else 1.0
    return Rate(value, low, high, int(successes.sum()), len(successes))


def compute_mean_and_margin(rates: np.ndarray) -> tuple[float, float]:
    """Return the mean of (N,) `rates` and the half-width of its Student's t interval (1 if N is 1)."""
    from scipy.special import stdtrit

    count = len(rates)
    margin = float(stdtrit(count - 1, 0.975) * rates.std(ddof=1) / count**0.5) if count > 1 else 1.0
    return float(rates.mean()), margin


def estimate_mean_rate(successes: np.ndarray, episode_indices: np.ndarray) -> Rate:
    """Estimate the mean of per-episode rates, with its Student's t interval.

    Parameters
    ----------
    successes : bool ndarray of shape (N,)
    episode_indices : int ndarray of shape (N,)
    """
    episode_rates = np.bincount(episode_indices, successes) / np.bincount(episode_indices)
    value, margin = compute_mean_and_margin(episode_rates)
    return Rate(value, max(value - margin, 0), min(value + margin, 1), int(successes.sum()), len(successes))
