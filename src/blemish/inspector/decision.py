"""From scores to a verdict. `_check_anomaly` has the only line that gives `ok`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from blemish.inspector.reasons import Reason, ReasonCode
from blemish.inspector.scores import AnomalyScores, BoxScores, Scores
from blemish.inspector.settings import Settings
from blemish.structures.box_ops import compute_iou
from blemish.structures.result import Finding, Verdict

MAX_DESCRIBED_FINDINGS = 3
COMPARISON_REJECT_SCORE = 1.5  # most good frames above the threshold of 1 stay below it


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: Reason
    label: str | None = None
    confidence: float | None = None
    findings: Sequence[Finding] = ()
    class_scores: dict[str, float] | None = None  # set if a box decided


def decide_verdict(scores: Scores, settings: Settings, good: str | None) -> Decision:
    """Apply the checks in order. Only the first can give `ok`.

    Later checks make a verdict stricter, except that a review class or an ambiguous class turns `ng` into
    `review`.

    Parameters
    ----------
    scores : Scores
    settings : Settings
        The user's confidence limit and review classes.
    good : str or None
        The name of the good class.
    """
    if not scores.is_finite:
        return Decision(Verdict.ERROR, Reason(ReasonCode.NOT_FINITE))
    if scores.invalid_frame_reason:
        findings = scores.anomaly.anomalous_findings if scores.anomaly else ()
        findings = [*findings, *(scores.comparison.findings if scores.comparison else ())]
        return Decision(Verdict.REVIEW, scores.invalid_frame_reason, findings=_remove_labels(findings))

    if scores.anomaly:
        decision = _check_anomaly(scores, scores.anomaly, settings, good)
    elif scores.boxes:
        decision = Decision(Verdict.REVIEW, Reason(ReasonCode.NO_GOOD_CLASS))
    else:
        decision = _check_image_class(scores, settings)
    if scores.boxes:
        decision = _check_boxes(scores.boxes, settings, decision)
    if scores.comparison and scores.comparison.score > 1:
        decision = _check_comparison(scores, decision, good)
    if decision.reason.code in (ReasonCode.PASSED, ReasonCode.BETWEEN_THRESHOLDS):
        decision = _check_tolerances(scores, settings, decision)

    is_unknown_defect = decision.verdict == Verdict.NG and decision.label is None
    if scores.ambiguity and not is_unknown_defect:
        return replace(decision, verdict=Verdict.REVIEW, reason=scores.ambiguity)
    return decision


def _check_anomaly(scores: Scores, anomaly: AnomalyScores, settings: Settings, good: str | None) -> Decision:
    top = anomaly.findings[0]
    findings = [*anomaly.findings, *anomaly.accepted_findings]
    thresholds = anomaly.thresholds
    is_above_reject = anomaly.defect_score > thresholds.reject
    is_below_accept = anomaly.defect_score <= thresholds.accept and anomaly.anomaly_score <= 1
    if is_above_reject or (thresholds.checks_class and settings.is_confident(top)):
        code = ReasonCode.ANOMALY if is_above_reject else ReasonCode.DEFECT_CLASS
        return _reject_part(top, findings, code, _are_confident_review_classes(anomaly.findings, settings))

    is_comparison_decisive = scores.comparison is not None and scores.comparison.is_decisive
    reason = None
    if thresholds.checks_class and not anomaly.is_good_class_top:
        reason = _describe_uncertain_class(scores)
    elif not thresholds.accept > 0 and not is_comparison_decisive:
        reason = Reason(ReasonCode.NOT_VALIDATED)
    elif not is_below_accept and not is_comparison_decisive:
        reason = Reason(ReasonCode.BETWEEN_THRESHOLDS)
    elif anomaly.matches_hard_example:
        reason = Reason(ReasonCode.HARD_EXAMPLE)
    if reason:
        return Decision(
            Verdict.REVIEW, reason, top.label, None if top.label is None else top.confidence, findings
        )

    findings = list(anomaly.accepted_findings)
    if scores.out_of_range_reason:
        return Decision(Verdict.REVIEW, scores.out_of_range_reason, good, anomaly.good_probability, findings)
    return Decision(Verdict.OK, Reason(ReasonCode.PASSED), good, anomaly.good_probability, findings)


def _check_image_class(scores: Scores, settings: Settings) -> Decision:
    """Decide for a model without a good class, which can only classify defects."""
    finding = scores.image_finding
    if not settings.is_confident(finding):
        reason = _describe_uncertain_class(scores)
        return Decision(Verdict.REVIEW, reason, finding.label, finding.confidence, [finding])
    return _reject_part(finding, [finding], ReasonCode.DEFECT_CLASS, settings.are_review_classes([finding]))


def _check_boxes(boxes: BoxScores, settings: Settings, decision: Decision) -> Decision:
    """Combine a detector's `boxes` with the `decision` from the anomaly detector."""
    # An anomalous region that no box overlaps is of no class that the detector knows.
    unknown = _remove_labels(
        [region for region in decision.findings if not _overlaps_any(region, boxes.listed)]
    )
    findings = boxes.listed + unknown
    is_rejected = decision.verdict == Verdict.NG
    if not boxes.suspected or (is_rejected and boxes.suspected[0] not in boxes.listed):
        if unknown and not boxes.listed:
            decision = replace(decision, label=None, confidence=unknown[0].confidence)
        return replace(decision, findings=findings)

    top = boxes.suspected[0]
    if boxes.confirmed or is_rejected:
        is_review_class = not unknown and settings.are_review_classes(boxes.confirmed)
        decision = _reject_part(top, findings, ReasonCode.DEFECT_BOX, is_review_class)
    else:
        reason = Reason(ReasonCode.UNCERTAIN_BOX, {"label": top.label})
        decision = Decision(
            Verdict.REVIEW, reason, top.label, top.confidence, [*dict.fromkeys([top, *findings])]
        )
    return replace(decision, class_scores=boxes.class_scores)


