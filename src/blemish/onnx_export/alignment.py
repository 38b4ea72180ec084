"""`FrameAligner.estimate_transform` as a graph of fixed size.

OpenCV's ECC maximization, Lucas-Kanade tracking and RANSAC cannot be traced, so they are written here with
fixed iteration counts, over all candidates at once.
"""

from typing import Any

import cv2
import numpy as np

from blemish.features import alignment
from blemish.features.alignment import FrameAligner, Transform, get_size, rescale_matrix, resize_by_halving
from blemish.features.preprocessing import SHARPNESS_WINDOW, Preprocessor, measure_sharpness
from blemish.io import image_ops
from blemish.io.transforms import to_grayscale
from blemish.onnx_export.image_ops import is_inside_frame, sample_bilinear
from blemish.onnx_export.tensor import Tensor

TRACKING_ITERATIONS = 8  # per pyramid level
HYPOTHESIS_COUNT = 400  # pairs of corners
SCHARR_GAIN = 32
EPSILON = 1e-12


def estimate_transform(aligner: FrameAligner, pixels: Any) -> Transform:
    """Return a transform of tensors. Its correlation is under `min_correlation` if there is no pose."""
    size, frame_size = get_size(aligner.reference), get_size(pixels)
    reduced = resize_by_halving(pixels, size)
    edges = alignment.compute_edge_map(reduced)
    edge_size = get_size(edges)

    groups = aligner.list_angle_groups()
    candidates = [_match_templates(aligner, edges, angles) for angles, _ in groups]
    matrices = _maximize_ecc(aligner, edges, np.concatenate(candidates))
    correlations = _correlate_edges(aligner, edges, matrices)
    correlation, matrix, start = correlations[0], matrices[0], 1
    for (_, min_gain), group in zip(groups[1:], candidates[1:], strict=True):
        best = start + correlations[start : start + len(group)].argmax()
        is_better = (correlation < aligner.typical_correlation) & (
            correlations[best] > correlation + min_gain
        )
        correlation = np.where(is_better, correlations[best], correlation)
        matrix = np.where(is_better, matrices[best], matrix)
        start += len(group)

    matrix = _track_corners(aligner, reduced, rescale_matrix(matrix, edge_size, size, edge_size, size))
    edge_matrix = rescale_matrix(matrix, size, edge_size, size, edge_size)
    (correlation,) = _correlate_edges(aligner, edges, edge_matrix[None])
    return Transform(rescale_matrix(matrix, size, frame_size, size, frame_size), frame_size, correlation)


def measure_moved_sharpness(preprocessor: Preprocessor, pixels: Any, transform: Transform) -> tuple[Any, Any]:
    """Measure the sharpness of a frame as it was captured, in the ROI at the part's position."""
    size = np.array(transform.size)
    center = transform.map_points(preprocessor.roi_center[::-1] * size)
    starts = np.floor(np.clip(center - SHARPNESS_WINDOW / 2, 0, np.maximum(size - SHARPNESS_WINDOW, 0)))
    columns, rows = (starts[axis] + np.arange(min(size[axis], SHARPNESS_WINDOW)) for axis in (0, 1))
    # The inverse of a rotation with a scale is its transpose over the squared scale.
    linear = transform.matrix[:, :2]
    points = np.stack([columns[None] + 0 * rows[:, None], rows[:, None] + 0 * columns[None]], -1)
    points = (points - transform.matrix[:, 2]) @ (2 * linear / (linear * linear).sum())
    roi = preprocessor.coarse_roi
    coverage = sample_bilinear(roi, (points + 0.5) * (np.array(get_size(roi)) / size) - 0.5, "zeros")
    window = to_grayscale(pixels).take(rows, 0).take(columns, 1)
    return measure_sharpness(window, (coverage > 0).view(np.uint8))


def _match_templates(aligner: FrameAligner, edges: Any, angles: tuple[int, ...]) -> Any:
    """Return the (N, 2, 3) matrices of the best few `angles`, each at its best shift."""
    rotations, templates = aligner.get_rotated_templates(angles)
    margin_x, margin_y = aligner.search_margins
    image: Any = image_ops.downsample_gaussian(edges)[None, None]
    like = np.zeros((1, len(angles), 2 * margin_y + 1, 2 * margin_x + 1), np.float32)
    responses = edges.apply_operator(
        "Conv", like, image.name, templates[:, None], pads=[margin_y, margin_x] * 2
    ).reshape(len(angles), -1)
    shifts = np.indices(like.shape[2:])[::-1].reshape(2, -1).T - (margin_x, margin_y)
    offsets = 2 * (rotations[..., 2] + Tensor.from_constant(edges.builder, shifts)[responses.argmax(1)])
    matrices = np.concatenate([rotations[..., :2], offsets[..., None]], 2)
    return matrices[np.argsort(-responses.max(1))[: alignment.REFINED_CANDIDATE_COUNT]]


