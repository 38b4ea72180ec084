import csv
import json
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import run_cli

import blemish
from blemish.outputs.sink import format_timestamp
from blemish.serving.history import open_history
from blemish.serving.monitoring.alarms import AlarmEvent
from blemish.serving.parts import Decision
from blemish.serving.reporting.control_chart import MAX_SUBGROUP_COUNT, ControlChart
from blemish.serving.reporting.period import parse_shift
from blemish.structures.result import Verdict
from tests.harness.processes import read_log
from tests.harness.production_log import (
    LOG_START,
    combine_results,
    create_result,
    format_line,
    generate_lines,
)

MARKUP = '=1+1<img src=x onerror="alert(1)">'


def get_time(minutes):
    return LOG_START + timedelta(minutes=minutes)


def get_timestamp(minutes):
    return format_timestamp(get_time(minutes).timestamp())


def write_results(log, results):
    """Write one part per minute."""
    log.write_text(
        "".join(format_line(result, index, get_time(index)) for index, result in enumerate(results))
    )


def add_decision(history, index, verdict, operator="Li"):
    history.add_decision(f"{index:032x}", Decision(Verdict(verdict), None, 1, operator, get_timestamp(900)))


def read_sections(path):
    rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    return {
        name: [row for row in rows if row["section"] == name] for name in {row["section"] for row in rows}
    }


@pytest.fixture
def berlin_time():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def test_counts_equal_log_for_period_and_recipe(log):
    log.write_text("".join(generate_lines(range(5500, 7000))))
    start, end = get_timestamp(290), get_timestamp(330)
    for recipe in (None, "cover", "unknown"):
        lines = [
            line for line in read_log(log) if start <= line["time"] < end and recipe in (None, line["recipe"])
        ]
        report = blemish.report(log, start=start, end=end, recipe=recipe)
        assert report.part_count == len(lines) == {None: 800, "cover": 300, "unknown": 0}[recipe]
        assert Counter(report.verdicts) == Counter(line["verdict"] for line in lines)
        ng_labels = Counter(line["label"] for line in lines if line["verdict"] == "ng")
        assert Counter({defect.label: defect.ng_count for defect in report.defects}) == ng_labels
        part_counts = [defect.part_count for defect in report.defects]
        assert part_counts == sorted(part_counts, reverse=True)
        stopped_count = len(lines) - report.verdicts["ok"]
        assert sum(part_counts) + sum(report.reasons.values()) == stopped_count
        assert sum(subgroup.count for subgroup in report.subgroups) == stopped_count


def test_control_limits_depend_on_subgroup_size():
    chart = ControlChart(get_time(0), get_time(40))
    for minute, (count, total) in {0: (10, 100), 1: (20, 400), 5: (30, 100)}.items():
        for index in range(total):
            chart.add_part(get_time(minute), index >= count)
    subgroups = chart.compute_subgroups()
    limits = [limit for subgroup in subgroups for limit in (subgroup.lower_limit, subgroup.upper_limit)]
    assert limits == pytest.approx([0.01, 0.19, 0.055, 0.145, 0.01, 0.19])  # the mean is 0.1
    assert [subgroup.is_out_of_control for subgroup in subgroups] == [False, True, True]


@given(st.lists(st.integers(0, 10**7), min_size=1), st.sampled_from([1, 100, 10**5]))
def test_each_part_is_in_one_of_a_bounded_number_of_subgroups(offsets, divisor):
    times = [get_time(offset / divisor) for offset in offsets]
    chart = ControlChart(min(times), max(times))
    for part_time in times:
        chart.add_part(part_time, True)
    subgroups = chart.compute_subgroups()
    assert (subgroups[-1].end - subgroups[0].start) / chart.interval <= MAX_SUBGROUP_COUNT + 1
    expected = [
        sum(subgroup.start <= part_time < subgroup.end for part_time in times) for subgroup in subgroups
    ]
    assert [subgroup.total for subgroup in subgroups] == expected
    assert sum(expected) == len(times)


def test_defect_maps_locate_findings_of_each_stopped_view(log):
    top_right, bottom_left = (600, 0, 640, 40), (0, 440, 40, 480)
    parts = [
        [create_result("ng", "rust", top_right), create_result("review", "pits", bottom_left)],
        [create_result("ng", "rust", top_right), create_result("ok", "pits", top_right)],  # within tolerance
        [create_result("ng", "rust", (0, 0, 640, 480)), create_result("ok")],  # has no position
    ]
    write_results(log, map(combine_results, parts))
    maps = blemish.report(log).defect_maps
    assert [(item.view, item.list_cells()) for item in maps] == [(1, [(15, 0, 2)]), (2, [(0, 11, 1)])]


