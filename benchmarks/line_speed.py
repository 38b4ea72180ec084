"""HTTP with 8 clients, beside the same model in process and a plain wrapper around ResNet-18."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import numpy as np

import blemish
from benchmarks.datasets import PRESETS, WORK_DIRECTORY, list_steel_images
from benchmarks.http_client import post_all
from benchmarks.measurement import Measurement
from benchmarks.peers.plain_server import export_resnet
from benchmarks.timing import Workload, inspect_batch, measure_throughputs
from tests.harness.processes import run_process

REQUEST_COUNTS = {"accurate": 48, "fast": 1000, "plain": 250}


def run() -> Iterator[Measurement]:
    images = [file.read_bytes() for files in list_steel_images(range(101, 201)).values() for file in files]
    workloads: dict[str, Workload] = {}
    latencies: dict[str, list[np.ndarray]] = {name: [] for name in REQUEST_COUNTS}
    urls = {}
    with ExitStack() as servers:
        for preset in PRESETS:
            inspector = blemish.teach(list_steel_images(range(1, 300, 60)), preset=preset)
            model = WORK_DIRECTORY / f"steel-{preset}.blemish"
            inspector.save(model)
            log = WORK_DIRECTORY / f"served-{preset}.jsonl"
            urls[preset] = servers.enter_context(run_process("serve", model, "--port", 0, "--log", log)).url
            workloads[f"{preset} in process"] = (
                partial(inspect_batch, inspector),
                (images * 5)[: REQUEST_COUNTS[preset]],
            )
        plain = run_process(export_resnet(WORK_DIRECTORY), program=("-m", "benchmarks.peers.plain_server"))
        urls["plain"] = servers.enter_context(plain).url

        def post_batch(name: str, batch: list[bytes]) -> None:
            latencies[name].append(post_all(urls[name], batch, len(batch)))

        workloads |= {
            name: (partial(post_batch, name), (images * 5)[:count]) for name, count in REQUEST_COUNTS.items()
        }
        rate = measure_throughputs(workloads)
        single_client_ms = {
            name: 1000 * np.median(post_all(url, images, 30, clients=1)) for name, url in urls.items()
        }
    for name in REQUEST_COUNTS:
        p50, p99 = 1000 * np.percentile(np.concatenate(latencies[name][1:]), (50, 99))
        note = f"p50 {p50:.0f} ms, p99 {p99:.0f} ms; {single_client_ms[name]:.1f} ms for one client"
        yield Measurement(f"`{name}` over HTTP", rate[name], " images/s", note=note)
    for preset, target in zip(PRESETS, (70, None), strict=True):
        yield Measurement(
            f"`{preset}`, of in process", 100 * rate[preset] / rate[f"{preset} in process"], "%", target
        )
    yield Measurement("`fast` over the plain wrapper", rate["fast"] / rate["plain"], "×", 2)
