"""The compiled networks of a model."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from blemish.features.backbone import Backbone
from blemish.features.texture import compute_texture_statistics
from blemish.runtime import DEFAULT_DEVICE
from blemish.runtime.compiled_model import CompiledModel, ExportedModel, Network, compile_and_verify
from blemish.runtime.devices import get_device

# Models with one backbone share its compiled networks, so teaching again compiles nothing.
_shared_models = WeakValueDictionary[tuple[object, ...], CompiledModel]()


class InferenceSession:
    """Compiles, verifies and caches networks. Thread-safe.

    Parameters
    ----------
    backbone : Backbone
    batch : bool
        If true, each core takes whole images (highest throughput); otherwise all cores work on one
        image (lowest latency).
    tile_shape : (height, width), optional
        Compile the patch network for this shape at once, in parallel with the descriptor network.
        Other networks are compiled at first use.
    device : str
        A name for `get_device`.
    """

    def __init__(
        self,
        backbone: Backbone,
        batch: bool,
        tile_shape: Sequence[int] | None = None,
        device: str = DEFAULT_DEVICE,
    ) -> None:
        self.backbone = backbone
        self.device = get_device(device)
        self.batch = batch
        self._patch_models: dict[tuple[int, ...], CompiledModel] = {}
        self._trained_models: WeakKeyDictionary[ExportedModel, dict[bool, CompiledModel]]
        self._trained_models = WeakKeyDictionary()
        self._lock = threading.Lock()
        self._descriptor_model = compile_and_verify(
            f"the backbone {backbone.name}",
            self.device,
            partial(self._compile_backbone, tile_shape),
            self._measure_error,
        )
        self.precision = self._descriptor_model.precision
        self.stream_count = self._descriptor_model.stream_count

    def compute_descriptors(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Return the (N, D) descriptors of RGB `images` of the backbone's `image_size`."""
        return self.append_texture_statistics(np.stack(list(self._descriptor_model.run(images))), images)

    def append_texture_statistics(self, descriptors: np.ndarray, images: Sequence[np.ndarray]) -> np.ndarray:
        """Complete the network's `descriptors` of `images`, if the backbone has such statistics."""
        if not self.backbone.has_texture_statistics:
            return descriptors
        return np.concatenate([descriptors, np.stack([*map(compute_texture_statistics, images)])], 1)

    def get_descriptor_network(self) -> Network:
        backbone = self.backbone
        return Network(backbone.xml, backbone.weights, ("descriptor",), (backbone.image_size,) * 2)

    def get_patch_network(self, tile_shape: Sequence[int]) -> Network:
        """Return the network that maps a tile to (rows, columns, P) unit vectors.

        In a shared pass, its second output is the descriptor.
        """
        names = ("patches", "descriptor") if self.backbone.shares_pass else ("patches",)
        return Network(self.backbone.xml, self.backbone.weights, names, tuple(tile_shape))

    def get_patch_model(self, tile_shape: Sequence[int]) -> CompiledModel:
        shape = tuple(tile_shape)
        with self._lock:
            if shape not in self._patch_models:
                self._patch_models[shape] = self._compile_network(
                    self.get_patch_network(shape), self.precision
                )
            return self._patch_models[shape]

    def get_trained_model(self, exported: ExportedModel, tile_count: int = 1) -> CompiledModel:
        """Return `exported`, compiled. A frame with a tile for each core is treated as a batch."""
        batch = self.batch or tile_count >= max(os.cpu_count() or 1, 2)
        with self._lock:
            compiled = self._trained_models.setdefault(exported, {})
            if batch not in compiled:
                compiled[batch] = exported.compile_model(self.device, batch)
            return compiled[batch]

    def _compile_backbone(self, tile_shape: Sequence[int] | None, precision: str) -> CompiledModel:
        with ThreadPoolExecutor(1) as pool:
            descriptor_model = pool.submit(self._compile_network, self.get_descriptor_network(), precision)
            if tile_shape:
                network = self.get_patch_network(tile_shape)
                self._patch_models[network.input_size] = self._compile_network(network, precision)
        return descriptor_model.result()

    def _compile_network(self, network: Network, precision: str) -> CompiledModel:
        arguments = network, precision, self.batch
        key = self.device, *arguments
        return _shared_models.get(key) or _shared_models.setdefault(
            key, self.device.compile_network(*arguments)
        )

    def _measure_error(self, model: CompiledModel) -> float:
        (output,) = model.run([self.backbone.reference_input])
        difference = output - self.backbone.reference_output
        return float(np.linalg.norm(self.backbone.get_embeddings(difference[None])))
