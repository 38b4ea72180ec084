"""Trust says what its figures do and do not cover, in Chromium."""

import re

from drawn_products import draw_circuit
from playwright.sync_api import expect
from studio_fixtures import click_button, create_fast_project, open_view, wait_for_model
from support import generate_surfaces

from blemish.cli.model_summary import print_model_summary


def test_golden_image_model_shows_no_cross_validated_rates(studio, open_page, tmp_path):
    images = {"good": [draw_circuit(0).pixels], "open": [draw_circuit(10, "open").pixels]}
    project = create_fast_project(tmp_path, images)
    url = studio(project.folder, "--device", "onnxruntime")[1]
    page = open_page(url)
    wait_for_model(page, 2)
    open_view(page, "Trust")
    expect(page.locator(".basis")).to_contain_text("escape rates are unknown")
    expect(page.locator(".threshold-panel")).to_contain_text("the comparison with the good images decides")
    expect(page.locator(".metric[data-name$=_rate], .scores")).to_have_count(0)
    summary = page.request.post(f"{url}api/versions").json()["summary"]
    assert (summary["rates"], summary["escape_bound"]) == (None, None)
    assert project.inspector(1).inspect(draw_circuit(6).pixels).verdict == "ok"


def test_trust_explains_rates_while_model_changes(studio, open_page, tmp_path, capsys):
    rust_images = generate_surfaces("rust", 6, 0, 96)
    images = {"good": generate_surfaces("good", 10, 3, 96), "rust": rust_images[:4], "stain": rust_images[4:]}
    project = create_fast_project(tmp_path, images)
    project.configure(thresholds=[50, 50])
    url = studio(project.folder)[1]
    page = open_page(url)
    page.goto(f"{url}#editor/1")
    expect(page.locator("aside")).to_contain_text("The model is learning")
    wait_for_model(page, 16)

    # No score reaches the thresholds, so the other checks stop every good image that does not pass.
    validation = page.request.get(f"{url}api/trust").json()
    stopped_count = 10 - validation["detection"]["rates"]["pass_rate"]["count"]
    open_view(page, "Trust")
    expect(page.locator(".legend").first).to_contain_text(f"stopped at any threshold: {stopped_count}")
    expect(page.locator("rect.stopped-bar").first).to_be_visible()

    page.request.post(f"{url}api/versions")
    print_model_summary(project.get_model_path(1), project.inspector(1).info())
    assert re.search(r"ng above 50\.00, set by hand\.\n(?!.*extrapolated)", capsys.readouterr().out)

    page.get_by_role("slider", name="Accept threshold").press("ArrowLeft")
    click_button(page, "Apply thresholds")
    expect(page.locator(".basis")).to_contain_text("the saved thresholds")
    expect(page.get_by_role("button", name="Discard")).to_be_disabled()

    project.rename_class("stain", "rust")
    mistakes = page.request.get(f"{url}api/trust").json()["mistakes"]
    assert mistakes
    assert all(mistake["label"] != mistake["predicted_label"] for mistake in mistakes)
