"""Blemish's overhead relative to network inference alone, and its start-up time."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import blemish
from benchmarks.datasets import PRESETS, WORK_DIRECTORY, interleave_steel_images, list_steel_images
from benchmarks.line_datasets import split_leather_images, teach_leather_model
from benchmarks.measurement import Measurement
from benchmarks.timing import (
    BLEMISH_COMMAND,
    ROUND_COUNT,
    count_inferences,
    measure_command,
    measure_network_seconds,
)
from blemish.features import registry

EMPTY_TYPER_PROGRAM = (
    "import typer\napp = typer.Typer(rich_markup_mode=None)\napp.command()(lambda: None)\napp()"
)
IMAGE_COUNTS = {"accurate": 48, "fast": 1000}


def run() -> Iterator[Measurement]:
    seconds, empty_seconds = _time_commands(
        [[*BLEMISH_COMMAND, "--help"], [sys.executable, "-c", EMPTY_TYPER_PROGRAM, "--help"]], 9
    )
    yield Measurement(
        "Time of `--help` relative to an empty Typer program",
        seconds / empty_seconds,
        "×",
        at_most=3,
        note=f"{seconds:.2f} s",
    )
    steel_paths = interleave_steel_images(range(101, 301))
    for preset in PRESETS:
        image_count = IMAGE_COUNTS[preset]
        classifier = blemish.teach(list_steel_images(range(1, 6)), preset=preset)
        model_path = WORK_DIRECTORY / f"single-image-{preset}.blemish"
        classifier.save(model_path)
        yield _measure_efficiency(
            f"`{preset}`, classification of steel", classifier, steel_paths[:image_count]
        )
        yield _measure_efficiency(
            f"`{preset}`, anomaly detection on leather",
            blemish.load(teach_leather_model(preset)),
            split_leather_images()[1][: image_count // 2],
        )
        yield _measure_cold_start(preset, model_path, steel_paths[0])


def _measure_efficiency(title: str, inspector: blemish.Inspector, paths: list[Path]) -> Measurement:
    inspector.get_session(batch=True)  # its verification runs are not counted
    with count_inferences() as counts:
        list(inspector.inspect_many(paths))
    rounds = []
    for _ in range(ROUND_COUNT):
        start = time.perf_counter()
        list(inspector.inspect_many(paths))
        rounds.append((time.perf_counter() - start, measure_network_seconds(counts, len(paths))))
    total_seconds, network_seconds = np.median(rounds, 0)
    return Measurement(
        f"{title}, throughput relative to the network alone",
        100 * network_seconds / total_seconds,
        "%",
        85,
        note=f"{len(paths) / total_seconds:.1f} images/s",
    )


def _measure_cold_start(preset: str, model_path: Path, image_path: Path) -> Measurement:
    spec = registry.BACKBONES[registry.PRESETS[preset]]
    weights_path = hf_hub_download(spec.source, "model.safetensors")
    peer_arguments = [spec.timm_name, weights_path, spec.image_size, image_path]
    seconds, peer_seconds = _time_commands(
        [
            [*BLEMISH_COMMAND, "inspect", model_path, image_path],
            [sys.executable, "-m", "benchmarks.peers.single_image", *peer_arguments],
        ],
        ROUND_COUNT,
    )
    return Measurement(
        f"`{preset}`, one image from a cold start, speed-up over a torch script",
        peer_seconds / seconds,
        "×",
        3,
        note=f"{seconds:.2f} s against {peer_seconds:.2f}",
    )


def _time_commands(commands: list[list], round_count: int) -> np.ndarray:
    """Return the median seconds of each command, over interleaved rounds."""
    rounds = [[measure_command(*command).seconds for command in commands] for _ in range(round_count)]
    return np.median(rounds, 0)
