"""Samples from the images that a caller passes for one class, as paths or in memory."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from blemish.data.masks import find_adjacent_masks
from blemish.errors import DataError, ImageError
from blemish.io.images import Frame, ImageSource, get_source_name, read_single_page
from blemish.io.listing import expand_sources
from blemish.structures.sample import BoxAnnotation, Sample

Images = ImageSource | Iterable[ImageSource]
Annotations = Iterable[ArrayLike | None]  # one item per image


def label_images(label: str, images: Images) -> list[Sample]:
    """Return a sample of class `label` for each image. Mask files are attached to their images."""
    sources = [Path(source) if isinstance(source, str) else source for source in expand_sources(images)]
    paths = [source for source in sources if isinstance(source, Path) and source.is_file()]
    masks = find_adjacent_masks(paths)
    mask_paths = set(paths) - set(masks)
    samples = []
    for number, source in enumerate(sources, 1):
        path = get_source_name(source)
        # Model files are shared, so a name discloses only the last directory of its path.
        name = "/".join(Path(os.path.abspath(path)).parts[1:][-2:]) if path else f"{label} #{number}"
        if not isinstance(source, Path):
            samples.append(Sample(source, name, label))
        elif source not in mask_paths:
            samples.append(Sample(source, name, label, masks=masks.get(source, ())))
    if not samples:
        raise DataError(f"The class {label!r} has no images.")
    return samples


def annotate_samples(
    samples: list[Sample], masks: Annotations | None, boxes: Annotations | None, is_good: bool
) -> list[Sample]:
    """Return the `samples` of one class with in-memory annotations.

    Parameters
    ----------
    samples : list of Sample
    masks : iterable of array-like or None, optional
        One (H, W) mask per sample, non-zero in the defect. A single sample may have a bare array.
    boxes : iterable of array-like or None, optional
        One (N, 4) array of x0, y0, x1, y1 per sample. A single sample may have a bare array.
    is_good : bool
        Whether this is the good class, whose annotations must be empty.
    """
    annotated = []
    for sample, mask, sample_boxes in zip(
        samples, _list_items("masks", masks, samples), _list_items("boxes", boxes, samples), strict=True
    ):
        try:
            result = _annotate_sample(sample, mask, sample_boxes)
        except (ImageError, TypeError, ValueError) as error:
            raise DataError(f"{sample.name}: {error}.") from error
        if is_good and result is not sample:
            raise DataError(f"{sample.name} is a good image, but `masks` or `boxes` marks a defect in it.")
        annotated.append(result)
    return annotated


def _list_items(name: str, items: Annotations | None, samples: list[Sample]) -> list[ArrayLike | None]:
    if items is None:
        return [None] * len(samples)
    if isinstance(items, np.ndarray) and items.ndim <= 2 and len(samples) == 1:
        return [items]
    listed = list(items)
    if len(listed) != len(samples):
        raise DataError(
            f"`{name}` has {len(listed)} items for {len(samples)} images of {samples[0].label!r}: pass one "
            "array, or None, for each image."
        )
    return listed


def _annotate_sample(sample: Sample, mask: ArrayLike | None, boxes: ArrayLike | None) -> Sample:
    """Return `sample` itself if the annotations are empty."""
    if mask is None and boxes is None:
        return sample
    height, width = read_single_page(sample.source).samples.shape[:2]
    if mask is not None:
        is_defect = np.asarray(mask) != 0
        if is_defect.shape != (height, width):
            raise ValueError(f"its item of `masks` has the shape {is_defect.shape}, not {(height, width)}")
        if is_defect.any():
            sample = replace(sample, masks=[Frame(f"of {sample.name}", is_defect)])
    if boxes is not None and np.size(boxes):
        rows = np.atleast_2d(np.asarray(boxes, float))
        if rows.shape[1:] != (4,):
            raise ValueError(f"its item of `boxes` has the shape {rows.shape}, not (N, 4)")
        for x0, y0, x1, y1 in rows.tolist():
            if not (0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height):
                raise ValueError(
                    f"{[x0, y0, x1, y1]} in `boxes` is not x0, y0, x1, y1 within {width} x {height} pixels"
                )
        sample = replace(sample, marks=[BoxAnnotation(sample.label, tuple(row)) for row in rows.tolist()])
    return sample
