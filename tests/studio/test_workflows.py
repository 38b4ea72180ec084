"""End-to-end workflows in Chromium."""

import json
import shutil

import numpy as np
from playwright.sync_api import expect
from studio_fixtures import (
    add_class,
    answer_dialog,
    click_button,
    click_on_image,
    create_fast_project,
    drag_on_image,
    expect_toast,
    open_view,
    wait_for_model,
)
from support import (
    STEEL_CLASSES,
    generate_ambiguous_classes,
    generate_surfaces,
    list_steel_images,
    run_cli,
    save_image,
    write_class_directories,
)

import blemish
from blemish.structures.box_ops import compute_iou


def test_labelled_steel_model_matches_cli(studio, open_page, tmp_path):
    (tmp_path / "photos").mkdir()
    for files in list_steel_images(range(1, 300, 20)).values():
        for file in files:
            shutil.copy(file, tmp_path / "photos")
    page = open_page(studio(tmp_path / "new")[1])
    expect(page).to_have_title("Blemish")
    page.locator(".settings select").last.select_option("fast")
    page.get_by_label("Choose files").set_input_files(
        shutil.make_archive(tmp_path / "steel", "zip", tmp_path, "photos")
    )
    click_button(page, "Import")
    expect(page.get_by_text("New images: 90")).to_be_visible()

    open_view(page, "Label")
    for name in STEEL_CLASSES:
        add_class(page, name)
    for count in range(1, 37):
        name = page.locator(".actions .name").inner_text()
        page.keyboard.press(str(STEEL_CLASSES.index(name.rpartition("_")[0]) + 1))
        expect(page.locator(".actions .name")).not_to_have_text(name)
        if count == 20:
            wait_for_model(page, 20)
    page.keyboard.press("z")
    expect(page.locator(".actions .name")).to_have_text(name)
    predicted_label = page.locator(".prediction .chip").inner_text().split()[0]
    page.keyboard.press("Enter")
    wait_for_model(page, 36)
    assert blemish.Project(tmp_path / "new").get_image(name).label == predicted_label
    expect(page.locator("aside .chart")).to_be_visible()

    open_view(page, "Try and ship")
    with page.expect_download() as download:
        click_button(page, "Download the model")
    download.value.save_as(tmp_path / "steel.blemish")
    test_files = [files[0] for files in list_steel_images([150]).values()]
    results = [
        json.loads(line)
        for line in run_cli("inspect", tmp_path / "steel.blemish", *test_files, "--json").stdout.splitlines()
    ]
    assert sum(result["label"] == name for result, name in zip(results, STEEL_CLASSES, strict=True)) >= 5
    for file, result in zip(test_files, results, strict=True):
        page.get_by_label("Choose a photo").set_input_files(file)
        expect(page.locator(f".verdict:has(.{result['verdict']}) .chip")).to_have_text(
            f"{result['label']}{result['confidence']:.0%}"
        )
    expect(page.locator(".inspections .thumbnail")).to_have_count(6)


def read_accuracies(page):
    """Return the class accuracy that each view shows, starting in Look-alikes."""
    accuracies = [page.locator("tbody .accuracy").last.inner_text()]
    open_view(page, "Trust")
    accuracies.append(page.locator("[data-name=accuracy] b").inner_text())
    open_view(page, "Label")
    accuracies.append(page.locator(".accuracy b").inner_text())
    open_view(page, "Try and ship")
    click_button(page, "Keep as a version")
    accuracies.append(page.locator(".version:has(.good-mark) .figures b").first.inner_text())
    open_view(page, "Look-alikes")
    return accuracies


