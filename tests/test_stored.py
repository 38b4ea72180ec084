"""Files saved by released versions, tested through the public API only. Never regenerate them.

`stored/format-N` holds a project with a model of that format, and `stored/f32-results` that model's results
in f32. `stored/methods` holds a model of format 2 for each method and option, on a miniature backbone trained
on synthetic surfaces, with its f32 results on `images` and the JSON that `info`, `evaluate` and `compare`
printed. Later releases may add JSON keys.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import run_cli

import blemish

STORED = Path(__file__).parent / "stored"
METHODS = STORED / "methods"
MODEL_NAMES = sorted(path.stem for path in METHODS.glob("models/*.blemish"))
TRAINED_MODEL_NAMES = ["detector", "dn4-adapted", "ensemble", "tile-cnn", "tile-cnn-boxes", "transfer"]
# The wording of these messages may change.
MESSAGE_KEYS = {"reason"}

# Absolute. Features are quantised to int8, so another processor's order of summation can move a score.
F32_TOLERANCE = 2e-3
# Relative. Rounding the inputs, weights and outputs of every convolution to bf16 moves the defect scores of
# the projects' models by up to 1.6%. The miniature backbone is more sensitive, so it is tested in f32 only.
BF16_TOLERANCE = 0.04

FORCE_F32 = """
import sys
sys.modules.setdefault("openvino_telemetry", None)
import openvino
def compile_in_f32(core, model, device, config, compile_model=openvino.Core.compile_model):
    return compile_model(core, model, device, config | {"INFERENCE_PRECISION_HINT": "f32"})
openvino.Core.compile_model = compile_in_f32
"""
INSPECT_IN_F32 = """
import json, blemish
for model, images in json.load(sys.stdin):
    inspector = blemish.load(model)
    print(json.dumps([json.loads(inspector.inspect(image).to_json()) for image in images]))
"""


def read_json(path):
    return json.loads(path.read_text("utf-8"))


def run_json_command(*arguments):
    process = run_cli(*arguments, "--json", before=FORCE_F32, cwd=METHODS)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def load_model(name):
    return blemish.load(METHODS / "models" / f"{name}.blemish")


def assert_json_matches(actual, expected, tolerance, path="$"):
    """Compare floats within `tolerance`, or only the JSON types if it is None. `actual` may add keys."""
    if isinstance(expected, dict):
        assert expected.keys() <= actual.keys(), path
        for key, value in expected.items():
            assert_json_matches(
                actual[key], value, None if key in MESSAGE_KEYS else tolerance, f"{path}.{key}"
            )
    elif isinstance(expected, list):
        assert isinstance(actual, list), path
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_json_matches(actual[index], value, tolerance, f"{path}[{index}]")
    elif tolerance is None:
        assert type(actual) is type(expected) or {type(actual), type(expected)} == {int, float}, path
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, abs=tolerance), path
    else:
        assert actual == expected, path


def inspect_in_f32(models, images):
    """Return the results of each model. A subprocess keeps f32 networks out of this process's cache."""
    process = subprocess.run(
        [sys.executable, "-c", FORCE_F32 + INSPECT_IN_F32],
        input=json.dumps([(model, images) for model in models], default=str),
        capture_output=True,
        encoding="utf-8",
    )
    assert process.returncode == 0, process.stderr
    return [json.loads(line) for line in process.stdout.splitlines()]


@pytest.fixture(params=sorted(STORED.glob("format-*")), ids=lambda directory: directory.name)
def stored_project(request, tmp_path):
    directory = shutil.copytree(request.param, tmp_path / request.param.name)
    return blemish.Project(directory / "project"), read_json(directory / "expected.json")


def test_project_keeps_images_labels_and_history(stored_project):
    project, expected = stored_project
    photos = [
        [photo.name, photo.label, [[item.label, list(item.box)] for item in photo.boxes]]
        for photo in project.photos()
    ]
    assert photos == expected["photos"]
    assert [step.kind for step in project.history()] == expected["steps"]
    assert len(project.labels_of(1)) == expected["taught"]
    project.undo()
    assert not any(photo.boxes for photo in project.photos())


