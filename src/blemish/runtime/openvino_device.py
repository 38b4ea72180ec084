"""Runs networks on one of OpenVINO's devices."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from blemish.errors import ModelError
from blemish.runtime.backend import ov, supports_bf16
from blemish.runtime.compiled_model import CompiledModel, Network


@dataclass(frozen=True)
class OpenVinoDevice:
    name: str  # OpenVINO's, in lower case

    def list_precisions(self) -> list[str]:
        if self.name == "cpu":
            return ["bf16", "f32"] if supports_bf16() else ["f32"]
        capabilities = ov.Core().get_property(self.name.upper(), "OPTIMIZATION_CAPABILITIES")
        return ["f16", "f32"] if "FP32" in capabilities else ["f16"]

    def compile_network(self, network: Network, precision: str, batch: bool) -> OpenVinoModel:
        properties: dict[str, object] = {
            "PERFORMANCE_HINT": "THROUGHPUT" if batch else "LATENCY",
            "INFERENCE_PRECISION_HINT": precision,
        }
        if self.name == "cpu":  # pinned threads of two processes would compete for one core
            properties["ENABLE_CPU_PINNING"] = False
        try:
            compiled = ov.Core().compile_model(network.read_model(), self.name.upper(), properties)
        except RuntimeError as error:
            raise ModelError(f"OpenVINO cannot run the network on {self.name!r}: {error}") from error
        return OpenVinoModel(compiled, network.output_names, precision)


class _Request(NamedTuple):
    infer_request: ov.InferRequest
    input_buffer: np.ndarray
    output_buffers: list[np.ndarray]


class OpenVinoModel(CompiledModel):
    def __init__(self, compiled: ov.CompiledModel, output_names: tuple[str, ...], precision: str) -> None:
        self.precision = precision
        self.output_names = output_names
        self.stream_count = compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
        self._compiled = compiled
        self._idle_requests: list[_Request] = []

    def compute_outputs(self, images: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
        """Keeps one request in flight for each stream."""
        running = []
        for image in images:
            request = self._acquire_request()
            request.input_buffer[:] = image
            request.infer_request.start_async()
            running.append(request)
            if len(running) > self.stream_count:
                yield self._wait_for_outputs(running.pop(0))
        yield from map(self._wait_for_outputs, running)

    def _acquire_request(self) -> _Request:
        try:
            return self._idle_requests.pop()
        except IndexError:
            request = self._compiled.create_infer_request()
            output_buffers = [tensor.data[0] for tensor in request.output_tensors]
            return _Request(request, request.get_input_tensor().data[0], output_buffers)

    def _wait_for_outputs(self, request: _Request) -> list[np.ndarray]:
        request.infer_request.wait()
        outputs = [buffer.copy() for buffer in request.output_buffers]
        self._idle_requests.append(request)
        return outputs
