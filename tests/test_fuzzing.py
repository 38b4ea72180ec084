"""Corrupt annotations and models are read or raise `BlemishError`, in bounded memory and time.

A corrupt model must not give `ok` for a defective image. The exception is a mutation that has valid checksums
and yields another well-formed model, such as one with a higher threshold: no reader can detect that.
"""

import json
import math
import os
import random
import re
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest

import blemish
from blemish.api.sources import read_dataset
from blemish.io.archive import FORMAT_VERSION, Archive, open_archive, serialize_array
from blemish.outputs.annotation_formats import ANNOTATION_ENCODERS

ROUND_COUNT = int(os.environ.get("FUZZ_ROUNDS", 60))
MAX_EXTRA_BYTES = 2**31
ROUND_TIMEOUT_SECONDS = 20
STORED = Path(__file__).parent / "stored"
STORED_PROJECT = STORED / "format-1" / "project"
FEATURES_MODEL = STORED / "methods" / "models" / "features.blemish"
# Only anomaly detection rejects this image: its class was not taught, and the classifier predicts good.
NOVEL_DEFECT_IMAGE = STORED / "methods" / "images" / "paint" / "0.png"
# The manifest keys with the most values, which are mutated five times as often.
LARGE_KEYS = ("search", "optics", "stages", "extractor", "backbone", "examples")
TOKEN_PATTERN = re.compile(rb'"[^"]*"|-?[\d.]+|(?<=>)[^<\s]+|true|false|null')
EDGE_CASE_TOKENS = (
    b'null [] {} "" -1 0 1e999 -1e308 NaN 99999999999 true "\\u0000" "../x" "\\ud800" [[1]] \xff'.split()
)


def mutate_bytes(content, rng):
    """Replace a token, nest deeply, truncate, or delete a range."""
    token = rng.choice([*TOKEN_PATTERN.finditer(content)] or [re.match(b"", b"")])
    offset = rng.randint(0, len(content))
    prefix = content[: token.start()]
    replaced = [
        prefix + replacement + content[token.end() :] for replacement in rng.sample(EDGE_CASE_TOKENS, 6)
    ]
    nested = prefix + rng.choice([b"[", b"<a>", b'{"a":']) * 100_000
    deleted = content[:offset] + content[offset + rng.randint(1, 40) :]
    return rng.choice([*replaced, nested, content[:offset], deleted])


def get_json_types(value):
    """Return the structure of `value` with each scalar replaced by its JSON type."""
    match value:
        case dict():
            return {key: get_json_types(item) for key, item in value.items()}
        case list():
            return [get_json_types(item) for item in value]
        case int() | float() if not isinstance(value, bool):
            return "number" if math.isfinite(value) else "non-finite"
    return type(value).__name__


def generate_nan_variants(value):
    """Yield a copy of the JSON `value` for each float in it, with that float replaced by NaN."""
    match value:
        case dict():
            for key, item in value.items():
                yield from (value | {key: variant} for variant in generate_nan_variants(item))
        case list():
            for index, item in enumerate(value):
                yield from (
                    [*value[:index], variant, *value[index + 1 :]] for variant in generate_nan_variants(item)
                )
        case float():
            yield math.nan


def read_model_archive(path):
    with open_archive(path, "model") as archive:
        return archive


def write_model_archive(path, contents, members, version):
    """Write a model with valid checksums, so that the mutation reaches the code behind their check."""
    path.unlink(missing_ok=True)
    Archive("model", contents, members, version).save(path)


def inspect_defect(model_path, image_path, is_detectable=True):
    result = blemish.load(model_path).inspect(image_path)
    result.to_json()
    assert not (is_detectable and result.verdict == "ok"), (
        f"the corrupt model {model_path} passed {image_path}"
    )


def generate_annotation_cases(directory, rng):
    project = blemish.Project(shutil.copytree(STORED_PROJECT, directory / "project"))
    for format in (*ANNOTATION_ENCODERS, "csv"):
        export_directory = directory / format
        project.export(format, export_directory)
        paths = sorted(path for path in export_directory.rglob("*.*") if path.suffix != ".png")
        for _ in range(ROUND_COUNT):
            path = rng.choice(paths)
            content = path.read_bytes()
            path.write_bytes(mutate_bytes(content, rng))
            yield partial(
                read_dataset, export_directory / "labels.csv" if format == "csv" else export_directory
            )
            path.write_bytes(content)


