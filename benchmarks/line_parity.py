"""The verdicts of every interface on the same 1,000 real photos, with `fast`."""

import json
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import httpx
import pyarrow.parquet as pq

import blemish
from benchmarks.datasets import WORK_DIRECTORY
from benchmarks.line_datasets import split_leather_images, teach_leather_model
from benchmarks.measurement import Measurement
from benchmarks.timing import BLEMISH_COMMAND
from tests.harness.processes import read_log, run_process
from tests.harness.ray_cluster import run_ray_cluster


def run() -> Iterator[Measurement]:
    directory = WORK_DIRECTORY / "parity"
    directory.mkdir()
    files = [
        Path(shutil.copy(file, directory / f"{n:04}{file.suffix}"))
        for n, file in enumerate(split_leather_images()[1])
    ]
    model = teach_leather_model("fast")
    log = WORK_DIRECTORY / "parity.jsonl"
    parquet_directory = WORK_DIRECTORY / "parity.parquet"
    expected = [result.verdict for result in map(blemish.load(model).inspect, files)]
    results_by_interface = {
        "The shell": [*map(json.loads, _run_cli("inspect", model, directory, "--json").splitlines())]
    }
    with run_process("serve", model, "--port", 0) as server, httpx.Client(base_url=server.url) as client:
        forms = ({"image": (file.name, file.read_bytes())} for file in files)
        results_by_interface["HTTP"] = [client.post("inspect", files=form).json() for form in forms]
    _run_cli("watch", model, directory, "--log", log, "--once")
    with run_ray_cluster() as (address, _):
        _run_cli("inspect", model, directory, "--ray", address, "--parquet", parquet_directory)
    results_by_interface |= {"`watch`": read_log(log), "Ray": pq.read_table(parquet_directory).to_pylist()}
    note = ", ".join(f"{count} {verdict}" for verdict, count in Counter(expected).items())
    for name, results in results_by_interface.items():
        pairs = [*zip(sorted(results, key=lambda record: record["image"]), expected, strict=True)]
        equal_count = sum(record["verdict"] == verdict for record, verdict in pairs)
        drift_count = sum(
            verdict == "ok" and str(record["reason"]).startswith("drift") for record, verdict in pairs
        )
        title = f"{name}: verdicts equal to Python's, with {drift_count} more held for drift"
        yield Measurement(title, equal_count, at_least=len(files) - drift_count, note=note)


def _run_cli(*arguments: object) -> bytes:
    return subprocess.run([*BLEMISH_COMMAND, *map(str, arguments)], capture_output=True, check=True).stdout