def test_pareto_chart_has_only_parts_stopped_by_a_defect(log):
    box = (0, 0, 9, 9)
    arguments = [
        ("review", None, box),
        ("ng", None, box),
        ("review", "rust", box),
        ("review", "good", None, "drift"),
        ("ok", "rust", box),
    ]
    write_results(log, (create_result(*item) for item in arguments))
    report = blemish.report(log)
    assert (report.defects, report.reasons) == ([(None, 1, 1), ("rust", 0, 1)], {("review", "drift"): 1})


def test_decisions_change_only_final_yield(log):
    write_results(log, map(create_result, ["ok", "ok", "ng", "ng", "review", "error"]))
    with open_history(log) as history:
        for index, verdict in [(0, "ng"), (2, "ok"), (3, "ok"), (3, "ng"), (4, "ok")]:
            add_decision(history, index, verdict)
    report = blemish.report(log)
    assert [part.part_id for part in report.overruled] == ["SN0", "SN2", "SN4"]
    assert (report.decision_count, report.first_pass_yield, report.final_yield) == (4, 2 / 6, 3 / 6)


def test_alarm_durations_are_merged_and_clipped_to_period(log):
    log.touch()
    events = [
        (0, "source", "a", "lost"),
        (15, "source", "b", "lost"),
        (20, "source", "a", None),
        (25, "source", "b", "frozen"),
        (30, "source", "b", None),
        (40, "source", "a", "lost again"),
        (41, "source", "a", None),
        (55, "drift", "", "dark"),
        (70, "mqtt", "", "later"),
    ]
    with open_history(log) as history:
        history.add_alarm_events(AlarmEvent(get_timestamp(minutes), *rest) for minutes, *rest in events)
    report = blemish.report(log, start=get_time(10), end=get_time(60))
    assert report.summarize_alarms() == [
        ("source", 2, 21 * 60, "lost again", False),
        ("drift", 1, 300, "dark", True),
    ]
    report.save_html(log.with_suffix(".html"))
    assert re.search("No parts.*21 min.*still active", log.with_suffix(".html").read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    ("shift", "date", "expected_start", "expected_hours"),
    [
        ("06:00-14:00", None, "2026-03-10T05:00", 8),
        ("14-22", None, "2026-03-09T13:00", 8),  # today's has not started
        ("22:00-06:00", "2026-03-28", "2026-03-28T21:00", 7),  # summer time starts
        ("22:00-06:00", "2026-10-24", "2026-10-24T20:00", 9),
        ("00:00-24:00", "2026-07-01", "2026-06-30T22:00", 24),
    ],
)
def test_shift_is_in_local_time(berlin_time, shift, date, expected_start, expected_hours):
    start, end = parse_shift(shift, date, now=datetime(2026, 3, 10, 9))
    assert start == datetime.fromisoformat(expected_start).replace(tzinfo=UTC)
    assert end - start == timedelta(hours=expected_hours)


def test_current_shift_is_that_of_operator_page(log):
    write_results(log, [create_result("ng")])
    with open_history(log) as history:
        history.start_shift()
    with log.open("a") as file:
        file.write(format_line(create_result("ok"), 1, datetime.now(UTC) + timedelta(seconds=1)))
    assert blemish.report(log, shift="current").first_pass_yield == 1
    assert blemish.report(log).first_pass_yield == 0.5


def test_log_without_recipes_views_or_sizes_is_reported(log):
    """Release 0.1.0 wrote these fields. Its last line is cut off, as after a kill."""
    common = {
        "reason": None,
        "confidence": 0.9,
        "scores": {},
        "defect_score": 1.0,
        "model": "abc",
        "part_id": None,
    }
    lines = [
        {
            "image": "a.png",
            "verdict": verdict,
            "label": label,
            **common,
            "id": str(index),
            "time": get_timestamp(index),
        }
        | {"findings": [{"label": label, "confidence": 0.9, "box": box}] if box else []}
        for index, (verdict, label, box) in enumerate(
            [
                ("ok", "good", None),
                ("ng", "rust", [0, 0, 10, 10]),
                ("ng", "rust", [150, 70, 160, 80]),
                ("error", None, None),
            ]
        )
    ]
    content = "".join(json.dumps(line) + "\n" for line in lines) + '{"image": "b.png", "verd'
    log.write_text(content)
    report = blemish.report(log)
    assert report.recipes == {None: {"ok": 1, "review": 0, "ng": 2, "error": 1}}
    (defect_map,) = report.defect_maps
    assert (defect_map.size, defect_map.list_cells()) == ((160, 80), [(0, 0, 1), (15, 7, 1)])
    report.save_html(log.with_suffix(".html"))
    assert "At least 160 × 80 px" in log.with_suffix(".html").read_text("utf-8")
    assert log.read_text() == content


