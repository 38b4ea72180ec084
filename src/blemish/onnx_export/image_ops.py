"""The operations of `io.image_ops` on traced tensors, with OpenCV's rounding.

A backbone responds to differences of one grey level, so ONNX's own `Resize` would change the scores.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import cv2
import numpy as np

from blemish.io import image_ops
from blemish.io.image_ops import Size
from blemish.onnx_export.tensor import Tensor

LINEAR_WEIGHT_SCALE = 2048  # OpenCV's fixed-point unit in bilinear resizing
LUMA_WEIGHTS = np.array([9798, 19235, 3735]) / 2**15
YCRCB_LUMA_WEIGHTS = np.array([4899, 9617, 1868]) / 2**14
CHROMA_WEIGHTS = np.array([11682, 9241]) / 2**14
_TENSOR: type[Any] = Tensor  # a type checker requires a subclass of ndarray

type Taps = tuple[np.ndarray, np.ndarray]  # (output length, K) source indices, and their weights


@image_ops.resize_linear.register(_TENSOR)
def _resize_linear(image: Any, size: Size) -> Any:
    rows, columns = (_get_linear_taps(image.shape[axis], size[1 - axis]) for axis in (0, 1))
    if image.dtype != np.uint8:
        return _apply_separable(image, rows, columns)
    if image.shape[:2] == (2 * size[1], 2 * size[0]):
        return _resize_area(image, size)
    row_weights, column_weights = (np.rint(LINEAR_WEIGHT_SCALE * taps[1]) for taps in (rows, columns))
    truncated = np.floor(_map_columns(image, partial(_apply_taps, taps=(columns[0], column_weights / 16))))
    first, second = (
        np.floor(_apply_taps(truncated, (rows[0][:, [tap]], row_weights[:, [tap]] / 2**16))) for tap in (0, 1)
    )
    return _round_like((first + second) / 4, image)


@image_ops.resize_area.register(_TENSOR)
def _resize_area(image: Any, size: Size) -> Any:
    rows, columns = (_get_area_taps(image.shape[axis], size[1 - axis]) for axis in (0, 1))
    if image.dtype != np.uint8 or image.shape[:2] == (2 * size[1], 2 * size[0]):
        return _apply_separable(image, rows, columns)
    if image.shape[0] % size[1] or image.shape[1] % size[0]:
        return _saturate_to_uint8(_apply_separable(image.astype(np.float32), rows, columns))
    # For whole factors OpenCV scales an exact sum, which decides how ties are rounded.
    rows, columns = ((indices, np.sign(weights)) for indices, weights in (rows, columns))
    scale = size[0] * size[1] / (image.shape[0] * image.shape[1])
    return _saturate_to_uint8(_apply_separable(image.astype(np.float32), rows, columns) * scale)


@image_ops.resize_nearest.register(_TENSOR)
def _resize_nearest(image: Any, size: Size) -> Any:
    for axis, length in enumerate(size[::-1]):
        if length != image.shape[axis]:
            indices = np.arange(image.shape[axis], dtype=np.float32)[None]
            image = image.take(image_ops.resize_nearest(indices, (length, 1))[0].astype(int), axis)
    return image


@image_ops.filter_box.register(_TENSOR)
def _filter_box(image: Any, size: Size, pads_with_zeros: bool = False) -> Any:
    x_kernel, y_kernel = (np.full(side, 1 / side) for side in size)
    return _filter_image(image, x_kernel, y_kernel, pads_with_zeros=pads_with_zeros)


@image_ops.filter_gaussian.register(_TENSOR)
def _filter_gaussian(image: Any, side: int, sigma: float = 0) -> Any:
    kernel = cv2.getGaussianKernel(side, sigma)
    return _filter_image(image, kernel, kernel)


@image_ops.filter_sobel.register(_TENSOR)
def _filter_sobel(image: Any, x_order: int, y_order: int, side: int) -> Any:
    x_kernel, y_kernel = cv2.getDerivKernels(x_order, y_order, side)
    return _filter_image(image, x_kernel, y_kernel)


@image_ops.downsample_gaussian.register(_TENSOR)
def _downsample_gaussian(image: Any) -> Any:
    kernel = cv2.getGaussianKernel(5, 0)
    return _filter_image(image, kernel, kernel, stride=2)


@image_ops.dilate_image.register(_TENSOR)
def _dilate_image(image: Any, side: int) -> Any:
    return _reduce_windows(image, side, np.maximum)


@image_ops.erode_image.register(_TENSOR)
def _erode_image(image: Any, side: int) -> Any:
    return _reduce_windows(image, side, np.minimum)


@image_ops.compute_luma.register(_TENSOR)
def _compute_luma(pixels: Any) -> Any:
    return _round_like(_multiply_colors(pixels, LUMA_WEIGHTS[None])[..., 0], pixels)


@image_ops.convert_to_ycrcb.register(_TENSOR)
def _convert_to_ycrcb(pixels: Any) -> Any:
    luma = np.floor(_multiply_colors(pixels, YCRCB_LUMA_WEIGHTS[None]) + 0.5)
    matrix = np.zeros((3, 4))
    matrix[0, 3] = 1
    matrix[1:, 3] = -CHROMA_WEIGHTS
    matrix[[1, 2], [0, 2]] = CHROMA_WEIGHTS
    colors = _multiply_colors(np.concatenate([pixels, luma], 2), matrix)
    return _saturate_to_uint8(np.floor(_add_color(colors, np.array([0.5, 128.5, 128.5]))))


@image_ops.transform_colors.register(_TENSOR)
def _transform_colors(image: Any, matrix: Any) -> Any:
    colors = _multiply_colors(image, matrix[:, :3])
    if matrix.shape[1] == 4:
        colors = _add_color(colors, matrix[:, 3])
    return _saturate_to_uint8(colors) if image.dtype == np.uint8 else colors


@image_ops.split_channels.register(_TENSOR)
def _split_channels(image: Any) -> list[Any]:
    return list(np.moveaxis(image, 2, 0))


@image_ops.scale_pixels.register(_TENSOR)
def _scale_pixels(image: Any, gain: Any) -> Any:
    return _saturate_to_uint8(abs(image.astype(np.float32) * gain))


@image_ops.warp_affine.register(_TENSOR)
def _warp_affine(image: Any, matrix: Any, size: Size) -> Any:
    warped = sample_bilinear(image, np.stack(_map_pixels(matrix, size), -1), "border")
    return np.rint(warped).astype(np.uint8) if image.dtype == np.uint8 else warped


@image_ops.compute_warp_mask.register(_TENSOR)
def _compute_warp_mask(matrix: Any, size: Size) -> Any:
    x, y = _map_pixels(matrix, size)
    return is_inside_frame(x, y, size)


@image_ops.compute_deviation_ratios.register(_TENSOR)
def _compute_deviation_ratios(pixels: Any, expected: np.ndarray, tolerance: np.ndarray, scale: float) -> Any:
    return _saturate_to_uint8(abs(pixels - expected) * float(scale) / tolerance)


@image_ops.fill_unmasked.register(_TENSOR)
def _fill_unmasked(pixels: Any, mask: Any, background: Any) -> Any:
    is_kept = (mask > 0).reshape(*mask.shape, *[1] * (pixels.ndim - 2))
    return np.where(is_kept, pixels, background).astype(np.uint8)


@image_ops.compute_channel_means.register(_TENSOR)
def _compute_channel_means(image: Any, mask: Any = None) -> Any:
    channels = image.astype(np.float32).reshape(*image.shape[:2], -1)
    if mask is None:
        return channels.mean((0, 1))
    return (channels * mask[..., None]).sum((0, 1)) / np.maximum(mask.sum(), 1)


@image_ops.compute_channel_moments.register(_TENSOR)
def _compute_channel_moments(image: Any) -> tuple[Any, Any]:
    means = _compute_channel_means(image)
    return means, np.sqrt(_compute_channel_means(np.square(image - means)))


@image_ops.compute_absolute_mean.register(_TENSOR)
def _compute_absolute_mean(image: Any) -> Any:
    return abs(image).mean()


@image_ops.compute_histogram.register(_TENSOR)
def _compute_histogram(pixels: Tensor) -> Tensor:
    counts = np.zeros(256, np.float32)
    ones = pixels.builder.add_node("Expand", np.float32(1), [pixels.size])
    indices = pixels.ravel().get_index_name()
    return pixels.apply_operator("ScatterElements", counts, counts, indices, ones, reduction="add")


def sample_bilinear(image: Any, points: Any, padding: str) -> Any:
    """Sample an (H, W) or (H, W, C) `image` at (M, N, 2) x, y `points`. `padding` is "zeros" or "border"."""
    source = image if isinstance(image, Tensor) else Tensor.from_constant(points.builder, image)
    channels: Any = source.reshape(*image.shape[:2], -1).transpose(2, 0, 1)[None]
    scales = np.zeros(points.shape[1:]) + 2 / np.array(image.shape[1::-1])
    grid = ((points + 0.5) * scales - 1)[None]
    like = np.zeros((1, channels.shape[1], *points.shape[:2]), np.float32)
    samples = source.apply_operator("GridSample", like, channels.name, grid.name, padding_mode=padding)
    return samples.transpose(0, 2, 3, 1).reshape(*points.shape[:2], *image.shape[2:])


def is_inside_frame(x: Any, y: Any, size: Size) -> Any:
    return (abs(x - (size[0] - 1) / 2) <= size[0] / 2) & (abs(y - (size[1] - 1) / 2) <= size[1] / 2)


def _map_pixels(matrix: Any, size: Size) -> list[Any]:
    """Return the (H, W) x and y to which `matrix` maps the pixels of a frame of `size`."""
    x, y = np.arange(size[0]), np.arange(size[1])[:, None]
    return [row[0] * x + (row[1] * y + row[2]) for row in matrix]


def _saturate_to_uint8(values: Any) -> Any:
    return np.clip(np.rint(values), 0, 255).astype(np.uint8)


def _round_like(values: Any, image: Any) -> Any:
    """Round as fixed-point arithmetic does, with ties upward, if `image` is uint8."""
    return (np.floor(values + 0.5) if image.dtype == np.uint8 else values).astype(image.dtype)


def _multiply_colors(image: Any, matrix: Any) -> Any:
    products = image.astype(np.float32).reshape(-1, image.shape[2]) @ matrix.T
    return products.astype(np.float32).reshape(*image.shape[:2], -1)


def _add_color(image: Any, color: Any) -> Any:
    """Add a whole row at a time, because broadcasting over a last axis of three is slow."""
    return image + (np.zeros(image.shape[1:]) + color)


def _get_linear_taps(length: int, new_length: int) -> Taps:
    centers = ((np.arange(new_length) + 0.5) * length / new_length - 0.5).astype(np.float32)
    starts = np.floor(centers)
    indices = np.clip(starts[:, None] + (0, 1), 0, length - 1).astype(int)
    return indices, np.column_stack([1 - (centers - starts), centers - starts])


def _get_area_taps(length: int, new_length: int) -> Taps:
    edges = np.arange(new_length + 1) * length / new_length
    starts = np.floor(edges[:-1]).astype(int)
    indices = starts[:, None] + np.arange(int((np.ceil(edges[1:]) - starts).max()))
    overlaps = np.minimum(indices + 1, edges[1:, None]) - np.maximum(indices, edges[:-1, None])
    return np.minimum(indices, length - 1), np.maximum(overlaps, 0) * new_length / length


def _get_window_indices(length: int, side: int) -> np.ndarray:
    return np.arange(length)[:, None] + np.arange(side) - side // 2


def _get_filter_taps(length: int, kernel: np.ndarray, stride: int, pads_with_zeros: bool) -> Taps:
    indices = _get_window_indices(length, kernel.size)[::stride]
    is_used = ((indices >= 0) & (indices < length)) | (not pads_with_zeros)
    reflected = np.pad(np.arange(length), kernel.size, "reflect")[indices + kernel.size]
    return reflected, kernel.ravel() * is_used


def _filter_image(
    image: Any, x_kernel: np.ndarray, y_kernel: np.ndarray, stride: int = 1, pads_with_zeros: bool = False
) -> Any:
    rows = _get_filter_taps(image.shape[0], y_kernel, stride, pads_with_zeros)
    return _apply_separable(image, rows, _get_filter_taps(image.shape[1], x_kernel, stride, pads_with_zeros))


def _apply_separable(image: Any, rows: Taps, columns: Taps) -> Any:
    return _round_like(_map_columns(_apply_taps(image, rows), partial(_apply_taps, taps=columns)), image)


def _map_columns(image: Any, map_rows: Callable[[Any], Any]) -> Any:
    """Apply a function of rows to the columns. Runtimes gather rows and transpose matrices fastest."""
    height, width = image.shape[:2]
    columns = map_rows(image.reshape(height, -1).T.reshape(width, -1))
    return columns.reshape(-1, height).T.reshape(height, -1, *image.shape[2:])


def _apply_taps(image: Any, taps: Taps) -> Any:
    """Return weighted sums of rows."""
    rows = image.reshape(len(image), -1)
    terms = (
        rows[indices] * weights.astype(np.float32)[:, None]
        for indices, weights in zip(taps[0].T, taps[1].T, strict=True)
    )
    return reduce(operator.add, terms).reshape(-1, *image.shape[1:])


def _reduce_windows(image: Any, side: int, combine: np.ufunc) -> Any:
    def reduce_rows(rows: Any) -> Any:
        windows = _get_window_indices(len(rows), side).clip(0, len(rows) - 1)
        return reduce(combine, (rows[indices] for indices in windows.T))

    return _map_columns(reduce_rows(image), reduce_rows)
