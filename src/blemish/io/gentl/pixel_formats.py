"""Converts buffers in the formats of the GenICam Pixel Format Naming Convention to 8-bit RGB."""

import math
import re
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from blemish.errors import ImageError
from blemish.io.bit_depth import convert_to_uint8
from blemish.io.page import Page, check_size

FORMAT_NAME = re.compile(
    r"(?P<layout>Mono|Bayer(RG|GR|GB|BG))(?P<bits>8|1[0246])(?P<packing>(?<=1[02])(p|Packed))?"
    r"|(?P<color_layout>(RGB|BGR)a?)8(Packed)?"
)
# Each layout's channel count and conversion. OpenCV's two-letter Bayer names start at pixel (1, 1).
LAYOUTS = {
    "Mono": (1, cv2.COLOR_GRAY2RGB),
    "BayerRG": (1, cv2.COLOR_BayerRGGB2RGB),
    "BayerGR": (1, cv2.COLOR_BayerGRBG2RGB),
    "BayerGB": (1, cv2.COLOR_BayerGBRG2RGB),
    "BayerBG": (1, cv2.COLOR_BayerBGGR2RGB),
    "RGB": (3, cv2.COLOR_RGBA2RGB),  # copies the first three channels
    "BGR": (3, cv2.COLOR_BGR2RGB),
    "RGBa": (4, cv2.COLOR_RGBA2RGB),
    "BGRa": (4, cv2.COLOR_BGRA2RGB),
}


@dataclass(frozen=True)
class PixelFormat:
    """A supported pixel format.

    Attributes
    ----------
    layout : str
        A key of `LAYOUTS`.
    bits : int
        Per sample.
    packing : {"p", "Packed"} or None
        "p" is a little-endian bit stream. "Packed" is that of GigE Vision: two samples in three bytes, with
        their high 8 bits in the first and the last. None pads each sample to whole bytes, little-endian.
    """

    layout: str
    bits: int
    packing: str | None

    @classmethod
    def from_name(cls, name: str) -> Self:
        """Parse a name such as "BayerRG12p", or raise ImageError."""
        match = FORMAT_NAME.fullmatch(name)
        if match is None:
            raise ImageError(
                f"the pixel format {name} is not supported: set PixelFormat to Mono, Bayer, RGB8 or BGR8"
            )
        return cls(match["layout"] or match["color_layout"], int(match["bits"] or 8), match["packing"])

    def decode_buffer(
        self, content: bytes | memoryview, width: int, height: int, padding: int = 0
    ) -> np.ndarray:
        """Return a new uint8 array of shape (height, width, 3). `padding` bytes follow each row."""
        check_size(width, height)
        channel_count, conversion = LAYOUTS[self.layout]
        stored_bits = {"p": self.bits, "Packed": 12, None: 8 * math.ceil(self.bits / 8)}[self.packing]
        row_size, extra_bits = divmod(width * channel_count * stored_bits, 8)
        if extra_bits:
            raise ImageError(f"a packed row of {width} pixels ends within a byte: use a multiple of 4")
        required_size = (row_size + padding) * height - padding
        if len(content) < required_size:
            raise ImageError(f"the frame is incomplete: {len(content)} of {required_size} bytes arrived")
        rows = np.ndarray((height, row_size), np.uint8, content, strides=(row_size + padding, 1))
        samples = self._extract_high_bytes(rows, stored_bits)
        return cv2.cvtColor(samples.reshape(height, width, channel_count), conversion)

    def _extract_high_bytes(self, rows: np.ndarray, stored_bits: int) -> np.ndarray:
        """Return the 8 most significant bits of each sample, as for image files."""
        if self.bits == 8:
            return rows
        if self.packing is None:
            samples = rows.view("<u2")
            if int(samples.max()) >> self.bits:
                raise ImageError(
                    f"the frame has values of more than the {self.bits} bits of its pixel format"
                )
            return convert_to_uint8(Page(samples, self.bits), None)
        groups = rows.reshape(len(rows), -1, math.lcm(stored_bits, 8) // 8)
        if self.packing == "Packed":
            return groups[..., ::2]
        # Sample N of a group lies within bytes N and N + 1, and has (N + 1) * (bits - 8) lower bits in them.
        words = groups[..., :-1] | groups[..., 1:].astype(np.uint16) << 8
        shifts = np.arange(1, groups.shape[2], dtype=np.uint16) * (self.bits - 8)
        return (words >> shifts).astype(np.uint8)
