import datetime
import json
from itertools import product

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from support import generate_surfaces, save_image
from typer.testing import CliRunner

import blemish
from blemish.cli.app import app
from blemish.evaluation.acceptance import Acceptance, AcceptanceCriteria
from blemish.evaluation.metrics import LabelledResult
from blemish.evaluation.part_metrics import compute_part_metrics
from blemish.structures.result import Result, Verdict
from blemish.structures.sample import Sample

VERDICT_ORDER = ["ok", "review", "ng"]


def measure_parts(parts):
    """`parts` holds (label, views) pairs, and each view is the list of its photos' verdicts."""
    results = [
        LabelledResult(
            Sample(b"", "", label), Result(image=None, verdict=Verdict(verdict), model=""), part, view=view
        )
        for part, (label, views) in enumerate(parts)
        for view, verdicts in enumerate(views)
        for verdict in verdicts
    ]
    return compute_part_metrics(results, "good")


def assess_counts(counts, **limits):
    """`counts` maps "LABEL VERDICT" to a number of parts with one photo each."""
    parts = [(key.split()[0], [key.split()[1:]]) for key, count in counts.items() for _ in range(count)]
    return Acceptance(measure_parts(parts), AcceptanceCriteria(**limits))


def write_label_table(directory, rows):
    for name, pixels, _, _ in rows:
        save_image(pixels, directory / name)
    lines = [f"{name},{label},{part}" for name, _, label, part in rows]
    (directory / "labels.csv").write_text("\n".join(["image,label,part", *lines]))
    return directory / "labels.csv"


@given(
    st.sampled_from(["good", "rust"]),
    st.lists(st.lists(st.sampled_from(VERDICT_ORDER), min_size=1, max_size=3), min_size=1, max_size=3),
)
def test_part_verdict_is_least_favourable_choice_of_photos(label, views):
    possible = {max(choice, key=VERDICT_ORDER.index) for choice in product(*views)}
    (part,) = measure_parts([(label, views)]).results
    assert part.verdict == (max if label == "good" else min)(possible, key=VERDICT_ORDER.index)
    assert part.is_repeatable == (len(possible) == 1)
    assert part.has_repeats == any(len(view) > 1 for view in views)


def test_rates_and_kappa_match_reference_values():
    parts = assess_counts(
        {"good ok": 40, "good review": 6, "good ng": 4, "rust ok": 5, "rust review": 45}
    ).parts
    escapes = parts.rates.escape_rate
    assert (escapes.count, escapes.total) == (5, 50)
    assert (escapes.low, escapes.high) == pytest.approx(tuple(binomtest(5, 50).proportion_ci()))
    assert (parts.rates.reject_rate.value, parts.rates.review_rate.value) == (0.08, 0.12)
    assert parts.kappa == pytest.approx((0.85 - 0.5) / (1 - 0.5))
    assert [part.verdict for part in parts.mistakes] == ["ok"] * 5 + ["ng"] * 4 + ["review"] * 6


@pytest.mark.parametrize(
    ("counts", "limits", "expected"),
    [
        ({"good ok": 72, "rust ng": 72}, {}, "pass"),
        ({"good ok": 72, "rust ng": 71}, {}, "inconclusive"),
        ({"good ok": 72}, {}, "inconclusive"),
        ({"good ok": 72, "rust ng": 72}, {"min_repeatability": 0.9}, "inconclusive"),
        ({"good ok": 72, "rust ng": 72, "rust ok": 4}, {}, "fail"),
        ({"good review": 72, "rust review": 72}, {}, "fail"),
        ({"good ok": 500, "good ng": 10, "rust ng": 10}, {"max_escapes": 0.5}, "fail"),  # kappa is 0.66
    ],
)
def test_acceptance_passes_only_if_intervals_meet_limits(counts, limits, expected):
    assert assess_counts(counts, **limits).status == expected


@pytest.mark.parametrize("escape_count", [0, 1, 3])
def test_required_part_count_is_least_that_passes(escape_count):
    def check_escapes(total):
        return assess_counts({"rust ok": escape_count, "rust ng": total - escape_count}).results[0]

    required_count = check_escapes(65).required_part_count
    assert check_escapes(required_count).status == "pass"
    assert check_escapes(required_count - 1).status == "inconclusive"


