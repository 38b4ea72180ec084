"""Assemblies and printed patterns: logical anomalies, changes of pose, and one golden image."""

import os
import runpy
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

import blemish
from benchmarks.datasets import PRESETS
from benchmarks.measurement import Measurement
from blemish.structures.box_ops import compute_iou
from tests.drawn_products import CIRCUIT_DEFECTS, Pose, draw_circuit

CASES_DIRECTORY = Path(os.environ.get("BLEMISH_CASES") or Path(__file__).parents[2] / "shared" / "cases")
TRAIN_GOOD_COUNT = 30
TEST_GOOD_COUNT = 40
IMAGES_PER_DEFECT = 3
CIRCUIT_LAYOUT_COUNT = 2
# Of the whole 320 x 240 frame, as if the camera had moved.
POSES = {
    "as taught": Pose(),
    "shifted 10%": Pose(x=32),
    "rotated 15°": Pose(angle=15),
    "both": Pose(32, 0, 15),
}


def run(preset: str | None = None) -> Iterator[Measurement]:
    """Measure `preset`, or both presets."""
    for name in [preset] if preset else PRESETS:
        yield from measure_assembly(name)
        yield from measure_circuits(name)


def measure_assembly(preset: str) -> Iterator[Measurement]:
    generator = runpy.run_path(str(CASES_DIRECTORY / "generate_assembly.py"))

    def draw_images(seeds: range, defect: str | None = None) -> list[np.ndarray]:
        return [np.asarray(generator["draw_assembly"](seed, defect)) for seed in seeds]

    inspector = blemish.teach({"good": draw_images(range(TRAIN_GOOD_COUNT))}, preset=preset)
    good_images = draw_images(range(100, 100 + TEST_GOOD_COUNT))
    defect_images = [
        image
        for index, defect in enumerate(generator["DEFECTS"], 1)
        for image in draw_images(range(1000 * index, 1000 * index + IMAGES_PER_DEFECT), defect)
    ]
    for name, pose in POSES.items():
        good_results, defect_results = (
            list(inspector.inspect_many(_move_image(image, pose) for image in images))
            for images in (good_images, defect_images)
        )
        yield from _measure_pass_rates(f"Assembly, {preset}, {name}", good_results, defect_results, 95)


def measure_circuits(preset: str) -> Iterator[Measurement]:
    good_results: list[blemish.Result] = []
    defect_results = []
    is_located = []
    for layout_seed in range(CIRCUIT_LAYOUT_COUNT):
        inspector = blemish.teach({"good": [draw_circuit(0, layout_seed=layout_seed).pixels]}, preset=preset)
        seeds = range(1, 1 + TEST_GOOD_COUNT // CIRCUIT_LAYOUT_COUNT)
        good_results += inspector.inspect_many(draw_circuit(i, layout_seed=layout_seed).pixels for i in seeds)
        for seed, defect in enumerate(IMAGES_PER_DEFECT * CIRCUIT_DEFECTS, 100):
            image = draw_circuit(seed, defect, layout_seed=layout_seed)
            defect_results.append(result := inspector.inspect(image.pixels, batch=True))
            boxes = np.reshape([finding.box for finding in result.findings], (-1, 4))
            is_located.append((compute_iou(np.array([image.defect_box]), boxes) > 0.1).any())
    name = f"Circuits from one golden image, {preset}"
    yield from _measure_pass_rates(name, good_results, defect_results, 90)
    yield Measurement(f"{name}: defects located", 100 * float(np.mean(is_located)), "%", at_least=95)


def _move_image(pixels: np.ndarray, pose: Pose) -> np.ndarray:
    size = pixels.shape[1], pixels.shape[0]
    matrix = pose.compute_matrix(*size)
    return cv2.warpAffine(pixels, matrix, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def _measure_pass_rates(
    name: str, good: Sequence[blemish.Result], defective: Sequence[blemish.Result], min_pass_rate: float
) -> Iterator[Measurement]:
    pass_rate = 100 * sum(result.verdict == "ok" for result in good) / len(good)
    escape_count = sum(result.verdict == "ok" for result in defective)
    yield Measurement(f"{name}: good ok", pass_rate, "%", at_least=min_pass_rate, note=f"of {len(good)}")
    yield Measurement(f"{name}: defective ok", escape_count, at_most=0, note=f"of {len(defective)}")
