import os
import shutil

import pytest
from filelock import FileLock
from hypothesis import settings
from playwright.sync_api import expect, sync_playwright
from support import DEFECT_CLASSES, generate_surfaces, list_steel_images, write_class_directories

import blemish

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
expect.set_options(timeout=60_000)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Reverse the file order: the long training tests start first, so the xdist workers finish together."""
    items.sort(key=lambda item: str(item.path), reverse=True)


@pytest.fixture(scope="session", autouse=True)
def session_directory(tmp_path_factory):
    """A temporary directory shared by all xdist workers. It holds the backbone cache, initially empty."""
    base = tmp_path_factory.getbasetemp()
    directory = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ["BLEMISH_CACHE"] = str(directory / "cache")
    return directory


@pytest.fixture(scope="session")
def steel_model(tmp_path_factory):
    """The path of a `fast` model with five images of each NEU-DET class and no good class."""
    path = tmp_path_factory.mktemp("steel") / "steel.blemish"
    blemish.teach(list_steel_images(range(1, 300, 60)), preset="fast").save(path)
    return path


@pytest.fixture(scope="session")
def synthetic_dataset(tmp_path_factory):
    """Class directories with 24 good images and 5 images of each of the four defect classes."""
    defects = {label: generate_surfaces(label, 5, 0) for label in DEFECT_CLASSES}
    images_by_label = {"good": generate_surfaces("good", 24, 0), **defects}
    return write_class_directories(tmp_path_factory.mktemp("parts"), images_by_label)


@pytest.fixture(scope="session")
def get_synthetic_model(synthetic_dataset, session_directory):
    """A function from a preset to the path of its model of `synthetic_dataset`, taught once per run."""

    def get_model_path(preset):
        path = session_directory / f"{preset}.blemish"
        with FileLock(session_directory / f"{preset}.lock"):
            if not path.exists():
                blemish.teach(synthetic_dataset, preset=preset).save(path)
        return path

    return get_model_path


@pytest.fixture(scope="session", params=["accurate", "fast"])
def inspector(request, get_synthetic_model):
    """The model of `synthetic_dataset` for each preset. Tests share it and must not modify it."""
    return blemish.load(get_synthetic_model(request.param))


@pytest.fixture
def model_file(get_synthetic_model, tmp_path):
    """A private copy of the `fast` model of `synthetic_dataset`, which the test may modify."""
    return shutil.copy(get_synthetic_model("fast"), tmp_path / "parts.blemish")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_page(browser):
    """A function that opens a URL. The test fails if the page logs an error or requests another origin."""
    context = browser.new_context(viewport={"width": 1366, "height": 768}, locale="en-GB")
    errors = []

    def open_url(url, unreachable=False, refuses=False):
        """With `unreachable`, network errors are expected, because the test stops the server.

        With `refuses`, responses of status 400 are expected.
        """

        def check_console_message(message):
            is_expected = (unreachable and "net::" in message.text) or (
                refuses and "status of 400" in message.text
            )
            if message.type == "error" and not is_expected:
                errors.append(message.text)

        def check_request(request):
            if not request.url.startswith((url, "data:", "blob:")):
                errors.append(request.url)

        page = context.new_page()
        page.on("pageerror", errors.append)
        page.on("console", check_console_message)
        page.on("request", check_request)
        page.goto(url)
        return page

    yield open_url
    context.close()
    assert not errors
