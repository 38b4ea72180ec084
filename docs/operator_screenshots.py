"""Regenerate the picture of the operator's page: python docs/operator_screenshots.py [OUTPUT_DIRECTORY]

With OUTPUT_DIRECTORY, the page and its dialog are also written there, at three sizes and in both languages.
"""

import io
import shutil
import sys
import tempfile
import threading
from itertools import product
from pathlib import Path

import httpx
import numpy as np
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import blemish
from blemish.data.synthetic import KINDS, draw_surface

VIEWPORTS = ((1366, 768), (1024, 768), (768, 1024))
LANGUAGES = ("en-GB", "zh-CN")
RECIPES = ("housing", "lid")
PART_COUNT = 30


def post_parts(url: str) -> None:
    rng = np.random.default_rng(1)
    for number in range(PART_COUNT):
        kinds = ["good"] * 3
        if number % 10 == 9:
            kinds[number // 10] = KINDS[1 + number // 10]
        files = []
        for kind in kinds[: 2 if number == 22 else 3]:
            content = io.BytesIO()
            Image.fromarray(draw_surface(kind, rng)).save(content, "PNG")
            files.append(("image", ("view.png", content.getvalue())))
        form = {"part_id": f"SN{48000 + number}", "recipe": RECIPES[number >= PART_COUNT // 2]}
        httpx.post(f"{url}inspect", files=files, data=form, timeout=60).raise_for_status()


def capture_pages(url: str, output_directory: Path | None) -> None:
    cases = list(product(VIEWPORTS, LANGUAGES))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for (width, height), language in cases if output_directory else cases[:1]:
            page = browser.new_page(viewport={"width": width, "height": height}, locale=language)
            page.goto(url)
            page.locator(".operator").fill("Li Wei")
            page.locator(".operator").blur()
            expect(page.locator("main img")).to_have_count(3, timeout=60_000)
            page.evaluate("Promise.all([...document.images].map((image) => image.decode()))")
            screenshot = Image.open(io.BytesIO(page.screenshot()))
            if ((width, height), language) == cases[0]:
                screenshot.save(Path(__file__).parent / "pictures" / "live.webp")
            if output_directory:
                screenshot.save(output_directory / f"live-{width}-{language}.png")
                page.locator(".tab").last.click()
                page.locator("article .open").first.click()
                page.evaluate("Promise.all([...document.images].map((image) => image.decode()))")
                page.screenshot(path=output_directory / f"dialog-{width}-{language}.png")
            page.close()


def main(work_directory: Path, output_directory: Path | None) -> None:
    rng = np.random.default_rng(0)
    images = {kind: [draw_surface(kind, rng) for _ in range(30 if kind == "good" else 5)] for kind in KINDS}
    inspector = blemish.teach(images, preset="fast")
    models = [work_directory / f"{name}.blemish" for name in RECIPES]
    for model in models:
        inspector.save(model)
    stop = threading.Event()

    def run_clients(url: str) -> None:
        post_parts(url)
        capture_pages(url, output_directory)
        stop.set()

    blemish.serve(
        models, views=3, port=0, log=work_directory / "results.jsonl", stop=stop, started=run_clients
    )


with tempfile.TemporaryDirectory() as temporary:
    main(Path(temporary), Path(sys.argv[1]) if sys.argv[1:] else None)
