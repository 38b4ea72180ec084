"""Time and memory of every feature through every interface, on synthetic inputs at two sizes.

No default setting was tuned on these inputs.
"""

import json
import shutil
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import httpx
import numpy as np
from PIL import Image

import blemish
from benchmarks.http_client import post_all
from benchmarks.measurement import Measurement
from benchmarks.timing import BLEMISH_COMMAND, count_inferences, measure_command, measure_network_seconds
from blemish.data.synthetic import KINDS, add_defect, draw_surface
from tests.harness.processes import run_process, wait_until

SCALES = {"small": 1, "large": 10}
# Image counts at scale 1.
GOOD_COUNT = 12
COUNT_PER_DEFECT_CLASS = 3
UNLABELLED_COUNT = 40

# CLI arguments, and the equivalent Python call. `{}` and `root` are the directory of `write_images`.
type Feature = tuple[str, Callable[[Path], object]]


def _create_teach_feature(method: str, **options: Any) -> Feature:
    flags = " ".join(f"--{key} {value}" for key, value in {"method": method, **options}.items())
    return (
        f"teach {{}}/boxed -o {{}}/t.blemish --preset fast {flags}",
        lambda root: blemish.teach(root / "boxed", preset="fast", method=method, **options),
    )


FEATURES: dict[str, Feature] = {
    "teach": (
        "teach {}/parts -o {}/m.blemish --preset fast",
        lambda root: blemish.teach(root / "parts", preset="fast"),
    ),
    "inspect": (
        "inspect {}/m.blemish {}/new --json",
        lambda root: [*blemish.inspect(root / "m.blemish", root / "new")],
    ),
    "watch": (
        "watch {}/m.blemish {}/new --once --log {}/cli.jsonl",
        lambda root: blemish.watch(root / "m.blemish", root / "new", once=True, log=root / "python.jsonl"),
    ),
    "evaluate": (
        "evaluate {}/parts --folds 3 --preset fast",
        lambda root: blemish.evaluate(root / "parts", folds=3, preset="fast"),
    ),
    "suggest": ("suggest {}/new --preset fast", lambda root: blemish.suggest(root / "new", preset="fast")),
    "audit": ("audit {}/parts --preset fast", lambda root: blemish.audit(root / "parts", preset="fast")),
    "separate": (
        "separate {}/parts -o {}/s.blemish --preset fast",
        lambda root: blemish.separate(root / "parts", preset="fast"),
    ),
    "project add": (
        "project add {}/cli {}/parts",
        lambda root: blemish.Project(root / "python", create=True).add(root / "parts"),
    ),
    "teach --method dn4": _create_teach_feature("dn4"),
    **{
        f"teach --method {method}": _create_teach_feature(method, epochs=1)
        for method in ("detector", "transfer", "tile-cnn")
    },
    "add": (
        "add {}/m.blemish paint {}/paint/0.jpg",
        lambda root: blemish.add(root / "m.blemish", "paint", root / "paint" / "1.jpg"),
    ),
}


def run() -> Iterator[Measurement]:
    from benchmarks.datasets import WORK_DIRECTORY  # kept out of the measured subprocess

    for size, scale in SCALES.items():
        root = WORK_DIRECTORY / f"interfaces-{size}"
        write_images(root, scale)
        network_seconds = {}
        for name, (arguments, _) in FEATURES.items():
            cli = measure_command(
                *BLEMISH_COMMAND, *(argument.replace("{}", str(root)) for argument in arguments.split())
            )
            python = measure_command(sys.executable, "-m", __name__, name, root)
            seconds, network_seconds[name] = json.loads(python.first_line)
            yield _create_measurement(
                f"`{name}`, {size}, Python", seconds, network_seconds[name], python.peak_megabytes
            )
            yield _create_measurement(
                f"`{name}`, {size}, CLI",
                cli.seconds,
                network_seconds[name],
                cli.peak_megabytes,
                cli.first_line_seconds if name == "inspect" else None,
            )
        images = [path.read_bytes() for path in sorted((root / "new").iterdir())]
        yield _measure_http(root, size, images, network_seconds["inspect"])
        yield from _measure_studio(root, size, images, network_seconds)


