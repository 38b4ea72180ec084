"""Registers frames to a reference frame by a shift, a rotation and a small change of scale.

Template matching of edge maps finds the pose, enhanced correlation coefficient (ECC) maximization refines
it, and Lucas-Kanade tracking of corners adds scale and sub-pixel accuracy where the part is rigid.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import cv2
import numpy as np

from blemish.io.image_ops import (
    compute_channel_means,
    compute_warp_mask,
    dilate_image,
    erode_image,
    filter_box,
    filter_gaussian,
    resize_linear,
    scale_pixels,
    split_channels,
    warp_affine,
)
from blemish.io.transforms import to_grayscale, to_rgb
from blemish.serialization.schema import declare_schema
from blemish.structures.result import Box

# The pixel counts to which a frame is reduced for each step.
TRACKING_AREA = 512 * 512
EDGE_MAP_AREA = 96 * 96
MAX_FRAME_SIDE = 32766  # the limit of `cv2.warpAffine`
MIN_FRAME_SIDE = 64
MAX_ASPECT_RATIO = 16

MAX_FIT_FRAME_COUNT = 32
REFERENCE_CANDIDATE_COUNT = 8
MIN_MEDIAN_CORRELATION = 0.62  # of the good frames with the reference
MIN_GOOD_CORRELATION = 0.5  # which all but `MAX_OUTLIER_FRACTION` of the good frames must reach
MAX_OUTLIER_FRACTION = 0.1

ANGLE_STEP = 4  # degrees
NEAR_ANGLE = 20  # larger rotations are tried last
MIN_FAR_ANGLE_GAIN = 0.05  # in correlation
REFINED_CANDIDATE_COUNT = 3
ECC_ITERATIONS = 12
ECC_TOLERANCE = 1e-3  # in correlation
MAX_CORNER_COUNT = 60
TRACKING_WINDOW = 16  # pixels
MIN_INLIER_COUNT = 8
INLIER_DISTANCE = 0.7  # pixels at `TRACKING_AREA`

MIN_DOMINANT_AREA_FRACTION = 0.75  # of all outlined objects, for one of them to be the part
MIN_PATTERN_CONTRAST = 55  # grey levels in a 3 x 3 window
MIN_PATTERN_EDGE_FRACTION = 0.04
MIN_PATTERN_COHERENCE = 0.3


class AlignedFrame(NamedTuple):
    pixels: np.ndarray  # (H, W) or (H, W, 3) uint8, in reference coordinates
    visible: np.ndarray  # (H, W) bool; False where the source lies outside the frame


@dataclass(frozen=True, eq=False)
class Transform:
    """The pose of one frame. Integer coordinates are pixel centers."""

    matrix: np.ndarray  # (2, 3), from reference to frame coordinates
    size: tuple[int, int]  # width, height of the frame; the reference is scaled to it
    correlation: float  # of the edge maps after alignment

    @property
    def angle(self) -> float:
        """The counterclockwise rotation of the part, in degrees."""
        return np.degrees(np.arctan2(self.matrix[0, 1], self.matrix[0, 0])).item()

    @property
    def pose(self) -> np.ndarray:
        """(3,): the x and y shift of the center as fractions of the sides, and `angle`."""
        center = np.divide(self.size, 2)
        return np.stack([*((self.map_points(center) - center) / self.size), self.angle])

    def warp_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Resample (H, W) or (H, W, 3) uint8 `pixels` in reference coordinates, replicating their border."""
        return warp_affine(pixels, self.matrix, self.size)

    def warp_frame(self, pixels: np.ndarray) -> AlignedFrame:
        return AlignedFrame(self.warp_pixels(pixels), self.compute_visible_mask())

    def compute_visible_mask(self) -> np.ndarray:
        """Return the (H, W) bool mask of the reference pixels that lie within the frame."""
        return compute_warp_mask(self.matrix, self.size)

    def warp_to_frame(self, values: np.ndarray, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
        """Resample a uint8 or float32 map that spans the reference, at any resolution, to span the frame."""
        size = get_size(values)
        matrix = rescale_matrix(self.matrix, self.size, size, self.size, size)
        return cv2.warpAffine(values, matrix, size, flags=interpolation)

    def map_points(self, points: np.ndarray) -> np.ndarray:
        """Map (N, 2) x, y `points` from reference to frame coordinates."""
        return points @ self.matrix[:, :2].T + self.matrix[:, 2]

    def map_box(self, box: Box) -> Box:
        """Return the bounding box in the frame of a `box` in the reference. It has at least one pixel."""
        x0, y0, x1, y1 = box
        corners = self.map_points(np.array([(x0, y0), (x1, y0), (x0, y1), (x1, y1)]) - 0.5) + 0.5
        start = np.clip(np.rint(corners.min(0)), 0, np.subtract(self.size, 1))
        end = np.clip(np.rint(corners.max(0)), start + 1, self.size)
        return int(start[0]), int(start[1]), int(end[0]), int(end[1])


class Alignment(NamedTuple):
    """How the features of a frame relate to the reference."""

    transform: Transform | None  # None if the frame cannot be aligned
    is_warped: bool  # whether the features and their pixels are in reference coordinates


@declare_schema(
    "frame_aligner",
    "reference part_mask min_correlation typical_correlation max_shift max_angle max_scale_change "
    "min_visible_fraction",
)
@dataclass(frozen=True, eq=False)
class FrameAligner:
    """Estimates the pose of a part relative to one good frame."""

    reference: np.ndarray  # (h, w, 3) uint8, of at most `TRACKING_AREA` pixels
    part_mask: np.ndarray  # (h, w) bool; excludes a plain background, which need not move with the part
    min_correlation: float = 0.25  # below it, a frame cannot be aligned; unrelated textures reach about 0.2
    typical_correlation: float = 0.9  # from it, no other rotation is tried
    max_shift: float = 0.2  # as a fraction of each side
    max_angle: float = 44  # degrees; 180 if the good frames show that the part has no fixed orientation
    max_scale_change: float = 0.08
    min_visible_fraction: float = 0.7  # of `part_mask`

    @classmethod
    def fit(
        cls, frames: Iterable[np.ndarray], candidate_count: int = REFERENCE_CANDIDATE_COUNT
    ) -> Self | None:
        """Return an aligner, or None unless `frames` have one size and show a repeatable layout.

        One frame cannot show that, so it must show a manufactured pattern: see `_is_rectilinear_pattern`.

        Parameters
        ----------
        frames : iterable of ndarray of shape (H, W) or (H, W, 3), uint8
            Good frames. Only reduced copies are held, so it may load lazily.
        candidate_count : int
            The reference is the most typical of this many leading frames.
        """
        reduced, sizes = [], set()
        for pixels in frames:
            sizes.add(size := get_size(pixels))
            max_side = min(MAX_FRAME_SIDE, MAX_ASPECT_RATIO * min(size))
            if len(sizes) > 1 or min(size) < MIN_FRAME_SIDE or max(size) > max_side:
                return None
            reduced.append(to_rgb(resize_by_halving(pixels, limit_area(size, TRACKING_AREA))))
        if not reduced:
            return None

        size = sizes.pop()
        candidates = [cls(pixels, _segment_part(pixels)) for pixels in reduced[:candidate_count]]
        agreements = [
            [first._search_pose(second.edges, (0,))[0] for second in candidates] for first in candidates
        ]
        aligner = candidates[index := int(np.median(agreements, axis=1).argmax())]
        del reduced[index]
        if not reduced:
            # A fine pattern has flat areas only at full resolution.
            center = to_rgb(
                pixels[tuple(slice(max(0, side // 2 - 256), side // 2 + 256) for side in size[::-1])]
            )
            is_pattern = _is_rectilinear_pattern(aligner.reference, aligner.part_mask) or (
                size != get_size(aligner.reference)
                and _is_rectilinear_pattern(center, np.ones(center.shape[:2], bool))
            )
            return aligner if is_pattern else None

        correlations, angles = [], []
        outlier_count = 0
        unrestricted = replace(aligner, max_angle=180)
        for pixels in reduced:
            transform = unrestricted.estimate_transform(pixels)
            if transform and transform.correlation >= MIN_GOOD_CORRELATION:
                correlations.append(transform.correlation)
                angles.append(abs(transform.angle))
            elif (outlier_count := outlier_count + 1) > MAX_OUTLIER_FRACTION * (len(reduced) + 1):
                return None
        # A few frames of a loose part can agree by chance, so they must agree more closely.
        if np.median(correlations) < MIN_MEDIAN_CORRELATION + 0.23 / len(correlations):
            return None
        return replace(
            aligner,
            max_angle=180 if max(angles) > 1.5 * NEAR_ANGLE else aligner.max_angle,
            typical_correlation=min(aligner.typical_correlation, float(np.quantile(correlations, 0.1))),
        )

    def estimate_transform(self, pixels: np.ndarray) -> Transform | None:
        """Return the pose of (H, W) or (H, W, 3) uint8 `pixels`, or None if they cannot be aligned."""
        frame_size = get_size(pixels)
        if max(frame_size) > MAX_FRAME_SIDE:
            return None
        size = get_size(self.reference)
        reduced = to_rgb(resize_by_halving(pixels, size))
        edges = compute_edge_map(reduced)
        edge_size = get_size(edges)

        correlation, matrix = self._search_pose(edges, (0,))
        for angles, min_gain in self.list_angle_groups()[1:]:
            if correlation < self.typical_correlation:
                other_correlation, other_matrix = self._search_pose(edges, angles)
                if other_correlation > correlation + min_gain:
                    correlation, matrix = other_correlation, other_matrix
        matrix = self._track_corners(reduced, rescale_matrix(matrix, edge_size, size, edge_size, size))

        correlation = self._correlate_edges(edges, rescale_matrix(matrix, size, edge_size, size, edge_size))
        if correlation < self.min_correlation:
            return None
        matrix = rescale_matrix(matrix, size, frame_size, size, frame_size)
        return Transform(matrix, frame_size, correlation)

    def list_angle_groups(self) -> list[tuple[tuple[int, ...], float]]:
        """Return the angles of each search, and by how much it must improve on the earlier ones."""
        angles = range(ANGLE_STEP - 180, 181, ANGLE_STEP)
        near = tuple(angle for angle in angles if 0 < abs(angle) <= NEAR_ANGLE)
        far = tuple(angle for angle in angles if NEAR_ANGLE < abs(angle) <= self.max_angle)
        # A symmetric part correlates at many angles, and its highlights do not rotate with it.
        return [group for group in (((0,), 0), (near, 0), (far, MIN_FAR_ANGLE_GAIN)) if group[0]]

    def get_rotated_templates(self, angles: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N, 2, 3) rotation matrices, and the (N, h, w) rotated edge maps at half size."""
        if angles not in self._rotated_templates:
            template = cv2.pyrDown(self.edges * self.edge_mask)
            template -= template.mean()
            size = get_size(template)
            matrices = [cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), angle, 1) for angle in angles]
            templates = [cv2.warpAffine(template, matrix, size) for matrix in matrices]
            self._rotated_templates[angles] = np.array(matrices), np.array(templates)
        return self._rotated_templates[angles]

    def warp_for_tracking(self, reduced: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """Return the grey levels of `reduced` in the pose and at the exposure of the reference."""
        warped = warp_affine(to_grayscale(reduced), matrix, get_size(self.reference))
        mask = self.part_mask.view(np.uint8)
        expected, actual = (
            compute_channel_means(image, mask).item() for image in (self.gray_reference, warped)
        )
        return scale_pixels(warped, (expected + 1) / (actual + 1))

    def _search_pose(self, edges: np.ndarray, angles: tuple[int, ...]) -> tuple[float, np.ndarray]:
        """Return the highest correlation near any of `angles`, and its (2, 3) matrix between edge maps."""
        margin_x, margin_y = self.search_margins
        padded = cv2.copyMakeBorder(
            cv2.pyrDown(edges), margin_y, margin_y, margin_x, margin_x, cv2.BORDER_CONSTANT
        )
        candidates = []
        for rotation, template in zip(*self.get_rotated_templates(angles), strict=True):
            _, peak, _, (x, y) = cv2.minMaxLoc(cv2.matchTemplate(padded, template, cv2.TM_CCORR))
            matrix = rotation.astype(np.float32)
            matrix[:, 2] = 2 * (rotation[:, 2] + (x - margin_x, y - margin_y))
            candidates.append((peak, matrix))
        candidates.sort(key=lambda candidate: -candidate[0])

        matrices = [self._maximize_ecc(edges, matrix) for _, matrix in candidates[:REFINED_CANDIDATE_COUNT]]
        return max(
            ((self._correlate_edges(edges, matrix), matrix) for matrix in matrices), key=lambda pose: pose[0]
        )

    def _maximize_ecc(self, edges: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """Return `matrix` refined, or unchanged if ECC diverges.

        OpenCV recovers the angle by an arcsine, which folds it at 90 degrees. `edges` is therefore first
        turned by the nearest number of quarter turns.
        """
        turn = np.eye(3)
        for _ in range(round(math.atan2(matrix[1, 0], matrix[0, 0]) / (math.pi / 2)) % 4):
            turn = np.array([(0, 1, 0), (-1, 0, edges.shape[1] - 1), (0, 0, 1)]) @ turn
            edges = cv2.rotate(edges, cv2.ROTATE_90_COUNTERCLOCKWISE)
        criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, ECC_ITERATIONS, ECC_TOLERANCE
        try:
            _, refined = cv2.findTransformECCWithMask(
                self.edges, edges, self.edge_mask, np.ones(edges.shape, np.uint8),
                compose_matrices(turn, matrix).astype(np.float32), cv2.MOTION_EUCLIDEAN, criteria, 1,
            )  # fmt: skip
        except cv2.error:
            return matrix
        return compose_matrices(np.linalg.inv(turn), refined)

    def _track_corners(self, reduced: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """Return `matrix` refined by the motion that most corners share, or unchanged if there is none."""
        corners = self.corners
        if len(corners) < MIN_INLIER_COUNT:
            return matrix
        tracked, status, _ = cv2.calcOpticalFlowPyrLK(
            self.gray_reference, self.warp_for_tracking(reduced, matrix), corners, corners.copy(),
            winSize=(TRACKING_WINDOW, TRACKING_WINDOW), maxLevel=1,
        )  # fmt: skip
        is_tracked = status.ravel() > 0
        if is_tracked.sum() < MIN_INLIER_COUNT:
            return matrix
        update, inliers = cv2.estimateAffinePartial2D(
            corners[is_tracked], tracked[is_tracked], ransacReprojThreshold=INLIER_DISTANCE, maxIters=100
        )
        if (
            inliers.sum() < max(MIN_INLIER_COUNT, len(corners) / 2)
            or abs(np.hypot(*update[0, :2]) - 1) > self.max_scale_change
        ):
            return matrix
        return compose_matrices(matrix, update)

    def _correlate_edges(self, edges: np.ndarray, matrix: np.ndarray) -> float:
        """Return the correlation with the reference over the visible part, or -1 if too little is visible."""
        size = get_size(edges)
        mask = compute_warp_mask(matrix, size) & self.edge_mask
        if np.count_nonzero(mask) < self.min_visible_fraction * np.count_nonzero(self.edge_mask):
            return -1
        correlation = cv2.computeECC(self.edges, warp_affine(edges, matrix, size), mask)
        return correlation if math.isfinite(correlation) else 0

    @cached_property
    def search_margins(self) -> list[int]:
        """The largest x and y shift, in pixels of the templates."""
        return [math.ceil((side + 1) // 2 * self.max_shift) for side in get_size(self.edges)]

    @cached_property
    def _rotated_templates(self) -> dict[tuple[int, ...], tuple[np.ndarray, np.ndarray]]:
        return {}

    @cached_property
    def gray_reference(self) -> np.ndarray:
        return to_grayscale(self.reference)

    @cached_property
    def edges(self) -> np.ndarray:
        return compute_edge_map(self.reference)

    @cached_property
    def edge_mask(self) -> np.ndarray:
        mask = resize_by_halving(self.part_mask.view(np.uint8), get_size(self.edges))
        return cv2.dilate(mask, np.ones((5, 5), np.uint8))

    @cached_property
    def corners(self) -> np.ndarray:
        """(N, 1, 2) float32, spread over the part."""
        spacing = np.sqrt(self.part_mask.sum() / MAX_CORNER_COUNT) / 2
        corners = cv2.goodFeaturesToTrack(
            self.gray_reference, MAX_CORNER_COUNT, 0.03, spacing, mask=self.part_mask.view(np.uint8)
        )
        return np.empty((0, 1, 2), np.float32) if corners is None else corners


def sample_indices(count: int, max_count: int) -> list[int]:
    """Return up to `max_count` ascending indices. They are random, since variants may come in a cycle."""
    return sorted(np.random.default_rng(0).permutation(count)[:max_count].tolist())


def limit_area(size: tuple[int, int], max_area: int) -> tuple[int, int]:
    """Scale a (width, height) `size` down to about `max_area` pixels."""
    scale = min(1, (max_area / (size[0] * size[1])) ** 0.5)
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def resize_by_halving(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize to (width, height) by repeated halving, which is much faster than a fractional `INTER_AREA`."""
    while pixels.shape[1] >= 2 * size[0] and pixels.shape[0] >= 2 * size[1]:
        pixels = resize_linear(pixels, (pixels.shape[1] // 2, pixels.shape[0] // 2))
    return pixels if get_size(pixels) == size else resize_linear(pixels, size)


def get_size(pixels: np.ndarray) -> tuple[int, int]:
    return pixels.shape[1], pixels.shape[0]


def rescale_matrix(
    matrix: np.ndarray,
    source_size: tuple[int, int],
    new_source_size: tuple[int, int],
    target_size: tuple[int, int],
    new_target_size: tuple[int, int],
) -> np.ndarray:
    """Return the (2, 3) equivalent of `matrix` after its source and target images are resized."""

    def compute_scaling(old: tuple[int, int], new: tuple[int, int]) -> np.ndarray:
        x, y = new[0] / old[0], new[1] / old[1]
        return np.array([(x, 0, (x - 1) / 2), (0, y, (y - 1) / 2), (0, 0, 1)])

    scaled = compose_matrices(compute_scaling(target_size, new_target_size), matrix)
    return scaled @ compute_scaling(new_source_size, source_size)


def compose_matrices(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """Return the (2, 3) matrix that applies the (2, 3) `inner`, and then the first two rows of `outer`."""
    return outer[:2] @ np.concatenate([inner, [(0, 0, 1)]])


def _compute_gradient(pixels: np.ndarray) -> np.ndarray:
    """Map (h, w, 3) uint8 to the (h, w) highest range of any channel in each 3 x 3 window."""
    red, green, blue = split_channels(dilate_image(pixels, 3) - erode_image(pixels, 3))
    return np.maximum(np.maximum(red, green), blue)


def compute_edge_map(pixels: np.ndarray) -> np.ndarray:
    """Return band-passed edge strengths at `EDGE_MAP_AREA`. Exposure only scales them."""
    width, height = limit_area(get_size(pixels), EDGE_MAP_AREA)
    gradient = _compute_gradient(resize_by_halving(pixels, (2 * width, 2 * height)))
    edges = resize_by_halving(np.sqrt(gradient, dtype=np.float32), (width, height))
    return filter_gaussian(edges, 7, 0.8) - filter_box(edges, (13, 13))


def _segment_part(pixels: np.ndarray) -> np.ndarray:
    """Return the (h, w) bool convex hull of the dominant outlined object, or all True if there is none."""
    gradient = _compute_gradient(cv2.GaussianBlur(pixels, (0, 0), 1))
    strong_gradient, _ = cv2.threshold(gradient, 0, 1, cv2.THRESH_OTSU)
    # The lower threshold closes the outline of a part that has little contrast with the background.
    for threshold in (strong_gradient / 2, strong_gradient / 4):
        edges = cv2.dilate((gradient > threshold).view(np.uint8), np.ones((3, 3), np.uint8))
        contours, _ = cv2.findContours(edges, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        areas = np.array([cv2.contourArea(contour) for contour in contours])
        if contours and areas.max() >= max(MIN_DOMINANT_AREA_FRACTION * areas.sum(), 0.05 * edges.size):
            large = [contours[index] for index in np.flatnonzero(areas > 0.05 * areas.max()).tolist()]
            mask = np.zeros(edges.shape, np.uint8)
            cv2.fillConvexPoly(mask, cv2.convexHull(np.concatenate(large)), 1)
            return mask.view(bool)
    return np.ones(gradient.shape, bool)


def _is_rectilinear_pattern(pixels: np.ndarray, part_mask: np.ndarray) -> bool:
    """Return whether the part has flat areas between strong, straight edges that run in two directions.

    Circuits, prints and assemblies do. Textures, natural objects and round parts do not.
    """
    smooth = cv2.GaussianBlur(pixels, (0, 0), 0.7)
    gradient = _compute_gradient(smooth)[part_mask]
    contrast = np.quantile(gradient, 1 - MIN_PATTERN_EDGE_FRACTION)
    if contrast < max(MIN_PATTERN_CONTRAST, 10 * np.quantile(gradient, 0.2)):
        return False
    grey = to_grayscale(smooth)
    vectors = (cv2.Scharr(grey, cv2.CV_32F, 1, 0) + 1j * cv2.Scharr(grey, cv2.CV_32F, 0, 1))[part_mask]
    weights, angles = np.abs(vectors) ** 2 + 1e-6, np.angle(vectors)
    # Order 2 is high for parallel edges, 4 for edges at multiples of 90 degrees, and 8 for those of 45.
    parallel, *grid = (abs(np.average(np.exp(1j * order * angles), weights=weights)) for order in (2, 4, 8))
    return bool(max(grid) >= MIN_PATTERN_COHERENCE and parallel < 0.9)