def _check_comparison(scores: Scores, decision: Decision, good: str | None) -> Decision:
    """Combine a reference comparison above its threshold with the `decision` from the detectors."""
    anomaly, comparison = scores.anomaly, scores.comparison
    assert anomaly is not None
    assert comparison is not None
    is_classified = decision.reason.code == ReasonCode.REVIEW_CLASS
    if decision.verdict == Verdict.NG or (is_classified and not comparison.findings):
        return replace(decision, findings=[*decision.findings, *comparison.findings])

    boxes = scores.boxes.listed if scores.boxes else []
    anomalous = [region for region in anomaly.anomalous_findings if not _overlaps_any(region, boxes)]
    findings = [*boxes, *(_remove_labels(anomalous) if scores.boxes else anomalous), *comparison.findings]
    label = None if comparison.findings or decision.label == good else decision.label
    confidence = decision.confidence if label else max((item.confidence for item in findings), default=None)
    if comparison.score > COMPARISON_REJECT_SCORE:
        verdict, reason = Verdict.NG, Reason(ReasonCode.DIFFERS_FROM_REFERENCE)
    elif decision.verdict == Verdict.OK:
        verdict, reason = Verdict.REVIEW, Reason(ReasonCode.UNCERTAIN_DIFFERENCE)
    else:
        verdict, reason = decision.verdict, decision.reason
    return Decision(verdict, reason, label, confidence, findings, decision.class_scores)


def _check_tolerances(scores: Scores, settings: Settings, decision: Decision) -> Decision:
    """Give the accepted findings as the reason of `decision`, or review those near their limit."""
    boxes = scores.boxes.accepted if scores.boxes else ()
    regions = scores.anomaly.accepted_findings if scores.anomaly else ()
    if near_limit := [item for item in (*boxes, *regions) if not settings.is_within_tolerance(item)]:
        top = near_limit[0]
        reason = _describe_sizes(ReasonCode.NEAR_TOLERANCE, near_limit, settings)
        findings = [*dict.fromkeys([top, *decision.findings])]
        return Decision(Verdict.REVIEW, reason, top.label, top.confidence, findings)
    accepted = [*boxes, *(region for region in regions if not _overlaps_any(region, boxes))]
    if any(finding.length for finding in accepted):  # a model that does not measure gives no reason
        code = ReasonCode.ACCEPTED if decision.verdict == Verdict.OK else ReasonCode.UNUSUAL_REMAINDER
        return replace(decision, reason=_describe_sizes(code, accepted, settings))
    return decision


def _describe_sizes(code: ReasonCode, findings: Sequence[Finding], settings: Settings) -> Reason:
    descriptions = [
        tolerance.describe_finding(finding, settings.pixel_size)
        for finding in findings[:MAX_DESCRIBED_FINDINGS]
        if (tolerance := settings.get_tolerance(finding.label))
    ]
    if len(findings) > MAX_DESCRIBED_FINDINGS:
        descriptions.append(f"{len(findings) - MAX_DESCRIBED_FINDINGS} more")
    return Reason(code, {"findings": "; ".join(descriptions)})


def _reject_part(top: Finding, findings: list[Finding], code: ReasonCode, is_review_class: bool) -> Decision:
    if is_review_class:
        reason = Reason(ReasonCode.REVIEW_CLASS, {"label": top.label})
        return Decision(Verdict.REVIEW, reason, top.label, top.confidence, findings)
    return Decision(Verdict.NG, Reason(code), top.label, top.confidence, findings)


def _are_confident_review_classes(findings: Sequence[Finding], settings: Settings) -> bool:
    return settings.are_review_classes(findings) and all(map(settings.is_confident, findings))


def _describe_uncertain_class(scores: Scores) -> Reason:
    ranked = sorted(scores.class_scores, key=scores.class_scores.__getitem__, reverse=True)
    return Reason(ReasonCode.UNCERTAIN_CLASS, {"classes": " or ".join(ranked[:2])})


def _remove_labels(findings: Sequence[Finding]) -> list[Finding]:
    return [replace(finding, label=None) for finding in findings]


def _overlaps_any(finding: Finding, others: Sequence[Finding]) -> bool:
    return bool(
        compute_iou(np.array([finding.box]), np.reshape([other.box for other in others], (-1, 4))).any()
    )
