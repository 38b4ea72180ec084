"""A session whose networks add themselves to the graph instead of running."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from blemish.features.backbone import Backbone
from blemish.features.patches import check_finite
from blemish.features.session import InferenceSession
from blemish.onnx_export.tensor import Tensor
from blemish.runtime.compiled_model import CompiledModel, ExportedModel, Network
from blemish.runtime.ir_translation import translate_network
from blemish.runtime.onnx_graph import Port

check_finite.register(Tensor, lambda values: values)  # `TracingSession.checksums` has the same effect


@dataclass
class _TracedModel(CompiledModel):
    network: Network
    checksums: list[Tensor]

    def compute_outputs(self, images: Iterable[Any]) -> Iterator[list[Any]]:
        """Several images become one `Scan`, so that the runtime packs the weights only once."""
        tensors = list(images)
        builder = tensors[0].builder
        model = self.network.read_model()
        stacked: Any = np.stack(tensors)[:, None]
        pixels = builder.add_cast(stacked.name, np.uint8)
        if len(tensors) == 1:
            ports = translate_network(builder, model, builder.add_node("Reshape", pixels, stacked.shape[1:]))
            names = [port.name for port in ports]
        else:
            with builder.open_subgraph():
                source = Port(builder.create_name("tile"), np.uint8, stacked.shape[1:])
                ports = translate_network(builder, model, source.name)
                body = builder.build_graph([source], ports)
            names = builder.add_multi_output_node("Scan", len(ports), pixels, body=body, num_scan_inputs=1)
        outputs = []
        for name, port in zip(names, ports, strict=True):
            shape = len(tensors), *port.shape[1:]
            outputs.append(
                Tensor(builder, builder.add_node("Reshape", name, shape), shape, np.dtype(np.float32))
            )
        self.checksums.extend(output.sum() for output in outputs)
        return map(list, zip(*outputs, strict=True))


class TracingSession(InferenceSession):
    """Takes and returns tensors. All `checksums` are finite if all outputs of the networks are."""

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone
        self.checksums: list[Tensor] = []
        self._descriptor_model = _TracedModel(self.get_descriptor_network(), self.checksums)

    def get_patch_model(self, tile_shape: Sequence[int]) -> CompiledModel:
        return _TracedModel(self.get_patch_network(tile_shape), self.checksums)

    def get_trained_model(self, exported: ExportedModel, tile_count: int = 1) -> CompiledModel:
        return _TracedModel(exported.network, self.checksums)
