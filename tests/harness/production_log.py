"""Writes the result log of a simulated line."""

import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from blemish.outputs.sink import ResultRecord, format_timestamp
from blemish.structures.result import Finding, Result, Verdict, combine_views

LOG_START = datetime(2026, 3, 2, 6, tzinfo=UTC)
FRAME_SIZE = (640, 480)
DEFECT_WEIGHTS = {"scratch": 9, "rust": 4, "pits": 2, None: 1}


def create_result(verdict, label=None, box=None, reason_code=None):
    return Result(
        image=None,
        verdict=Verdict(verdict),
        reason_code=reason_code,
        label=label,
        findings=[Finding(label, 0.9, box)] if box else [],
        model="5f2c81d07a3e",
        size=FRAME_SIZE,
    )


def combine_results(results):
    return combine_views([replace(result, view=index + 1) for index, result in enumerate(results)])


def format_line(result, index, time, recipe=None, part_id=None):
    timestamp = format_timestamp(time.timestamp())
    record = ResultRecord(
        result, id=f"{index:032x}", time=timestamp, part_id=part_id or f"SN{index}", recipe=recipe
    )
    return record.to_json() + "\n"


def draw_view(rng, defect_rate, defect_weights):
    if rng.random() >= defect_rate:
        return create_result("ok", "good")
    if rng.random() < 0.1:
        return create_result(
            *rng.choice([("error", None, None, "missing_view"), ("review", None, None, "drift")])
        )
    (label,) = rng.choices(list(defect_weights), list(defect_weights.values()))
    x, y = (
        (int(rng.gauss(460, 40)), int(rng.gauss(130, 30)))
        if label == "scratch"
        else (rng.randrange(600), rng.randrange(440))
    )
    return create_result(rng.choice(["ng", "ng", "review"]), label, (x, y, x + 30, y + 30))


def generate_lines(indices, recipes=("bracket", "cover"), view_count=3, defect_weights=DEFECT_WEIGHTS):
    """Yield a line for each part index: one part every 3 s, with more defects in parts 6000 to 6400."""
    for index in indices:
        rng = random.Random(index)
        views = [
            draw_view(rng, 0.04 if 6000 <= index < 6400 else 0.012, defect_weights) for _ in range(view_count)
        ]
        result = combine_results(views) if view_count > 1 else views[0]
        yield format_line(
            result, index, LOG_START + timedelta(seconds=3 * index), recipes[index // 500 % len(recipes)]
        )
