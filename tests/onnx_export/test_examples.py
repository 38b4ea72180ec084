"""Runs the Python and Node.js examples of docs/onnx.md, and checks what they print."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import generate_surfaces, save_image

import blemish

PAGE = Path(__file__).parents[2] / "docs" / "onnx.md"
NODE_DIRECTORY = Path(__file__).parents[1] / "node"
IMAGE_PATHS = ["new/good.png", "new/rust.png"]


@pytest.fixture(scope="module")
def example_directory(get_synthetic_model, tmp_path_factory):
    """The directory with the files that the examples name, and the results of Blemish for its images."""
    directory = tmp_path_factory.mktemp("onnx")
    inspector = blemish.load(get_synthetic_model("fast"))
    inspector.export_onnx(directory / "parts.onnx")
    good = min(generate_surfaces("good", 4, 7), key=lambda image: inspector.inspect(image).defect_score)
    images = [good, generate_surfaces("rust", 1, 7)[0]]
    for image, path in zip(images, IMAGE_PATHS, strict=True):
        save_image(image, directory / path)
    return directory, [inspector.inspect(image) for image in images]


def run_example(language, program, file_name, example_directory):
    """Assert the verdicts and scores that the example prints, and return the words of each line."""
    directory, results = example_directory
    (source,) = re.findall(f"^```{language}\n(.*?)^```", PAGE.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    (directory / file_name).write_text(source, "utf-8")
    output = subprocess.check_output(
        [program, file_name, *IMAGE_PATHS], cwd=directory, text=True, timeout=300
    )
    lines = [line.split() for line in output.splitlines()]
    assert [words[:2] for words in lines] == [[IMAGE_PATHS[0], "pass"], [IMAGE_PATHS[1], "stop"]]
    expected = [result.defect_score for result in results]
    assert [float(words[2]) for words in lines] == pytest.approx(expected, rel=0.04)  # allows bf16
    return lines


def test_python_example(example_directory):
    lines = run_example("python", sys.executable, "example.py", example_directory)
    assert [words[3] for words in lines] == ["good", "rust"]


def test_node_example(example_directory):
    modules = NODE_DIRECTORY / "node_modules"
    if not (modules / ".package-lock.json").exists():  # npm writes it last
        subprocess.run(["npm", "ci", "--ignore-scripts"], cwd=NODE_DIRECTORY, check=True, timeout=600)
    (example_directory[0] / "node_modules").symlink_to(modules)
    run_example("js", "node", "inspect.mjs", example_directory)
