import os
import re
import sys
from dataclasses import replace

import numpy as np
import pytest
from support import draw_spot, generate_surfaces, run_cli, teach_fast
from typer.testing import CliRunner

import blemish
from blemish.cli.app import app
from blemish.features.session import InferenceSession
from blemish.runtime import onnx_device
from blemish.runtime.backend import ov
from blemish.runtime.compiled_model import Network
from blemish.runtime.devices import get_device
from blemish.runtime.ir_translation import translate_network
from blemish.runtime.onnx_graph import GraphBuilder
from blemish.teaching.backbones import load_backbone


@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_onnx_runtime_gives_the_outputs_of_openvino(preset):
    backbone = load_backbone(preset)
    size = 4 * backbone.size_step, 6 * backbone.size_step
    network = Network(backbone.xml, backbone.weights, ("descriptor", "patches"), size)
    image = backbone.reference_input[: size[0], : size[1]]
    (expected,), (actual,) = (
        get_device(name).compile_network(network, "f32", False).compute_outputs([image])
        for name in ("cpu", "onnxruntime")
    )
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-3)


def test_model_is_taught_and_run_on_the_chosen_device(tmp_path, monkeypatch):
    path = tmp_path / "parts.blemish"
    images = [*generate_surfaces("good", 2, 1), draw_spot(1, radius=12)]
    load_backbone("fast")
    with monkeypatch.context() as patches:
        patches.delattr("blemish.runtime.openvino_device.OpenVinoDevice.compile_network")
        teach_fast({"good": generate_surfaces("good", 6, 0)}, device="ONNXRuntime").save(path)
        blemish.add(path, "good", generate_surfaces("good", 1, 2), device="onnxruntime")
        results = list(blemish.inspect(path, images, device="onnxruntime"))
    expected = [result.defect_score for result in blemish.inspect(path, images)]
    assert [result.defect_score for result in results] == pytest.approx(expected, rel=0.03)  # allows bf16
    assert results[2].verdict == "ng"


def test_reference_input_guards_onnx_runtime():
    backbone = load_backbone("fast")
    backbone = replace(backbone, reference_output=backbone.blank_descriptors[0])
    with pytest.raises(blemish.ModelError, match=r"at f32 differ .* on the device 'onnxruntime'"):
        InferenceSession(backbone, batch=False, device="onnxruntime")


@pytest.mark.parametrize("device", ["gpu.99", "auto", "hetero:cpu", "", "cuda:99"])
def test_absent_device_is_an_error(device, model_file):
    with pytest.raises(blemish.ModelError, match=re.escape(repr(device))) as error:
        blemish.load(model_file, device=device)
    assert "damaged" not in str(error.value)


@pytest.mark.parametrize(
    "command",
    [
        "teach {data} -o {directory}/new.blemish",
        "separate {data} -o {directory}/new.blemish",
        "add {model} good {data}/good",
        "inspect {model} {data}",
        "evaluate {model} {data}",
        "evaluate {data} --folds 2",
        "compare {data}",
        "suggest {data} --model {model}",
        "suggest {data} --preset fast",
        "audit {data} --preset fast",
        "serve {model} --port 0",
        "watch {model} {data} --log {directory}/results.jsonl --once",
    ],
)
def test_command_uses_its_device(command, model_file, synthetic_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    paths = {"data": synthetic_dataset, "model": model_file, "directory": tmp_path}
    arguments = [word.format(**paths) for word in command.split()]
    with pytest.raises(blemish.ModelError, match=r"`device` 'gpu\.99' is not on this PC"):
        CliRunner().invoke(app, [*arguments, "--device", "gpu.99"], catch_exceptions=False)


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_cuda_never_falls_back_to_the_cpu(model_file, monkeypatch):
    """A build with CUDA lists that provider even on a PC without a GPU."""
    monkeypatch.setattr(onnx_device.ort, "get_available_providers", lambda: [onnx_device.CUDA_PROVIDER])
    monkeypatch.setattr(onnx_device.ort, "preload_dlls", lambda: None)
    with pytest.raises(blemish.ModelError, match="'cuda:99'"):
        blemish.load(model_file, device="cuda:99")


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "blemish.runtime.onnx_device", None)
    with pytest.raises(blemish.ModelError, match="'cuda' extra"):
        get_device("cuda")


def test_onnx_runtime_starts_no_telemetry(model_file, synthetic_dataset, tmp_path):
    """Its uploader is native code, which no audit hook sees. It stores events under the home directory."""
    home = tmp_path / "home"
    home.mkdir()
    image = next(synthetic_dataset.glob("good/*"))
    environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    process = run_cli(
        "inspect", model_file, image, "--device", "onnxruntime", env=environment | {"HOME": str(home)}
    )
    assert process.returncode == 0, process.stderr
    assert not [path for path in home.rglob("*") if path.is_file()]


def test_operation_without_a_translation_is_named():
    parameter = ov.opset13.parameter([1, 4], np.float32)
    with pytest.raises(blemish.ModelError, match="Asinh"):
        translate_network(GraphBuilder(), ov.Model([ov.opset13.asinh(parameter)], [parameter]), "image")
