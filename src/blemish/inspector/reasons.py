"""Why an image got its verdict: a stable code, and a message for people."""

from dataclasses import dataclass, field
from enum import StrEnum, auto


class ReasonCode(StrEnum):
    PASSED = auto()
    ACCEPTED = auto()
    ANOMALY = auto()
    DEFECT_CLASS = auto()
    DEFECT_BOX = auto()
    TOO_DARK = auto()
    LOW_CONTRAST = auto()
    FEATURELESS = auto()
    OUT_OF_DISTRIBUTION = auto()
    OUTSIDE_GOOD_RANGE = auto()
    NOT_ALIGNED = auto()
    DIFFERS_FROM_REFERENCE = auto()
    UNCERTAIN_DIFFERENCE = auto()
    BETWEEN_THRESHOLDS = auto()
    UNUSUAL_REMAINDER = auto()
    HARD_EXAMPLE = auto()
    NOT_VALIDATED = auto()
    UNCERTAIN_CLASS = auto()
    UNCERTAIN_BOX = auto()
    NEAR_TOLERANCE = auto()
    REVIEW_CLASS = auto()
    VIRTUAL_CLASS = auto()
    NO_GOOD_CLASS = auto()
    NOT_FINITE = auto()
    UNREADABLE_IMAGE = auto()
    INSPECTION_FAILED = auto()


# `ng` has no message, and `ok` has one only for accepted findings.
MESSAGES = {
    ReasonCode.ACCEPTED: "accepted: {findings}",
    ReasonCode.NEAR_TOLERANCE: "near the tolerance: {findings}",
    ReasonCode.TOO_DARK: "unlike anything taught: far darker",
    ReasonCode.LOW_CONTRAST: "unlike anything taught: nearly blank",
    ReasonCode.FEATURELESS: "unlike anything taught: too plain, or the lens is covered",
    ReasonCode.OUT_OF_DISTRIBUTION: "unlike anything taught",
    ReasonCode.OUTSIDE_GOOD_RANGE: "the frame is {deviation} than the good images",
    ReasonCode.NOT_ALIGNED: "the part cannot be aligned with the good images",
    ReasonCode.UNCERTAIN_DIFFERENCE: "differs slightly from the good images",
    ReasonCode.BETWEEN_THRESHOLDS: "too unusual to pass, but under the ng line",
    ReasonCode.UNUSUAL_REMAINDER: "too unusual to pass, even without the accepted {findings}",
    ReasonCode.HARD_EXAMPLE: "resembles a taught defect",
    ReasonCode.NOT_VALIDATED: "the model has too few good parts, or failed its self-test",
    ReasonCode.UNCERTAIN_CLASS: "unsure: {classes}",
    ReasonCode.UNCERTAIN_BOX: "unsure: perhaps {label}",
    ReasonCode.REVIEW_CLASS: "the class {label} is set to review",
    ReasonCode.VIRTUAL_CLASS: "{virtual_class}: {classes}",
    ReasonCode.NO_GOOD_CLASS: "no defect was found, and the model knows no good parts",
    ReasonCode.NOT_FINITE: "a score is not finite",
    ReasonCode.UNREADABLE_IMAGE: "{error}",
    ReasonCode.INSPECTION_FAILED: "inspecting failed: {error}",
}


@dataclass(frozen=True)
class Reason:
    code: ReasonCode
    parameters: dict[str, str | None] = field(default_factory=dict)

    @property
    def message(self) -> str | None:
        return MESSAGES[self.code].format(**self.parameters) if self.code in MESSAGES else None
