"""Measurement of throughput, process time, peak memory and network time."""

import subprocess
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import numpy as np
import psutil

import blemish
from blemish.runtime.openvino_device import OpenVinoModel

ROUND_COUNT = 3
BLEMISH_COMMAND = (sys.executable, "-m", "blemish")

type Workload = tuple[Callable[[list], object], list]  # a function of a batch of inputs, and those inputs
type InferenceCounts = Counter[tuple[OpenVinoModel, tuple[int, ...]]]  # by network and input shape


def measure_throughputs[Key](workloads: Mapping[Key, Workload]) -> dict[Key, float]:
    """Return the median inputs per second of each workload, after a warm-up.

    The rounds are interleaved, so that variation in the machine's load affects all workloads alike.
    """
    durations: dict[Key, list[float]] = {key: [] for key in workloads}
    for process_batch, inputs in workloads.values():
        process_batch(inputs[:8])
    for _ in range(ROUND_COUNT):
        for key, (process_batch, inputs) in workloads.items():
            time.sleep(0.5)  # lets the previous workload's threads stop spinning
            start = time.perf_counter()
            process_batch(inputs)
            durations[key].append((time.perf_counter() - start) / len(inputs))
    return {key: 1 / float(np.median(seconds)) for key, seconds in durations.items()}


def inspect_batch(inspector: blemish.Inspector, images: list) -> list[blemish.Result]:
    return list(inspector.inspect_many(images))


class CommandStatistics(NamedTuple):
    seconds: float
    peak_megabytes: float  # resident memory, sampled every 10 ms
    first_line_seconds: float
    first_line: str  # of standard output


def measure_command(*command: object) -> CommandStatistics:
    """Run `command` to completion. Raises `CalledProcessError` if it fails."""
    start = time.perf_counter()
    peak_bytes = 0
    finished = threading.Event()
    with (
        psutil.Popen(
            [str(argument) for argument in command],
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ) as process,
        ThreadPoolExecutor(1) as executor,
    ):

        def read_output() -> tuple[str, float]:
            line = process.stdout.readline()
            seconds = time.perf_counter() - start
            deque(process.stdout, maxlen=0)
            return line, seconds

        reader = executor.submit(read_output)
        reader.add_done_callback(lambda _: finished.set())
        while not finished.is_set():
            peak_bytes = max(peak_bytes, process.memory_info().rss)
            finished.wait(0.01)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    first_line, first_line_seconds = reader.result()
    return CommandStatistics(time.perf_counter() - start, peak_bytes / 1e6, first_line_seconds, first_line)


@contextmanager
def count_inferences() -> Iterator[InferenceCounts]:
    """Count the inputs that each compiled network receives within the context."""
    counts: InferenceCounts = Counter()
    original_run = OpenVinoModel.compute_outputs
    lock = threading.Lock()

    def run_and_count(network: OpenVinoModel, inputs: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
        def count_inputs() -> Iterator[np.ndarray]:
            for pixels in inputs:
                with lock:
                    counts[network, pixels.shape] += 1
                yield pixels

        return original_run(network, count_inputs())

    with mock.patch.object(OpenVinoModel, "compute_outputs", run_and_count):
        yield counts


def measure_network_seconds(counts: InferenceCounts, max_timed_count: int = 200) -> float:
    """Return the time that the networks alone take for `counts`, extrapolated past `max_timed_count`."""
    seconds = 0.0
    for (network, shape), count in counts.items():
        timed_count = min(count, max_timed_count)
        start = time.perf_counter()
        deque(network.run([np.zeros(shape, np.uint8)] * timed_count), maxlen=0)
        seconds += (time.perf_counter() - start) * count / timed_count
    return seconds