def _list_template_points(aligner: FrameAligner) -> tuple[np.ndarray, np.ndarray]:
    """Return the (3, M) homogeneous coordinates and the (M,) values of the reference's masked edge map."""
    rows, columns = np.nonzero(aligner.edge_mask)
    return np.stack([columns, rows, np.ones_like(rows)]), aligner.edges[rows, columns]


def _is_inside(points: Any, size: tuple[int, int]) -> Any:
    return is_inside_frame(points[:, 0], points[:, 1], size)


def _center_values(values: Any, is_visible: Any) -> Any:
    """Subtract the mean of the visible values from each row, and set the others to 0."""
    mean = (values * is_visible).sum(1, keepdims=True) / np.maximum(is_visible.sum(1, keepdims=True), 1)
    return (values - mean) * is_visible


def _compute_correlation(first: Any, second: Any) -> Any:
    return np.vecdot(first, second) / np.sqrt(np.vecdot(first, first) * np.vecdot(second, second) + EPSILON)


def _correlate_edges(aligner: FrameAligner, edges: Any, matrices: Any) -> Any:
    coordinates, template = _list_template_points(aligner)
    points = matrices @ coordinates
    is_visible = _is_inside(points, get_size(edges))
    warped = sample_bilinear(edges, points.mT, "border")
    correlations = _compute_correlation(*(_center_values(item, is_visible) for item in (template, warped)))
    return np.where(is_visible.mean(1) < aligner.min_visible_fraction, -1, correlations)


def _invert_symmetric(matrices: Any) -> Any:
    """Invert (N, 3, 3) `matrices` by their cofactors. ONNX has no solver."""

    def roll_matrix(row_shift: int, column_shift: int) -> Any:
        return matrices.take((np.arange(3) + row_shift) % 3, 1).take((np.arange(3) + column_shift) % 3, 2)

    cofactors = roll_matrix(1, 1) * roll_matrix(2, 2) - roll_matrix(1, 2) * roll_matrix(2, 1)
    return cofactors / np.vecdot(cofactors[:, 0], matrices[:, 0])[:, None, None]


def _maximize_ecc(aligner: FrameAligner, edges: Any, initial: Any) -> Any:
    """Refine (N, 2, 3) Euclidean matrices (Evangelidis and Psarakis, 2008). One that diverges is kept."""
    coordinates, template = _list_template_points(aligner)
    gradients = [image_ops.filter_sobel(edges, *orders, 1) / 2 for orders in ((1, 0), (0, 1))]
    channels = np.stack([edges, *gradients], -1)
    matrices = initial
    correlation: Any = np.full(len(initial), -1.0)
    is_active: Any = np.ones(len(initial), bool)
    has_diverged: Any = ~is_active
    for _ in range(alignment.ECC_ITERATIONS):
        points = matrices @ coordinates
        is_visible = _is_inside(points, get_size(edges))
        warped, x_gradient, y_gradient = np.moveaxis(sample_bilinear(channels, points.mT, "zeros"), -1, 0)
        image, reference = (_center_values(values, is_visible) for values in (warped, template))
        arms = points - matrices[..., 2:]
        rotation_gradient = y_gradient * arms[:, 0] - x_gradient * arms[:, 1]
        jacobian = np.stack([rotation_gradient, x_gradient, y_gradient], 1) * is_visible[:, None]
        projections = jacobian @ np.stack([image, reference], 2)
        solutions = _invert_symmetric(jacobian @ jacobian.mT) @ projections
        explained = (projections * solutions[..., :1]).sum(1)
        denominator = np.vecdot(image, reference) - explained[:, 1]
        gain = (np.vecdot(image, image) - explained[:, 0]) / denominator
        update = gain[:, None] * solutions[..., 1] - solutions[..., 0]

        is_valid = (denominator > 0) & np.isfinite(update.sum(1))
        has_diverged = has_diverged | (is_active & ~is_valid)
        is_active = is_active & is_valid
        angle = update[:, 0, None, None]
        rotation = np.cos(angle) * np.eye(2) + np.sin(angle) * np.array([(0, -1), (1, 0)])
        updated = np.concatenate([rotation @ matrices[..., :2], matrices[..., 2:] + update[:, 1:, None]], 2)
        matrices = np.where(is_active[:, None, None], updated, matrices)
        previous, correlation = correlation, _compute_correlation(image, reference)
        is_active = is_active & (abs(correlation - previous) >= alignment.ECC_TOLERANCE)
    return np.where(has_diverged[:, None, None], initial, matrices)


