"""Projects and browser actions shared by the studio's tests."""

import re

from playwright.sync_api import expect
from support import write_class_directories

import blemish


def create_fast_project(directory, classes=None):
    project = blemish.Project(directory / "project", create=True)
    project.configure(preset="fast")
    if classes:
        project.add(write_class_directories(directory / "in", classes))
    return project


def open_view(page, view_name):
    page.locator("nav").get_by_role("link", name=view_name, exact=True).click()


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def answer_dialog(page, expected_text, answer):
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text(expected_text)
    click_button(dialog, answer)


def expect_toast(page, text):
    expect(page.locator(".toast").filter(has_text=text).last).to_be_visible()


def add_class(page, name):
    page.get_by_label("New class").fill(name)
    page.keyboard.press("Enter")
    expect(page.locator("button.class").last).to_contain_text(name)
    page.keyboard.press("Escape")


def wait_for_model(page, labelled):
    expect(page.locator("header")).to_contain_text(re.compile(f"{labelled} of .*up to date"))


def wait_until(page, predicate):
    for _ in range(600):
        if predicate():
            return
        page.wait_for_timeout(100)
    raise TimeoutError("`predicate` did not become true within 60 s.")


def drag_mouse(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()


def convert_to_screen(page, x, y):
    """Return the page coordinates of an image pixel on the canvas."""
    script = """point => {
        const matrix = document.querySelector(".canvas").getScreenCTM();
        const { x, y } = new DOMPoint(...point).matrixTransform(matrix);
        return [x, y];
    }"""
    return page.evaluate(script, [x, y])


def drag_on_image(page, start, end):
    drag_mouse(page, convert_to_screen(page, *start), convert_to_screen(page, *end))


def click_on_image(page, x, y):
    page.mouse.click(*convert_to_screen(page, x, y))
