"""Draws a result over its image, and saves such overlays."""

import os
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import count, islice
from pathlib import Path

import cv2
import numpy as np
from PIL import ImageFont

from blemish.io.images import ImageSource, read_pages
from blemish.io.listing import OVERLAY_MARKER, to_iterable
from blemish.io.transforms import resize_image, to_rgb
from blemish.structures.rasterization import fill_polygons
from blemish.structures.result import Box, Result, Verdict
from blemish.structures.sample import BoxAnnotation

Color = tuple[int, int, int]

VERDICT_COLORS = {Verdict.OK: (22, 128, 74), Verdict.REVIEW: (176, 112, 0), Verdict.NG: (200, 36, 28)}
GROUND_TRUTH_COLOR = (0, 200, 255)
WHITE = (255, 255, 255)
# Scores for zero and maximum opacity; a higher peak extends the range. The threshold for a finding is 1.
ANOMALY_DISPLAY_RANGE = (0.85, 1.25)
ANOMALY_COLOR = np.array([255, 70, 0], np.float32)
MAX_ANOMALY_OPACITY = 0.4
MIN_SIDE = 448  # smaller images are enlarged so that the text fits
BUILT_IN_FONT_PATTERN = re.compile("[\0-\u052f]*")  # Latin, Greek and Cyrillic
CJK_FONT_PATTERN = re.compile("[\0-\xff\u2010-\u2027\u3000-\u30ff\u4e00-\u9fff\uff01-\uff5e]*")
# The system fonts of Windows, Linux and macOS.
CJK_FONT_FILES = ("msyh.ttc", "NotoSansCJK-Regular.ttc", "wqy-microhei.ttc", "Hiragino Sans GB.ttc")
FONT_CACHE_SIZE = 16
BLEND_CHUNK_ROWS = 512  # bounds the temporary floating-point arrays
MAX_ANOMALY_MAP_SIDE = 2048
MAX_JPEG_SIDE = 65500
MAX_NAME_LENGTH = 60


