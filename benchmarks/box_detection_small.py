"""Detection of small boxes derived from masks, compared with YOLO11n at equal training time."""

from collections.abc import Iterator

import numpy as np

from benchmarks.box_datasets import load_mask_boxes
from benchmarks.measurement import Measurement
from benchmarks.peers.yolo import train_yolo11

YOLO_IMAGE_SIZES = {"magnetic-tile": 384, "aitex": 640}


def run() -> Iterator[Measurement]:
    for name, image_size in YOLO_IMAGE_SIZES.items():
        dataset = load_mask_boxes(name)
        inspector, seconds = dataset.teach_detector()
        precision, results = dataset.evaluate_detector(inspector)
        epoch_count, predict_boxes = train_yolo11(
            f"yolo-{name}", dataset.train_samples, dataset.classes, image_size, seconds
        )
        peer_map50 = 100 * dataset.score_boxes(predict_boxes(dataset.test_paths)).map50
        yield Measurement(
            f"`{name}`, mAP50 of YOLO11n", peer_map50, note=f"{epoch_count} epochs at {image_size} pixels"
        )
        yield Measurement(
            f"`{name}`, mAP50 of the default",
            100 * precision.map50,
            at_least=peer_map50 + 0.01,
            note=f"{seconds:.0f} s; mAP50-95 {100 * precision.map50_95:.1f}",
        )
        is_ok = np.array([result.verdict == "ok" for result in results])
        is_good = np.array([sample.label == dataset.good for sample in dataset.test_samples])
        note = (
            f"{is_ok[~is_good].sum()} of {(~is_good).sum()}; "
            f"{is_ok[is_good].sum()} of {is_good.sum()} good images pass"
        )
        yield Measurement(f"`{name}`, escape rate", 100 * is_ok[~is_good].mean(), "%", note=note)