def test_separation_rounds_and_rollback(studio, open_page, tmp_path):
    project = create_fast_project(tmp_path, generate_ambiguous_classes(24, 0))
    project.configure(review_budget=0.4)
    page = open_page(studio(project.folder)[1], refuses=True)
    wait_for_model(page, 72)
    open_view(page, "Look-alikes")
    rounds = page.locator("tbody tr")
    selected_cells = page.locator(".cell.selected")
    page.locator(".count.mistake").first.click()
    expect(page.locator(".class-filter .chip")).to_have_count(2)
    page.locator("#side").fill("16")
    expect(page.locator(".map")).to_have_attribute("data-side", "16")

    page.locator("#side").press("Shift+Tab")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Space")
    expect(page.locator(".cell.selected:focus")).to_have_count(1)
    page.keyboard.press("Enter")
    expect(selected_cells).to_have_count(0)

    page.locator(".cell.mistake rect").first.click(force=True)
    page.locator(".side-by-side a").first.click()
    click_button(page, "← Back")
    expect(selected_cells).to_have_count(1)
    page.get_by_label("Virtual label").fill("GLUE")
    click_button(page, "Assign")
    expect_toast(page, "'glue' is a real class")
    page.get_by_label("Virtual label").fill("<b>sticky</b>")
    click_button(page, "Assign")
    expect(page.locator(".cell.virtual")).to_have_count(1)
    virtual_names = page.locator(".virtual-list .name")
    manual_entry = page.locator(".virtual-list").inner_text()
    click_button(page, "Propose")
    expect(page.locator(".virtual-list")).not_to_have_text(manual_entry, use_inner_text=True)
    assert virtual_names.first.inner_text().startswith("◆ <b>sticky</b>")
    click_button(page, "Undo")
    expect(page.locator(".virtual-list")).to_have_text(manual_entry, use_inner_text=True)
    click_button(page, "Confirm and retrain")
    expect(rounds).to_have_count(2)
    first_round_labels = [record.virtual for record in project.photos()]
    assert set(first_round_labels) == {None, "<b>sticky</b>"}
    expect(page.locator(".matrix th").nth(4)).to_have_attribute("title", "<b>sticky</b>")

    click_button(page, "All classes")
    mistake_count = sum(map(int, page.locator(".count.mistake").all_inner_texts()))
    assert 0 < mistake_count == int(rounds.last.locator("td").nth(3).inner_text())
    expect(page.get_by_text(f"Mistakes: {mistake_count}", exact=True)).to_have_count(2)  # map and detail

    click_button(page, "Propose")
    click_button(page, "Confirm and retrain")
    expect(rounds).to_have_count(3)
    second_round_labels = [record.virtual for record in project.photos()]
    assert all(new == old for old, new in zip(first_round_labels, second_round_labels, strict=True) if old)
    precisions = [float(text.strip("%")) for text in rounds.locator("b").all_inner_texts()]
    assert precisions[2] > precisions[0]
    initial_accuracy = rounds.first.locator(".accuracy").inner_text()
    (accuracy,) = set(read_accuracies(page))
    assert accuracy != initial_accuracy

    click_button(rounds.nth(1), "Roll back")
    answer_dialog(page, "also rolls back the later rounds (1)", "Roll back all")
    expect(rounds).to_have_count(1)
    click_button(page, "Undo")
    expect(rounds).to_have_count(3)
    assert [record.virtual for record in project.photos()] == second_round_labels
    click_button(rounds.nth(2), "Roll back")
    expect(rounds).to_have_count(2)
    assert [record.virtual for record in project.photos()] == first_round_labels
    assert project.classes() == {"crack": 24, "dirt": 24, "glue": 24}


