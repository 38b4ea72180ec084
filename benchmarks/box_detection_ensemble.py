"""A detector ensemble with test-time augmentation on `neu-det`."""

from collections.abc import Iterator

from benchmarks.box_datasets import load_steel_boxes
from benchmarks.measurement import Measurement

OPTIONS = {"ensemble": 3, "tta": True}


def run() -> Iterator[Measurement]:
    dataset = load_steel_boxes()
    inspector, seconds = dataset.teach_detector(**OPTIONS)
    precision, _ = dataset.evaluate_detector(inspector)
    note = f"{seconds:.0f} s; mAP50-95 {100 * precision.map50_95:.1f}"
    yield Measurement(f"mAP50 with `{OPTIONS}`", 100 * precision.map50, at_least=77, note=note)
