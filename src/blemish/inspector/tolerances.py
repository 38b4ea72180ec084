"""Size limits for defects, in px, mm or mm2."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

from blemish.errors import BlemishError
from blemish.structures.result import Finding

_PATTERN = re.compile(r"\s*(?P<limit>.+?)\s*(?P<unit>px|mm2|mm²|mm)?\s*", re.IGNORECASE)


class Conformance(Enum):
    WITHIN = auto()  # even with the uncertainty of the measurement
    NEAR_LIMIT = auto()  # within only without that uncertainty
    EXCEEDS = auto()  # also for a class without a tolerance


@dataclass(frozen=True)
class Tolerance:
    """An exclusive upper limit on a length (the `unit` "px" or "mm") or an area ("mm2")."""

    limit: float
    unit: str

    @classmethod
    def parse(cls, value: float | str) -> Self:
        """Parse a number of pixels, or text such as "40px", "5mm" or "2.5mm2"."""
        match = _PATTERN.fullmatch(str(value))
        try:
            limit = float(match["limit"]) if match else 0
        except ValueError:
            limit = 0
        if not (match and 0 < limit < float("inf")):
            raise BlemishError(
                f"A size in `accept` must be above 0, such as 40 (pixels), 5mm or 2.5mm2, not {value!r}."
            )
        return cls(limit, (match["unit"] or "px").lower().replace("²", "2"))

    def serialize(self) -> float | str:
        """Return the canonical value for `parse`, which is a number for pixels."""
        return self.limit if self.unit == "px" else f"{self.limit:.12g}{self.unit}"

    def measure_finding(self, finding: Finding, pixel_size: float | None) -> tuple[float, float]:
        """Return the size of `finding` and its upper bound, in `unit`. Without an outline, its box's size."""
        scale = 1 if self.unit == "px" else pixel_size
        assert scale is not None
        if self.unit == "mm2":
            x0, y0, x1, y1 = finding.box
            area = finding.area or (x1 - x0) * (y1 - y0)
            return area * scale**2, (finding.max_area or area) * scale**2
        length = finding.length or finding.size
        return length * scale, (finding.max_length or length) * scale

    def check_finding(self, finding: Finding, pixel_size: float | None) -> Conformance:
        size, upper_bound = self.measure_finding(finding, pixel_size)
        if upper_bound < self.limit:
            return Conformance.WITHIN
        return Conformance.NEAR_LIMIT if size < self.limit else Conformance.EXCEEDS

    def describe_finding(self, finding: Finding, pixel_size: float | None) -> str:
        size, upper_bound = (float(f"{value:.3g}") for value in self.measure_finding(finding, pixel_size))
        return f"{finding.label} of {size:g} {self.unit} (at most {upper_bound:g}, limit {self.limit:g})"

    def __str__(self) -> str:
        return f"{self.limit:g} {self.unit}"
