"""A network, the devices that compile it, and the check of its output on a reference input."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from blemish.errors import ModelError
from blemish.runtime.backend import ov
from blemish.serialization.schema import declare_schema

log = logging.getLogger(__name__)

# Relative L2 error. Correct bf16 inference reaches 0.05; two different images differ by 0.3.
MAX_REFERENCE_ERROR = 0.1
MIN_REFERENCE_NORM = 3  # the relative error of a few logits near zero is meaningless


@dataclass(frozen=True)
class Network:
    """Some outputs of a model in OpenVINO IR, for one `input_size` (height, width)."""

    xml: bytes
    weights: bytes
    output_names: tuple[str, ...]
    input_size: tuple[int, ...]

    def read_model(self) -> ov.Model:
        """Return the operations on which the outputs depend, with static shapes."""
        model = ov.Core().read_model(self.xml, self.weights)
        subgraph = ov.Model(
            [model.output(name).get_node() for name in self.output_names], model.get_parameters()
        )
        subgraph.reshape([1, *self.input_size, 3])
        return subgraph


class CompiledModel(ABC):
    """A network on a device. Thread-safe."""

    precision = "f32"
    stream_count = 1  # the images that it works on at once

    @abstractmethod
    def compute_outputs(self, images: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
        """Yield all outputs for each (H, W, 3) uint8 image."""

    def run(self, images: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield the first output for each image."""
        return (outputs[0] for outputs in self.compute_outputs(images))


class Device(Protocol):
    @property
    def name(self) -> str: ...

    def list_precisions(self) -> Sequence[str]:
        """Return those of "bf16", "f16" and "f32" that the device runs natively, fastest first."""

    def compile_network(self, network: Network, precision: str, batch: bool) -> CompiledModel:
        """With `batch`, optimize for throughput instead of latency. Raise ModelError on failure."""


def compile_and_verify(
    name: str,
    device: Device,
    compile_model: Callable[[str], CompiledModel],
    measure_error: Callable[[CompiledModel], float],
) -> CompiledModel:
    """Compile at the fastest precision of `device` whose reference error is within `MAX_REFERENCE_ERROR`."""

    def compile_at(precision: str) -> CompiledModel:
        model = compile_model(precision)
        error = measure_error(model)
        if not error <= MAX_REFERENCE_ERROR:
            raise ModelError(
                f"This PC's results for {name} at {precision} differ from the expected ones "
                f"on the device {device.name!r} by {error:.3f}; the limit is {MAX_REFERENCE_ERROR}."
            )
        return model

    *reduced_precisions, highest_precision = device.list_precisions()
    for precision in reduced_precisions:
        try:
            return compile_at(precision)
        except ModelError as error:
            log.debug("Falling back to a higher precision: %s", error)
    return compile_at(highest_precision)


@declare_schema("exported_model", "xml weights output_name reference_input reference_output")
@dataclass(frozen=True, eq=False)
class ExportedModel:
    """A trained network in OpenVINO IR, with a reference input and the output that torch gave for it."""

    xml: np.ndarray  # uint8
    weights: np.ndarray  # uint8
    output_name: str
    reference_input: np.ndarray  # (H, W, 3) uint8
    reference_output: np.ndarray

    @property
    def input_size(self) -> tuple[int, int]:
        """Height and width."""
        return self.reference_input.shape[0], self.reference_input.shape[1]

    @property
    def network(self) -> Network:
        return Network(self.xml.tobytes(), self.weights.tobytes(), (self.output_name,), self.input_size)

    def compile_model(self, device: Device, batch: bool) -> CompiledModel:
        compile_at = partial(device.compile_network, self.network, batch=batch)
        return compile_and_verify("the trained network", device, compile_at, self._measure_error)

    def _measure_error(self, model: CompiledModel) -> float:
        (output,) = model.run([self.reference_input])
        # A detector's four box distances would dominate its logits, so the two are compared separately.
        column_groups = np.s_[..., :4], np.s_[..., 4:]
        errors = [np.linalg.norm((output - self.reference_output)[group]) for group in column_groups]
        norms = [np.linalg.norm(self.reference_output[group]) for group in column_groups]
        return float(np.max(errors / np.maximum(norms, MIN_REFERENCE_NORM)))
