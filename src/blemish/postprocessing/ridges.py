"""Follows a thin dark or bright line at full resolution, also beyond the cells that detected it."""

from dataclasses import dataclass

import cv2
import numpy as np

from blemish.serialization.schema import declare_schema


@declare_schema("ridge_tracer", "max_width_cells noise_quantile min_peak_ratio peak_fraction max_gap_cells")
@dataclass(frozen=True)
class RidgeTracer:
    """Hysteresis thresholding of a morphological top-hat, which does not respond to step edges."""

    max_width_cells: float = 0.7
    noise_quantile: float = 0.95  # of the response outside the region; lines of a good pattern raise it
    min_peak_ratio: float = 2.5  # the seed's response over that quantile
    peak_fraction: float = 0.4
    max_gap_cells: float = 0.3

    def trace_ridge(
        self, pixels: np.ndarray, is_seed: np.ndarray, is_background: np.ndarray, cell_size: float
    ) -> np.ndarray | None:
        """Return the (height, width) mask of the ridges through `is_seed`, or None if none is significant.

        Parameters
        ----------
        pixels : uint8 ndarray of shape (height, width, 3)
        is_seed, is_background : bool ndarray of shape (height, width)
        cell_size : float
            The side of one cell of the anomaly map in `pixels`.
        """
        if not (is_seed.any() and is_background[::2, ::2].any()):
            return None
        gray = cv2.GaussianBlur(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), (3, 3), 0)
        kernel = make_square_kernel(self.max_width_cells * cell_size)
        candidates = []
        for operation in (cv2.MORPH_BLACKHAT, cv2.MORPH_TOPHAT):
            response = cv2.morphologyEx(gray, operation, kernel)
            counts = np.bincount(response[::2, ::2][is_background[::2, ::2]]).cumsum()
            median, quantile = np.searchsorted(counts, counts[-1] * np.array([0.5, self.noise_quantile]))
            noise, peak = quantile - median + 1, int(response[is_seed].max()) - median
            candidates.append((peak / noise, median, noise, peak, response))
        peak_ratio, median, noise, peak, response = max(candidates, key=lambda candidate: candidate[0])
        if peak_ratio < self.min_peak_ratio:
            return None
        is_weak = response > int(median + max(self.peak_fraction * peak, 1.5 * noise))
        is_strong = is_seed & (response >= int(median + 0.7 * peak))
        ridge = select_components(is_weak, is_strong, self.max_gap_cells * cell_size)
        return ridge if ridge.any() else None


def make_square_kernel(side: float) -> np.ndarray:
    """Return a structuring element whose side is the odd number nearest to `side`."""
    return np.ones((int(side) | 1,) * 2, np.uint8)


def select_components(mask: np.ndarray, is_seed: np.ndarray, max_gap: float) -> np.ndarray:
    """Return the pixels of a boolean `mask` that connect to `is_seed` across gaps of `max_gap` pixels."""
    dilated = cv2.dilate(mask.view(np.uint8), make_square_kernel(max_gap))
    label_count, labels = cv2.connectedComponents(dilated)
    is_selected = np.zeros(label_count, bool)
    is_selected[labels[is_seed & mask]] = True
    return is_selected.take(np.asarray(labels, np.int32)) & mask
