"""The input of a station: one image to inspect."""

import hashlib
import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from blemish.errors import ImageError
from blemish.io.images import Frame


@dataclass(frozen=True)
class InspectionRequest:
    """One image, or the error that replaces it.

    Attributes
    ----------
    frame : Frame
    image_hash : str or None
        See `compute_image_hash`.
    part_id : str or None
        An explicit part id. If set, the request can answer only the PLC trigger with that id.
    file_time : str or None
        Modification time, for an image from a watched file.
    received_time : float
        When the image was first detected, on the `time.monotonic` clock.
    is_tentative : bool
        The file may be incomplete, so an `error` result is discarded and the source retries.
    recipe : str or None
        The name of the recipe. None selects that of the PLC trigger, or the only one.
    view : str or None
        The number or name of the view. None selects the next one that has no image.
    reason_code : str
        That of the result, if `frame` holds an error.
    """

    frame: Frame
    image_hash: str | None = None
    part_id: str | None = None
    file_time: str | None = None
    received_time: float = field(default_factory=time.monotonic)
    is_tentative: bool = False
    recipe: str | None = None
    view: str | None = None
    reason_code: str = "unreadable_image"

    @classmethod
    def from_frame(cls, frame: Frame, part_id: str | None = None) -> Self:
        return cls(frame, compute_image_hash(frame.content), part_id)

    @classmethod
    def from_error(
        cls, image_name: str | None, reason: str, part_id: str | None = None, recipe: str | None = None
    ) -> Self:
        """Create a request that records an `error` result and never answers a PLC trigger."""
        frame = Frame(image_name, ImageError(reason))
        return cls(frame, part_id=part_id, received_time=-math.inf, recipe=recipe)

    @property
    def is_error_report(self) -> bool:
        """Whether `from_error` created it."""
        return self.received_time == -math.inf

    @property
    def file_stem(self) -> str | None:
        """The default part id of a watched file."""
        return Path(self.frame.name).stem if self.frame.name and self.file_time else None


def compute_image_hash(content: bytes | np.ndarray | ImageError) -> str | None:
    """Return the SHA-256 of encoded bytes or of RGB pixels; None if there is no image."""
    if isinstance(content, ImageError):
        return None
    return hashlib.sha256(content if isinstance(content, bytes) else content.tobytes()).hexdigest()
