"""The history, imports, the editor and the setup view, in Chromium."""

import shutil

import cv2
import pytest
from playwright.sync_api import expect
from project_fixtures import get_labels, make_noise
from studio_fixtures import (
    answer_dialog,
    click_button,
    click_on_image,
    convert_to_screen,
    create_fast_project,
    drag_mouse,
    drag_on_image,
    expect_toast,
    open_view,
    wait_for_model,
    wait_until,
)
from support import generate_surfaces, write_class_directories

import blemish
from blemish.data.masks import read_mask


def test_history_removal_and_refused_edits(studio, open_page, tmp_path):
    project = create_fast_project(
        tmp_path, {kind: generate_surfaces(kind, 3, 0, 64) for kind in ("good", "rust")}
    )
    project.set_boxes(4, [("rust", (5, 5, 30, 30))])
    page = open_page(studio(project.folder)[1], refuses=True)
    open_view(page, "Gallery")
    thumbnails = page.locator(".thumbnail")
    expect(page.locator(".class:has(.good-mark)")).to_contain_text("good")

    thumbnails.first.click()
    page.get_by_label("New class").fill("dent")
    page.keyboard.type("\n2z\n")  # these would label the selection and undo, if they were shortcuts
    expect(page.locator("button.class")).to_have_count(4)
    assert project.classes() == {"good": 3, "rust": 3, "dent": 0, "2z": 0}
    page.keyboard.type("DENT\n")
    expect_toast(page, "The class 'dent' already exists.")
    expect(page.get_by_label("New class")).to_have_value("DENT")

    click_button(page, "Undo")
    expect_toast(page, "Undone: new class “2z”")
    page.keyboard.press("Enter")
    click_button(page, "Redo")
    expect_toast(page, "Redone: new class “2z”")
    assert not any(step.undone for step in project.history())
    page.get_by_role("button", name="Rename").last.click()
    click_button(page, "Delete")
    answer_dialog(page, "empty class “2z”", "Delete")
    expect(page.locator("button.class")).to_have_count(3)

    click_button(page, "Clear")
    thumbnails.nth(3).click()
    click_button(page, "Remove labels")
    answer_dialog(page, "also removes boxes", "Cancel")
    expect(page.locator(".thumbnail.selected")).to_have_count(1)
    assert project.get_image(4).boxes

    wait_for_model(page, 6)
    page.request.post(f"{page.url.partition('#')[0]}api/versions")
    path = project.get_image(4).path
    click_button(page, "Delete images")
    answer_dialog(page, "deleted under Try and ship: 1.", "Delete permanently")
    expect(thumbnails).to_have_count(5)
    assert not path.exists()
    click_button(page, "Undo")
    expect_toast(page, "cannot be undone")

    open_view(page, "History")
    rows = page.locator("tbody tr")
    expect(rows.first).to_contain_text("deletion of images")
    click_button(rows.filter(has_text="import of in"), "Undo this step")
    expect(rows.filter(has_text="import of in")).to_contain_text("Undone")
    click_button(page, "Delete their files")
    answer_dialog(page, "these images (5)", "Delete permanently")
    wait_until(page, lambda: not list(project.folder.glob("images/*/*")))


def test_import_is_previewed_and_keeps_corrections(studio, open_page, tmp_path):
    project = create_fast_project(tmp_path)
    archives = [
        shutil.make_archive(tmp_path / day, "zip", write_class_directories(tmp_path / day, classes))
        for day, classes in (
            ("monday", {"good": [make_noise(0)], "dent": [make_noise(1)]}),
            ("tuesday", {"dent": [make_noise(2)], "rust": [make_noise(3)]}),
        )
    ]
    (tmp_path / "old.rar").write_bytes(b"Rar!\x1a\x07\x00")
    page = open_page(studio(project.folder)[1])
    preview = page.locator(".import-preview")

    page.get_by_label("Choose files").set_input_files(tmp_path / "old.rar")
    expect(preview).to_contain_text("nothing to import")
    expect(preview).to_contain_text("old.rar: an archive that cannot be opened here")
    click_button(preview, "Cancel")
    expect(preview).to_have_count(0)

    page.get_by_label("Choose files").set_input_files(archives)
    expect(preview.locator("tbody tr")).to_have_text(["dent2New class", "good1New class", "rust1New class"])
    assert project.count_images() == 0
    click_button(page, "Import")
    expect(page.get_by_text("New images: 4")).to_be_visible()

    project.label([1], "rust")
    corrected_labels = get_labels(project)
    page.get_by_label("Choose a folder").set_input_files(tmp_path / "monday" / "dent")
    expect(preview).to_contain_text("keep your correction: 1")
    click_button(page, "Import")
    expect(page.get_by_text("New images: 0")).to_be_visible()
    assert get_labels(project) == corrected_labels