def _measure_http(root: Path, size: str, images: list[bytes], network_seconds: float) -> Measurement:
    with run_process("serve", root / "m.blemish", "--port", 0) as server:
        first_latency = post_all(server.url, images, 1)[0]
        start = time.perf_counter()
        post_all(server.url, images, len(images))
        seconds = time.perf_counter() - start
        return _create_measurement(
            f"`inspect`, {size}, HTTP",
            seconds,
            network_seconds,
            _read_peak_megabytes(server.pid),
            first_latency,
        )


def _measure_studio(
    root: Path, size: str, images: list[bytes], network_seconds: dict[str, float]
) -> Iterator[Measurement]:
    blemish.Project(root / "project", create=True).configure(preset="fast")
    archive = Path(shutil.make_archive(str(root / "parts"), "zip", root / "parts"))
    with (
        run_process("studio", root / "project", "--port", 0) as server,
        httpx.Client(base_url=f"{server.url}api/", timeout=600) as client,
    ):

        def is_model_current() -> bool:
            time.sleep(0.1)  # faster polling would take CPU time from teaching
            state = client.get("state").json()
            return bool(state["model"] and state["current"])

        upload_url = f"uploads/{uuid.uuid4().hex}"
        start = time.perf_counter()
        client.put(upload_url, params={"path": "parts.zip"}, content=archive.read_bytes()).raise_for_status()
        client.post(upload_url).raise_for_status()
        wait_until(lambda: client.get("state").json()["pending_imports"], 600)
        client.post(f"{upload_url}/import").raise_for_status()
        wait_until(is_model_current, 600)
        yield _create_measurement(
            f"`teach` from a zip, {size}, studio",
            time.perf_counter() - start,
            network_seconds["teach"],
            _read_peak_megabytes(server.pid),
        )
        start = time.perf_counter()
        for image in images[:10]:
            client.post("try", content=image).raise_for_status()
        yield _create_measurement(
            f"Inspecting 10 images, {size}, studio",
            time.perf_counter() - start,
            10 * network_seconds["inspect"] / len(images),
            _read_peak_megabytes(server.pid),
        )


def _create_measurement(
    title: str,
    seconds: float,
    network_seconds: float,
    peak_megabytes: float,
    first_result_seconds: float | None = None,
) -> Measurement:
    note = f"network {network_seconds / seconds:.0%}; {peak_megabytes:.0f} MB"
    if first_result_seconds:
        note += f"; first result at {first_result_seconds:.2f} s"
    return Measurement(title, seconds, " s", note=note)


def _read_peak_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def write_images(root: Path, scale: int) -> None:
    """Write `parts` (labelled), `new` (unlabelled), `paint` (a further class) and `boxed` (with masks)."""
    rng = np.random.default_rng(2027)
    kinds_by_directory = {
        f"parts/{kind}": [kind] * scale * (GOOD_COUNT if kind == "good" else COUNT_PER_DEFECT_CLASS)
        for kind in KINDS
    }
    kinds_by_directory["new"] = rng.choice([*KINDS, *["good"] * 15], UNLABELLED_COUNT * scale).tolist()
    kinds_by_directory["paint"] = ["paint"] * 2
    for name, kinds in kinds_by_directory.items():
        (root / name).mkdir(parents=True)
        for number, kind in enumerate(kinds):
            Image.fromarray(draw_surface(kind, rng, 400)).save(root / name / f"{number}.jpg", quality=92)
    for kind in KINDS[1:]:
        directory = root / "boxed" / kind
        directory.mkdir(parents=True)
        for number in range(COUNT_PER_DEFECT_CLASS * scale):
            surface = draw_surface("good", rng, 200)
            pixels = add_defect(surface, kind, rng)
            mask = np.abs(pixels.astype(int) - surface).max(2) > 15
            Image.fromarray(pixels).save(directory / f"{number}.jpg", quality=92)
            Image.fromarray(mask).save(directory / f"{number}_mask.png")


def main(feature_name: str, root: str) -> None:
    """Run one feature through Python, and print its total seconds and its network seconds."""
    _, run_feature = FEATURES[feature_name]
    with count_inferences() as counts:
        start = time.perf_counter()
        run_feature(Path(root))
        seconds = time.perf_counter() - start
    print(json.dumps([seconds, measure_network_seconds(counts, 60)]))


if __name__ == "__main__":
    main(*sys.argv[1:])