def test_project_model_reproduces_results_in_f32(stored_project):
    project, _ = stored_project
    expected = read_json(STORED / "f32-results" / f"{project.folder.parent.name}.json")
    images = [project.get_image(name).path for name in expected]
    (results,) = inspect_in_f32([project.folder / "models" / "1.blemish"], images)
    assert_json_matches(results, list(expected.values()), F32_TOLERANCE)


def test_project_model_reproduces_results_at_native_precision_and_accepts_add(stored_project):
    project, recorded = stored_project
    inspector = project.inspector(1)
    for name, expected in recorded["results"].items():
        result = inspector.inspect(project.get_image(name).path)
        assert (result.verdict, result.label, result.model) == (
            expected["verdict"],
            expected["label"],
            expected["model"],
        )
        assert result.defect_score == pytest.approx(expected["defect_score"], rel=BF16_TOLERANCE)
    inspector.add("paint", project.get_image("paint.png").path)
    assert "paint" in inspector.classes


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_model_reproduces_results_before_and_after_save(name, tmp_path):
    expected = read_json(METHODS / "results" / f"{name}.json")
    load_model(name).save(tmp_path / "copy.blemish")
    models = [METHODS / "models" / f"{name}.blemish", tmp_path / "copy.blemish"]
    original, copy = inspect_in_f32(models, [METHODS / "images" / image for image in expected])
    assert_json_matches(dict(zip(expected, original, strict=True)), expected, F32_TOLERANCE)
    # Saving may upgrade the format, which changes the id.
    assert [result | {"model": None} for result in copy] == [result | {"model": None} for result in original]


@pytest.mark.parametrize("name", [name for name in MODEL_NAMES if name not in TRAINED_MODEL_NAMES])
def test_add_keeps_settings_and_learns_new_class(name, tmp_path):
    path = shutil.copy(METHODS / "models" / f"{name}.blemish", tmp_path)
    image = METHODS / "images" / "paint" / "0.png"
    before = blemish.info(path)
    after = blemish.add(path, "paint", image)
    assert after.classes == before.classes | {"paint": 1}
    for key in ("method", "good", "has_roi", "accept", "review", "virtual", "overkill", "smallest_defect"):
        assert getattr(after, key) == getattr(before, key), key
    result = blemish.load(path).inspect(image)
    assert result.verdict in ("ng", "review")
    assert result.best_class == "paint"


@pytest.mark.parametrize("name", TRAINED_MODEL_NAMES)
def test_add_rejects_trained_model(name):
    with pytest.raises(blemish.DataError, match="train"):
        load_model(name).add("paint", METHODS / "images" / "paint" / "0.png")


def test_virtual_class_is_named_in_reason():
    model = METHODS / "models" / "virtual-classes.blemish"
    ((result,),) = inspect_in_f32([model], [METHODS / "images" / "rust" / "0.png"])
    assert result["reason"] == "look-alike 1: glue or dirt or crack"


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_info_json_matches_golden(name):
    actual = run_json_command("info", f"models/{name}.blemish")
    assert_json_matches(actual, read_json(METHODS / "info" / f"{name}.json"), 1e-9)


@pytest.mark.parametrize("name", ["features", "defects-only", "detector"])
def test_evaluate_json_matches_golden(name):
    actual = run_json_command("evaluate", f"models/{name}.blemish", "images")
    expected = read_json(METHODS / "evaluate" / f"{name}.json")
    assert_json_matches(actual, {"method": expected.pop("method")}, None)  # a description, in prose
    assert_json_matches(actual, expected, F32_TOLERANCE)


def test_compare_json_matches_golden_schema(tmp_path):
    # The golden output is for two images each of three classes.
    data = shutil.copytree(
        METHODS / "images", tmp_path / "data", ignore=shutil.ignore_patterns("paint", "2*")
    )
    actual = run_json_command("compare", data, "--folds", 2, "--minutes", 0.01)
    expected = read_json(METHODS / "compare.json")
    assert_json_matches(actual, expected, None)
    assert_json_matches(actual, {key: expected[key] for key in ("images", "of_images", "folds")}, 0)
    assert [row["options"] for row in actual["contenders"]] == [
        row["options"] for row in expected["contenders"]
    ]
