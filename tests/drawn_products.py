"""Seeded images of two products, with defects at known positions: a circuit pattern and an assembly."""

from dataclasses import dataclass

import cv2
import numpy as np

from blemish.structures.result import Box

SUPERSAMPLING = 2
CIRCUIT_DEFECTS = ("open", "short", "spur", "pinhole")
ASSEMBLY_DEFECTS = ("missing_fuse", "extra_nut", "wrong_color", "swapped_wires", "misplaced_relay")
TRACE_PITCH = 20
TRACE_WIDTH = 8
PAD_WIDTH = 14
COPPER = (205, 150, 85)
SUBSTRATE = (20, 75, 45)


@dataclass(frozen=True)
class Pose:
    """A rotation by `angle` degrees and a scaling about the center, and then a shift in pixels."""

    x: float = 0
    y: float = 0
    angle: float = 0
    scale: float = 1

    def compute_matrix(self, width: int, height: int) -> np.ndarray:
        """Return the (2, 3) matrix from nominal to image coordinates."""
        matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), self.angle, self.scale)
        return matrix + np.array([(0, 0, self.x), (0, 0, self.y)])


@dataclass(frozen=True, eq=False)
class DrawnImage:
    pixels: np.ndarray  # (H, W, 3) uint8 RGB
    defect_box: Box | None


def draw_circuit(
    seed: int,
    defect: str | None = None,
    *,
    defect_size: int = 5,
    layout_seed: int = 0,
    side: int = 400,
    pose: Pose | None = None,
) -> DrawnImage:
    """Draw copper traces and pads that fill a square frame.

    Parameters
    ----------
    seed : int
        Determines the noise, the exposure, the position of the defect and the default pose.
    defect : one of CIRCUIT_DEFECTS, optional
    defect_size : int
        In pixels: the width of an open or a short, the side of a spur, or the diameter of a pinhole.
    layout_seed : int
        Determines the pattern.
    side : int
    pose : Pose, optional
        The default is a shift of up to 8 pixels and a rotation of up to 1 degree.
    """
    rng, layout_rng = np.random.default_rng(seed), np.random.default_rng(layout_seed)
    canvas = np.full((side * SUPERSAMPLING, side * SUPERSAMPLING, 3), SUBSTRATE, np.uint8)
    half_trace, half_pad = TRACE_WIDTH // 2, PAD_WIDTH // 2
    pads, traces = [], set()
    for y in range(TRACE_PITCH, side - half_pad, TRACE_PITCH):
        x = int(layout_rng.integers(10, 40))
        while (end := min(x + int(layout_rng.integers(40, 160)), side - 12)) > x + 30:
            _fill_box(canvas, (x, y - half_trace, end, y + half_trace), COPPER)
            traces |= {(column, y) for column in range(x + 16, end - 16)}
            for pad_x in (x, end):
                _fill_box(canvas, (pad_x - half_pad, y - half_pad, pad_x + half_pad, y + half_pad), COPPER)
                pads.append((pad_x, y))
            x = end + int(layout_rng.integers(22, 45))

    pose = pose or Pose(*rng.uniform((-8, -8, -1), (8, 8, 1)))
    box = None
    if defect:
        sites = pads if defect == "pinhole" else sorted(traces & {(x, y - TRACE_PITCH) for x, y in traces})
        sites = [site for site in sites if min(site) >= 30 and max(site) <= side - 50]
        x, y = sites[rng.integers(len(sites))]
        left, top = x - defect_size // 2, y - defect_size // 2
        start_y, end_y = {
            "open": (y - half_trace, y + half_trace),
            "short": (y + half_trace, y + TRACE_PITCH - half_trace),
            "spur": (y + half_trace, y + half_trace + defect_size),
            "pinhole": (top, top + defect_size),
        }[defect]
        box = left, start_y, left + defect_size, end_y
        if defect == "pinhole":
            _fill_disc(canvas, box, SUBSTRATE)
        else:
            _fill_box(canvas, box, SUBSTRATE if defect == "open" else COPPER)
    return _capture_image(canvas, np.full_like(canvas, SUBSTRATE), pose, box, rng)