def generate_model_cases(model_path, image_path, directory, rng):
    archive = read_model_archive(model_path)
    keys = [key for key in archive.contents for _ in range(5 if key in LARGE_KEYS else 1)]
    path = directory / "corrupt.blemish"
    for _ in range(2 * ROUND_COUNT):
        contents = dict(archive.contents)
        members = dict(archive.members)
        if rng.random() < 0.4:
            name = rng.choice(list(members))
            content = members[name]
            header_size = len(content) if name.endswith(".xml") else 128
            members[name] = mutate_bytes(content[:header_size], rng) + content[header_size:]
            is_detectable = name.endswith(".npy")  # a mutated network can be another valid network
        else:
            key = rng.choice(keys)
            try:
                contents[key] = json.loads(mutate_bytes(json.dumps(contents[key]).encode(), rng))
            except ValueError, RecursionError:
                continue
            is_detectable = get_json_types(contents[key]) != get_json_types(archive.contents[key])
        write_model_archive(path, contents, members, archive.version)
        yield partial(inspect_defect, path, image_path, is_detectable)
        path.write_bytes(mutate_bytes(model_path.read_bytes(), rng))  # the checksums are not updated
        yield partial(blemish.info, path)
        yield partial(inspect_defect, path, image_path)


def generate_format_1_cases(directory, rng):
    project = blemish.Project(shutil.copytree(STORED_PROJECT, directory / "project"))
    return generate_model_cases(
        project.get_model_path(1), project.get_image("paint.png").path, directory, rng
    )


def save_current_model(directory):
    path = directory / "current.blemish"
    blemish.load(FEATURES_MODEL).save(path)
    assert read_model_archive(path).version == FORMAT_VERSION
    assert blemish.load(path).inspect(NOVEL_DEFECT_IMAGE).verdict == "ng"
    return path


def generate_current_format_cases(directory, rng):
    return generate_model_cases(save_current_model(directory), NOVEL_DEFECT_IMAGE, directory, rng)


CASE_GENERATORS = {
    "annotations": generate_annotation_cases,
    "format-1-model": generate_format_1_cases,
    "current-model": generate_current_format_cases,
}


@pytest.mark.parametrize("format", ["coco", "labelme", "label-studio", "create-ml"])
def test_quoted_numbers_give_same_boxes(format, tmp_path):
    export_directory = tmp_path / "export"
    blemish.Project(shutil.copytree(STORED_PROJECT, tmp_path / "project")).export(format, export_directory)
    for path in export_directory.glob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_text("utf-8"), parse_float=str)))
    boxes = [annotation.box for sample in read_dataset(export_directory) for annotation in sample.marks]
    assert boxes == [pytest.approx((10, 12, 40, 44))]


def test_model_with_nan_parameter_does_not_pass_defect(tmp_path):
    archive = read_model_archive(save_current_model(tmp_path))
    variants = [
        (archive.contents | {"stages": stages}, archive.members)
        for stages in generate_nan_variants(archive.contents["stages"])
    ]
    arrays = {name: archive.read_array(name) for name in archive.members if name.endswith(".npy")}
    variants += [
        (archive.contents, archive.members | {name: serialize_array(np.full_like(array, np.nan))})
        for name, array in arrays.items()
        if array.dtype.kind == "f"
    ]
    assert len(variants) > 20
    for contents, members in variants:
        write_model_archive(tmp_path / "corrupt.blemish", contents, members, archive.version)
        with suppress(blemish.BlemishError):
            inspect_defect(tmp_path / "corrupt.blemish", NOVEL_DEFECT_IMAGE)


@pytest.mark.parametrize("target", CASE_GENERATORS)
def test_corrupt_input_is_read_or_raises_blemish_error(target, tmp_path):
    process = subprocess.run([sys.executable, __file__, target, tmp_path], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-3000:]
    read_count, error_count = map(int, process.stdout.split())
    assert min(read_count, error_count) > ROUND_COUNT / 10


def run_fuzzer(target, directory):
    """Run the cases of `target` under process-wide limits, and print the outcome counts."""
    blemish.load(next(STORED_PROJECT.glob("models/*")))  # its threads reserve address space
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + MAX_EXTRA_BYTES, -1))
    read_count = error_count = 0
    for run_case in CASE_GENERATORS[target](directory, random.Random(0)):
        signal.alarm(ROUND_TIMEOUT_SECONDS)
        try:
            run_case()
            read_count += 1
        except blemish.BlemishError:
            error_count += 1
    print(read_count, error_count)


if __name__ == "__main__":
    run_fuzzer(sys.argv[1], Path(sys.argv[2]))
