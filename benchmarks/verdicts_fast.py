"""The `verdicts` benchmark for the preset `fast`."""

from collections.abc import Iterator

from benchmarks import verdicts
from benchmarks.measurement import Measurement


def run() -> Iterator[Measurement]:
    return verdicts.run(preset="fast")
