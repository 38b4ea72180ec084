"""Scaling of time and memory with the number of files and with the frame size."""

import os
import shutil
from collections.abc import Iterator
from functools import partial

import cv2
import numpy as np

import blemish
from benchmarks.datasets import DATA_DIRECTORY, PRESETS, WORK_DIRECTORY, list_steel_images
from benchmarks.measurement import Measurement
from benchmarks.timing import BLEMISH_COMMAND, inspect_batch, measure_command, measure_throughputs
from blemish.io.images import read_image


def run() -> Iterator[Measurement]:
    yield from _measure_file_count_scaling()
    yield from _measure_frame_size_scaling()


def _measure_file_count_scaling() -> Iterator[Measurement]:
    model_path = WORK_DIRECTORY / "file_count.blemish"
    blemish.teach(list_steel_images(range(1, 6)), preset="fast").save(model_path)
    copies = [
        shutil.copy(path, WORK_DIRECTORY)
        for paths in list_steel_images(range(6, 106)).values()
        for path in paths
    ]
    peaks = {}
    for file_count in (1000, 100_000):
        directory = WORK_DIRECTORY / f"files-{file_count}"
        directory.mkdir()
        for number in range(file_count):
            os.link(copies[number % len(copies)], directory / f"{number:06}.jpg")
        statistics = measure_command(*BLEMISH_COMMAND, "inspect", model_path, directory, "--json")
        peaks[file_count] = statistics.peak_megabytes
        yield Measurement(
            f"`inspect --json`, {file_count:,} files, `fast`",
            statistics.seconds,
            " s",
            note=f"{statistics.peak_megabytes:.0f} MB",
        )
    ratio = peaks[100_000] / peaks[1000]
    yield Measurement("Peak memory for 100,000 files relative to 1,000", ratio, "×", at_most=1.2)


def _measure_frame_size_scaling() -> Iterator[Measurement]:
    good_directory = DATA_DIRECTORY / "mvtec-leather-sample" / "train" / "good"
    pixels = cv2.cvtColor(read_image(min(good_directory.iterdir())), cv2.COLOR_RGB2BGR)
    frame_paths = {megapixels: WORK_DIRECTORY / f"{megapixels}.jpg" for megapixels in (1, 4, 16, 64)}
    for megapixels, path in frame_paths.items():
        padding = 1024 * (round(megapixels**0.5) - 1)
        cv2.imwrite(str(path), np.pad(pixels, ((0, padding), (0, padding), (0, 0)), "symmetric"))
    model_path = WORK_DIRECTORY / "frame_size.blemish"
    for preset in PRESETS:
        inspector = blemish.teach(good_directory, preset=preset)
        inspector.save(model_path)
        throughputs = measure_throughputs(
            {size: (partial(inspect_batch, inspector), [path]) for size, path in frame_paths.items()}
        )
        yield Measurement(
            f"`{preset}`: time per pixel at 64 megapixels relative to 1",
            throughputs[1] / throughputs[64] / 64,
            "×",
            at_most=1.2,
            note=", ".join(f"{1 / throughput:.2f} s for {size}" for size, throughput in throughputs.items()),
        )
        statistics = measure_command(*BLEMISH_COMMAND, "inspect", model_path, *[frame_paths[64]] * 3)
        yield Measurement(
            f"`{preset}`: peak memory for three frames of 64 megapixels",
            statistics.peak_megabytes,
            " MB",
            at_most=2000,
        )
