"""One decoded page of an image file, and the size limits that all decoders enforce."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from blemish.errors import ImageError

MAX_PIXELS = 2**28  # 16384 x 16384
MAX_FILE_BYTES = 2**31
MAX_PAGES = 1000
LARGE_IMAGE_PIXELS = 2**24
EXIF_ORIENTATION = 0x0112

_large_image_lock = threading.RLock()
_lock_scope: ContextVar[ExitStack | None] = ContextVar("lock_scope", default=None)


@dataclass(frozen=True)
class Page:
    """Upright samples at the file's own bit depth.

    Attributes
    ----------
    samples : ndarray of shape (H, W) or (H, W, 3)
        Grey or RGB.
    bits : int or None
        The declared bits per sample; None if only the dtype is known.
    """

    samples: np.ndarray
    bits: int | None = None


def check_size(width: int, height: int, channels: int = 1) -> None:
    """Validate header dimensions before memory is allocated. Blocks as `limit_large_images` describes."""
    if width < 1 or height < 1:
        raise ImageError("the image has no pixels")
    if width * height > MAX_PIXELS or width * height * channels > 4 * MAX_PIXELS:
        raise ImageError(
            f"the image is too large: {width} x {height} pixels, limit {MAX_PIXELS / 1e6:.0f} million"
        )
    scope = _lock_scope.get()
    if width * height > LARGE_IMAGE_PIXELS and scope is not None:
        scope.enter_context(_large_image_lock)


@contextmanager
def limit_large_images() -> Iterator[None]:
    """Bound memory: a thread that decodes a large image in this block holds a lock until the block ends."""
    with ExitStack() as scope:
        scope.callback(_lock_scope.reset, _lock_scope.set(scope))
        yield


def check_page_count(page_count: int) -> None:
    if page_count > MAX_PAGES:
        raise ImageError(f"the file has too many pages: the limit is {MAX_PAGES}")


def drop_alpha(samples: np.ndarray) -> np.ndarray:
    """Remove alpha without blending: cameras leave it at 0, so blending would hide pixels."""
    if samples.ndim == 2:
        return samples
    return samples[..., :3] if samples.shape[2] >= 3 else samples[..., 0]


def apply_exif_orientation(samples: np.ndarray, orientation: object) -> np.ndarray:
    """Return an upright view of `samples`. An `orientation` outside 2 to 8 has no effect."""
    if orientation in (5, 6, 7, 8):
        samples = samples.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        samples = samples[:, ::-1]
    if orientation in (3, 4, 7, 8):
        samples = samples[::-1]
    return samples
