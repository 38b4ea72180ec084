"""A production report as one CSV table. See docs/reports.md for the columns."""

import csv
import io
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from blemish.data.label_table import escape_formula
from blemish.io.files import atomic_write
from blemish.io.output_paths import check_output_file

if TYPE_CHECKING:
    from blemish.serving.reporting.summary import ProductionReport

HEADER = (
    "section,name,recipe,verdict,count,total,rate,lower_limit,upper_limit,start,end,view,x,y,"
    "decision,operator,message"
)


def check_csv_path(path: Path) -> None:
    """Raise `BlemishError` unless `path` is new or holds an earlier production report."""
    check_output_file(path, "a production report", HEADER.encode())


def write_csv_report(report: ProductionReport, path: Path) -> None:
    check_csv_path(path)
    text = io.StringIO()
    writer = csv.DictWriter(text, HEADER.split(","))
    writer.writeheader()
    for row in _generate_rows(report):
        writer.writerow({column: escape_formula(value) for column, value in row.items()})
    with atomic_write(path) as file:  # Excel detects UTF-8 only by a byte order mark
        file.write(text.getvalue().encode("utf-8-sig", "backslashreplace"))


def _generate_rows(report: ProductionReport) -> Iterator[dict[str, object]]:
    total = report.part_count
    start, end = report.period
    first, last = report.time_range or (None, None)
    yield _create_row(
        "period", name=report.log_name, recipe=report.recipe, start=start or first, end=end or last
    )
    for model in report.models:
        yield _create_row("model", name=model)
    for verdict, count in report.verdicts.items():
        yield _create_row("verdict", count, total, verdict=verdict)
    yield _create_row("final_yield", report.final_ok_count, total)
    for recipe, verdicts in report.recipes.items():
        for verdict, count in verdicts.items():
            yield _create_row("recipe", count, sum(verdicts.values()), recipe=recipe, verdict=verdict)
    for label, ng_count, review_count in report.defects:
        yield _create_row("defect", ng_count, total, name=label, verdict="ng")
        yield _create_row("defect", review_count, total, name=label, verdict="review")
    for (verdict, reason_code), count in report.reasons.items():
        yield _create_row("reason", count, total, name=reason_code, verdict=verdict)
    for subgroup in report.subgroups:
        yield _create_row("p_chart", **vars(subgroup))
    for defect_map in report.defect_maps:
        cell_height, cell_width = (
            side / cells for side, cells in zip(defect_map.size[::-1], defect_map.counts.shape, strict=True)
        )
        finding_count = int(defect_map.counts.sum())
        for column, row, count in defect_map.list_cells():
            x, y = round((column + 0.5) * cell_width), round((row + 0.5) * cell_height)
            yield _create_row(
                "location",
                count,
                finding_count,
                name="{}x{}".format(*defect_map.size),
                recipe=defect_map.recipe,
                view=defect_map.view,
                x=x,
                y=y,
            )
    for part in report.overruled:
        assert part.decision is not None
        yield _create_row(
            "overruled",
            name=part.part_id,
            recipe=part.recipe,
            verdict=part.verdict,
            start=datetime.fromisoformat(part.time),
            end=datetime.fromisoformat(part.decision.time),
            decision=part.decision.verdict,
            operator=part.decision.operator,
            message=part.decision.label or part.label,
        )
    for alarm in report.alarms:
        alarm_start, alarm_end = (text and datetime.fromisoformat(text) for text in (alarm.start, alarm.end))
        yield _create_row("alarm", name=alarm.name, start=alarm_start, end=alarm_end, message=alarm.message)


def _create_row(
    section: str, count: int | None = None, total: int | None = None, **values: object
) -> dict[str, object]:
    rate = count / total if count is not None and total else None
    row = {"section": section, "count": count, "total": total, "rate": rate, **values}
    return {column: _format_value(value) for column, value in row.items()}


def _format_value(value: object) -> object:
    if isinstance(value, datetime):
        return value.astimezone().isoformat(timespec="seconds")
    return f"{value:.6f}" if isinstance(value, float) else value
