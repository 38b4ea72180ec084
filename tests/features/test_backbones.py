import json
import os
from dataclasses import replace

import numpy as np
import pytest
from support import (
    BLOCK_NETWORK_ACCESS,
    BLOCK_TORCH_IMPORTS,
    generate_surfaces,
    list_steel_images,
    run_cli,
    write_class_directories,
)

import blemish
from blemish.features.registry import BACKBONES, PRESETS
from blemish.features.session import InferenceSession
from blemish.runtime import compiled_model
from blemish.runtime.devices import get_device
from blemish.teaching.backbones import load_backbone


@pytest.fixture
def clean_environment(tmp_path):
    """An environment with an empty home directory and cache, and without CI, which hides telemetry."""
    (tmp_path / "home").mkdir()
    variables = {key: value for key, value in os.environ.items() if not key.startswith(("CI", "XDG_", "HF_"))}
    return variables | {"HOME": str(tmp_path / "home"), "BLEMISH_CACHE": str(tmp_path / "cache")}


@pytest.mark.parametrize("name", BACKBONES)
def test_backbone_classifies_steel_and_detects_crack(name):
    try:
        load_backbone(name)
    except blemish.ModelError as error:
        if name.startswith("csp") and "could not be loaded from the hub" in str(error):
            pytest.skip(f"the weights of {name} cannot be downloaded")
        raise
    inspector = blemish.teach(list_steel_images(range(1, 300, 60)), backbone=name)
    test_set = list_steel_images(range(15, 300, 40))
    is_correct = [
        r.label == label for label, files in test_set.items() for r in inspector.inspect_many(files)
    ]
    assert np.mean(is_correct) >= 0.9
    if name in PRESETS.values():  # test_verdicts.py covers their anomaly detection
        return
    detector = blemish.teach({"good": generate_surfaces("good", 8, 0, 160)}, backbone=name)
    assert [
        detector.inspect(generate_surfaces(kind, 1, 1, 160)[0]).verdict for kind in ("good", "crack")
    ] == [
        "ok",
        "ng",
    ]


def test_imported_backbone_needs_no_torch_or_network(synthetic_dataset, tmp_path, clean_environment):
    def run_offline(*arguments):
        return run_cli(
            *arguments, before=BLOCK_TORCH_IMPORTS + BLOCK_NETWORK_ACCESS, env=clean_environment, cwd=tmp_path
        )

    refused = run_offline("teach", synthetic_dataset, "-o", "m.blemish", "--preset", "fast")
    assert refused.returncode == 2
    assert "'train' extra" in refused.stderr
    assert run_cli("backbone", "export", "fast", "-o", tmp_path / "fast.backbone").returncode == 0
    assert run_offline("backbone", "import", "fast.backbone").returncode == 0
    assert run_offline("teach", synthetic_dataset, "-o", "m.blemish", "--preset", "fast").returncode == 0
    write_class_directories(tmp_path / "new", {"rust": generate_surfaces("rust", 1, 5)})
    assert json.loads(run_offline("inspect", "m.blemish", "new", "--json").stdout)["label"] == "rust"
    assert run_offline("evaluate", "m.blemish", "new", "--report", "r.html").returncode == 0
    assert not list((tmp_path / "home").iterdir())


def test_conversion_from_local_weights_needs_no_network(tmp_path, clean_environment):
    from huggingface_hub import hf_hub_download

    weights = hf_hub_download(f"timm/{BACKBONES['mobilenet-v3'].timm_name}", "model.safetensors")
    arguments = (
        "backbone",
        "export",
        "fast",
        "-o",
        tmp_path / "b.backbone",
        "--weights",
        os.path.dirname(weights),
    )
    assert run_cli(*arguments, before=BLOCK_NETWORK_ACCESS, env=clean_environment).returncode == 0
    assert not (tmp_path / "home" / "intel").exists()
    assert load_backbone(tmp_path / "b.backbone").weights == load_backbone("fast").weights


@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_converted_backbone_matches_torch(preset):
    backbone = load_backbone(preset)
    network = compiled_model.Network(
        backbone.xml, backbone.weights, ("descriptor",), (backbone.image_size,) * 2
    )
    converted = get_device("cpu").compile_network(network, "f32", batch=False)
    (output,) = converted.run([backbone.reference_input])
    assert np.linalg.norm(output - backbone.reference_output) < 0.008 * np.linalg.norm(output)


def test_reference_output_mismatch_is_refused():
    backbone = load_backbone("fast")
    with pytest.raises(blemish.ModelError, match="at f32 differ"):
        InferenceSession(replace(backbone, reference_output=backbone.blank_descriptors[0]), batch=False)


def test_inaccurate_precision_falls_back_to_f32(monkeypatch):
    monkeypatch.setattr(compiled_model, "MAX_REFERENCE_ERROR", 0.02)  # between what f32 and bf16 reach
    assert InferenceSession(load_backbone("fast"), batch=False).precision == "f32"


def test_avx2_gives_same_labels(steel_model):
    files = [file for class_files in list_steel_images(range(10, 300, 30)).values() for file in class_files]
    process = run_cli(
        "inspect", steel_model, *files, "--json", env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    )
    expected = [result.label for result in blemish.inspect(steel_model, files)]
    assert [json.loads(line)["label"] for line in process.stdout.splitlines()] == expected