def test_editor_and_setup_reach_the_model(studio, open_page, tmp_path):
    spots = [
        cv2.circle(image, (60, 50), 12, (20, 20, 20), -1) for image in generate_surfaces("good", 3, 1, 128)
    ]
    project = create_fast_project(tmp_path, {"good": generate_surfaces("good", 5, 0, 128), "spot": spots})
    project.add_class("crack")
    url = studio(project.folder)[1]
    page = open_page(url, refuses=True, unreachable=True)
    image_label = page.locator(".image-label")

    page.goto(f"{url}#editor/1")
    expect(image_label).to_have_text("good")
    x, y = convert_to_screen(page, 20, 20)
    drag_mouse(page, (x, y), (x + 3, y + 3))
    drag_on_image(page, (10, 10), (90, 90))
    page.keyboard.press("3")
    drag_on_image(page, (30, 30), (50, 50))
    wait_until(page, lambda: [box.label for box in project.get_image(1).boxes] == ["spot", "crack"])
    for point in ((40, 40), (20, 20)):
        click_on_image(page, *point)
        page.keyboard.press("Delete")
    wait_until(page, lambda: not project.get_image(1).boxes)
    expect(image_label).to_have_text("good")

    page.route("**/boxes", lambda route: route.abort())
    drag_on_image(page, (10, 10), (90, 90))
    expect_toast(page, "nothing more is saved")
    expect(page.locator(".box")).to_have_count(0)
    page.unroute("**/boxes")

    def measure_mask_area():
        return sum(read_mask(path).sum() for path in project.get_image(6).masks)

    page.goto(f"{url}#editor/6")
    expect(image_label).to_have_text("spot")
    click_button(page, "One click")
    click_on_image(page, 60, 50)
    wait_until(page, measure_mask_area)
    assert measure_mask_area() == pytest.approx(3.14 * 12**2, rel=0.3)
    for tool, start, end in (("Brush", (60, 50), (60, 100)), ("Eraser", (40, 90), (80, 90))):
        area = measure_mask_area()
        click_button(page, tool)
        drag_on_image(page, start, end)
        wait_until(page, lambda area=area: measure_mask_area() != area)
        assert (measure_mask_area() > area, len(project.get_image(6).boxes)) == (tool == "Brush", 1)

    open_view(page, "Setup")
    expect(page.locator(".canvas image")).to_be_attached()
    page.get_by_label("Unit for spot").select_option("mm")
    page.get_by_label("Limit for spot").fill("5")
    page.keyboard.press("Tab")
    expect_toast(page, "The tolerance of 'spot' is 5 mm, which needs a pixel size.")
    expect(page.get_by_label("Limit for spot")).to_have_value("")
    drag_on_image(page, (16, 8), (112, 120))
    click_button(page, "Ruler")
    drag_on_image(page, (14, 64), (114, 64))
    page.keyboard.type("20\n")
    expect(page.get_by_label("Unit for spot")).to_have_value("mm")
    page.get_by_label("Limit for spot").fill("5")
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Undo")).to_have_attribute(
        "title", "Undo: change of the tolerances (Z)"
    )

    open_view(page, "Try and ship")
    with page.expect_download(timeout=60_000) as download:
        page.get_by_role("button", name="Download the model").click(timeout=60_000)
    inspector = blemish.load(download.value.path())
    info = inspector.info()
    assert (info.pixel_size, info.accept) == (pytest.approx(0.2, rel=0.01), {"spot": "5mm"})
    assert inspector.model.extractor.preprocessor.roi.mean() == pytest.approx(96 * 112 / 128**2, rel=0.02)
    expect(page.locator(".version:has(.good-mark) code")).to_have_text(inspector.id)
