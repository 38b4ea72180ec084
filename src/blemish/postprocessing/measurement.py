"""The area, length and width of a defect's mask."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

_MAX_NODE_COUNT = 400  # a mask of more pixels is pooled before the path search
# The 16-neighborhood, whose path lengths exceed Euclidean ones by at most 2.8%.
_NEIGHBOR_OFFSETS = np.array([(y, x) for y in range(-2, 3) for x in range(-2, 3) if math.gcd(y, x) == 1])
_NEIGHBOR_DISTANCES = np.hypot(*_NEIGHBOR_OFFSETS.T)
_MEAN_PATH_EXCESS = 1.014  # over all directions


@dataclass(frozen=True)
class Measurement:
    """The size of one defect, in pixels.

    Attributes
    ----------
    area : float
    length : float
        Measured along the defect, so that a curved crack is longer than its chord.
    width : float
        The diameter of the largest inscribed circle.
    """

    area: float
    length: float
    width: float


def measure_mask(mask: np.ndarray) -> Measurement:
    """Measure a connected boolean `mask` of shape (height, width).

    The length is the largest of the Feret diameter (exact for a convex defect), the geodesic diameter (for a
    curved one) and area / width (for a closed or branched one).

    Raises
    ------
    ValueError
        If `mask` has no true pixel.
    """
    left, top, column_count, row_count = cv2.boundingRect(mask.view(np.uint8))
    if not column_count:
        raise ValueError(f"`mask` of shape {mask.shape} has no true pixel.")
    padded = _pad_mask(mask[top : top + row_count, left : left + column_count].view(np.uint8), 1)
    area = cv2.countNonZero(padded)
    contours, _ = cv2.findContours(padded, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    hull = cv2.convexHull(np.concatenate(contours)).reshape(-1, 2)
    feret_diameter = np.linalg.norm(hull[:, None] - hull, axis=2).max() + 1
    # Distances are between pixel centers, so the diameter is 2r - 1 for an odd width and 2r for an even one.
    width = max(2 * float(cv2.distanceTransform(padded, cv2.DIST_L2, cv2.DIST_MASK_5).max()) - 0.5, 1)
    length = max(feret_diameter, _compute_geodesic_diameter(padded, area), area / (width + 0.5))
    return Measurement(float(area), float(length), float(min(width, length, area)))


def _pad_mask(mask: np.ndarray, margin: int) -> np.ndarray:
    """A tenth of the time of `np.pad`."""
    return cv2.copyMakeBorder(mask, margin, margin, margin, margin, cv2.BORDER_CONSTANT)


def _compute_geodesic_diameter(mask: np.ndarray, area: int) -> float:
    """Return the longest shortest path in a uint8 `mask` of `area` pixels, by two sweeps of Dijkstra."""
    from scipy.sparse import csr_array  # slow to import, and not needed for a good frame
    from scipy.sparse.csgraph import dijkstra

    stride = int(np.ceil(np.sqrt(area / _MAX_NODE_COUNT)))
    max_pooled = cv2.dilate(mask, np.ones((stride, stride), np.uint8), anchor=(0, 0))[::stride, ::stride]
    is_node = _pad_mask(max_pooled, 2) > 0
    node_count = np.count_nonzero(is_node)
    indices = np.full(is_node.shape, -1, np.int32)
    indices[is_node] = np.arange(node_count)
    neighbors = indices.take(np.flatnonzero(is_node)[:, None] + _NEIGHBOR_OFFSETS @ (is_node.shape[1], 1))
    is_edge = neighbors >= 0
    weights = (is_edge * _NEIGHBOR_DISTANCES)[is_edge]
    row_starts = np.concatenate([[0], is_edge.sum(1).cumsum()]).astype(np.int32)
    graph = csr_array((weights, neighbors[is_edge], row_starts), shape=(node_count, node_count))
    distances = np.zeros(1)
    for _ in range(2):
        distances = dijkstra(graph, indices=distances.argmax())
        distances[distances == np.inf] = 0
    return float(distances.max() * stride / _MEAN_PATH_EXCESS + 1)
