"""Verdicts and metrics of physical parts, each of which may have several views and repeat photos."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np
from sklearn.metrics import cohen_kappa_score

from blemish.model_selection.intervals import (
    Rate,
    VerdictRates,
    estimate_binomial_rate,
    estimate_verdict_rates,
)
from blemish.structures.result import Verdict

if TYPE_CHECKING:
    from blemish.evaluation.metrics import LabelledResult

get_severity = attrgetter("severity")


@dataclass(frozen=True)
class PartResult:
    """The range of verdicts that a part gets from one photo of each view.

    Attributes
    ----------
    name : str
        The part name, or else the name of its first image.
    defects : list of str
        The defect classes among its labels; empty for a good part.
    view_count, image_count : int
    has_repeats : bool
        Whether a view has two photos that are not copies of one image.
    min_verdict, max_verdict : Verdict
        The least and most severe verdict over all choices of photos.
    """

    name: str
    defects: list[str]
    view_count: int
    image_count: int
    has_repeats: bool
    min_verdict: Verdict
    max_verdict: Verdict

    @property
    def verdict(self) -> Verdict:
        """The verdict that agrees least with the labels, so that repeat photos cannot hide a mistake."""
        return self.min_verdict if self.defects else self.max_verdict

    @property
    def is_correct(self) -> bool:
        return (self.verdict == Verdict.OK) != bool(self.defects)

    @property
    def is_repeatable(self) -> bool:
        return self.min_verdict == self.max_verdict


@dataclass(frozen=True)
class PartMetrics:
    """Metrics in which each part counts once.

    Attributes
    ----------
    results : list of PartResult
    rates : VerdictRates
    kappa : float or None
        Cohen's kappa of (`ok`, not `ok`) against (good, defective). None unless both labels occur.
    repeatability : Rate
        Among parts with repeat photos, those whose verdict does not depend on the choice of photos.
    """

    results: list[PartResult]
    rates: VerdictRates
    kappa: float | None
    repeatability: Rate

    @property
    def mistakes(self) -> list[PartResult]:
        """Escapes, then good parts that are not `ok`, then the other parts that are not repeatable."""
        parts = (part for part in self.results if not (part.is_correct and part.is_repeatable))
        return sorted(parts, key=lambda part: (part.is_correct, not part.defects, -part.verdict.severity))


def compute_part_metrics(labelled_results: Iterable[LabelledResult], good_class: str) -> PartMetrics:
    results_by_part = defaultdict(list)
    for item in labelled_results:
        results_by_part[item.part].append(item)
    parts = [_combine_views(items, good_class) for items in results_by_part.values()]
    is_good = np.array([not part.defects for part in parts], bool)
    verdicts = np.array([part.verdict for part in parts], str)
    is_repeatable = np.array([part.is_repeatable for part in parts if part.has_repeats], bool)
    has_both_labels = 0 < is_good.sum() < len(parts)
    return PartMetrics(
        results=parts,
        rates=estimate_verdict_rates(verdicts, is_good, np.arange(len(parts))),
        kappa=float(cohen_kappa_score(is_good, verdicts == Verdict.OK)) if has_both_labels else None,
        repeatability=estimate_binomial_rate(is_repeatable, np.arange(len(is_repeatable))),
    )


def _combine_views(items: Sequence[LabelledResult], good_class: str) -> PartResult:
    """A part has the most severe verdict of its views, so it is `ok` only if all of them are."""
    verdicts_by_view = defaultdict(list)
    for item in items:
        verdicts_by_view[item.view].append(item.result.verdict)
    return PartResult(
        name=next((item.sample.part for item in items if item.sample.part), items[0].sample.name),
        defects=sorted({item.sample.label for item in items} - {good_class}),
        view_count=len(verdicts_by_view),
        image_count=len(items),
        has_repeats=len({(item.view, item.digest or item.sample) for item in items}) > len(verdicts_by_view),
        min_verdict=max(
            (min(verdicts, key=get_severity) for verdicts in verdicts_by_view.values()), key=get_severity
        ),
        max_verdict=max((item.result.verdict for item in items), key=get_severity),
    )
