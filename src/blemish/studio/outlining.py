"""Defect outlines for the editor: from a click or a brush stroke, and to and from an image's mask."""

from collections.abc import Sequence

import cv2
import numpy as np

from blemish.data.masks import extract_boxes, read_defect_mask
from blemish.errors import BlemishError
from blemish.io.transforms import resize_image, to_rgb
from blemish.project.records import ImageRecord
from blemish.structures.sample import BoxAnnotation

type Contours = Sequence[Sequence[Sequence[int]]]  # outer boundaries and holes, as x and y of pixels

MIN_WINDOW_RADIUS = 24
MAX_WINDOW_SIDE = 768  # a larger window is downscaled
SEED_RADIUS = 3  # pixels around a click in which the strongest contrast is taken
MIN_CONTRAST_RATIO = 4  # of the seed to the median contrast of the window
MIN_CONTRAST = 8  # gray levels
EDGE_CONTRAST_FRACTION = 0.45  # of the seed's contrast


def segment_at_point(pixels: np.ndarray, x: int, y: int) -> np.ndarray:
    """Return the (H, W) boolean mask of the region at (`x`, `y`) that contrasts with its surroundings.

    The window doubles until the region lies inside it, so that its median is the background.
    """
    height, width = pixels.shape[:2]
    x, y = min(max(x, 0), width - 1), min(max(y, 0), height - 1)
    radius = MIN_WINDOW_RADIUS
    while radius < 4 * max(height, width, MIN_WINDOW_RADIUS):
        top, left = max(y - radius, 0), max(x - radius, 0)
        window = np.s_[top : y + radius + 1, left : x + radius + 1]
        region = _segment_window(to_rgb(pixels[window]), x - left, y - top)
        if region is not None:
            borders = (region[0], region[:, 0], region[-1], region[:, -1])
            is_inner = (top > 0, left > 0, y + radius + 1 < height, x + radius + 1 < width)
            if not any(inner and border.any() for inner, border in zip(is_inner, borders, strict=True)):
                mask = np.zeros((height, width), bool)
                mask[window] = region
                return mask
        radius *= 2
    raise BlemishError("Nothing stands out at that point: outline the defect with the brush.")


def _segment_window(pixels: np.ndarray, x: int, y: int) -> np.ndarray | None:
    height, width = pixels.shape[:2]
    scale = min(MAX_WINDOW_SIDE / max(height, width), 1)
    resized = resize_image(pixels, max(round(width * scale), 1), max(round(height * scale), 1))
    colors = cv2.GaussianBlur(resized.astype(np.float32), (3, 3), 0)
    residuals = colors - np.median(colors.reshape(-1, 3), 0)
    contrast = np.linalg.norm(residuals, axis=2)
    rows, columns = np.indices(contrast.shape)
    is_near = np.hypot(rows - y * scale, columns - x * scale) <= SEED_RADIUS
    seed = np.unravel_index((contrast * is_near).argmax(), contrast.shape)
    if contrast[seed] < max(MIN_CONTRAST_RATIO * np.median(contrast), MIN_CONTRAST):
        return None
    is_similar = residuals @ residuals[seed] > EDGE_CONTRAST_FRACTION * contrast[seed] ** 2
    _, components = cv2.connectedComponents(is_similar.view(np.uint8))
    region = (components == components[seed]).view(np.uint8)
    return cv2.resize(region, (width, height), interpolation=cv2.INTER_NEAREST_EXACT) > 0


def paint_stroke(mask: np.ndarray, points: Sequence[Sequence[int]], diameter: int, erase: bool) -> None:
    """Draw the polyline `points` into the uint8 `mask`."""
    vertices = np.array([*points, points[-1]], np.int32)
    cv2.polylines(mask, [vertices], False, int(not erase), diameter)


def fill_contours(contours: Contours, size: tuple[int, int]) -> np.ndarray:
    """Return a uint8 mask for an image of `size` (width, height), filled by the even-odd rule."""
    mask = np.zeros(size[::-1], np.uint8)
    if contours:
        cv2.fillPoly(mask, [np.array(contour, np.int32) for contour in contours], 1)
    return mask


def trace_contours(mask: np.ndarray, offset: tuple[int, int] = (0, 0)) -> Contours:
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=offset)
    return [np.asarray(contour, np.int32).reshape(-1, 2).tolist() for contour in contours]


def draw_mask(shapes: Sequence[tuple[Sequence[float], Contours]], size: tuple[int, int]) -> np.ndarray | None:
    """Return the union of (box, contours) `shapes`, or None if all are plain boxes."""
    if not any(contours for _, contours in shapes):
        return None
    mask = np.zeros(size[::-1], np.uint8)
    for box, contours in shapes:
        if contours:
            cv2.fillPoly(mask, [np.array(contour, np.int32) for contour in contours], 1)
        else:
            mask[_get_window(box)] = 1
    return mask > 0


def read_shapes(record: ImageRecord) -> list[tuple[BoxAnnotation, Contours]]:
    """Pair each box with the outline of the masks inside it. A defect with only a mask is given a box."""
    masks = [mask for mask in map(read_defect_mask, record.masks) if mask.shape == record.size[::-1]]
    if not masks:
        return [(annotation, []) for annotation in record.boxes]
    mask = np.logical_or.reduce(masks)
    unboxed = mask.copy()
    for annotation in record.boxes:
        unboxed[_get_window(annotation.box)] = False
    _, components, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    areas = statistics[:, cv2.CC_STAT_AREA]
    shapes: list[tuple[BoxAnnotation, Contours]] = []
    for annotation in [*record.boxes, *extract_boxes(record.label or "", unboxed)]:
        window = _get_window(annotation.box)
        # A neighbor that only reaches into the box is left out.
        is_contained = np.bincount(components[window].ravel(), minlength=len(areas)) == areas
        is_contained[0] = False
        crop = is_contained[components[window]] if is_contained.any() else mask[window].copy()
        shapes.append(
            (annotation, [] if crop.all() else trace_contours(crop, (window[1].start, window[0].start)))
        )
    return shapes


def _get_window(box: Sequence[float]) -> tuple[slice, slice]:
    x0, y0, x1, y1 = (max(round(edge), 0) for edge in box)
    return np.s_[y0:y1, x0:x1]
