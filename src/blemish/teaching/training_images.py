"""Resized training images in one memory-mapped file, so that a data set may exceed memory."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from blemish.data.masks import extract_mask_boxes, read_defect_mask
from blemish.errors import DataError, ImageError
from blemish.features.preprocessing import Preprocessor, resize_to_square
from blemish.features.tile_inputs import MIN_AREA_RESIZE_FACTOR
from blemish.features.tiling import Tiling
from blemish.io.images import read_image
from blemish.io.page import limit_large_images
from blemish.io.transforms import resize_image
from blemish.progress import track_progress
from blemish.runtime.parallel import map_in_order
from blemish.structures.sample import Sample
from blemish.teaching.backbones import get_cache_directory
from blemish.training.structures import DetectionSample

MAX_MASK_POINTS = 2000  # per frame


def add_mask_boxes(samples: Sequence[Sample], good: str | None) -> list[Sample]:
    """Return `samples` with boxes around the masks of those that are not `good`."""
    return [
        replace(sample, marks=extract_mask_boxes(sample)) if sample.masks and sample.label != good else sample
        for sample in samples
    ]


def get_box_classes(samples: Sequence[Sample]) -> list[str]:
    return sorted({annotation.label for sample in samples for annotation in sample.marks})


def encode_boxes(sample: Sample, classes: list[str]) -> np.ndarray:
    """Return (N, 6) rows of x0, y0, x1, y1, a score of 1 and the index in `classes`."""
    rows = [(*annotation.box, 1, classes.index(annotation.label)) for annotation in sample.marks]
    return np.array(rows, np.float32).reshape(-1, 6)


@contextmanager
def open_square_images(
    preprocessor: Preprocessor, samples: Sequence[Sample], side: int
) -> Iterator[list[np.ndarray]]:
    """Yield each sample as a (side, side, 3) image."""
    with _map_images(
        preprocessor, samples, lambda _, pixels: (resize_to_square(pixels, side), None)
    ) as images:
        yield [image for image, _ in images]


@contextmanager
def open_box_frames(
    preprocessor: Preprocessor, samples: Sequence[Sample], tiling: Tiling, classes: list[str]
) -> Iterator[list[DetectionSample]]:
    """Yield each sample with its boxes and mask points, at the working scale of `tiling`."""

    def resize_frame(
        sample: Sample, pixels: np.ndarray
    ) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray | None]]:
        size = np.multiply(tiling.get_grid_shape(pixels.shape)[::-1], tiling.stride)
        scale = size / pixels.shape[1::-1]
        boxes = encode_boxes(sample, classes)
        boxes[:, :4] *= np.tile(scale, 2)
        points = None
        if sample.masks and sample.marks:
            coordinates = np.concatenate(
                [np.argwhere(read_defect_mask(mask))[:, ::-1] for mask in sample.masks]
            )
            coordinates = (coordinates[:: len(coordinates) // MAX_MASK_POINTS + 1] + 0.5) * scale
            points = np.column_stack([coordinates, np.full(len(coordinates), classes.index(sample.label))])
        return resize_image(pixels, int(size[0]), int(size[1]), MIN_AREA_RESIZE_FACTOR), (boxes, points)

    with _map_images(preprocessor, samples, resize_frame) as frames:
        yield [DetectionSample(pixels, *targets) for pixels, targets in frames]


@contextmanager
def _map_images[R](
    preprocessor: Preprocessor,
    samples: Sequence[Sample],
    transform: Callable[[Sample, np.ndarray], tuple[np.ndarray, R]],
) -> Iterator[list[tuple[np.ndarray, R]]]:
    """`transform` returns the pixels to store for a sample, and its targets."""

    def read_sample(sample: Sample) -> tuple[np.ndarray, R]:
        try:
            with limit_large_images():
                return transform(
                    sample, preprocessor.apply_roi(read_image(sample.source, preprocessor.bit_depth))
                )
        except ImageError as error:
            raise DataError(f"{sample.name}: {error}.") from error

    get_cache_directory().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=get_cache_directory()) as file:
        entries = []
        results = map_in_order(read_sample, samples, os.cpu_count() or 1)
        for pixels, targets in track_progress(results, "Scaling", len(samples)):
            entries.append((file.tell(), pixels.shape, targets))
            file.write(pixels.tobytes())
        file.flush()
        buffer = np.memmap(file, np.uint8, "r")
        yield [(np.ndarray(shape, np.uint8, buffer, offset), targets) for offset, shape, targets in entries]
