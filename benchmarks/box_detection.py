"""The default detector on `neu-det`, compared with YOLO11n given three times its training time."""

from collections.abc import Iterator

from benchmarks.box_datasets import load_steel_boxes
from benchmarks.measurement import Measurement
from benchmarks.peers.yolo import train_yolo11


def run() -> Iterator[Measurement]:
    dataset = load_steel_boxes(few_shot=True)
    inspector, seconds = dataset.teach_detector()
    precision, _ = dataset.evaluate_detector(inspector)
    yield Measurement(
        "mAP50 from 10 images per class", 100 * precision.map50, at_least=48, note=f"{seconds:.0f} s"
    )

    dataset = load_steel_boxes()
    inspector, seconds = dataset.teach_detector()
    precision, _ = dataset.evaluate_detector(inspector)
    yield Measurement("mAP50, default", 100 * precision.map50, at_least=72, note=f"{seconds:.0f} s")
    yield Measurement("mAP50-95, default", 100 * precision.map50_95, at_least=35)
    tta_precision, _ = dataset.evaluate_detector(inspector.with_tta())
    yield Measurement(
        "mAP50 with `--tta`", 100 * tta_precision.map50, note=f"mAP50-95 {100 * tta_precision.map50_95:.1f}"
    )

    epoch_count, predict_boxes = train_yolo11(
        "yolo-steel", dataset.train_samples, dataset.classes, 224, 3 * seconds
    )
    peer_precision = dataset.score_boxes(predict_boxes(dataset.test_paths))
    yield Measurement(
        "mAP50 of YOLO11n from scratch",
        100 * peer_precision.map50,
        at_most=100 * precision.map50,
        note=f"{3 * seconds:.0f} s, {epoch_count} epochs; mAP50-95 {100 * peer_precision.map50_95:.1f}",
    )
