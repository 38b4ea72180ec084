"""Trust against the downloaded model, a line that feeds the project, and both languages, in Chromium."""

import json
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect
from studio_fixtures import (
    click_button,
    create_fast_project,
    drag_mouse,
    expect_toast,
    open_view,
    wait_for_model,
    wait_until,
)
from support import generate_surfaces, run_cli, save_image

from blemish.project.importing import import_samples
from blemish.runtime.onnx_backend import ort
from blemish.structures.sample import Sample

RATE_NAMES = ("pass_rate", "review_rate", "reject_rate", "escape_rate")
LAYOUT_CHECK = Path(__file__).with_name("layout_check.js").read_text()


@pytest.fixture
def project(tmp_path):
    """24 good images, and 12 defects that fade into the good surface."""
    surfaces = zip(np.linspace(0.02, 1, 12), generate_surfaces("good", 12, 1, 96), strict=True)
    defects = []
    for strength, pixels in surfaces:
        pixels[40:52, 30:42] = pixels[40:52, 30:42] * (1 - strength**2)
        defects.append(pixels)
    return create_fast_project(tmp_path, {"good": generate_surfaces("good", 24, 0, 96), "spot": defects})


def read_rates(page):
    """Return the value, interval and counts that Trust shows for each rate."""
    return [page.locator(f".metrics:not(.stale) [data-name={name}]").inner_text() for name in RATE_NAMES]


def assert_rates_match(texts, rates):
    for text, name in zip(texts, RATE_NAMES, strict=True):
        value, low, high, count, total = (
            rates[name][key] for key in ("value", "low", "high", "count", "total")
        )
        for expected in (f"\n{value:.1%}\n", f"{low:.1%} to {high:.1%}", f"\n{count} of {total} "):
            assert expected in text


def drag_threshold(page, name, distance):
    handle = page.locator(f".threshold.{name} circle").bounding_box()
    x, y = handle["x"] + handle["width"] / 2, handle["y"] + handle["height"] / 2
    drag_mouse(page, (x, y), (x + distance, y))
    expect(page.locator(".basis")).to_contain_text("Preview")


def download_model(page, path):
    open_view(page, "Try and ship")
    with page.expect_download() as download:
        click_button(page, "Download the model")
    download.value.save_as(path)
    return path


def test_rates_match_preview_and_evaluate(studio, open_page, project, tmp_path):
    page = open_page(studio(project.folder)[1])
    wait_for_model(page, 36)

    def preview_and_apply(expected_basis):
        open_view(page, "Trust")
        expect(page.locator(".basis")).to_contain_text(expected_basis)
        initial = read_rates(page)
        drag_threshold(page, "reject", -60)
        drag_threshold(page, "accept", -40)
        previewed = read_rates(page)
        click_button(page, "Apply thresholds")
        expect(page.locator(".basis")).to_contain_text(expected_basis)
        assert read_rates(page) == previewed != initial
        return previewed

    shown = preview_and_apply("estimated by cross-validation")
    expect(page.locator(".threshold-panel .chart")).to_have_count(2)  # the scores and the self-test
    expect(page.locator(".card:has-text('that limit the thresholds') .thumbnail")).to_have_count(8)
    info = json.loads(run_cli("info", download_model(page, tmp_path / "all.blemish"), "--json").stdout)
    assert_rates_match(shown, info["rates"])
    assert [info["lines"]["ok"], info["lines"]["ng"]] == project.get_settings()["thresholds"]

    click_button(page, "Undo")
    expect_toast(page, "Undone: change of the thresholds")
    assert (project.get_settings(), project.classes()) == ({"preset": "fast"}, {"good": 24, "spot": 12})
    open_view(page, "Trust")
    click_button(page, "Hold out a quarter to test")
    shown = preview_and_apply("tested on the held-out images")
    model = download_model(page, tmp_path / "tested.blemish")
    evaluation = json.loads(run_cli("evaluate", model, project.folder, "--json").stdout)
    assert evaluation["images"] == 9
    assert_rates_match(shown, evaluation["detection"]["rates"])
    version_rates = page.locator(".version:has(.good-mark) .figures b").all_inner_texts()[1:]
    assert version_rates == [f"{evaluation['detection']['rates'][name]['value']:.1%}" for name in RATE_NAMES]
    with page.expect_download(timeout=120_000) as download:
        click_button(page, "Export ONNX")
    outputs = ort.InferenceSession(download.value.path().read_bytes()).get_outputs()
    assert (download.value.suggested_filename, outputs[0].name) == ("project-2.onnx", "passed")


