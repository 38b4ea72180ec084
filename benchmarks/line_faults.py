"""50 kills, a broker restart, a full disk, and 1,000 corrupt files among 3,000 intact ones."""

from collections.abc import Iterator

from benchmarks.datasets import WORK_DIRECTORY
from benchmarks.line_datasets import split_leather_images, teach_leather_model
from benchmarks.measurement import Measurement
from tests.harness.fault_injection import run_fault_injection


def run() -> Iterator[Measurement]:
    work_directory = WORK_DIRECTORY / "fault_injection"
    work_directory.mkdir()
    failure_counts = run_fault_injection(
        teach_leather_model("fast"), split_leather_images()[1], work_directory, kill_count=50, file_count=4000
    )
    for name, count in failure_counts.items():
        yield Measurement(f"Results {name}", count, at_most=0)
