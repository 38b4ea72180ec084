"""A measured value and its target."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Measurement:
    """One row of a benchmark's Markdown table. `at_least` and `at_most` are inclusive bounds on `value`."""

    name: str
    value: float
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None
    note: str = ""

    @property
    def meets_target(self) -> bool:
        meets_lower_bound = self.at_least is None or self.value >= self.at_least
        meets_upper_bound = self.at_most is None or self.value <= self.at_most
        return meets_lower_bound and meets_upper_bound

    def __str__(self) -> str:
        bounds = [
            f"{operator} {bound:.4g}"
            for operator, bound in (("≥", self.at_least), ("≤", self.at_most))
            if bound is not None
        ]
        target = f"{', '.join(bounds)}: {'met' if self.meets_target else '**missed**'}" if bounds else ""
        note = f" ({self.note})" if self.note else ""
        decimals = 0 if self.value >= 1000 else 2
        return f"| {self.name} | {self.value:.{decimals}f}{self.unit}{note} | {target} |"
