"""The CPU time of `report` for one shift, from logs of 10,000 and 1,000,000 results."""

import tempfile
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import blemish
from benchmarks.measurement import Measurement
from tests.harness.production_log import LOG_START, generate_lines

SHIFT_PART_COUNT = 9600  # 8 hours
LOG_SIZES = (10_000, 1_000_000)
REPEAT_COUNT = 7


def run() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as directory:
        logs = [Path(directory, f"{size}.jsonl") for size in LOG_SIZES]
        for size, log in zip(LOG_SIZES, logs, strict=True):
            first_index = (SHIFT_PART_COUNT - size) // 2  # the shift is in the middle of the log
            with log.open("w", encoding="utf-8") as file:
                file.writelines(generate_lines(range(first_index, first_index + size), view_count=1))
        first_seconds = [_measure_report(log) for log in logs]
        rounds = [[_measure_report(log) for log in logs] for _ in range(REPEAT_COUNT)]
    seconds = [min(column) for column in zip(*rounds, strict=True)]
    for size, repeated, first in zip(LOG_SIZES, seconds, first_seconds, strict=True):
        note = f"{first:.1f} s if the log has no history yet"
        yield Measurement(
            f"One shift of {size:,} results, as HTML and CSV", 1000 * repeated, " ms", note=note
        )
    yield Measurement("1,000,000 results over 10,000", seconds[1] / seconds[0], "×", at_most=2)


def _measure_report(log: Path) -> float:
    start_time = time.process_time()
    report = blemish.report(log, start=LOG_START, end=LOG_START + timedelta(hours=8))
    report.save_html(log.with_suffix(".html"))
    report.save_csv(log.with_suffix(".csv"))
    seconds = time.process_time() - start_time
    assert report.part_count == SHIFT_PART_COUNT
    return seconds
