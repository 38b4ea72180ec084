"""Ultralytics' YOLO networks, built from their configurations: their weights are not on a model hub."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch

from benchmarks.datasets import WORK_DIRECTORY, get_sample_path
from blemish.runtime.backend import ov
from blemish.structures.sample import Sample
from blemish.teaching.training_images import encode_boxes
from blemish.training.export import convert_to_openvino

# Disable analytics, installs and font downloads, and use every core: the default leaves one idle.
THREAD_COUNT = torch.get_num_threads()
os.environ.update(
    YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0", YOLO_CONFIG_DIR=str(WORK_DIRECTORY)
)
os.environ.setdefault("OMP_NUM_THREADS", str(THREAD_COUNT))

from ultralytics import YOLO  # noqa: E402
from ultralytics.nn.tasks import DetectionModel  # noqa: E402
from ultralytics.utils import USER_CONFIG_DIR, torch_utils  # noqa: E402

torch_utils.NUM_THREADS = THREAD_COUNT
(USER_CONFIG_DIR / "Arial.ttf").touch()

type BoxPredictor = Callable[[Sequence[Path]], list[np.ndarray]]


def train_yolo11(
    name: str, samples: Sequence[Sample], classes: list[str], image_size: int, seconds: float
) -> tuple[int, BoxPredictor]:
    """Train for `seconds`. Returns the epoch count, and a function from files to their (N, 6) boxes."""
    directory = WORK_DIRECTORY / name
    for number, sample in enumerate(samples):
        pixels = _read_bgr(get_sample_path(sample))
        boxes = encode_boxes(sample, classes)
        corners = boxes[:, :4] / np.tile(pixels.shape[1::-1], 2)
        rows = np.hstack(
            [boxes[:, 5:], (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]]
        )
        for split in ("train", "val") if number < 4 else ("train",):  # a validation set is mandatory
            for subdirectory in ("images", "labels"):
                (directory / subdirectory / split).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(directory / "images" / split / f"{number}.png"), pixels)
            np.savetxt(directory / "labels" / split / f"{number}.txt", rows, "%g")
    (directory / "data.yaml").write_text(
        f"path: {directory}\ntrain: images/train\nval: images/val\nnames: {classes}\n"
    )
    model = YOLO("yolo11n.yaml")
    model.train(
        data=directory / "data.yaml",
        imgsz=image_size,
        time=seconds / 3600,
        cache=True,
        val=False,
        plots=False,
        amp=False,
        patience=0,
        device="cpu",
        project=directory,
    )
    final_model = YOLO(model.trainer.last)

    def predict_boxes(paths: Sequence[Path]) -> list[np.ndarray]:
        return [
            final_model.predict(str(path), imgsz=image_size, conf=0.001)[0].boxes.data.numpy()
            for path in paths
        ]

    return model.trainer.epoch + 1, predict_boxes


def compile_yolov5s(class_count: int, performance_hint: str) -> BoxPredictor:
    """Return YOLOv5s on OpenVINO at 640 pixels. Its weights are random, so NMS has almost no input."""
    network = DetectionModel("yolov5s.yaml", nc=class_count, verbose=False).eval().fuse(verbose=False)
    network.model[-1].export = True
    example = torch.zeros(1, 3, 640, 640)
    network(example)
    processor = ov.preprocess.PrePostProcessor(convert_to_openvino(network, example))
    processor.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
    processor.input().preprocess().convert_element_type(ov.Type.f32).reverse_channels().scale(255)
    processor.input().model().set_layout(ov.Layout("NCHW"))
    compiled = ov.compile_model(processor.build(), "CPU", {"PERFORMANCE_HINT": performance_hint})
    queue = ov.AsyncInferQueue(compiled)

    def apply_nms(request: ov.InferRequest, outputs: list) -> None:
        rows = request.get_output_tensor(0).data[0].T
        rows = rows[rows[:, 4:].max(1) > 0.25]
        boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]]).tolist()
        outputs.append(cv2.dnn.NMSBoxesBatched(boxes, rows[:, 4:].max(1), rows[:, 4:].argmax(1), 0.25, 0.45))

    queue.set_callback(apply_nms)

    def predict_boxes(paths: Sequence[Path]) -> list[np.ndarray]:
        outputs: list[np.ndarray] = []
        for path in paths:
            queue.start_async(cv2.resize(_read_bgr(path), (640, 640))[None], outputs)
            if performance_hint == "LATENCY":
                queue.wait_all()
        queue.wait_all()
        return outputs

    return predict_boxes


def _read_bgr(path: Path) -> np.ndarray:
    pixels = cv2.imread(str(path))
    assert pixels is not None, f"cannot read {path}"
    return pixels