def test_box_editing_and_detector_training(studio, open_page, tmp_path):
    good_images = generate_surfaces("good", 22, 0, 160)
    expected_boxes = []
    for number, image in enumerate(good_images[14:]):
        x = 20 + 12 * number
        y = 110 - 11 * number
        expected_boxes.append((x, y, x + 24, y + 24))
        image[y : y + 24, x : x + 24] = (150, 60, 20)
    project = create_fast_project(tmp_path, {"good": good_images[:14]})
    project.add(write_class_directories(tmp_path / "new", {"x": good_images[14:]}), labelled=False)
    url = studio(project.folder)[1]
    page = open_page(url)

    def open_image(number):
        page.goto(f"{url}#editor/{15 + number}")
        expect(page.locator(".tools .name")).to_contain_text(f"x/{number}.png")

    for number, (x0, y0, x1, y1) in enumerate(expected_boxes[:6]):
        open_image(number)
        if number == 0:
            add_class(page, "stain")
            page.keyboard.press("2")
            page.get_by_label("Zoom out").click()
        drag_on_image(page, (x0 + 5, y0), (x1 + 5, y1))
        click_on_image(page, x0 + 15, y0 + 9)
        drag_on_image(page, (x0 + 15, y0 + 9), (x0 + 10, y0 + 9))
        expect(page.locator(".image-label")).to_contain_text("stain")
    wait_for_model(page, 20)
    open_image(6)
    expect(page.locator(".heat-map")).to_be_visible()
    page.locator(".proposal").click()
    wait_for_model(page, 21)
    drawn = np.array([record.boxes[0].box for record in project.photos("boxes NOT NULL")])
    assert (compute_iou(drawn, np.array(expected_boxes[:7])).diagonal() > [*[0.9] * 6, 0.5]).all()

    assert len(project.photos("masks NOT NULL")) == 1  # the accepted outline

    open_view(page, "Try and ship")
    page.get_by_role("spinbutton").fill("0.3")
    click_button(page, "Train")
    page.get_by_role("checkbox").check(timeout=120_000)
    page.get_by_label("Choose a photo").set_input_files(tmp_path / "new" / "x" / "7.png")
    expect(page.locator(".verdict .ng")).to_have_count(2)
    assert project.inspector(1).info().detector.outlook.boxes == 7


def test_labels_survive_two_tabs_and_server_kill(studio, open_page, tmp_path):
    name = '<img src=x onerror="alert(1)">'
    project = create_fast_project(tmp_path)
    for number, image in enumerate(generate_surfaces("good", 5, 0, 64)):
        save_image(image, tmp_path / "photos" / f"{number} <i>.png")
    process, url = studio(project.folder)
    first_tab = open_page(url, unreachable=True)
    first_tab.get_by_label("Choose a folder").set_input_files(tmp_path / "photos")
    click_button(first_tab, "Import")
    second_tab = open_page(url, unreachable=True)
    open_view(first_tab, "Gallery")
    open_view(second_tab, "Gallery")
    add_class(first_tab, name)
    add_class(second_tab, "b")
    first_tab.locator(".thumbnail").first.click()
    first_tab.locator(".thumbnail").nth(1).click(modifiers=["Shift"])
    first_tab.keyboard.press("1")
    second_tab.locator(".thumbnail").nth(3).click()
    second_tab.keyboard.press("2")
    expect(first_tab.locator("figcaption .chip")).to_have_text([name, name, "b"])
    process.kill()
    process.wait()
    expect(first_tab.get_by_role("alert")).to_contain_text("does not answer")
    studio(project.folder, port=url.split(":")[2].strip("/"))

    second_tab.reload()
    second_tab.get_by_role("button", name="Rename").first.click()
    second_tab.keyboard.type("B\n")
    answer_dialog(second_tab, "The class “b” already exists", "Merge")
    expect(second_tab.locator("figcaption .chip")).to_have_text(["b"] * 3)
    second_tab.get_by_label("Show").select_option("unlabelled")
    expect(second_tab.locator(".thumbnail")).to_have_count(2)
    second_tab.get_by_label("Language").select_option("zh")
    expect(second_tab.locator("nav")).to_contain_text("图库")


def test_undo_reverts_skip_and_import(studio, open_page, tmp_path):
    project = create_fast_project(tmp_path, {"good": generate_surfaces("good", 2, 0, 64)})
    project.add(
        write_class_directories(tmp_path / "new", {"x": generate_surfaces("rust", 2, 0, 64)}), labelled=False
    )
    page = open_page(studio(project.folder)[1])
    image_name = page.locator(".actions .name")
    skipped_name = image_name.inner_text()
    page.keyboard.press("s")
    expect(image_name).not_to_have_text(skipped_name)
    page.keyboard.press("z")
    expect(image_name).to_have_text(skipped_name)
    page.keyboard.press("z")
    expect(page.get_by_text("Undone: import of new. Images affected: 2")).to_be_visible()
    expect(page.get_by_text("Nothing is left to label")).to_be_visible()
    assert project.classes() == {"good": 2}
    page.keyboard.press("z")
    expect(page.get_by_text("This project has no images yet")).to_be_visible()
    project.redo()
    wait_for_model(page, 2)
