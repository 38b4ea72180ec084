"""50 kills while 1,000 parts of two recipes arrive as files, every fifth with a missing or corrupt view."""

from collections.abc import Iterator

from benchmarks.datasets import WORK_DIRECTORY
from benchmarks.measurement import Measurement
from tests.harness.part_fault_injection import run_part_fault_injection


def run() -> Iterator[Measurement]:
    work_directory = WORK_DIRECTORY / "part_fault_injection"
    work_directory.mkdir()
    failure_counts, verdict_counts = run_part_fault_injection(work_directory, kill_count=50, part_count=1000)
    note = ", ".join(f"{count} {verdict}" for verdict, count in verdict_counts.most_common())
    yield Measurement("Parts in the log", verdict_counts.total(), note=note)
    for name, count in failure_counts.items():
        yield Measurement(f"Parts {name}", count, at_most=0)
