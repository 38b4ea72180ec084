"""Anomaly detection throughput, file to result, compared with PatchCore. Both use 256×256 inputs."""

from collections.abc import Iterator

import numpy as np

import blemish
from benchmarks.datasets import DATA_DIRECTORY
from benchmarks.measurement import Measurement
from benchmarks.peers.anomalib_models import AnomalibModel, compile_with_openvino
from benchmarks.timing import measure_throughputs


def run() -> Iterator[Measurement]:
    paths = sorted((DATA_DIRECTORY / "magnetic-tile" / "MT_Free" / "Imgs").glob("*.jpg"))
    paths = [paths[index] for index in np.random.default_rng(0).permutation(len(paths))]
    fast = blemish.teach({"good": paths[:32]}, preset="fast")
    accurate = blemish.teach({"good": paths[:32]})
    fast_400 = blemish.teach({"good": paths[:400]}, preset="fast")
    peer = AnomalibModel("PatchCore")
    peer.fit(paths[:32])
    throughputs = measure_throughputs(
        {
            "fast": (lambda batch: list(fast.inspect_many(batch)), paths[-440:]),
            "accurate": (lambda batch: list(accurate.inspect_many(batch)), paths[-48:]),
            "fast, 400": (lambda batch: list(fast_400.inspect_many(batch)), paths[-440:]),
            "torch": (peer.score_images, paths[-24:]),
            "OpenVINO": (compile_with_openvino(peer, paths[0]), paths[-48:]),
        }
    )
    for preset in ("fast", "accurate"):
        yield Measurement(f"`{preset}`, anomaly detection", throughputs[preset], " images/s")
    for runtime, target in (("torch", 5), ("OpenVINO", 2)):
        yield Measurement(
            f"Speed-up of `fast` over PatchCore on {runtime}",
            throughputs["fast"] / throughputs[runtime],
            "×",
            target,
            note=f"peer: {throughputs[runtime]:.1f} images/s",
        )
    ratio = throughputs["fast"] / throughputs["fast, 400"]
    yield Measurement("Time per frame with 400 good images relative to 32", ratio, "×", at_most=1.15)