@pytest.fixture
def parts_table(model_file, tmp_path):
    """Five parts, from images whose single verdicts are known."""
    inspector = blemish.load(model_file)
    good = [
        pixels for pixels in generate_surfaces("good", 12, 4) if inspector.inspect(pixels).verdict == "ok"
    ]
    rust = [pixels for pixels in generate_surfaces("rust", 5, 4) if inspector.inspect(pixels).verdict == "ng"]
    repeated = cv2.convertScaleAbs(good[0], alpha=1.01)
    rows = [
        ("a_top_1.png", good[0], "good", "a"),
        ("a_top_2.png", repeated, "good", "a"),
        ("a_side_1.png", good[1], "good", "a"),
        ("b_top_1.png", good[2], "rust", "b"),  # this view passes, and the next stops the part
        ("b_side_1.png", rust[0], "rust", "b"),
        ("c_top_1.png", good[3], "good", "<b>c"),
        ("c_side_1.png", rust[1], "good", "<b>c"),
        ("d_top_1.png", rust[2], "rust", "d"),
        ("d_top_2.png", good[4], "rust", "d"),  # a repeat photo only according to its name
        ("e_top_1.png", good[5], "good", "e"),
        ("e_top_2.png", good[5], "good", "e"),  # a copy is no evidence of repeatability
    ]
    return write_label_table(tmp_path / "test", rows)


def test_views_and_repeat_photos_are_distinguished(model_file, parts_table):
    evaluation = blemish.evaluate(model_file, parts_table)
    parts = evaluation.acceptance.parts
    assert [(part.view_count, part.verdict) for part in parts.results] == [
        (2, "ok"),
        (2, "ng"),
        (2, "ng"),
        (2, "ng"),
        (1, "ok"),
    ]
    assert (evaluation.detection.escapes.count, parts.rates.escape_rate.count) == (2, 0)
    assert (parts.repeatability.count, parts.repeatability.total) == (1, 1)

    parts = blemish.evaluate(model_file, parts_table, view_pattern=r"_(\w+)_").acceptance.parts
    assert [(part.name, part.verdict) for part in parts.mistakes] == [("d", "ok"), ("<b>c", "ng")]
    assert (parts.repeatability.count, parts.repeatability.total) == (1, 2)


def test_part_with_unreadable_view_is_excluded_and_prevents_pass(model_file, parts_table):
    for name in ("c_side_1.png", "b_side_1.png"):
        (parts_table.parent / name).write_bytes(b"")
    limits = dict.fromkeys(("max_escapes", "max_false_rejects", "max_reviews"), 0.99)
    acceptance = blemish.evaluate(model_file, parts_table, min_repeatability=0.01, **limits).acceptance
    assert [part.name for part in acceptance.parts.results] == ["a", "d", "e"]
    assert {result.status for result in acceptance.results} == {"pass"}
    assert acceptance.status == "inconclusive"


def test_command_reports_criteria_and_sets_exit_status(model_file, parts_table, tmp_path, open_page):
    arguments = ["evaluate", str(model_file), str(parts_table)]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0
    assert "Acceptance on 5 parts: fail" in result.stdout
    report = tmp_path / "report.html"
    result = CliRunner().invoke(app, [*arguments, "--max-escapes", "90%", "--json", "--report", str(report)])
    assert result.exit_code == 3
    acceptance = json.loads(result.stdout)["acceptance"]
    assert acceptance["model"] == blemish.load(model_file).id
    assert abs(datetime.date.fromisoformat(acceptance["date"]) - datetime.date.today()).days <= 1
    assert acceptance["criteria"]["max_escapes"] == {"limit": 0.9, "status": "pass", "required_parts": None}
    assert acceptance["criteria"]["max_false_rejects"]["status"] == "fail"
    text = open_page(report.as_uri()).inner_text("#acceptance")
    for expected in (acceptance["model"], acceptance["date"], "at most 90%", "1 of 3", "<b>c"):
        assert expected in text


def test_cross_validation_counts_each_part_once(tmp_path):
    rows = [
        (f"{label}{index}.png", pixels, label, f"{label}{index // 2}")
        for label, count in (("good", 20), ("rust", 8))
        for index, pixels in enumerate(generate_surfaces(label, count, 6, 96))
    ]
    evaluation = blemish.evaluate(write_label_table(tmp_path, rows), folds=2, preset="fast", escapes=0.1)
    acceptance = evaluation.acceptance
    assert (acceptance.model, acceptance.criteria.max_escapes) == (None, 0.1)
    assert np.array_equal([part.view_count for part in acceptance.parts.results], [2] * 14)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_escapes": 0}, "`max_escapes` must be above 0"),
        ({"min_kappa": float("nan")}, "`min_kappa` must be above 0"),
        ({"view_pattern": "("}, "not a valid regular expression"),
        ({"view_pattern": "side"}, "does not match"),
        ({"view_pattern": r"\d"}, "requires a part name"),
        ({"episodes": 2, "max_reviews": 0.1}, "`max_reviews` applies to whole parts"),
    ],
)
def test_invalid_options_are_refused(model_file, synthetic_dataset, options, message):
    with pytest.raises(blemish.BlemishError, match=message):
        blemish.evaluate(model_file, synthetic_dataset, **options)