def _track_corners(aligner: FrameAligner, reduced: Any, matrix: Any) -> Any:
    corners = aligner.corners.reshape(-1, 2)
    if len(corners) < alignment.MIN_INLIER_COUNT:
        return matrix
    reference = aligner.gray_reference
    warped = aligner.warp_for_tracking(reduced, matrix)
    levels = [(image_ops.downsample_gaussian(reference), image_ops.downsample_gaussian(warped), corners / 2)]
    flow: Any = Tensor.from_constant(matrix.builder, np.zeros_like(corners))
    for level in [*levels, (reference, warped, corners)]:
        flow = _refine_flow(*level, 2 * flow)
    update, inlier_count = _fit_similarity(corners, corners + flow)
    is_rigid = (inlier_count >= max(alignment.MIN_INLIER_COUNT, len(corners) / 2)) & (
        abs(np.linalg.norm(update[0, :2]) - 1) <= aligner.max_scale_change
    )
    return np.where(is_rigid, alignment.compose_matrices(matrix, update), matrix)


def _refine_flow(reference: np.ndarray, image: Any, corners: np.ndarray, flow: Any) -> Any:
    """Apply Lucas-Kanade steps to the (M, 2) `flow` of the windows around `corners`."""
    side = alignment.TRACKING_WINDOW
    offsets = np.indices((side, side))[::-1].reshape(2, -1).T - (side - 1) / 2
    points = (corners[:, None] + offsets).astype(np.float32)
    values = reference.astype(np.float32)
    x, y = points[..., 0], points[..., 1]
    template = cv2.remap(values, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT_101)
    gradients = [
        cv2.remap(cv2.Scharr(values, -1, *orders), x, y, cv2.INTER_LINEAR) for orders in ((1, 0), (0, 1))
    ]
    solver = np.linalg.pinv(np.stack(gradients, -1) / SCHARR_GAIN)  # (M, 2, pixels)
    for _ in range(TRACKING_ITERATIONS):
        residuals = sample_bilinear(image, points + flow[:, None], "border") - template
        flow = flow - (solver @ residuals[..., None])[..., 0]
    return flow


def _fit_similarity(sources: np.ndarray, targets: Any) -> tuple[Any, Any]:
    """Return the (2, 3) similarity fitted to the largest consensus among (M, 2) points, and its size."""
    pairs = np.column_stack(np.triu_indices(len(sources), 1))
    first, second = pairs[alignment.sample_indices(len(pairs), HYPOTHESIS_COUNT)].T
    quarter_turn = np.array([(0, 1), (-1, 0)])
    # A similarity keeps the complex ratio of any two differences.
    points = sources @ (1, 1j)
    ratios = (points - points[first, None]) / (points[second] - points[first])[:, None]
    spans = (targets[second] - targets[first])[:, None]
    predicted = ratios.real[..., None] * spans + ratios.imag[..., None] * (spans @ quarter_turn)
    errors = np.linalg.norm(targets[first][:, None] + predicted - targets, axis=-1)
    consensus = errors <= alignment.INLIER_DISTANCE
    is_inlier = consensus[consensus.sum(1).argmax()]

    weights = is_inlier / is_inlier.sum()
    source_mean, target_mean = weights @ sources, weights @ targets
    centered = sources - source_mean
    cosine, sine = (
        weights @ np.vecdot(basis, targets - target_mean) / (weights @ np.vecdot(centered, centered))
        for basis in (centered, centered @ quarter_turn)
    )
    linear = cosine * np.eye(2) - sine * quarter_turn
    return np.concatenate([linear, (target_mean - linear @ source_mean)[:, None]], 1), is_inlier.sum()
