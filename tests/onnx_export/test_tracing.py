import numpy as np
import pytest

import blemish.onnx_export.image_ops  # noqa: F401
from blemish.estimators.statistics import compute_median
from blemish.features.patches import max_pool_mask
from blemish.io import image_ops
from blemish.io.transforms import resize_image
from blemish.onnx_export.tensor import Tensor
from blemish.runtime.onnx_backend import ort
from blemish.runtime.onnx_graph import GraphBuilder, Port

RNG = np.random.default_rng(0)
PIXELS = RNG.integers(0, 256, (90, 120, 3), np.uint8)
OTHER_PIXELS = RNG.integers(1, 256, PIXELS.shape, np.uint8)
VALUES = RNG.normal(size=(21, 30)).astype(np.float32)
MASK = (RNG.random(PIXELS.shape[:2]) < 0.7).view(np.uint8)


def run_traced(function, values):
    builder = GraphBuilder()
    output = function(Tensor(builder, "input", values.shape, values.dtype))
    builder.rename_value(output.get_float_name(), "output")
    ports = [Port("input", np.float32, values.shape)], [Port("output", np.float32, output.shape)]
    session = ort.InferenceSession(builder.build_model(*ports, {}))
    (result,) = session.run(None, {"input": values.astype(np.float32)})
    assert result.shape == output.shape
    return result.astype(output.dtype)


PIXEL_FUNCTIONS = {
    "box": lambda x: image_ops.filter_box(x, (5, 5)),
    "gaussian": lambda x: image_ops.filter_gaussian(x, 3),
    "pyramid": lambda x: image_ops.downsample_gaussian(x[:45, :77]),
    "dilate": lambda x: image_ops.dilate_image(x, 7),
    "erode": lambda x: image_ops.erode_image(x, 3),
    "luma": image_ops.compute_luma,
    "ycrcb": image_ops.convert_to_ycrcb,
    "affine": lambda x: image_ops.transform_colors(x, np.column_stack([1.25 * np.eye(3), (0, -32.1, 9.1)])),
    "gain": lambda x: image_ops.scale_pixels(x, 1.37),
    "ratios": lambda x: image_ops.compute_deviation_ratios(x, OTHER_PIXELS[::-1].copy(), OTHER_PIXELS, 16),
    "fill": lambda x: image_ops.fill_unmasked(x, MASK, np.array([1.0, 2, 3])),
    "nearest": lambda x: image_ops.resize_nearest(x, (33, 201)),
}
VALUE_FUNCTIONS = {
    "line": lambda x: image_ops.filter_box(x, (16, 1), pads_with_zeros=True),
    "sobel": lambda x: image_ops.filter_sobel(x, 2, 0, 5),
    "gaussian": lambda x: image_ops.filter_gaussian(x, 7, 0.8),
    "linear": lambda x: image_ops.resize_linear(x, (77, 13)),
    "median": lambda x: np.stack([compute_median(x), compute_median(x[:3, :3])]),
    "sort": lambda x: x.ravel()[np.argsort(-x.ravel())[:5]] + np.sort(x, axis=None)[-5:],
    "fmax": lambda x: np.fmax(np.fmax(x, np.nan), np.fmax(np.nan, -x)),
    "index": lambda x: x[None, 2:-3:2, ..., -1],
    "cbrt": np.cbrt,
    "float16": lambda x: x.astype(np.float16),
    "pool": lambda x: max_pool_mask(x > 1.5, (8, 40)),
    "lookup": lambda x: np.take_along_axis(VALUES[0], x.argmin(1), 0),
}


@pytest.mark.parametrize("function", PIXEL_FUNCTIONS.values(), ids=PIXEL_FUNCTIONS)
def test_traced_pixel_operation_equals_opencv(function):
    np.testing.assert_array_equal(run_traced(function, PIXELS), function(PIXELS), strict=True)


@pytest.mark.parametrize("function", VALUE_FUNCTIONS.values(), ids=VALUE_FUNCTIONS)
def test_traced_function_equals_numpy(function):
    np.testing.assert_allclose(run_traced(function, VALUES), function(VALUES), 1e-5, 1e-5, strict=True)


def test_traced_statistics_equal_opencv():
    def measure_pixels(pixels):
        means = image_ops.compute_channel_means(pixels, MASK)
        moments = image_ops.compute_channel_moments(pixels)
        return np.concatenate([means, *moments, image_ops.compute_histogram(pixels)])

    np.testing.assert_allclose(run_traced(measure_pixels, PIXELS), measure_pixels(PIXELS), 1e-5)


@pytest.mark.parametrize(
    "size", [(60, 45), (40, 30), (30, 45), (14, 11), (53, 37), (100, 80), (224, 224), (50, 200), (120, 91)]
)
def test_traced_resizing_differs_from_opencv_only_at_rare_ties(size):
    traced = run_traced(lambda pixels: resize_image(pixels, *size), PIXELS)
    differences = np.abs(traced.astype(int) - resize_image(PIXELS, *size))
    assert differences.max() <= 1
    assert differences.mean() < 0.005


@pytest.mark.parametrize("function", [bool, float, np.array, np.unique, lambda x: x[x > 0]])
def test_data_dependent_code_is_not_traced_silently(function):
    with pytest.raises(TypeError):
        function(Tensor(GraphBuilder(), "input", (1,), np.dtype(np.float32)))
