"""Pixel-level localization metrics of anomaly maps: average precision and AUPRO."""

from collections.abc import Sequence

import cv2
import numpy as np


def compute_pixel_average_precision(anomaly_maps: Sequence[np.ndarray], masks: Sequence[np.ndarray]) -> float:
    """Return the average precision over the pixels of all images, as scikit-learn defines it.

    Parameters
    ----------
    anomaly_maps, masks : sequence of ndarray of shape (height, width)
        Each pair has one shape. Nonzero pixels of a mask are defective.

    Raises
    ------
    ValueError
        If a pair differs in shape, or `masks` lack defective or good pixels.
    """
    defect_scores, good_scores = _split_scores(anomaly_maps, masks)
    defect_scores.sort()
    true_positives = len(defect_scores) - np.searchsorted(defect_scores, defect_scores)
    false_positives = len(good_scores) - np.searchsorted(good_scores, defect_scores)
    return float(np.mean(true_positives / (true_positives + false_positives)))


def compute_aupro(
    anomaly_maps: Sequence[np.ndarray], masks: Sequence[np.ndarray], max_false_positive_rate: float = 0.3
) -> float:
    """Return the normalized area under the per-region overlap curve (Bergmann et al., MVTec AD, 2021).

    Every 8-connected component of `masks` has equal weight. The area is exact, with linear interpolation
    across tied scores. The other parameters and the errors are those of `compute_pixel_average_precision`.
    """
    defect_scores, good_scores = _split_scores(anomaly_maps, masks)
    weights = []
    for mask in masks:
        labels = cv2.connectedComponents((mask != 0).view(np.uint8))[1][mask != 0]
        weights.append(1 / np.bincount(labels)[labels])
    order = np.argsort(defect_scores)  # sorted queries keep the binary search in the cache
    # A pixel's share of the overlap rises from 0 to 1 between these two false positive rates.
    start = 1 - np.searchsorted(good_scores, defect_scores[order], "right") / len(good_scores)
    stop = 1 - np.searchsorted(good_scores, defect_scores[order], "left") / len(good_scores)
    ramp = np.maximum(np.minimum(stop, max_false_positive_rate) - start, 0)
    areas = ramp**2 / np.maximum(2 * (stop - start), 1e-12) + np.maximum(max_false_positive_rate - stop, 0)
    return float(np.average(areas, weights=np.concatenate(weights)[order]) / max_false_positive_rate)


def _split_scores(
    anomaly_maps: Sequence[np.ndarray], masks: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores of the defective pixels in image order, and those of the good pixels sorted."""
    defect_scores, good_scores = [], []
    for anomaly_map, mask in zip(anomaly_maps, masks, strict=True):
        if anomaly_map.shape != mask.shape:
            raise ValueError(f"An anomaly map has the shape {anomaly_map.shape}, and its mask {mask.shape}.")
        defect_scores.append(anomaly_map[mask != 0])
        good_scores.append(anomaly_map[mask == 0])
    if not (sum(map(len, defect_scores)) and sum(map(len, good_scores))):
        raise ValueError("`masks` must contain both defective and good pixels.")
    return np.concatenate(defect_scores), np.sort(np.concatenate(good_scores))
