"""How the verdicts of a good-only model depend on the number of good images."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from benchmarks.measurement import Measurement
from benchmarks.suite import DEVELOPMENT_SUITE, draw_split, list_available_sets, load_pool
from benchmarks.suite_runs import SEEDS, average_rows, run_draw

SMALL_COUNTS = (1, 2, 4, 8)
LARGE_COUNT = 100
REQUESTED_OVERKILL = 5
LOW_OVERKILL = 2


def run(preset: str = "accurate") -> Iterator[Measurement]:
    names = list_available_sets(DEVELOPMENT_SUITE)
    rates = measure_counts(names, preset, (32, *SMALL_COUNTS, LARGE_COUNT))
    for count, row in rates.items():
        yield Measurement(f"{count} good images, pass rate", row["pass rate"], "%")
        limit = rates[32]["escape rate"] if count in SMALL_COUNTS else None
        yield Measurement(f"{count} good images, escape rate", row["escape rate"], "%", at_most=limit)
        bounds = (REQUESTED_OVERKILL - 2, REQUESTED_OVERKILL + 2) if count == LARGE_COUNT else ()
        yield Measurement(f"{count} good images, reject rate", row["reject rate"], "%", *bounds)
    row = measure_counts(names, preset, [LARGE_COUNT], overkill=LOW_OVERKILL / 100)[LARGE_COUNT]
    title = f"{LARGE_COUNT} good images, reject rate at {LOW_OVERKILL}% overkill"
    yield Measurement(title, row["reject rate"], "%", LOW_OVERKILL - 2, LOW_OVERKILL + 2)


def measure_counts(
    names: Sequence[str], preset: str, counts: Sequence[int], **options: object
) -> dict[int, dict[str, float]]:
    rows: dict[int, list[dict[str, float]]] = {count: [] for count in counts}
    for name in names:
        for seed in SEEDS:
            for count in counts:
                # Up to 32 images, all counts have the same test images.
                draw = draw_split(load_pool(name), seed, max(count, 32))
                rows[count].append(
                    run_draw(replace(draw, train_good=draw.train_good[:count]), preset, **options).get_rates()
                )
    return {count: average_rows(count_rows) for count, count_rows in rows.items()}
