"""Throughput of a `fast` detector and YOLOv5s on OpenVINO. Both resize a 1024×1024 JPEG to 640×640."""

import shutil
from collections.abc import Iterator

import cv2
import numpy as np

import blemish
from benchmarks.datasets import DATA_DIRECTORY, WORK_DIRECTORY, get_sample_path
from benchmarks.measurement import Measurement
from benchmarks.peers.yolo import compile_yolov5s
from benchmarks.timing import measure_throughputs
from blemish.api.sources import read_dataset
from blemish.io.images import read_image


def run() -> Iterator[Measurement]:
    train_directory = WORK_DIRECTORY / "leather"
    paths = []
    for number, sample in enumerate(read_dataset(DATA_DIRECTORY / "mvtec-leather-sample")):
        directory = train_directory / sample.label if sample.masks else WORK_DIRECTORY
        directory.mkdir(parents=True, exist_ok=True)
        path = directory / f"{number}.jpg"
        cv2.imwrite(str(path), cv2.cvtColor(read_image(get_sample_path(sample)), cv2.COLOR_RGB2BGR))
        for mask in sample.masks:
            shutil.copyfile(mask, directory / f"{number}_mask.png")
        paths.append(path)
    inspector = blemish.teach(train_directory, preset="fast", smallest_defect=16, epochs=75)
    detector = inspector.info().detector
    assert detector is not None
    assert np.isclose(1024 * detector.scale, 640)
    paths *= 8
    class_count = len(inspector.classes)
    throughputs = measure_throughputs(
        {
            "blemish batched": (lambda batch: list(inspector.inspect_many(batch)), paths),
            "blemish sequential": (lambda batch: [inspector.inspect(path) for path in batch], paths),
            "peer batched": (compile_yolov5s(class_count, "THROUGHPUT"), paths),
            "peer sequential": (compile_yolov5s(class_count, "LATENCY"), paths),
        }
    )
    for mode in ("batched", "sequential"):
        throughput = throughputs[f"blemish {mode}"]
        peer_throughput = throughputs[f"peer {mode}"]
        note = f"{1000 / throughput:.1f} ms against {1000 / peer_throughput:.1f}"
        yield Measurement(
            f"Speed-up of `fast` over YOLOv5s, {mode}", throughput / peer_throughput, "×", 2, note=note
        )
