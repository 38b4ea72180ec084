"""A disk cache of network outputs, so that many models on one set run each network once per input."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np

from blemish.features.patches import dequantize_int8, quantize_int8
from blemish.features.registry import PRESETS
from blemish.io.files import atomic_write
from blemish.runtime.openvino_device import OpenVinoModel


@contextmanager
def cache_network_outputs(preset: str) -> Iterator[None]:
    """Cache backbone outputs by their input pixels, under `BLEMISH_BENCHMARK_CACHE` if that is set.

    Patch grids are stored as the int8 values to which Blemish rounds them, so no result changes.
    """
    if "BLEMISH_BENCHMARK_CACHE" not in os.environ:
        yield
        return
    directory = Path(os.environ["BLEMISH_BENCHMARK_CACHE"], "features", PRESETS[preset])
    run_network = OpenVinoModel.compute_outputs

    def run_cached(model, images):
        for image in images:
            key = repr((image.shape, model.output_names, model.precision)).encode() + image.tobytes()
            path = directory / f"{hashlib.sha1(key).hexdigest()}.npz"
            if not path.exists():
                (outputs,) = run_network(model, [image])
                with atomic_write(path) as file:
                    np.savez(file, *(quantize_int8(array) if array.ndim == 3 else array for array in outputs))
            with np.load(path) as arrays:
                outputs = list(arrays.values())
            yield [dequantize_int8(array) if array.dtype == np.int8 else array for array in outputs]

    with mock.patch.object(OpenVinoModel, "compute_outputs", run_cached):
        yield
