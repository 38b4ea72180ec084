"""Interaction latency of the studio in a real browser, on a small and a large project."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import Page, expect, sync_playwright

import blemish
from benchmarks.datasets import WORK_DIRECTORY, list_steel_images
from benchmarks.measurement import Measurement
from benchmarks.timing import BLEMISH_COMMAND, measure_command
from blemish.io.images import read_image
from tests.harness.processes import run_process

IMAGE_COUNTS = (2_000, 20_000)
LABELLED_FRACTION = 0.05
CROP_SIZE = 96
TRIAL_COUNT = 30
# Runs in the page. Returns the milliseconds from an input event to the first frame that shows its effect.
MEASURE_LATENCY_SCRIPT = """async ([inputType, value]) => {
  const select = (selector) => document.querySelector(selector);
  const previousImage = select(".frame img");
  const start = performance.now();
  if (inputType === "key") {
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key: value, bubbles: true }));
  } else {
    Object.assign(select("#side"), { value }).dispatchEvent(new Event("input"));
  }
  const isRendered = () => inputType === "key"
    ? select(".frame img") !== previousImage && select(".frame img").complete
    : select(".map").dataset.side === value;
  while (!isRendered()) await new Promise(requestAnimationFrame);
  await new Promise(setTimeout);
  return performance.now() - start;
}"""


def run() -> Iterator[Measurement]:
    max_latency = _measure_reference_latency()
    yield Measurement("Inspecting five images with `accurate`", max_latency, " ms")
    medians = {}
    for image_count in IMAGE_COUNTS:
        project_directory = create_project(image_count)
        with (
            sync_playwright() as playwright,
            run_process("studio", project_directory, "--port", 0) as server,
        ):
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(server.url)
            latencies = measure_latencies(page)
        for name, values in latencies.items():
            medians[name, image_count] = float(np.median(values))
            yield Measurement(
                f"{name}, {image_count:,} images",
                medians[name, image_count],
                " ms",
                at_most=max_latency,
                note=f"p90 {np.quantile(values, 0.9):.0f} ms",
            )
        seconds = measure_command(*BLEMISH_COMMAND, "suggest", project_directory).seconds
        yield Measurement(f"`blemish suggest`, whole command, {image_count:,} images", seconds, " s")
    small_count, large_count = IMAGE_COUNTS
    for name in latencies:
        ratio = medians[name, large_count] / medians[name, small_count]
        yield Measurement(f"{name}, large relative to small", ratio, "×", at_most=1.25)


def _measure_reference_latency() -> float:
    """Return the median milliseconds to inspect five images, which scales the target to the machine."""
    inspector = blemish.teach(list_steel_images(range(1, 6)))
    paths = list_steel_images(range(10, 15))["patches"]
    durations = []
    for _ in range(10):
        start = time.perf_counter()
        for path in paths:
            inspector.inspect(path)
        durations.append(1000 * (time.perf_counter() - start))
    return float(np.median(durations))


def create_project(image_count: int) -> Path:
    """Create a project of random crops of `neu-det`, of which `LABELLED_FRACTION` are labelled."""
    rng = np.random.default_rng(0)
    crop_directory = WORK_DIRECTORY / f"crops-{image_count}"
    images = [(label, read_image(path)) for label, paths in list_steel_images().items() for path in paths]
    for number in range(image_count):
        label, pixels = images[rng.integers(len(images))]
        top, left = rng.integers(200 - CROP_SIZE, size=2)
        directory = crop_directory / label if number < LABELLED_FRACTION * image_count else crop_directory
        directory.mkdir(parents=True, exist_ok=True)
        crop = pixels[top : top + CROP_SIZE, left : left + CROP_SIZE]
        Image.fromarray(crop).save(directory / f"{number}.jpg", quality=95)
    project = blemish.Project(WORK_DIRECTORY / f"project-{image_count}", create=True)
    project.configure(preset="fast")
    project.add(crop_directory)
    return project.folder


def measure_latencies(page: Page) -> dict[str, list[float]]:
    """Return milliseconds by interaction. The model refits in the background meanwhile, as in normal use."""
    expect(page.locator("header")).to_contain_text("up to date", timeout=1_800_000)
    page.get_by_role("link", name="Look-alikes").click()
    expect(page.locator(".points circle").first).to_be_attached(timeout=600_000)
    slider_latencies = [
        page.evaluate(MEASURE_LATENCY_SCRIPT, ["slider", str(11 + trial % 20)])
        for trial in range(TRIAL_COUNT)
    ]
    page.get_by_role("link", name="Label", exact=True).click()
    expect(page.locator(".prediction")).to_be_visible()
    key_latencies = []
    for _ in range(TRIAL_COUNT):
        page.wait_for_timeout(500)
        key_latencies.append(page.evaluate(MEASURE_LATENCY_SCRIPT, ["key", "Enter"]))
    return {"Slider to redraw": slider_latencies, "Key to next image": key_latencies}
