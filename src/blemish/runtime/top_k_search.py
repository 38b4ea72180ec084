"""Approximate top-k inner product search over int8 vectors, compiled with OpenVINO."""

import numpy as np

from blemish.runtime.backend import ov

GROUP_COUNT = 64


class TopKSearch:
    """Finds the highest inner products of each query with each of several banks. Thread-safe.

    Sorting all products is slow, so the rows of a bank are divided into `GROUP_COUNT` groups and only
    the maximum of each group is ranked. At k = 3, two neighbors share a group for one query in twenty,
    and the fourth neighbor replaces one of them.

    Parameters
    ----------
    banks : ndarray of shape (n_banks, n_rows, n_features), int8
    query_count : int
    product_scale : float
        Multiplies every product.
    """

    def __init__(self, banks: np.ndarray, query_count: int, product_scale: float) -> None:
        op = ov.opset13
        _, row_count, feature_count = banks.shape
        group_count = min(GROUP_COUNT, row_count)
        # Groups are random, because neighbors often lie at one position of several images.
        rows = np.random.default_rng(0).permutation(row_count)
        padding_start = row_count - group_count
        rows = np.append(rows, rows[padding_start : padding_start + -row_count % group_count])

        parameter = op.parameter([1, 1, query_count, feature_count], np.int8)
        float_queries = op.transpose(op.convert(parameter, np.float32), [0, 3, 1, 2])
        bounds = np.float32(-128), np.float32(127)
        quantized_queries = op.fake_quantize(float_queries, *bounds, *bounds, 256)  # selects int8 kernels
        group_maxima = []
        for bank in banks:
            # OpenVINO has fast int8 kernels for convolutions, but not for matrix products.
            kernels = op.convert(op.constant(bank[rows, :, None, None]), np.float32)
            products = op.convolution(
                quantized_queries if _fits_int16_accumulator(bank) else float_queries,
                op.multiply(kernels, np.float32(product_scale)),
                *([1, 1], [0, 0], [0, 0], [1, 1]),
            )
            grouped = op.reshape(op.transpose(products, [0, 2, 3, 1]), [query_count, -1, group_count], False)
            group_maxima.append(op.reduce_max(grouped, [1], True))
        properties = {
            "PERFORMANCE_HINT": "THROUGHPUT",
            "INFERENCE_PRECISION_HINT": "f32",
            "ENABLE_CPU_PINNING": False,
        }
        model = ov.Model([op.concat(group_maxima, 1)], [parameter])
        self._compiled = ov.Core().compile_model(model, "CPU", properties)
        self._idle_requests: list[ov.InferRequest] = []

    def compute_mean_products(self, queries: np.ndarray, neighbor_count: int) -> np.ndarray:
        """Return the (n_banks,) mean of the top products of (query_count, n_features) int8 `queries`."""
        try:
            request = self._idle_requests.pop()
        except IndexError:
            request = self._compiled.create_infer_request()
        maxima = request.infer([queries[None, None]])[0]
        self._idle_requests.append(request)
        maxima.sort()
        return maxima[..., -neighbor_count:].mean((0, 2), dtype=float)


def _fits_int16_accumulator(bank: np.ndarray) -> bool:
    """Processors without VNNI add 128 to a query, and sum pairs of its products in 16 bits."""
    even = bank[:, :-1:2].astype(np.float32)
    odd = bank[:, 1::2].astype(np.float32)
    return bool(128 * (np.abs(even + odd) + np.hypot(even, odd)).max(initial=0) < 2**15)