def draw_result(
    source: ImageSource,
    result: Result,
    bit_depth: int | None,
    max_side: int | None = None,
    banner: bool = True,
    ground_truth: Sequence[BoxAnnotation] = (),
) -> np.ndarray:
    """Draw the anomaly map and the findings of `result` over its image.

    Parameters
    ----------
    source : image source
        The inspected image.
    result : Result
        Its verdict must not be `error`.
    bit_depth : int or None
        The model's bit depth.
    max_side : int, optional
        The maximum width and height of the image in the output.
    banner : bool
        Append a strip with the verdict below the image, so that box coordinates are unchanged.
    ground_truth : sequence of box annotations
        Ground-truth boxes to draw.

    Returns
    -------
    ndarray of shape (H, W, 3), uint8 RGB
    """
    pixels = next(islice(read_pages(source, bit_depth), result.page, None))
    side = max(pixels.shape[:2])
    scale = min(max(MIN_SIDE, side), max_side or np.inf) / side
    height, width = (max(round(length * scale), 1) for length in pixels.shape[:2])
    canvas = to_rgb(resize_image(pixels, width, height)).copy()
    anomaly_map = result.compute_anomaly_map(min(scale, MAX_ANOMALY_MAP_SIDE / side))
    if anomaly_map is not None:
        _blend_anomaly_map(canvas, anomaly_map)
    color = VERDICT_COLORS[result.verdict]
    font_size = max(14, min(height, width) // 40)
    text_height = round(1.5 * font_size)
    thickness = max(2, font_size // 10)
    for annotation in ground_truth:
        _draw_box(canvas, _scale_box(annotation.box, scale), GROUND_TRUTH_COLOR, thickness)
    for number, finding in enumerate(result.findings, 1):
        box = _scale_box(finding.box, scale)
        if finding.polygon:
            _draw_box(canvas, box, color, thickness // 2)
            _draw_outline(canvas, (np.add(finding.polygon, 0.5) * scale - 0.5).round(), color, thickness // 2)
        else:
            _draw_box(canvas, box, WHITE, max(4, font_size // 5))
            _draw_box(canvas, box, color, thickness)
        if finding.label:
            text = f"{_get_renderable_text(finding.label, f'finding {number}')} {finding.confidence:.2f}"
        else:  # its confidence is not a class probability, and would be misread as one
            text = "defect" if result.verdict == Verdict.NG else "suspect"
        if finding.length_mm is not None:
            text += f", {finding.length_mm:g} mm"
        left, top, _, bottom = box
        text_top = top - text_height if top >= text_height else min(bottom, height - text_height)
        _draw_text(canvas, text, left, text_top, font_size, color)
    if not banner:
        return canvas
    strip = np.full((text_height, width, 3), color, np.uint8)
    detail = _get_renderable_text(result.reason or result.label or "", "")
    _draw_text(strip, f"{result.verdict.upper()}  {detail}", 0, 0, font_size, color)
    return np.vstack([canvas, strip])


class OverlayWriter:
    """Saves overlays under `directory`, without replacing any file.

    File names include `OVERLAY_MARKER`, so that a later run over a parent directory skips them.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._input_directories: set[Path] = set()
        directory.mkdir(parents=True, exist_ok=True)

    def register_inputs(self, sources: Iterable[ImageSource] | ImageSource) -> Iterator[ImageSource]:
        """Yield `sources` unchanged. The subdirectories of each directory among them are mirrored."""
        for source in to_iterable(sources):
            if isinstance(source, str | os.PathLike) and os.path.isdir(source):
                self._input_directories.add(Path(source))
            yield source

    def save(self, number: int, result: Result, overlay: np.ndarray) -> None:
        """Write the (H, W, 3) RGB `overlay`. `number` names it if `result.image` is None."""
        name = Path(result.image).name[-MAX_NAME_LENGTH:] if result.image else str(number)
        directory = self._create_output_directory(Path(result.image or ""))
        extension = ".jpg" if max(overlay.shape[:2]) <= MAX_JPEG_SIDE else ".png"
        content = cv2.imencode(extension, overlay[..., ::-1])[1]
        for attempt in count(1):
            stem = name if attempt == 1 else f"{name}-{attempt}"
            path = directory / f"{stem}.{result.verdict}{OVERLAY_MARKER}{extension}"
            with suppress(FileExistsError), path.open("xb") as file:
                file.write(content.data)
                return

    def _create_output_directory(self, image_path: Path) -> Path:
        roots = (parent for parent in reversed(image_path.parents) if parent in self._input_directories)
        relative_path = image_path.parent.relative_to(next(roots, image_path.parent))
        directory = self.directory if ".." in relative_path.parts else self.directory / relative_path
        directory.mkdir(parents=True, exist_ok=True)
        return directory


def _blend_anomaly_map(canvas: np.ndarray, anomaly_map: np.ndarray) -> None:
    low = ANOMALY_DISPLAY_RANGE[0]
    high = max(ANOMALY_DISPLAY_RANGE[1], anomaly_map.max())
    intensity = (((anomaly_map - low) / (high - low)).clip(0, 1) * 255).astype(np.uint8)
    intensity = cv2.resize(intensity, canvas.shape[1::-1], interpolation=cv2.INTER_LINEAR)
    for top in range(0, len(canvas), BLEND_CHUNK_ROWS):
        rows = slice(top, top + BLEND_CHUNK_ROWS)
        alpha = intensity[rows, :, None] * np.float32(MAX_ANOMALY_OPACITY / 255)
        canvas[rows] = canvas[rows] + alpha * (ANOMALY_COLOR - canvas[rows])


def _scale_box(box: Sequence[float], scale: float) -> Box:
    x0, y0, x1, y1 = (round(coordinate * scale) for coordinate in box)
    return x0, y0, x1, y1


def _draw_box(canvas: np.ndarray, box: Box, color: Color, thickness: int) -> None:
    x0, y0, x1, y1 = box
    cv2.rectangle(canvas, (x0, y0), (x1 - 1, y1 - 1), color, thickness)


def _draw_outline(canvas: np.ndarray, polygon: np.ndarray, color: Color, thickness: int) -> None:
    """Draw a two-color border outside the (N, 2) `polygon`, so that it does not hide a thin defect."""
    margin = 3 * thickness
    left, top = np.maximum(polygon.min(0) - margin, 0).astype(int)
    right, bottom = (polygon.max(0) + margin + 1).astype(int)
    window = canvas[top:bottom, left:right]
    is_outside = 1 - fill_polygons([polygon - (left, top)], window.shape[1], window.shape[0])
    distances = cv2.distanceTransform(is_outside, cv2.DIST_L2, cv2.DIST_MASK_3)
    window[(distances > 0) & (distances <= margin)] = WHITE
    window[(distances > 0) & (distances <= 2 * thickness)] = color


@cache
def _find_cjk_font() -> str | None:
    for file_name in CJK_FONT_FILES:
        with suppress(OSError):
            return str(ImageFont.truetype(file_name).path)
    return None


@lru_cache(FONT_CACHE_SIZE)
def _load_font(name: str, thread_id: int) -> cv2.FontFace:
    """A CJK font takes 50 ms to load. Drawing mutates a font, so each thread has its own."""
    return cv2.FontFace(name)


def _select_font(text: str) -> str | None:
    """Return the name or path of a font with the glyphs of `text`, if there is one."""
    if BUILT_IN_FONT_PATTERN.fullmatch(text):
        return "sans"
    return _find_cjk_font() if CJK_FONT_PATTERN.fullmatch(text) else None


def _get_renderable_text(text: str, fallback: str) -> str:
    return text if _select_font(text) else fallback


def _draw_text(canvas: np.ndarray, text: str, x: int, y: int, font_size: int, background: Color) -> None:
    font = _load_font(_select_font(text) or "sans", threading.get_ident())
    width = cv2.getTextSize(canvas.shape[1::-1], text, (0, 0), font, font_size)[2] + font_size // 2 + 2
    x = max(min(x, canvas.shape[1] - width), 0)
    cv2.rectangle(canvas, (x, y), (x + width, y + round(1.5 * font_size)), background, cv2.FILLED)
    cv2.putText(canvas, text, (x + font_size // 4, y + round(1.1 * font_size)), WHITE, font, font_size)
