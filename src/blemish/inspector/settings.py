"""The user's options that apply to every method, and the rules that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from blemish.errors import BlemishError
from blemish.inspector.tolerances import Conformance, Tolerance
from blemish.serialization.schema import declare_schema
from blemish.structures.result import Finding


@declare_schema(
    "settings",
    "good overkill escapes review_below smallest_defect pixel_size accept review review_budget seed scorer "
    "thresholds",
)
@dataclass(frozen=True)
class Settings:
    """Set at teaching, and kept for every later `add`. The field names are arguments of `teach`."""

    good: str | None = None
    overkill: float = 0.05  # a ceiling on the fraction of good parts that are `ng`
    escapes: float = 0.05  # the target fraction of defective parts that are `ok`
    review_below: float = 0.8  # a class with a lower confidence cannot decide a verdict
    smallest_defect: float | None = None  # pixels
    pixel_size: float | None = None  # millimetres per pixel
    accept: dict[str, float | str] = field(default_factory=dict)  # class name to a serialized `Tolerance`
    review: list[str] = field(default_factory=list)  # classes that give `review` instead of `ng`
    review_budget: float = 0.2  # the fraction of parts that virtual classes may send to review
    seed: int = 0
    scorer: str = "subspaces"  # a key of `teaching.scorers.SCORERS`
    thresholds: Sequence[float] | None = None  # accept and reject defect scores, instead of calibrated ones

    def __post_init__(self) -> None:
        for name in ("overkill", "escapes", "review_budget"):
            if not 0 < (rate := getattr(self, name)) <= 0.5:
                raise BlemishError(f"`{name}` must be above 0 and at most 50%, not {100 * rate:g}%.")
        if not 0.5 <= self.review_below <= 1:
            raise BlemishError(f"`review_below` must be from 0.5 to 1, not {self.review_below}.")
        if self.smallest_defect is not None and not 3 <= self.smallest_defect <= 4096:
            raise BlemishError(f"`smallest_defect` must be 3 to 4096 pixels, not {self.smallest_defect}.")
        if self.pixel_size is not None and not 0 < self.pixel_size < np.inf:
            raise BlemishError(
                f"`pixel_size` must be a number of millimetres above 0, not {self.pixel_size}."
            )
        tolerances = {name: Tolerance.parse(size) for name, size in self.accept.items()}
        for name, tolerance in tolerances.items():
            if tolerance.unit != "px" and self.pixel_size is None:
                raise BlemishError(
                    f"The size of {name!r} in `accept` is {tolerance}, which needs `pixel_size`."
                )
        object.__setattr__(self, "accept", {name: item.serialize() for name, item in tolerances.items()})
        if self.thresholds is not None:
            if len(self.thresholds) != 2 or not 0 <= self.thresholds[0] <= self.thresholds[1] < np.inf:
                raise BlemishError(
                    f"`thresholds` must be two scores with 0 <= accept <= reject, not {self.thresholds}."
                )
            object.__setattr__(self, "thresholds", [float(score) for score in self.thresholds])
        if self.seed < 0:
            raise BlemishError(f"`seed` must be 0 or more, not {self.seed}.")

    def is_confident(self, finding: Finding) -> bool:
        """Return whether the class of `finding` is certain enough to decide a verdict."""
        return finding.label is not None and finding.confidence >= self.review_below

    def get_tolerance(self, label: str | None) -> Tolerance | None:
        return Tolerance.parse(self.accept[label]) if label is not None and label in self.accept else None

    def check_tolerance(self, finding: Finding) -> Conformance:
        """Compare the size of `finding` with the limit that `accept` gives its class."""
        tolerance = self.get_tolerance(finding.label)
        return tolerance.check_finding(finding, self.pixel_size) if tolerance else Conformance.EXCEEDS

    def is_within_tolerance(self, finding: Finding) -> bool:
        return self.check_tolerance(finding) == Conformance.WITHIN

    def are_review_classes(self, findings: Sequence[Finding]) -> bool:
        """Return whether there are `findings`, and `review` lists the class of each."""
        return bool(findings) and all(finding.label in self.review for finding in findings)
