"""The truth table of `decide_verdict`. It needs no network."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from blemish import Finding
from blemish.inspector.decision import decide_verdict
from blemish.inspector.reasons import Reason, ReasonCode
from blemish.inspector.scores import AnomalyScores, BoxScores, Scores
from blemish.inspector.settings import Settings
from blemish.model_selection.thresholds import Thresholds

BOX = (0, 0, 10, 10)
UNLABELLED = Finding(None, 0.5, BOX)
THRESHOLDS = Thresholds(anomaly=1, exceedance=0.1, tail_scale=0.1, accept=0.9, reject=1.2)
SETTINGS = Settings(review=["dirt"])
DARK = Reason(ReasonCode.TOO_DARK)
BLURRED = Reason(ReasonCode.OUTSIDE_GOOD_RANGE, {"deviation": "more blurred"})
AMBIGUOUS = Reason(ReasonCode.VIRTUAL_CLASS, {"virtual_class": "v1", "classes": "crack or dirt"})


def make_anomaly(
    defect_score=0.5, anomaly_score=0.5, top=UNLABELLED, is_good_class_top=True, is_hard=False, **thresholds
):
    return AnomalyScores(
        thresholds=replace(THRESHOLDS, **thresholds),
        anomaly_score=anomaly_score,
        defect_score=defect_score,
        findings=[top],
        is_good_class_top=is_good_class_top,
        good_probability=0.9,
        matches_hard_example=is_hard,
    )


def make_boxes(label, confidence):
    boxes = [Finding(label, confidence, BOX)]
    return BoxScores(
        listed=boxes * (confidence >= 0.35),
        suspected=boxes * (confidence >= 0.1),
        confirmed=boxes * (confidence >= 0.5),
    )


def make_scores(image_finding=UNLABELLED, **sections):
    return Scores(
        class_scores={"crack": 0.2, "dirt": 0.1, "good": 0.7}, image_finding=image_finding, **sections
    )


@pytest.mark.parametrize(
    ("sections", "verdict", "code"),
    [
        ({"anomaly": make_anomaly()}, "ok", "passed"),
        ({"anomaly": make_anomaly(0.9)}, "ok", "passed"),
        ({"anomaly": make_anomaly(0.91)}, "review", "between_thresholds"),
        ({"anomaly": make_anomaly(1.21)}, "ng", "anomaly"),
        ({"anomaly": make_anomaly(float("nan"))}, "review", "between_thresholds"),
        ({"anomaly": make_anomaly(anomaly_score=1.01)}, "review", "between_thresholds"),
        ({"anomaly": make_anomaly(is_good_class_top=False)}, "review", "uncertain_class"),
        ({"anomaly": make_anomaly(top=Finding("crack", 0.8, BOX))}, "ng", "defect_class"),
        ({"anomaly": make_anomaly(2, top=Finding("dirt", 0.8, BOX))}, "review", "review_class"),
        ({"anomaly": make_anomaly(2, top=Finding("dirt", 0.7, BOX))}, "ng", "anomaly"),
        ({"anomaly": make_anomaly(is_hard=True)}, "review", "hard_example"),
        ({"anomaly": make_anomaly(0, accept=0)}, "review", "not_validated"),
        ({"anomaly": make_anomaly(is_good_class_top=False, checks_class=False)}, "ok", "passed"),
        ({"anomaly": make_anomaly(), "is_finite": False}, "error", "not_finite"),
        ({"anomaly": make_anomaly(), "invalid_frame_reason": DARK}, "review", "too_dark"),
        ({"anomaly": make_anomaly(), "out_of_range_reason": BLURRED}, "review", "outside_good_range"),
        ({"anomaly": make_anomaly(2), "out_of_range_reason": BLURRED}, "ng", "anomaly"),
        ({"anomaly": make_anomaly(), "ambiguity": AMBIGUOUS}, "review", "virtual_class"),
        ({"anomaly": make_anomaly(2), "ambiguity": AMBIGUOUS}, "ng", "anomaly"),
        ({"anomaly": make_anomaly(), "boxes": make_boxes("crack", 0.05)}, "ok", "passed"),
        ({"anomaly": make_anomaly(), "boxes": make_boxes("crack", 0.2)}, "review", "uncertain_box"),
        ({"anomaly": make_anomaly(), "boxes": make_boxes("crack", 0.6)}, "ng", "defect_box"),
        ({"anomaly": make_anomaly(), "boxes": make_boxes("dirt", 0.6)}, "review", "review_class"),
        ({"boxes": make_boxes("crack", 0.05)}, "review", "no_good_class"),
        ({"image_finding": Finding("crack", 0.9, BOX)}, "ng", "defect_class"),
        ({"image_finding": Finding("crack", 0.6, BOX)}, "review", "uncertain_class"),
    ],
)
def test_truth_table(sections, verdict, code):
    decision = decide_verdict(make_scores(**sections), SETTINGS, "good")
    assert (decision.verdict, decision.reason.code) == (verdict, code)


@given(
    st.none() | st.builds(make_anomaly, st.floats(), st.floats(), is_good_class_top=st.booleans()),
    st.none() | st.builds(make_boxes, st.sampled_from(["crack", "dirt"]), st.floats(0, 1)),
    st.lists(st.sampled_from(["invalid_frame_reason", "out_of_range_reason", "ambiguity"]), max_size=1),
)
def test_ok_requires_every_check_to_pass(anomaly, boxes, failed_checks):
    scores = make_scores(anomaly=anomaly, boxes=boxes, **dict.fromkeys(failed_checks, DARK))
    passes_anomaly = anomaly and anomaly.defect_score <= 0.9 and anomaly.anomaly_score <= 1
    expected = (
        passes_anomaly and anomaly.is_good_class_top and not failed_checks and not (boxes and boxes.suspected)
    )
    assert (decide_verdict(scores, SETTINGS, "good").verdict == "ok") == bool(expected)
