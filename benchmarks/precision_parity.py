"""Verdict agreement between OpenVINO at f32 and bf16, ONNX Runtime as a device, and the exported graph."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from PIL import Image

import blemish
from benchmarks.datasets import PRESETS, WORK_DIRECTORY
from benchmarks.measurement import Measurement
from benchmarks.suite import READERS, draw_split, get_set_directory, load_pool
from blemish.io.images import read_image
from blemish.io.transforms import to_rgb
from blemish.runtime.backend import supports_bf16
from blemish.runtime.onnx_backend import ort

# The parts of `bottle` and `metal_nut` are aligned and compared.
IMAGE_COUNTS = {
    "fast": {"leather-6class": 470, "elpv": 470, "bottle": 30, "metal_nut": 30},
    "accurate": {"leather-6class": 60},
}
GOOD_COUNT = 20
DEFECT_COUNT_PER_CLASS = 2
MAX_CHANGED_PERCENTAGE = 1
BASELINE = "OpenVINO f32"
GRAPH = "exported graph"


class Runtime(NamedTuple):
    device: str
    allows_bf16: bool


RUNTIMES = {BASELINE: Runtime("cpu", False), "ONNX Runtime": Runtime("onnxruntime", False)}
if supports_bf16():
    RUNTIMES["OpenVINO bf16"] = Runtime("cpu", True)


def run() -> Iterator[Measurement]:
    for preset in PRESETS:
        yield from measure_parity(preset)


def measure_parity(preset: str) -> Iterator[Measurement]:
    verdicts: dict[str, list[str]] = defaultdict(list)
    seconds: Counter[str] = Counter()
    passed: list[bool] = []
    for name, image_count in IMAGE_COUNTS[preset].items():
        model_path, paths = _teach_model(name, preset, image_count)
        for title, runtime in RUNTIMES.items():
            with mock.patch(
                "blemish.runtime.openvino_device.supports_bf16", return_value=runtime.allows_bf16
            ):
                inspector = blemish.load(model_path, batch=True, device=runtime.device)
            start = time.process_time()
            verdicts[title] += [result.verdict for result in inspector.inspect_many(paths)]
            seconds[title] += time.process_time() - start
        passed += _run_graph(inspector, paths)
        ok_count = verdicts[BASELINE][-len(paths) :].count("ok")
        yield Measurement(
            f"`{preset}`, {name}, parts that the {GRAPH} passes",
            sum(passed[-len(paths) :]),
            note=f"{ok_count} of {len(paths)} are ok",
        )

    for title in RUNTIMES:
        prefix = f"`{preset}`, {title}"
        yield Measurement(f"{prefix}, processor time per image", 1000 * seconds[title] / len(passed), " ms")
        escapes = sum(
            is_passed and verdict != "ok" for is_passed, verdict in zip(passed, verdicts[title], strict=True)
        )
        yield Measurement(f"{prefix}, parts that are not ok but pass the {GRAPH}", escapes, at_most=0)
        if title != BASELINE:
            yield from _compare_verdicts(prefix, verdicts[BASELINE], verdicts[title])
    yield Measurement(
        f"`{preset}`, parts that are ok but do not pass the {GRAPH}",
        100 * (verdicts[BASELINE].count("ok") - sum(passed)) / len(passed),
        "%",
        at_most=MAX_CHANGED_PERCENTAGE,
        note=f"of all {len(passed)}",
    )


def _teach_model(name: str, preset: str, image_count: int) -> tuple[Path, list[Path]]:
    """Return a model, and held-out images that alternate between good and defective while both last.

    A graph takes one frame size, so images of another size are omitted.
    """
    draw = draw_split(load_pool(name), 0, GOOD_COUNT, DEFECT_COUNT_PER_CLASS)
    taught = [*draw.train_good, *draw.train_defects]
    data = defaultdict(list)
    for image in taught:
        data[image.label].append(image.path)
    blemish.teach(data, preset=preset).save(model_path := WORK_DIRECTORY / f"parity-{name}.blemish")
    taught_parts = {image.part for image in taught}
    images = sorted(READERS[name](get_set_directory(name)), key=lambda image: image.path)
    shuffled = [images[index] for index in np.random.default_rng(0).permutation(len(images))]
    good, defective = (
        [image.path for image in shuffled if image.is_good == is_good and image.part not in taught_parts]
        for is_good in (True, False)
    )
    size = _read_size(taught[0].path)
    paths = (path for path in chain(*zip_longest(good, defective)) if path and _read_size(path) == size)
    return model_path, list(islice(paths, image_count))


def _read_size(path: Path) -> tuple[int, int]:
    with Image.open(path) as image:
        return image.size


def _run_graph(inspector: blemish.Inspector, paths: list[Path]) -> list[bool]:
    inspector.export_onnx(graph_path := WORK_DIRECTORY / "parity.onnx")
    options = ort.SessionOptions()
    options.intra_op_num_threads = os.process_cpu_count()  # its default ignores the affinity of the process
    session = ort.InferenceSession(graph_path, options)
    return [bool(session.run(["passed"], {"image": to_rgb(read_image(path))})[0]) for path in paths]


def _compare_verdicts(prefix: str, expected: list[str], actual: list[str]) -> Iterator[Measurement]:
    changes = Counter(pair for pair in zip(expected, actual, strict=True) if pair[0] != pair[1])
    yield Measurement(
        f"{prefix}, parts that move between ok and ng", changes["ok", "ng"] + changes["ng", "ok"], at_most=0
    )
    yield Measurement(
        f"{prefix}, verdicts that differ from {BASELINE}",
        100 * changes.total() / len(expected),
        "%",
        at_most=MAX_CHANGED_PERCENTAGE,
        note=", ".join(f"{count} {before} to {after}" for (before, after), count in changes.items()),
    )
