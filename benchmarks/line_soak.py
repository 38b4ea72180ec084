"""200,000 frames through `serve` with `fast`, the log, MQTT and kept images."""

import time
from collections.abc import Iterator

import blemish
from benchmarks.datasets import WORK_DIRECTORY, list_steel_images
from benchmarks.http_client import post_all
from benchmarks.measurement import Measurement
from tests.harness.broker import Broker
from tests.harness.processes import run_process, wait_until

ROUND_COUNT = 20
FRAMES_PER_ROUND = 10_000


def run() -> Iterator[Measurement]:
    model = WORK_DIRECTORY / "soak.blemish"
    blemish.teach(list_steel_images(range(1, 300, 60)), preset="fast").save(model)
    images = [file.read_bytes() for files in list_steel_images().values() for file in files]
    outputs = ("--log", WORK_DIRECTORY / "soak.jsonl", "--keep", WORK_DIRECTORY / "kept", "--keep-mb", 20)
    memory = []
    with (
        Broker(WORK_DIRECTORY) as broker,
        run_process("serve", model, "--port", 0, "--mqtt", broker.url, *outputs) as server,
    ):
        start = time.monotonic()
        for _ in range(ROUND_COUNT):
            post_all(server.url, images, FRAMES_PER_ROUND)
            memory.append(server.memory_info().rss / 1e6)
        rate = ROUND_COUNT * FRAMES_PER_ROUND / (time.monotonic() - start)
        wait_until(lambda: len(broker.messages["results"]) >= ROUND_COUNT * FRAMES_PER_ROUND)
    note = (
        f"{memory[0]:.0f} MB after {FRAMES_PER_ROUND:,} frames, "
        f"then at most {max(memory):.0f}; {rate:.0f} frames/s"
    )
    yield Measurement("Growth of memory", 100 * (max(memory) / memory[0] - 1), "%", at_most=10, note=note)
    with (WORK_DIRECTORY / "soak.jsonl").open("rb") as log:
        yield Measurement(
            "Results in the log",
            sum(1 for _ in log),
            at_least=ROUND_COUNT * FRAMES_PER_ROUND,
            at_most=ROUND_COUNT * FRAMES_PER_ROUND,
        )
