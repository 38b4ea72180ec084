"""A logged part as the history stores it, with the operator's decision."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from blemish.structures.result import Finding, Verdict

FLAGGED_VERDICTS = (Verdict.NG, Verdict.REVIEW)  # their images are retained, and await an operator


class PartView(NamedTuple):
    """One view of a part, or one page of a multi-page file. `findings` have no outlines or measurements."""

    view: int
    verdict: Verdict
    label: str | None
    size: tuple[int, int]
    findings: list[Finding]

    @classmethod
    def from_compact(cls, values: list[Any]) -> Self:
        view, verdict, label, size, findings = values
        decoded = [Finding(name, confidence, tuple(box)) for name, confidence, box in findings]
        return cls(view, Verdict(verdict), label, tuple(size), decoded)


class Decision(NamedTuple):
    """An operator's judgement of a part.

    Attributes
    ----------
    verdict : Verdict
        `OK` or `NG`.
    label : str or None
        The defect class, if it is known.
    view : int
        The view that shows the defect.
    operator : str
    time : str
        ISO 8601, UTC.
    """

    verdict: Verdict
    label: str | None
    view: int
    operator: str
    time: str


@dataclass(frozen=True, slots=True)
class Part:
    """The fields of a log line. A single image is view 1, and `label` is None unless it names a defect.

    `decision` is the latest one. It never changes `verdict`.
    """

    id: str
    time: str
    recipe: str | None
    part_id: str | None
    verdict: Verdict
    label: str | None
    reason: str | None
    reason_code: str | None
    model: str
    view: int
    views: list[PartView]
    decision: Decision | None

    @property
    def is_overruled(self) -> bool:
        """Whether the operator passed a part that the model did not pass, or the reverse."""
        if self.decision is None:
            return False
        return (self.decision.verdict == Verdict.OK) != (self.verdict == Verdict.OK)


def compact_view(values: dict[str, Any]) -> list[Any]:
    """Return the input of `PartView.from_compact` for a serialized result."""
    findings = [[item["label"], item["confidence"], item["box"]] for item in values.get("findings") or ()]
    size = values.get("size") or (0, 0)
    return [values.get("view") or 1, Verdict(values["verdict"]), get_defect_label(values), size, findings]


def get_defect_label(values: dict[str, Any]) -> str | None:
    """Return the label of a serialized result if it names a defect, and not the good class."""
    label = values.get("label")
    is_finding = any(finding["label"] == label for finding in values.get("findings") or ())
    is_defect = values["verdict"] == Verdict.NG or (values["verdict"] == Verdict.REVIEW and is_finding)
    return label if is_defect else None