def test_line_images_disturb_no_view(studio, open_page, project, tmp_path):
    url = studio(project.folder)[1]
    page = open_page(url)
    wait_for_model(page, 36)
    line_images = iter(generate_surfaces("good", 6, 5, 96))

    def import_line_image():
        count = project.count_images() + 1
        path = save_image(next(line_images), tmp_path / f"{count}.png")
        updates = page.request.get(f"{url}api/state").json()["updates"]
        import_samples(project, [Sample(path, path.name, "")], "the line", undoable=False)
        expect(page.locator("header")).to_contain_text(f"of {count} images")

        def is_processed():
            state = page.request.get(f"{url}api/state").json()
            assert (state["current"], state["job"]) == (True, None)
            return state["updates"] > updates

        wait_until(page, is_processed)
        page.wait_for_timeout(700)  # one polling interval

    open_view(page, "Trust")
    drag_threshold(page, "reject", -60)
    dragged = page.locator(".threshold.reject").get_attribute("aria-valuenow")
    import_line_image()
    expect(page.locator(".threshold.reject")).to_have_attribute("aria-valuenow", dragged)
    expect(page.get_by_role("button", name="Apply thresholds")).to_be_enabled()

    open_view(page, "Look-alikes")
    page.locator(".cell rect").first.click(force=True)
    import_line_image()
    expect(page.locator(".cell.selected")).to_have_count(1)

    open_view(page, "Try and ship")
    import_line_image()
    assert page.get_by_role("button", name="Download the model").is_enabled()

    open_view(page, "Gallery")
    page.locator(".thumbnail").first.click()
    import_line_image()
    expect(page.locator(".thumbnail.selected:focus")).to_have_count(1)
    with project.begin_changes() as changes:
        changes.update_image({"id": 38, "part_id": None}, part_id="SN-0042")
        changes.record_baseline()
    page.get_by_label("Search names and part ids").fill("sn-0042")
    expect(page.locator(".thumbnail")).to_have_count(1)
    expect(page.locator(".thumbnail")).to_have_attribute("title", "38.png")


def test_views_fit_and_speak_both_languages(studio, open_page, project):
    project.set_virtual(dict.fromkeys(range(22, 28), "similar"))
    project.label([1], None)
    url = studio(project.folder)[1]
    page = open_page(url, refuses=True)
    wait_for_model(page, 35)
    page.request.post(f"{url}api/versions")
    ready_selectors = {
        "start": ".steps li",
        "label": ".prediction",
        "gallery": ".thumbnail",
        "editor/36": ".verdict",
        "lookAlikes": "tbody button",
        "setup": ".tolerances input",
        "trust": ".scores",
        "ship": ".version",
        "history": "tbody tr",
    }
    for language in ("en", "zh"):
        page.evaluate("code => (localStorage.language = code)", language)
        page.reload()
        for route, selector in ready_selectors.items():
            page.goto(f"{url}#{route}")
            expect(page.locator(selector).first).to_be_attached()
            for width, height in ((1024, 768), (1366, 768), (1920, 1080)):
                page.set_viewport_size({"width": width, "height": height})
                assert page.evaluate(LAYOUT_CHECK) == [], (language, route, width)
    page.evaluate("document.querySelector('header > button:last-child').style.marginLeft = '-40px'")
    assert any("overlaps" in problem for problem in page.evaluate(LAYOUT_CHECK))

    click_button(page, "撤销")
    expect_toast(page, "已撤销：移除标签")
    page.goto(f"{url}#gallery")
    page.get_by_label("新类别").fill("SPOT")
    page.keyboard.press("Enter")
    expect_toast(page, "类别 'spot' 已存在。")
    translations = {
        "page 2: accepted: spot of 1.5 mm (at most 1.8, limit 5); 2 more": (
            "第 2 页：在容差内：spot 1.5 mm（至多 1.8，限值 5）；另有 2 处"
        ),
        "unsure: dent or spot": "不确定：dent 或 spot",
        "t.csv, line 3: a.png has no label. Give it one, or delete the row.": (
            "t.csv 第 3 行：a.png 没有标签。请填写标签或删除该行。"
        ),
        "Nothing was taught. Fix or remove these images:\n  a.png: the file is empty\n  and 3 more": (
            "未能学习。请修正或删除以下图像：\n  a.png：文件为空\n  另有 3 项"
        ),
    }
    script = "async texts => texts.map((await import('./messages.js')).translateError)"
    assert page.evaluate(script, list(translations)) == list(translations.values())
