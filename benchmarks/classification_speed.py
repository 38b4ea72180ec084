"""Classification throughput, file to result, and the duration of `teach`, compared with the peers."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator

import numpy as np

import blemish
from benchmarks.datasets import (
    PRESETS,
    WORK_DIRECTORY,
    interleave_steel_images,
    list_steel_images,
    write_label_table,
)
from benchmarks.measurement import Measurement
from benchmarks.peers import classifiers
from benchmarks.timing import BLEMISH_COMMAND, ROUND_COUNT, measure_command, measure_throughputs


def run() -> Iterator[Measurement]:
    yield from _measure_inference()
    yield from _measure_teaching()


def _measure_inference() -> Iterator[Measurement]:
    train_images = list_steel_images(range(1, 6))
    train_paths = [path for paths in train_images.values() for path in paths]
    labels = np.repeat(np.arange(len(train_images)), 5)
    paths = interleave_steel_images(range(6, 301))
    accurate = blemish.teach(train_images, preset="accurate")
    fast = blemish.teach(train_images, preset="fast")
    resnet = classifiers.load_resnet()
    dinov2 = classifiers.load_dinov2()
    openvino_resnet = classifiers.OpenVinoExtractor(resnet.network)
    predict_prototype = classifiers.fit_prototypes(resnet(train_paths), labels)
    predict_probe = classifiers.fit_linear_probe(dinov2(train_paths), labels)
    throughputs = measure_throughputs(
        {
            "fast": (lambda batch: list(fast.inspect_many(batch)), paths),
            "accurate": (lambda batch: list(accurate.inspect_many(batch)), paths[:192]),
            "fast sequential": (lambda batch: [fast.inspect(path) for path in batch], paths[:600]),
            "accurate sequential": (lambda batch: [accurate.inspect(path) for path in batch], paths[:96]),
            "torch": (lambda batch: predict_prototype(resnet(batch)), paths[:128]),
            "torch sequential": (lambda batch: predict_prototype(resnet(batch, batch_size=1)), paths[:128]),
            "openvino": (lambda batch: predict_prototype(openvino_resnet(batch)), paths[:600]),
            "dinov2": (lambda batch: predict_probe(dinov2(batch)), paths[:48]),
            "dinov2 sequential": (lambda batch: predict_probe(dinov2(batch, batch_size=1)), paths[:48]),
        }
    )
    for preset in PRESETS:
        note = f"{1000 / throughputs[f'{preset} sequential']:.1f} ms for a single image"
        yield Measurement(f"`{preset}`, 200×200 JPEG", throughputs[preset], " images/s", note=note)
    for preset, peer, title, target in (
        ("fast", "torch", "easyfsl on torch ResNet-18", 8),
        ("fast", "openvino", "that ResNet-18 on OpenVINO", 3),
        ("accurate", "dinov2", "DINOv2-S in torch with a probe", 2),
    ):
        peer_throughput = max(throughputs[peer], throughputs.get(f"{peer} sequential", 0))
        yield Measurement(
            f"Speed-up of `{preset}` over {title}",
            throughputs[preset] / peer_throughput,
            "×",
            target,
            note=f"peer: {peer_throughput:.0f} images/s",
        )


def _measure_teaching() -> Iterator[Measurement]:
    # Every 30th image, because consecutive images of this set are often crops of one frame.
    train_table = write_label_table("train.csv", list_steel_images(range(1, 301, 30)))
    test_images = list_steel_images(range(4, 301, 6))
    model_path = WORK_DIRECTORY / "steel.blemish"
    command = (*BLEMISH_COMMAND, "teach", train_table, "-o", model_path, "--preset", "fast")
    seconds = float(np.median([measure_command(*command).seconds for _ in range(ROUND_COUNT)]))
    inspector = blemish.load(model_path)
    is_correct = [
        result.best_class == label
        for label, paths in test_images.items()
        for result in inspector.inspect_many(paths)
    ]
    accuracy = sum(is_correct) / len(is_correct)
    yield Measurement(
        "`teach --preset fast`, 60 images, whole command", seconds, " s", note=f"accuracy {accuracy:.1%}"
    )
    arguments = map(str, (train_table, write_label_table("test.csv", test_images), accuracy, time.time()))
    peer = json.loads(
        subprocess.check_output([sys.executable, "-m", "benchmarks.peers.fine_tuning", *arguments])
    )
    note = f"peer: {peer['seconds']:.0f} s and {peer['epochs']} epochs for {peer['accuracy']:.1%}"
    yield Measurement("Speed-up over fine-tuning ResNet-18", peer["seconds"] / seconds, "×", 10, note=note)
