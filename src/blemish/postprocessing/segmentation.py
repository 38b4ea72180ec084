"""Separates a defect from its surroundings in a crop, with the anomaly map as the prior."""

from dataclasses import dataclass

import cv2
import numpy as np

from blemish.estimators.statistics import compute_median
from blemish.serialization.schema import declare_schema

_BIN_COUNT = 16
_BLUR_RADIUS = 2  # pixels by which optics and smoothing widen an edge
_NEGLIGIBLE_FRACTION = 0.1


@declare_schema(
    "defect_segmenter",
    "background_level likelihood_weight contrast_weight score_threshold smoothing_cells min_z_score "
    "max_remainder_energy max_remainder_contrast max_spread_cells",
)
@dataclass(frozen=True)
class DefectSegmenter:
    """Scores pixels by guided upsampling of the prior, a color likelihood ratio and local contrast."""

    background_level: float = 0.45  # pixels of a lower prior are samples of the background
    likelihood_weight: float = 0.15
    contrast_weight: float = 0.3
    score_threshold: float = 0.8
    smoothing_cells: float = 0.2
    min_z_score: float = 3  # of half the defect's contrast, for a threshold at that level
    max_remainder_energy: float = 2  # relative to the background
    max_remainder_contrast: float = 0.1  # relative to the defect, which disturbs the background estimate
    max_spread_cells: float = 1.5  # how far the receptive field spreads a defect

    def score_pixels(
        self, pixels: np.ndarray, prior: np.ndarray, is_region: np.ndarray, cell_size: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Score each pixel of a crop.

        Parameters
        ----------
        pixels : uint8 ndarray of shape (height, width, 3)
        prior : float32 ndarray of shape (height, width)
            The anomaly map, scaled to 0 at the frame's median and 1 at the region's peak.
        is_region : bool ndarray of shape (height, width)
        cell_size : float
            The side of one cell of the anomaly map in `pixels`.

        Returns
        -------
        scores : float32 ndarray of shape (height, width)
            Positive in the defect.
        z_scores : float32 ndarray of shape (height, width)
            The color distance from the local background, whose own root mean square is about 1.
        """
        colors = cv2.GaussianBlur(pixels.astype(np.float32), (3, 3), 0)
        gray = cv2.cvtColor(colors, cv2.COLOR_RGB2GRAY)
        # The offset keeps the estimates defined in a crop without background.
        background = (prior < self.background_level) + np.float32(1e-3)
        foreground = np.maximum(prior - 0.5, 1e-3) * is_region

        z_scores = _compute_z_scores(colors, background, cell_size)
        sigma = self.smoothing_cells * cell_size
        contrast = cv2.GaussianBlur(np.log1p(3 * z_scores**2), (0, 0), sigma / 2)
        contrast /= max(float(contrast[is_region].max()), 1)
        channels = gray, colors[..., 0] - colors[..., 2]
        likelihood = cv2.GaussianBlur(_compute_log_ratio(channels, foreground, background), (0, 0), sigma)
        guided = _apply_guided_filter(gray, prior, round(cell_size))
        guided /= max(float(guided[is_region].max()), 0.1)
        scores = guided + self.likelihood_weight * likelihood + self.contrast_weight * contrast
        return scores - self.score_threshold, z_scores

    def is_complete(
        self, candidate: np.ndarray, mask: np.ndarray, z_scores: np.ndarray, cell_size: float
    ) -> bool:
        """Return whether the pixels of `mask` outside `candidate` are near it and resemble the background.

        All three arrays have the shape (height, width).
        """
        distances = cv2.distanceTransform((~candidate).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_3)[mask]
        if np.mean(distances > self.max_spread_cells * cell_size) > _NEGLIGIBLE_FRACTION:
            return False
        remainder = z_scores[mask][distances > _BLUR_RADIUS]
        is_negligible = remainder.size <= _NEGLIGIBLE_FRACTION * distances.size
        contrast = self.max_remainder_contrast * compute_median(z_scores[candidate])
        return bool(is_negligible or np.mean(remainder**2) < max(self.max_remainder_energy, contrast**2))


def _compute_z_scores(colors: np.ndarray, weights: np.ndarray, cell_size: float) -> np.ndarray:
    """Return the Mahalanobis distances of (H, W, 3) `colors` from their local mean under (H, W) `weights`."""
    height, width = weights.shape
    size = max(round(2 * width / cell_size), 1), max(round(2 * height / cell_size), 1)
    # Far from any background, the local mean tends to the crop's, so a broad defect keeps its interior.
    sample_weights = weights[::2, ::2].ravel()
    mean = sample_weights @ colors[::2, ::2].reshape(-1, 3) / sample_weights.sum()
    is_background = weights >= 1
    channels = zip(cv2.split(colors), mean, strict=True)
    weighted = cv2.merge([*(np.where(is_background, *channel) * weights for channel in channels), weights])
    sums = cv2.GaussianBlur(cv2.resize(weighted, size, interpolation=cv2.INTER_AREA), (0, 0), 2)
    means: np.ndarray = sums[..., :3] / sums[..., 3:]
    residuals = colors - cv2.resize(means, (width, height))
    samples = residuals[::2, ::2].reshape(-1, 3)
    covariance = (samples.T * sample_weights) @ samples / sample_weights.sum()
    # A variance of one gray level is the quantization noise of a flat or monochrome crop.
    precision = np.linalg.inv(covariance + np.eye(3))
    whitened = cv2.transform(residuals, np.linalg.cholesky(precision).T)
    energy = max(float(np.trace(precision @ covariance)), 1)
    return np.sqrt(cv2.transform(whitened * whitened, np.full((1, 3), 1 / energy)))


def _compute_log_ratio(
    channels: tuple[np.ndarray, np.ndarray], foreground: np.ndarray, background: np.ndarray
) -> np.ndarray:
    """Return each pixel's log ratio of two weighted joint histograms. All arrays have the shape (H, W)."""
    first, second = (
        ((channel - channel.min()) * (_BIN_COUNT / (np.ptp(channel) + 1))).astype(np.intp)
        for channel in channels
    )
    bins = first * _BIN_COUNT + second
    densities = []
    for weights in (foreground, background):
        counts = np.bincount(bins.ravel(), weights.ravel(), _BIN_COUNT**2).reshape(_BIN_COUNT, _BIN_COUNT)
        densities.append(
            cv2.GaussianBlur(counts / counts.sum(), (7, 7), 0.7, borderType=cv2.BORDER_REFLECT) + 1e-4
        )
    return np.log(densities[0] / densities[1]).astype(np.float32).take(bins)


def _apply_guided_filter(guide: np.ndarray, values: np.ndarray, radius: int) -> np.ndarray:
    """Align (H, W) `values` with the edges of `guide` (He, Sun and Tang, Guided Image Filtering, 2010)."""
    window = (2 * radius + 1, 2 * radius + 1)
    guide_mean, value_mean = cv2.blur(guide, window), cv2.blur(values, window)
    variance = cv2.blur(guide * guide, window) - guide_mean**2
    slope = (cv2.blur(guide * values, window) - guide_mean * value_mean) / (variance + 6.5)
    return cv2.blur(slope, window) * guide + cv2.blur(value_mean - slope * guide_mean, window)
