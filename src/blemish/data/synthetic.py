"""Synthetic images: brushed metal with and without defects, and blank camera frames."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator


def draw_surface(kind: str, rng: Generator, size: int = 256) -> np.ndarray:
    """Draw brushed metal.

    Parameters
    ----------
    kind : str
        ``"good"`` or a key of `DEFECT_RENDERERS`.
    rng : numpy.random.Generator
    size : int
        The side length in pixels.

    Returns
    -------
    ndarray of shape (size, size, 3), uint8
    """
    texture = _generate_noise(rng, size, 0.6, 14) * 7 + _generate_noise(rng, size, 0.7, 0.7) * 3
    metal = rng.uniform(125, 165) + texture + _generate_noise(rng, size, 45, 45) * 4
    surface = (metal[..., None] * np.array([0.98, 1.0, 1.04])).clip(0, 255).astype(np.uint8)
    return surface if kind == "good" else add_defect(surface, kind, rng)


def add_defect(surface: np.ndarray, kind: str, rng: Generator) -> np.ndarray:
    """Return a copy of the (size, size, 3) `surface` with a defect of `kind`, scaled to its size."""
    return DEFECT_RENDERERS[kind](surface.astype(float), rng).clip(0, 255).astype(np.uint8)


def generate_blank_frames(size: int) -> np.ndarray:
    """Return (N, size, size, 3) uint8 frames of a covered, unlit or saturated camera."""
    rng = np.random.default_rng(0)
    frames = [np.full((size, size, 3), level, float) for level in (0, 40, 128, 200, 255)]
    for level, sigma in ((3, 1), (8, 3), (20, 6), (128, 2), (250, 3)):
        frames += [level + rng.normal(0, sigma, (size, size, channels)) * np.ones(3) for channels in (1, 3)]
    return np.stack(frames).clip(0, 255).astype(np.uint8)


def _generate_noise(rng: Generator, size: int, sigma_y: float, sigma_x: float) -> np.ndarray:
    noise = cv2.GaussianBlur(rng.normal(size=(size, size)), (0, 0), sigmaX=sigma_x, sigmaY=sigma_y)
    return (noise - noise.mean()) / noise.std()


def _draw_polyline_mask(size: int, points: np.ndarray, width: int) -> np.ndarray:
    mask = np.zeros((size, size), np.uint8)
    cv2.polylines(mask, [points.astype(np.int32)], False, 255, width, cv2.LINE_AA)
    return mask[..., None] / 255


def _draw_gaussian_mask(size: int, center: np.ndarray, sigma: float) -> np.ndarray:
    y, x = np.mgrid[:size, :size]
    return np.exp(-((x - center[0]) ** 2 + (y - center[1]) ** 2) / (2 * sigma**2))[..., None]


def _generate_random_walk(rng: Generator, size: int, angle_sigma: float) -> np.ndarray:
    angles = rng.uniform(0.4, 2.7) + rng.normal(0, angle_sigma, 14)
    points = np.cumsum(np.stack([np.cos(angles), np.sin(angles)], 1) * size * rng.uniform(0.03, 0.045), 0)
    return points - points.mean(0) + rng.uniform(0.35, 0.65, 2) * size


def _draw_scratch(surface: np.ndarray, rng: Generator) -> np.ndarray:
    size = len(surface)
    contrast = rng.uniform(60, 95)
    return surface + contrast * _draw_polyline_mask(size, _generate_random_walk(rng, size, 0.02), 2)


def _draw_crack(surface: np.ndarray, rng: Generator) -> np.ndarray:
    size = len(surface)
    opacity = rng.uniform(0.55, 0.8)
    return surface * (1 - opacity * _draw_polyline_mask(size, _generate_random_walk(rng, size, 0.7), 2))


def _draw_pits(surface: np.ndarray, rng: Generator) -> np.ndarray:
    size = len(surface)
    centers = rng.uniform(0.3, 0.7, 2) * size + rng.normal(0, 0.06 * size, (rng.integers(7, 14), 2))
    for center in centers:
        surface = surface * (1 - 0.8 * _draw_gaussian_mask(size, center, rng.uniform(1.5, 2.8)))
    return surface


def _draw_rust(surface: np.ndarray, rng: Generator) -> np.ndarray:
    size = len(surface)
    mask = _draw_gaussian_mask(size, rng.uniform(0.25, 0.75, 2) * size, rng.uniform(0.06, 0.1) * size)
    opacity = (3 * mask * (1 + 0.35 * _generate_noise(rng, size, 2.5, 2.5)[..., None]) - 1).clip(0, 0.9)
    return surface * (1 - opacity * np.array([0.1, 0.5, 0.75]))


def _draw_paint(surface: np.ndarray, rng: Generator) -> np.ndarray:
    size = len(surface)
    opacity = (8 * _draw_gaussian_mask(size, rng.uniform(0.25, 0.75, 2) * size, 0.04 * size) - 4).clip(0, 1)
    return surface + opacity * (np.array([30, 90, 220]) - surface)


DEFECT_RENDERERS: dict[str, Callable[[np.ndarray, Generator], np.ndarray]] = {
    "crack": _draw_crack,
    "paint": _draw_paint,
    "pits": _draw_pits,
    "rust": _draw_rust,
    "scratch": _draw_scratch,
}
KINDS = ("good", "crack", "pits", "rust", "scratch")  # "paint" is held out as an unknown defect class
