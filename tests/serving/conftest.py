import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import count

import cv2
import httpx
import pytest
from support import generate_surfaces

import blemish
from tests.harness.processes import wait_until


@pytest.fixture(scope="session")
def encode_image():
    """Return the encoded bytes of the synthetic part number `index` of a class."""

    @cache
    def encode_surface(label, suffix=".png", index=0):
        return cv2.imencode(suffix, generate_surfaces(label, index + 1, 5)[index][..., ::-1])[1].tobytes()

    return encode_surface


@pytest.fixture(scope="session")
def capture_image():
    """Like `encode_image`, but each call has other bytes, as the photos of a camera do."""
    numbers = count()

    def capture_surface(label):
        pixels = generate_surfaces(label, 1, 5)[0][..., ::-1].copy()
        pixels[0, :16, 0] = pixels[0, :16, 0] & 0xFE | [int(bit) for bit in f"{next(numbers):016b}"]
        return cv2.imencode(".png", pixels)[1].tobytes()

    return capture_surface


@pytest.fixture(scope="session")
def model_variants(get_synthetic_model, tmp_path_factory):
    """Paths of the `fast` model, one with a further defect, and one that passes the first crack image."""
    paths = {"original": get_synthetic_model("fast")}
    additions = {"updated": ("rust", 9), "lenient": ("crack", 5)}
    for name, (kind, seed) in additions.items():
        paths[name] = shutil.copy(paths["original"], tmp_path_factory.mktemp(name) / "parts.blemish")
        label = "good" if name == "lenient" else kind
        blemish.add(paths[name], label, generate_surfaces(kind, 1, seed), force=True)
    return paths


@pytest.fixture
def recipe_paths(model_variants, tmp_path):
    """The recipe `base` is one file. `lid` has a model for each of three views; the second differs."""
    (tmp_path / "lid").mkdir()
    for view, variant in (("a-top", "original"), ("b-side", "updated"), ("c-bottom", "original")):
        shutil.copy(model_variants[variant], tmp_path / "lid" / f"{view}.blemish")
    return [shutil.copy(model_variants["original"], tmp_path / "base.blemish"), tmp_path / "lid"]


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "camera").mkdir()
    return tmp_path / "camera"


@pytest.fixture
def log(tmp_path):
    return tmp_path / "results.jsonl"


@pytest.fixture
def start_station(model_file):
    """Run `serve` or `watch` in a thread until the test ends, and return an HTTP client for it."""

    @contextmanager
    def run(function, *arguments, model=model_file, **options):
        stop = threading.Event()
        urls = []
        with ThreadPoolExecutor() as executor:
            future = executor.submit(
                function, model, *arguments, port=0, stop=stop, started=urls.append, **options
            )
            try:
                wait_until(lambda: urls or (future.done() and future.result()))
                with httpx.Client(base_url=urls[0], timeout=60) as client:
                    yield client
            finally:
                stop.set()
                future.result()

    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(run(*arguments, **options))
