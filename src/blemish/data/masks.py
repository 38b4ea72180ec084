"""Defect masks: reading them, and distinguishing them from the images next to them."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from blemish.errors import DataError, ImageError
from blemish.io.images import Frame, ImageSource, get_source_name, read_single_page
from blemish.io.listing import IMAGE_SUFFIXES, get_suffix, list_files
from blemish.structures.sample import BoxAnnotation, Sample

MASK_STEM_SUFFIX = re.compile(
    r"[_ .-](mask|labels?|gt|ground[_ -]?truth|seg|segmentation|annotation)(?:[_-]?\d{1,2}|\d*)$",
    re.IGNORECASE,
)
MASK_DIRECTORY_NAMES = frozenset({"ground_truth", "mask_images"})
# These are also plausible class names (solder mask, product label), so the content decides.
AMBIGUOUS_DIRECTORY_NAMES = frozenset({"mask", "masks", "label", "labels", "gt", "annotations"})
PROBED_FILE_COUNT = 5
LOSSLESS_SUFFIXES = (".png", ".bmp", ".tif", ".tiff")
MAX_INDEX_COUNT = 8  # distinct non-zero values; more indicate anti-aliasing or a photo
MAX_MERGE_GAP = 10  # pixels between connected components of one defect


def read_mask(source: ImageSource) -> np.ndarray:
    """Return the non-black pixels of `source` as an (H, W) boolean array. Alpha is ignored."""
    return _binarize_intensity(_read_intensity(source), source)


def read_defect_mask(source: Path | Frame) -> np.ndarray:
    """Like `read_mask`, but for a mask on a transparent background, return the painted pixels.

    Not for a region of interest, where black paint means "excluded".
    """
    if isinstance(source, Frame):
        return np.asarray(source.content, bool)
    return _binarize_intensity(_apply_alpha(_read_intensity(source), source), source)


def extract_boxes(label: str, mask: np.ndarray) -> list[BoxAnnotation]:
    """Return the bounding box of each connected component of the (H, W) boolean `mask`."""
    dilated = cv2.dilate(mask.view(np.uint8), np.ones((MAX_MERGE_GAP + 1,) * 2, np.uint8))
    _, components, statistics, _ = cv2.connectedComponentsWithStats(dilated)
    boxes = []
    for component, (left, top, window_width, window_height, _) in enumerate(statistics[1:].tolist(), 1):
        window = np.s_[top : top + window_height, left : left + window_width]
        pixels = mask[window] & (components[window] == component)
        x, y, width, height = cv2.boundingRect(pixels.view(np.uint8))
        boxes.append(BoxAnnotation(label, (left + x, top + y, left + x + width, top + y + height)))
    return boxes


def extract_mask_boxes(sample: Sample) -> list[BoxAnnotation]:
    """Return the boxes of all masks of `sample`, without duplicates."""
    boxes = []
    for path in sample.masks:
        try:
            boxes += extract_boxes(sample.label, read_defect_mask(path))
        except ImageError as error:
            raise DataError(f"The mask {path}: {error}.") from error
    return list(dict.fromkeys(boxes))


def get_pairing_key(file: Path) -> str:
    """Return the stem that an image and its masks have in common."""
    return MASK_STEM_SUFFIX.sub("", file.stem).casefold()


def pair_masks(files: Iterable[Path]) -> dict[Path, list[Path]]:
    """Map each image in `files` to the masks among `files` that are in its directory."""
    groups: dict[tuple[Path, str], list[Path]] = {}
    for file in files:
        groups.setdefault((file.parent, get_pairing_key(file)), []).append(file)
    images: dict[Path, list[Path]] = {}
    for group in groups.values():
        masks = _select_masks(group) if len(group) > 1 else []
        images |= {file: masks for file in group if file not in masks}
    return images


def find_adjacent_masks(files: Sequence[Path]) -> dict[Path, list[Path]]:
    """Like `pair_masks`, but also search the directories of `files` for masks."""
    keys = {(file.parent, get_pairing_key(file)) for file in files}
    siblings = (file for directory in {file.parent for file in files} for file in sorted(directory.iterdir()))
    related = [
        file
        for file in siblings
        if get_suffix(file) in IMAGE_SUFFIXES and (file.parent, get_pairing_key(file)) in keys
    ]
    return pair_masks(dict.fromkeys([*files, *related]))


def is_mask_directory(directory: Path) -> bool:
    name = directory.name.lower()
    if name not in AMBIGUOUS_DIRECTORY_NAMES:
        return name in MASK_DIRECTORY_NAMES
    files = [Path(file) for file in islice(list_files(str(directory)), PROBED_FILE_COUNT)]
    # In a class directory, at most half of the files are masks, and each has its image next to it.
    images = pair_masks(files)
    return sum(map(_has_mask_content, images)) > len(images) / 2 or (bool(files) and not images)


def find_mask_files(root: Path, files: Iterable[Path]) -> dict[Path, Path]:
    """Map each of `files` that is in a mask directory below `root` to that directory."""
    parents = {
        file: [parent for parent in file.parents if parent.is_relative_to(root)][:-1]
        for file in files
        if any(part.lower() in MASK_DIRECTORY_NAMES | AMBIGUOUS_DIRECTORY_NAMES for part in file.parts)
    }
    directories = set(filter(is_mask_directory, set().union(*parents.values())))
    return {file: parent for file in parents for parent in parents[file] if parent in directories}


def is_binary_mask(source: ImageSource) -> bool:
    """Return whether over 90% of the pixels are near black or near the maximum, allowing for compression."""
    return _is_bimodal(_read_intensity(source))


def _select_masks(group: list[Path]) -> list[Path]:
    """Return the masks among files with the same pairing key."""
    matches = {file: MASK_STEM_SUFFIX.search(file.stem) for file in group}
    suffixed = [file for file in group if matches[file]]

    def is_mask(file: Path) -> bool:
        match = matches[file]
        if match and match[1].lower() == "mask" and suffixed != group:
            return True
        return (bool(match) or get_suffix(file) in LOSSLESS_SUFFIXES) and _has_mask_content(file)

    masks = list(filter(is_mask, group))
    return suffixed if masks == group else masks  # a uniform image looks like a mask, so names decide


def _has_mask_content(file: Path) -> bool:
    try:
        intensity = _apply_alpha(_read_intensity(file), file)
    except ImageError:
        return False
    if _is_bimodal(intensity):
        return True
    values = np.unique(intensity[::4, ::4])
    return bool(values[0] == 0 and len(values) <= MAX_INDEX_COUNT + 1)


def _is_bimodal(intensity: np.ndarray) -> bool:
    maximum = float(intensity.max())
    return bool(np.mean((intensity <= 0.02 * maximum) | (intensity >= 0.98 * maximum)) > 0.9)


def _read_intensity(source: ImageSource) -> np.ndarray:
    pixels = read_single_page(source).samples
    return pixels if pixels.ndim == 2 else pixels.max(2)


def _apply_alpha(intensity: np.ndarray, path: Path) -> np.ndarray:
    """Return the alpha channel if the visible pixels have one colour, or else their intensity."""
    # Pillow rejects some TIFF variants and sizes that `only_page` reads; those count as opaque.
    with suppress(OSError, Image.DecompressionBombError), Image.open(path) as image:
        if image.has_transparency_data:
            alpha = np.asarray(ImageOps.exif_transpose(image).convert("RGBA").getchannel("A"))
            if np.ptp(alpha):
                return np.where(alpha > 0, intensity, 0) if np.ptp(intensity[alpha > 0]) else alpha
    return intensity


def _binarize_intensity(intensity: np.ndarray, source: ImageSource) -> np.ndarray:
    """Keep every class index of an index mask; cut soft or compressed edges at a quarter of the maximum."""
    name = get_source_name(source)
    if (
        intensity.min() == 0
        and intensity.dtype.kind in "ui"
        and (not name or get_suffix(name) in LOSSLESS_SUFFIXES)
    ):
        values = np.unique(intensity[intensity > 0])
        is_consecutive = len(values) == intensity.max() < 255  # instance numbers 1, 2, 3, ...
        if len(values) <= MAX_INDEX_COUNT or is_consecutive:
            return intensity > 0
    return intensity > intensity.max() / 4
