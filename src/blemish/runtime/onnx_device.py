"""Runs networks with ONNX Runtime, on the CPU or on a CUDA GPU."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass

import numpy as np

from blemish.errors import ModelError
from blemish.runtime.compiled_model import CompiledModel, Network
from blemish.runtime.ir_translation import translate_network
from blemish.runtime.onnx_backend import ort
from blemish.runtime.onnx_graph import GraphBuilder, Port

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"
INPUT_NAME = "image"


@dataclass(frozen=True)
class OnnxDevice:
    name: str
    cuda_index: int | None  # None selects the CPU

    def __post_init__(self) -> None:
        if self.cuda_index is not None:
            if CUDA_PROVIDER not in ort.get_available_providers():
                raise ModelError(
                    f"`device` {self.name!r} needs the 'cuda' extra, but this ONNX Runtime is built without "
                    "CUDA. Uninstall the package onnxruntime, and then install that extra."
                )
            with redirect_stdout(sys.stderr):  # it prints its failures
                ort.preload_dlls()  # from NVIDIA's Python packages, which are not on the library path

    def list_precisions(self) -> list[str]:
        return ["f32"]

    def compile_network(self, network: Network, precision: str, batch: bool) -> OnnxModel:
        options = ort.SessionOptions()
        # Idle threads would busy-wait on every core while the frame is scored.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        core_count = os.process_cpu_count() or 1
        options.intra_op_num_threads = 1 if batch else core_count
        provider, provider_options = CPU_PROVIDER, {}
        if self.cuda_index is not None:  # TF32 has the 10-bit mantissa of f16
            provider, provider_options = CUDA_PROVIDER, {"device_id": self.cuda_index, "use_tf32": 0}
        content = _convert_network(network)
        try:
            session = ort.InferenceSession(
                content, options, [provider], [provider_options], enable_fallback=False
            )
        except Exception as error:  # ONNX Runtime's exceptions have no narrower base class
            raise ModelError(f"ONNX Runtime cannot run the network on {self.name!r}: {error}") from error
        if provider not in session.get_providers():  # it only logs that it cannot load a provider
            raise ModelError(
                f"`device` {self.name!r} is not available: ONNX Runtime cannot load CUDA. Check the NVIDIA "
                "driver with nvidia-smi, and that the 'cuda' extra is installed."
            )
        return OnnxModel(session, core_count if batch else 1)


class OnnxModel(CompiledModel):
    def __init__(self, session: ort.InferenceSession, stream_count: int) -> None:
        self.stream_count = stream_count
        self._session = session

    def compute_outputs(self, images: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
        for image in images:
            yield [output[0] for output in self._session.run(None, {INPUT_NAME: image[None]})]


def _convert_network(network: Network) -> bytes:
    builder = GraphBuilder()
    outputs = translate_network(builder, network.read_model(), INPUT_NAME)
    return builder.build_model([Port(INPUT_NAME, np.uint8, (1, *network.input_size, 3))], outputs, {})
