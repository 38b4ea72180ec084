"""Near-duplicate detection: images of one part, at any exposure and with a small shift.

The similarity is the peak of the phase correlation of two thumbnails. Unrelated surfaces give about 0.12.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from blemish.io.transforms import resize_image, to_grayscale

THUMBNAIL_SIZE = 64
NEIGHBOR_COUNT = 8  # each image is correlated with this many nearest neighbors
BASELINE_PAIR_COUNT = 200
MIN_BASELINE_CLASS_SIZE = 12  # so many images of a class mostly show different parts
THRESHOLD_FACTOR = 2 / 3
CHUNK_SIZE = 1024

_WINDOW = np.sqrt(np.outer(np.hanning(THUMBNAIL_SIZE), np.hanning(THUMBNAIL_SIZE))).astype(np.float32)
_FREQUENCY = np.hypot(np.fft.fftfreq(THUMBNAIL_SIZE)[:, None], np.fft.rfftfreq(THUMBNAIL_SIZE))
# Rejects illumination (low frequencies) and sensor noise (high frequencies).
_BAND_PASS = ((_FREQUENCY > 0.04) & (_FREQUENCY < 0.35)).astype(np.float32)
_BAND_PASS /= np.fft.irfft2(_BAND_PASS)[0, 0]


def make_thumbnail(pixels: np.ndarray) -> np.ndarray:
    """Return a greyscale thumbnail of shape (THUMBNAIL_SIZE, THUMBNAIL_SIZE)."""
    return to_grayscale(resize_image(pixels, THUMBNAIL_SIZE, THUMBNAIL_SIZE))


def find_near_duplicates(
    thumbnails: list[np.ndarray], embeddings: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Find pairs of images of one class that show the same part.

    Parameters
    ----------
    thumbnails : list of N ndarray
        From `make_thumbnail`.
    embeddings : ndarray of shape (N, D)
        Unit vectors that select the candidate pairs.
    labels : ndarray of shape (N,)

    Returns
    -------
    ndarray of shape (P, 2)
        Index pairs.
    """
    overall_baseline = _measure_baseline(thumbnails, np.arange(len(labels)), labels, 0.5)
    duplicate_pairs = []
    for label in np.unique(labels):
        indices = np.flatnonzero(labels == label)
        baseline = overall_baseline
        if len(indices) >= MIN_BASELINE_CLASS_SIZE:
            baseline = max(baseline, _measure_baseline(thumbnails, indices, labels, 0.25))
        # Distinct parts in one fixture correlate strongly, so the threshold approaches 1 with the baseline.
        threshold = 1 - THRESHOLD_FACTOR * (1 - baseline) ** 2
        pairs = _find_candidate_pairs(embeddings, indices)
        duplicate_pairs.append(pairs[_compute_phase_correlation(thumbnails, pairs) > threshold])
    return np.concatenate(duplicate_pairs)


def pair_equal_keys(keys: Sequence[str | None]) -> np.ndarray:
    """Return (P, 2) index pairs that link each non-empty key to its first occurrence."""
    first_indices: dict[str, int] = {}
    pairs = [(first_indices.setdefault(key, index), index) for index, key in enumerate(keys) if key]
    return np.array(pairs, int).reshape(-1, 2)


def label_connected_components(node_count: int, edges: np.ndarray) -> np.ndarray:
    """Return the zero-based component index of each node of the undirected graph with (P, 2) `edges`."""
    from scipy.sparse import coo_array  # slow to import
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(edges), bool), (edges[:, 0], edges[:, 1])), shape=(node_count, node_count))
    return connected_components(graph, directed=False)[1].astype(int)


def _compute_whitened_spectrum(thumbnail: np.ndarray) -> np.ndarray:
    grey = thumbnail.astype(np.float32)
    high_pass = grey - cv2.GaussianBlur(grey, (0, 0), 2)
    # Local contrast normalization keeps strong edges from dominating.
    high_pass /= cv2.GaussianBlur(np.abs(high_pass), (0, 0), 2) + 0.5
    spectrum = np.fft.rfft2(high_pass * _WINDOW)
    return spectrum / (np.abs(spectrum) + 1e-6)


def _compute_phase_correlation(thumbnails: list[np.ndarray], pairs: np.ndarray) -> np.ndarray:
    image_indices, pairs = np.unique(pairs, return_inverse=True)
    spectra = np.array([_compute_whitened_spectrum(thumbnails[index]) for index in image_indices])
    peaks = np.empty(len(pairs))
    for start in range(0, len(pairs), CHUNK_SIZE):
        first, second = pairs[start : start + CHUNK_SIZE].T
        correlation = np.fft.irfft2(spectra[first] * spectra[second].conj() * _BAND_PASS)
        peaks[start : start + CHUNK_SIZE] = correlation.max((1, 2))
    return peaks


def _measure_baseline(
    thumbnails: list[np.ndarray], indices: np.ndarray, labels: np.ndarray, quantile: float
) -> float:
    """Return a `quantile` of the correlation of random pairs of `indices`, across classes if possible."""
    pairs = np.random.default_rng(0).choice(indices, size=(BASELINE_PAIR_COUNT, 2))
    classes_differ = labels[pairs[:, 0]] != labels[pairs[:, 1]]
    pairs = pairs[classes_differ if classes_differ.any() else pairs[:, 0] != pairs[:, 1]]
    return float(np.quantile(_compute_phase_correlation(thumbnails, pairs), quantile)) if len(pairs) else 0


def _find_candidate_pairs(embeddings: np.ndarray, indices: np.ndarray) -> np.ndarray:
    vectors = embeddings[indices]
    neighbor_count = min(NEIGHBOR_COUNT + 1, len(indices))  # includes the image itself
    chunks = []
    for start in range(0, len(indices), CHUNK_SIZE):
        chunk = slice(start, start + CHUNK_SIZE)
        nearest = np.argpartition(-vectors[chunk] @ vectors.T, neighbor_count - 1)[:, :neighbor_count]
        chunks.append(np.stack([indices[chunk].repeat(neighbor_count), indices[nearest.ravel()]], 1))
    pairs = np.unique(np.sort(np.concatenate(chunks)), axis=0)
    return pairs[pairs[:, 0] != pairs[:, 1]]
