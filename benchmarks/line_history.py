"""The operator's page with 1,000,000 logged results against 10,000, in CPU time of the station."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import httpx

import blemish
from benchmarks.datasets import WORK_DIRECTORY
from benchmarks.measurement import Measurement
from blemish.outputs.sink import ResultRecord, format_timestamp
from tests.harness.miniature_line import STORED_METHODS
from tests.harness.processes import run_process

RESULT_COUNTS = (10_000, 1_000_000)
END_TIME = 1_750_000_000
ROUND_COUNT = 5
REQUESTS_PER_ROUND = 100
REQUESTS = {"State of the page": "live", "Search by part id": "parts?part_id=SN00001"}


def write_log(path: Path, count: int) -> None:
    """Write one result a second until `END_TIME`. Every twentieth is an undecided reject."""
    templates = []
    for verdict, findings in (("ok", []), ("ng", [blemish.Finding("crack", 0.9, (10, 20, 30, 40))])):
        label = "crack" if findings else "good"
        result = blemish.Result(
            image=None,
            verdict=blemish.Verdict(verdict),
            label=label,
            findings=findings,
            model="a",
            size=(96, 96),
        )
        templates.append(ResultRecord(result, "%032x", "%s", "SN%07d", recipe="features").to_json() + "\n")
    with path.open("w") as file:
        for age in reversed(range(count)):
            result_id = age * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128  # scattered, as random ids are
            file.write(templates[age % 20 == 0] % (result_id, format_timestamp(END_TIME - age), age))


def run() -> Iterator[Measurement]:
    logs = [WORK_DIRECTORY / f"history-{count}.jsonl" for count in RESULT_COUNTS]
    with ExitStack() as stack:
        stations = []
        for log, count in zip(logs, RESULT_COUNTS, strict=True):
            write_log(log, count)
            model = STORED_METHODS / "models" / "features.blemish"
            server = stack.enter_context(run_process("serve", model, "--port", 0, "--log", log))
            client = stack.enter_context(httpx.Client(base_url=server.url, timeout=60))
            note = f"{log.stat().st_size / 1e6:.0f} MB of log"
            yield Measurement(
                f"First start on {count:,} results", sum(server.cpu_times()[:2]), " s", note=note
            )
            assert sum(client.get("live").json()["verdicts"].values()) == count
            stations.append((server, client))
        for name, path in REQUESTS.items():
            seconds: tuple[list[float], list[float]] = [], []
            for _ in range(ROUND_COUNT):
                for (server, client), samples in zip(stations, seconds, strict=True):
                    start = sum(server.cpu_times()[:2])
                    for _ in range(REQUESTS_PER_ROUND):
                        client.get(path).raise_for_status()
                    samples.append((sum(server.cpu_times()[:2]) - start) / REQUESTS_PER_ROUND)
            yield compare_times(name, *map(median, seconds))


def compare_times(name: str, small_seconds: float, large_seconds: float) -> Measurement:
    note = f"{1000 * large_seconds:.1f} ms against {1000 * small_seconds:.1f} ms"
    return Measurement(name, large_seconds / small_seconds, " times", at_most=2, note=note)
