"""Regenerate the docs' screenshots from synthetic surfaces: python docs/screenshots.py [OUTPUT_DIRECTORY]

With OUTPUT_DIRECTORY, every view is also written there, at three widths and in both languages.
Text or controls that overlap or are cut off are printed, and give exit status 1.
"""

import io
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import Browser, Page, expect, sync_playwright

import blemish
from blemish.data.synthetic import KINDS, draw_surface
from blemish.project.records import ImageRecord

DOCUMENTED_VIEWS = ("label", "lookAlikes", "trust", "editor", "setup")
VIEWPORTS = ((1366, 768), (1024, 768), (1920, 1080))
LAYOUT_CHECK = (Path(__file__).parents[1] / "tests" / "studio" / "layout_check.js").read_text()


def write_images(directory: Path) -> None:
    """Write 30 images of surface kind, of which 8 are unlabelled. Low-contrast defects act as look-alikes."""
    rng = np.random.default_rng(0)
    for kind in KINDS:
        for number in range(30):
            seed = rng.integers(2**32)
            strength = 1 if kind != "rust" and number % 3 else rng.uniform(0.2, 1)
            good, bad = (draw_surface(surface, np.random.default_rng(seed)) for surface in ("good", kind))
            label = "stain" if kind == "rust" and strength < 0.6 and number % 2 else kind
            if kind == "rust" and number < 8:
                label = "stain"
            target = directory / (label if number < 22 else "")
            target.mkdir(parents=True, exist_ok=True)
            pixels = (good + strength * (bad - good.astype(float))).astype(np.uint8)
            Image.fromarray(pixels).save(target / f"part-{rng.integers(10**5):05}.png")


def capture_studio(page: Page, url: str, image: ImageRecord) -> Iterator[str]:
    """Open each view, and yield its name once it is drawn."""
    ready_selectors = {
        "start": ".import-preview",
        "label": "aside .chart",
        "gallery": ".thumbnail.selected",
        f"editor/{image.id}": ".heat-map",
        "lookAlikes": ".side-by-side",
        "setup": ".roi",
        "trust": ".scores",
        "ship": ".result",
        "history": "tbody tr",
    }
    for route, ready_selector in ready_selectors.items():
        page.goto(f"{url}#{route}")
        match route:
            case "gallery":
                page.locator(".thumbnail").first.click()
            case "lookAlikes":
                page.locator(".cell.mistake rect, .cell.virtual rect").first.click(force=True)
            case "ship":
                page.locator(".column .primary:enabled + button").click()
                page.locator("input[type=file]").set_input_files(image.path)
        expect(page.locator(ready_selector).first).to_be_attached(timeout=120_000)
        page.wait_for_timeout(1000)
        yield route.split("/")[0]


def upload_images(page: Page, url: str) -> None:
    """Leave an import waiting for confirmation, and wait for the model."""
    page.request.put(f"{url}api/uploads/preview1?path=archive.rar", data=b"Rar!")
    rng = np.random.default_rng(2)
    for number, kind in enumerate(("good", "good", "dent")):
        image_file = io.BytesIO()
        Image.fromarray(draw_surface("good", rng)).save(image_file, "PNG")
        page.request.put(f"{url}api/uploads/preview1?path={kind}/{number}.png", data=image_file.getvalue())
    page.request.post(f"{url}api/uploads/preview1")
    page.goto(f"{url}#ship")
    expect(page.locator(".column .primary:enabled")).to_be_visible(timeout=300_000)


@contextmanager
def start_server(*arguments: object) -> Iterator[str]:
    command = [sys.executable, "-m", "blemish", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://\S+", server.stdout.readline())[0]
        finally:
            server.terminate()


def main(browser: Browser, work_directory: Path, output_directory: Path | None) -> int:
    """Return the number of layout problems."""
    write_images(work_directory / "photos")
    project = blemish.Project(work_directory / "brushed-steel", create=True)
    project.configure(preset="fast")
    project.add(work_directory / "photos")
    project.configure(pixel_size=0.1, accept={"stain": "2mm"})
    project.configure(roi_polygons=[[[0.03, 0.03], [0.97, 0.03], [0.97, 0.97], [0.03, 0.97]]])
    blemish.separate(project, rounds=1, algorithm="fixed")
    cases = list(product(("en", "zh"), VIEWPORTS))[: None if output_directory else 1]
    problems = []

    def save_screenshot(name: str, content: bytes, language: str, size: tuple[int, int]) -> None:
        if output_directory:
            (output_directory / f"{name}-{size[0]}-{language}.png").write_bytes(content)
        if name in DOCUMENTED_VIEWS and (language, size) == cases[0]:
            Image.open(io.BytesIO(content)).save(Path(__file__).parent / "pictures" / f"{name}.webp")

    with start_server("studio", project.folder) as url:
        with browser.new_page() as page:
            upload_images(page, url)
        for language, (width, height) in cases:
            with browser.new_page(viewport={"width": width, "height": height}, locale=language) as page:
                for name in capture_studio(page, url, project.photos("label = 'scratch'")[1]):
                    save_screenshot(name, page.screenshot(), language, (width, height))
                    problems += [
                        f"{name}, {width}, {language}: {text}" for text in page.evaluate(LAYOUT_CHECK)
                    ]
    print("\n".join(problems) or "No layout problems.")
    return len(problems)


with sync_playwright() as playwright, tempfile.TemporaryDirectory() as temporary:
    chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    problem_count = main(chromium, Path(temporary), Path(sys.argv[1]) if sys.argv[1:] else None)
sys.exit(problem_count > 0)
