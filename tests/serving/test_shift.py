"""A whole shift, with a real station process, Modbus client and browser."""

import shutil
from collections import Counter

import httpx
from playwright.sync_api import expect

import blemish
from tests.harness.plc import Plc
from tests.harness.processes import find_free_port, read_log, run_process, wait_until

BASE, LID = 1, 2
PASSED, REJECTED, FAILED = (1, 1), (0, 2), (0, 4)
OPERATOR = "<b>=Li 王"


def test_whole_shift(recipe_paths, model_variants, capture_image, directory, log, open_page, tmp_path):
    plc = Plc()
    base, lid = recipe_paths
    command = (
        *("watch", base, directory, "--recipe", lid, "--views", 3, "--log", log, "--port", find_free_port()),
        *("--part-pattern", r"(?P<part>\d+)_(?P<view>\d)", "--wait", 1),
        *("--keep", tmp_path / "kept", "--project", tmp_path / "project"),
        *("--modbus", plc.options["modbus"], "--modbus-client", "127.0.0.1", "--modbus-timeout", 15),
    )

    def write_views(part_id, labels):
        for view, label in enumerate(labels, 1):
            (directory / f"{part_id}_{view}.png").write_bytes(capture_image(label))

    def run_part(part_id, recipe, *labels):
        outcome = plc.run_cycle(part_id, lambda: write_views(part_id, labels), recipe)
        assert plc.last_result["recipe"] == recipe
        return outcome

    def get_card(part_id):
        return page.locator("article", has=page.get_by_text(str(part_id), exact=True))

    def get_side_model():
        return httpx.get(f"{station.url}health", timeout=60).json()["recipes"][1]["models"][1]["id"]

    with run_process(*command) as station:
        page = open_page(station.url, unreachable=True)
        page.on("dialog", lambda dialog: dialog.accept())
        assert run_part(101, BASE, "good", "good", "good") == PASSED
        expect(page.locator("main header.ok")).to_contain_text("Part 101 · base")
        assert run_part(102, BASE, "good", "good", "rust") == REJECTED
        assert run_part(103, BASE, "good", "good") == FAILED
        expect(page.locator("main header.error")).to_contain_text("view 3: no image arrived")
        assert run_part(201, LID, "good", "crack", "good") == REJECTED
        get_card(102).get_by_role("button", name="Good").click()
        expect(page.locator("#toasts")).to_have_text("Enter your name first")
        page.get_by_label("Operator name").fill(OPERATOR)
        get_card(102).get_by_role("button", name="Good").click()
        expect(page.locator(".tab").first).to_have_attribute("data-count", "1")
        plc.start_part(202, LID)
        write_views(202, ["good"])
    plc.client.close()
    expect(page.locator("#alarms")).to_contain_text("does not answer")

    with run_process(*command) as station:
        expect(page.locator("main header.error")).to_contain_text("Part 202")
        assert run_part(203, LID, "good", "good", "good") == PASSED
        expect(page.locator(".yield")).to_have_text("33.3%")
        expect(page.locator("[data-recipe=lid] b")).to_have_text("50.0% / 2")
        get_card(201).get_by_role("button", name="Defect").click()
        expect(page.locator("#parts")).to_have_text("Nothing to review")

        first_id = get_side_model()
        shutil.copy(model_variants["lenient"], lid / "b-side.blemish")
        expect(page.locator("#alarms")).to_contain_text("passes 1 of 1 confirmed defects: 201")
        assert run_part(204, LID, "good", "crack", "good") == REJECTED
        shutil.copy(model_variants["original"], lid / "b-side.blemish")
        second_id = wait_until(lambda: (model_id := get_side_model()) != first_id and model_id)
        assert run_part(205, LID, "good", "good", "good") == PASSED
        page.get_by_role("button", name="Roll back").click()
        wait_until(lambda: get_side_model() == first_id)

        page.get_by_role("button", name="中文").click()
        page.get_by_label("搜索工件编号").fill("102")
        get_card(102).locator("img").click()
        expect(page.locator("dialog header")).to_contain_text("不合格")
        expect(page.locator("dialog .decision")).to_contain_text(f"合格 · {OPERATOR}")
        project = blemish.Project(tmp_path / "project")
        for values in (("102", "base", "good"), ("201", "lid", "crack")):
            wait_until(
                lambda values=values: project.photos("part_id = ? AND recipe = ? AND label = ?", values)
            )
        page.close()

    records = read_log(log)
    assert [record["part_id"] for record in records] == [
        "101",
        "102",
        "103",
        "201",
        "202",
        "203",
        "204",
        "205",
    ]
    assert [record["views"][1]["model"] for record in records[-2:]] == [first_id, second_id]
    report = blemish.report(log)
    verdict_counts = Counter(record["verdict"] for record in records)
    assert +Counter(report.verdicts) == verdict_counts == {"ok": 3, "ng": 3, "error": 2}
    for recipe, counts in report.recipes.items():
        assert +Counter(counts) == Counter(
            record["verdict"] for record in records if record["recipe"] == recipe
        )
    assert [(part.part_id, part.decision.operator) for part in report.overruled] == [("102", OPERATOR)]
    assert [alarm.name for alarm in report.alarms] == ["model"]