def draw_assembly(
    seed: int, defect: str | None = None, *, pose: Pose | None = None, play: int = 1
) -> DrawnImage:
    """Draw a 288 x 224 relay module between two clamps that do not move with it.

    Parameters
    ----------
    seed : int
        Determines the noise, the exposure, the offset of the relay and the default pose.
    defect : one of ASSEMBLY_DEFECTS, optional
    pose : Pose, optional
        The default is a shift of up to 4 pixels and a rotation of up to 2 degrees.
    play : int
        The largest offset of a good relay, in pixels.
    """
    rng = np.random.default_rng(seed)
    background = np.full((224 * SUPERSAMPLING, 288 * SUPERSAMPLING, 3), (35, 35, 40), np.uint8)
    for clamp in ((2, 100, 10, 124), (278, 100, 286, 124)):
        _fill_box(background, clamp, (150, 120, 60))
    canvas = np.zeros_like(background)
    _fill_box(canvas, (54, 48, 234, 176), (150, 160, 175))

    # The wrong color has the luma of the right one.
    wire_colors = [
        (60, 110, 60) if defect == "wrong_color" else (170, 55, 55),
        (50, 80, 200),
        (230, 225, 215),
    ]
    if defect == "swapped_wires":
        wire_colors[:2] = wire_colors[1::-1]
    for index, color in enumerate(wire_colors):
        _fill_box(canvas, (68 + 22 * index, 58, 80 + 22 * index, 100), color)
    relay_x = 160 + int(rng.integers(play + 1)) + (14 if defect == "misplaced_relay" else 0)
    _fill_box(canvas, (relay_x, 60, relay_x + 48, 108), (30, 30, 35))
    _fill_box(canvas, (relay_x + 8, 70, relay_x + 40, 78), (220, 220, 220))
    _fill_box(canvas, (66, 128, 130, 152), (70, 70, 75))
    if defect != "missing_fuse":
        _fill_box(canvas, (76, 134, 120, 146), (225, 185, 70))
    for x in (150, 206, *([178] if defect == "extra_nut" else [])):
        _fill_disc(canvas, (x, 140, x + 18, 158), (85, 85, 90))
        _fill_disc(canvas, (x + 5, 145, x + 13, 153), (20, 20, 20))

    boxes = {
        None: None,
        "missing_fuse": (76, 134, 120, 146),
        "extra_nut": (178, 140, 196, 158),
        "wrong_color": (68, 58, 80, 100),
        "swapped_wires": (68, 58, 102, 100),
        "misplaced_relay": (160, 60, 223, 108),
    }
    pose = pose or Pose(*rng.uniform((-4, -4, -2), (4, 4, 2)))
    return _capture_image(canvas, background, pose, boxes[defect], rng)


def _fill_box(canvas: np.ndarray, box: Box, color: tuple[int, int, int]) -> None:
    x0, y0, x1, y1 = np.multiply(box, SUPERSAMPLING)
    canvas[y0:y1, x0:x1] = color


def _fill_disc(canvas: np.ndarray, box: Box, color: tuple[int, int, int]) -> None:
    x0, y0, x1, y1 = np.multiply(box, SUPERSAMPLING)
    rows, columns = np.ogrid[y0:y1, x0:x1]
    distances = np.hypot(columns - (x0 + x1 - 1) / 2, rows - (y0 + y1 - 1) / 2)
    canvas[y0:y1, x0:x1][distances <= (x1 - x0) / 2] = color


def _capture_image(
    canvas: np.ndarray, background: np.ndarray, pose: Pose, box: Box | None, rng: np.random.Generator
) -> DrawnImage:
    """Put the non-black pixels of `canvas` on `background`; add blur, a gain of up to 10% and noise."""
    height, width = (side // SUPERSAMPLING for side in canvas.shape[:2])
    canvas_size = canvas.shape[1], canvas.shape[0]
    canvas_pose = Pose(pose.x * SUPERSAMPLING, pose.y * SUPERSAMPLING, pose.angle, pose.scale)
    matrix = canvas_pose.compute_matrix(*canvas_size)
    opacity = cv2.threshold(canvas, 0, 255, cv2.THRESH_BINARY)[1]
    transparency = cv2.bitwise_not(cv2.warpAffine(opacity, matrix, canvas_size))
    scene = cv2.add(
        cv2.warpAffine(canvas, matrix, canvas_size), cv2.multiply(background, transparency, scale=1 / 255)
    )
    pixels = cv2.resize(scene, (width, height), interpolation=cv2.INTER_AREA)
    pixels = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.5, 0.8))
    noisy = pixels * np.float32(rng.uniform(0.9, 1.1)) + 4 * rng.standard_normal(pixels.shape, np.float32)
    if box:
        x0, y0, x1, y1 = box
        corners = np.array([(x0, y0, 1), (x1, y0, 1), (x0, y1, 1), (x1, y1, 1)])
        corners = corners @ pose.compute_matrix(width, height).T
        x0, y0, x1, y1 = np.rint([*corners.min(0), *corners.max(0)]).astype(int).tolist()
        box = x0, y0, x1, y1
    return DrawnImage(np.rint(noisy).clip(0, 255).astype(np.uint8), box)
