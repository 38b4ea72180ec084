"""Teaching some defect classes must not let another class escape more often than from a good-only model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from benchmarks.measurement import Measurement
from benchmarks.suite import draw_split, load_pool
from benchmarks.suite_runs import SEEDS, run_draw


def run(name: str = "magnetic-tile", seeds: Sequence[int] = SEEDS) -> Iterator[Measurement]:
    draws = [draw_split(load_pool(name), seed) for seed in seeds]
    good_only_runs = [run_draw(draw, "accurate") for draw in draws]
    for label in sorted({image.label for image in draws[0].test_defects}):
        untaught_runs = [
            run_draw(
                replace(draw, train_defects=[image for image in draw.train_defects if image.label != label]),
                "accurate",
                with_defects=True,
            )
            for draw in draws
        ]
        limit, escape_rate = (
            float(np.mean([suite_run.get_escape_rate(label) for suite_run in runs]))
            for runs in (good_only_runs, untaught_runs)
        )
        yield Measurement(f"Escape rate of {label} when it is not taught", escape_rate, "%", at_most=limit)