def test_report_runs_beside_station(start_station, encode_image, log):
    client = start_station(blemish.serve, log=log)
    with ThreadPoolExecutor(1) as executor:
        responses = [
            executor.submit(client.post, "inspect", content=encode_image(label))
            for label in ["good", "rust"] * 10
        ]
        part_counts = []
        while not responses[-1].done():
            part_counts.append(blemish.report(log).part_count)
            time.sleep(0.01)
    verdicts = Counter(response.result().json()["verdict"] for response in responses)
    assert part_counts == sorted(part_counts)
    assert Counter(blemish.report(log).verdicts) == verdicts == {"ok": 10, "ng": 10}
    assert client.get("health").json()["alarms"] == {}


def test_command_writes_one_printed_page_and_csv_with_names_as_text(log, open_page):
    """Every list is longer than its limit, and every name is long."""
    names = [f"{MARKUP * 3}{index}" for index in range(12)]
    lines = [
        format_line(
            create_result("ng", name, (9, 9, 30, 30))
            if index < 12
            else create_result("error", reason_code=name),
            index,
            get_time(index),
            recipe=name,
            part_id=name,
        )
        for index, name in enumerate(names * 2)
    ]
    log.write_text("".join(lines))
    with open_history(log) as history:
        for index, name in enumerate(names):
            add_decision(history, index, "ok", operator=name)
            history.add_alarm_events([AlarmEvent(get_timestamp(index), f"alarm {index}", "", name)])
    html_path, csv_path = log.with_suffix(".html"), log.with_suffix(".csv")
    process = run_cli("report", log, "-o", html_path, "-o", csv_path)
    assert process.returncode == 0, process.stderr
    assert process.stdout.splitlines()[-1].split() == ["all", "24", "0", "0", "12", "12", "0.0"]

    page = open_page(html_path.as_uri())
    assert [page.inner_text(f"#{name}") for name in ("parts", "ok", "ng", "error")] == ["24", "0", "12", "12"]
    assert page.inner_text("#overruled").count(names[11]) == 4
    assert page.locator("img").count() == 0
    for paper_format in ("A4", "Letter"):
        assert len(re.findall(rb"/Type /Page\b", page.pdf(format=paper_format))) == 1

    sections = read_sections(csv_path)
    assert {row["verdict"]: row["count"] for row in sections["verdict"]} == {
        "ok": "0",
        "review": "0",
        "ng": "12",
        "error": "12",
    }
    assert sections["final_yield"][0]["rate"] == "0.500000"
    assert [(row["name"], row["operator"]) for row in sections["overruled"]] == [
        (f"'{name}",) * 2 for name in names
    ]
    assert [len(sections[name]) for name in ("alarm", "location", "p_chart", "reason")] == [12, 12, 24, 12]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": "yesterday"}, "`start` must be a date or time"),
        ({"end": "9999-12-31"}, "`end` must be a date or time"),
        ({"start": "2026-03-02", "end": "2026-03-02"}, "must be later than"),
        ({"shift": "6-24:30"}, "`shift` must be two times"),
        ({"shift": "6-14", "start": "2026-03-02"}, "either `shift`"),
        ({"date": "2026-03-02"}, "`date` requires"),
    ],
)
def test_invalid_period_is_refused(log, options, message):
    log.touch()
    with pytest.raises(blemish.BlemishError, match=message):
        blemish.report(log, **options)


def test_command_prints_period(berlin_time, log):
    log.touch()
    process = run_cli("report", log, "--shift", "22:00-06:00", "--date", "2027-03-01")
    assert "Period: 2027-03-01 22:00:00+01:00 to 2027-03-02 06:00:00+01:00" in process.stderr


def test_report_replaces_only_an_earlier_report(log):
    write_results(log, [create_result("ok")])
    content = log.read_bytes()
    report = blemish.report(log)
    for save in (report.save_html, report.save_csv):
        for _ in range(2):
            save(log.with_name(save.__name__))
        with pytest.raises(blemish.BlemishError, match="is not a production report"):
            save(log)
    assert log.read_bytes() == content
