"""Public data sets, synthetic images and a CLI runner, shared by all tests."""

import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import blemish
from blemish.data.synthetic import KINDS, draw_surface

DATA_DIRECTORY = Path(os.environ.get("BLEMISH_DATA") or Path(__file__).parents[2] / "shared" / "data")
STEEL_CLASSES = ("crazing", "inclusion", "patches", "pitted_surface", "rolled-in_scale", "scratches")
DEFECT_CLASSES = KINDS[1:]

# Values for the `before` argument of `run_cli`.
BLOCK_TORCH_IMPORTS = """
import sys
class ImportBlocker:
    def find_spec(name, path, target=None):
        if name in ("torch", "timm", "huggingface_hub"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, ImportBlocker)
"""
BLOCK_NETWORK_ACCESS = """
import os, sys
def exit_on_network_access(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto", "os.fork"):
        os._exit(99)
sys.addaudithook(exit_on_network_access)
"""


def require_dataset(name):
    """Return the directory of a public data set. If it is missing, skip the test, or fail with CI=true."""
    directory = DATA_DIRECTORY / name
    if not directory.exists():
        message = f"data set {name!r} not found in {DATA_DIRECTORY}; set BLEMISH_DATA to its parent directory"
        if os.environ.get("CI") == "true":
            pytest.fail(message)
        pytest.skip(message)
    return directory


def list_steel_images(numbers, labels=STEEL_CLASSES):
    """Return the paths of the NEU-DET images with the file `numbers`, by class."""
    directory = require_dataset("neu-det") / "IMAGES"
    return {label: [directory / f"{label}_{number}.jpg" for number in numbers] for label in labels}


def generate_surfaces(kind, count, seed, size=256):
    rng = np.random.default_rng([seed, *kind.encode()])
    return [draw_surface(kind, rng, size) for _ in range(count)]


def draw_spot(seed, center=(128, 128), color=(20, 20, 20), radius=6):
    return cv2.circle(generate_surfaces("good", 1, seed)[0], center, radius, color, -1)


def teach_fast(data, **options):
    return blemish.teach(data, preset="fast", **options)


def generate_ambiguous_classes(count, seed):
    """Return three classes. A third of "dirt" and of "glue" come from the same distribution."""
    ambiguous_count = count // 3
    ambiguous = generate_surfaces("rust", 2 * ambiguous_count, seed, 96)
    return {
        "crack": generate_surfaces("crack", count, seed, 96),
        "dirt": generate_surfaces("pits", count - ambiguous_count, seed, 96) + ambiguous[:ambiguous_count],
        "glue": generate_surfaces("paint", count - ambiguous_count, seed, 96) + ambiguous[ambiguous_count:],
    }


def save_image(pixels, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def write_class_directories(root, images_by_label):
    for label, images in images_by_label.items():
        for index, pixels in enumerate(images):
            save_image(pixels, root / label / f"{index}.png", compress_level=1)
    return root


def run_cli(*arguments, before="", env=None, cwd=None):
    """Run `blemish` in a subprocess, which first executes the Python source `before`."""
    program = f"{before}\nfrom blemish.cli.app import main\nmain()"
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", env=env, cwd=cwd, timeout=300)


def format_voc_xml(annotations, size, name=""):
    """Return a Pascal VOC document for (label, box) pairs on an image of `size` (width, height)."""
    objects = (
        "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
        "</bndbox></object>".format(label, *box)
        for label, box in annotations
    )
    header = "<filename>{}</filename><size><width>{}</width><height>{}</height></size>".format(name, *size)
    return f"<annotation>{header}{''.join(objects)}</annotation>"
