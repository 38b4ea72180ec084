"""Lets a result show its overlay in a notebook, without owning its frame."""

import os
import sys
import threading
import uuid
from dataclasses import replace
from functools import partial

import cv2

from blemish.errors import ImageError
from blemish.io.images import ImageSource, snapshot_source
from blemish.structures.result import Result, Verdict
from blemish.visualization.overlay import draw_result

MAX_SIDE = 800
MAX_RETAINED_IMAGES = 16

_retained_images: dict[uuid.UUID, ImageSource] = {}  # oldest first
_lock = threading.Lock()


def attach_overlay_renderer(result: Result, source: ImageSource, bit_depth: int | None) -> Result:
    """Return a copy of `result` that can draw itself over `source`, if this process runs IPython.

    A file is read again on display. Only the last `MAX_RETAINED_IMAGES` in-memory images are retained.
    """
    if "IPython" not in sys.modules or result.verdict == Verdict.ERROR:
        return result
    key = os.path.abspath(source) if isinstance(source, str | os.PathLike) else _retain_image(source)
    return replace(result, render_overlay=partial(_render_overlay, key, bit_depth))


def _retain_image(source: ImageSource) -> uuid.UUID:
    key, snapshot = uuid.uuid4(), snapshot_source(source)
    with _lock:
        _retained_images[key] = snapshot
        if len(_retained_images) > MAX_RETAINED_IMAGES:
            del _retained_images[next(iter(_retained_images))]
    return key


def _render_overlay(key: str | uuid.UUID, bit_depth: int | None, result: Result) -> bytes | None:
    """Return a PNG, or None if the image is no longer available."""
    source = key if isinstance(key, str) else _retained_images.get(key)
    if source is None:
        return None
    try:
        overlay = draw_result(source, result, bit_depth, MAX_SIDE)
    except ImageError:
        return None
    return cv2.imencode(".png", overlay[..., ::-1])[1].tobytes()
