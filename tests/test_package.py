"""The contents of the wheel, and the licenses of the dependencies."""

import pkgutil
import re
import subprocess
import sys
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import blemish

ROOT = Path(__file__).parents[1]
PERMISSIVE_PATTERN = re.compile(
    r"Apache|BSD|\bMIT\b|\bISC|\bMPL|Mozilla|\bPSF|Python Software Foundation|HPND|Zlib"
)
RESTRICTIVE_PATTERN = re.compile(
    r"(?<!L)GPL|GNU (Affero |General)|non-?commercial|-NC\b|SSPL|BUSL", re.IGNORECASE
)
CUDA_PREFIXES = ("nvidia-", "cuda-")  # PyTorch's GPU libraries, which NVIDIA licenses for any use on its GPUs


def collect_dependencies(name, extras, visited):
    """Return the names of the transitive dependencies. `visited` accumulates (name, extras) pairs."""
    for requirement in map(Requirement, distribution(name).requires or ()):
        is_active = not requirement.marker or any(
            requirement.marker.evaluate({"extra": extra}) for extra in ("", *extras)
        )
        key = (requirement.name.lower(), frozenset(requirement.extras))
        if is_active and key not in visited:
            visited.add(key)
            collect_dependencies(*key, visited)
    return {name for name, _ in visited}


def allows_commercial_use(name):
    package = distribution(name)
    metadata = package.metadata
    license_texts = (
        file.read_text("utf-8") for file in package.files if file.name == "LICENSE" and "-info" in str(file)
    )
    classifiers = [value for value in metadata.get_all("Classifier", []) if value.startswith("License")]
    license_text = (
        metadata.get("License-Expression")
        or " ".join(classifiers)
        or (metadata.get("License") or next(license_texts, ""))[:200]
    )
    return is_permissive(license_text) or (
        name.startswith(CUDA_PREFIXES) and not RESTRICTIVE_PATTERN.search(license_text)
    )


def is_permissive(license_text):
    return bool(PERMISSIVE_PATTERN.search(license_text)) and not RESTRICTIVE_PATTERN.search(license_text)


def test_dependencies_allow_commercial_use():
    names = collect_dependencies("blemish", ("train", "ray", "onnxruntime"), set())
    assert {"torch", "ray", "onnxruntime", "openvino", "certifi"} <= names
    assert not [name for name in names if not allows_commercial_use(name)]


def test_only_two_line_libraries_have_other_licenses():
    """Both allow commercial use: one is LGPL, and the other may be redistributed only unmodified."""
    names = collect_dependencies("blemish", ("opcua", "gentl"), set())
    assert {name for name in names if not allows_commercial_use(name)} == {"asyncua", "genicam"}


@pytest.mark.parametrize(
    "license_text", ["AGPL-3.0", "MIT AND GPL-2.0-only", "CC-BY-NC-4.0", "Proprietary", ""]
)
def test_restrictive_license_is_rejected(license_text):
    assert not is_permissive(license_text)


def test_base_install_excludes_torch_and_ray():
    assert not collect_dependencies("blemish", (), set()) & {"torch", "timm", "ray", "huggingface-hub"}


def test_wheel_contains_all_package_files(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    paths = {path for path in (ROOT / "src" / "blemish").rglob("*.*") if "__pycache__" not in path.parts}
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {path.relative_to(ROOT / "src").as_posix() for path in paths} <= set(wheel.namelist())


def test_no_submodule_shadows_a_public_name():
    """Importing a submodule binds its name in the package, which would replace a function of that name."""
    assert not {module.name for module in pkgutil.iter_modules(blemish.__path__)} & set(blemish.__all__)
