"""Real images and models with a good class, for the line benchmarks."""

from functools import cache
from pathlib import Path

import blemish
from benchmarks.datasets import DATA_DIRECTORY, WORK_DIRECTORY


@cache
def split_leather_images() -> tuple[dict[str, list[Path]], list[Path]]:
    """Return the images to teach, by class, and 1,000 held-out images."""
    classes = {
        directory.name: sorted(directory.iterdir())
        for directory in sorted((DATA_DIRECTORY / "leather-6class").glob("*/"))
    }
    taught = {
        "non defective": classes["non defective"][::20],
        "Folding marks": classes["Folding marks"][::100],
    }
    held_out = [file for name, files in classes.items() for file in files if file not in taught.get(name, ())]
    return taught, [held_out[number * len(held_out) // 1000] for number in range(1000)]


@cache
def teach_leather_model(preset: str) -> Path:
    blemish.teach(split_leather_images()[0], preset=preset).save(
        path := WORK_DIRECTORY / f"leather-{preset}.blemish"
    )
    return path
