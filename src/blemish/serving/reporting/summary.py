"""The figures of a production report, computed in one pass over the parts of a period."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from blemish.io.images import PathLike
from blemish.outputs.sink import format_timestamp
from blemish.serving.history import AlarmPeriod, History
from blemish.serving.parts import Part
from blemish.serving.reporting.control_chart import ControlChart, Subgroup
from blemish.serving.reporting.csv_report import write_csv_report
from blemish.serving.reporting.defect_maps import DefectMap, DefectMapBuilder
from blemish.serving.reporting.period import Period
from blemish.structures.result import Verdict


class DefectCount(NamedTuple):
    label: str | None  # None for a defect of no taught class
    ng_count: int
    review_count: int

    @property
    def part_count(self) -> int:
        return self.ng_count + self.review_count


class AlarmSummary(NamedTuple):
    name: str
    activation_count: int
    seconds: float  # for which it was active within the period
    message: str  # the latest
    is_active: bool


@dataclass(frozen=True, kw_only=True)
class ProductionReport:
    """The results of one period. Each line of the log is one part.

    Attributes
    ----------
    log_name : str
    recipe : str or None
        The only recipe that is counted, if one was selected.
    period : Period
        As requested.
    time_range : tuple of datetime, or None
        The times of the first and the last part.
    verdicts : dict of Verdict to int
        Parts by logged verdict. Operator decisions change only `final_yield` and `overruled`.
    recipes : dict
        `verdicts` for each recipe. The key is None for results without one.
    models : list of str
        The ids of the models that gave verdicts, in order of first use.
    defects : list of DefectCount
        `ng` parts, and `review` parts with a defect, by class; the most frequent first.
    reasons : dict
        The other parts that are not `ok`, by verdict and reason code; the most frequent first.
    subgroups : list of Subgroup
        The points of the p-chart.
    defect_maps : list of DefectMap
    decision_count : int
        Parts that an operator confirmed or overruled.
    overruled : list of Part
    alarms : list of AlarmPeriod
        Those of the whole station, whatever `recipe` is.
    created : datetime
    """

    log_name: str
    recipe: str | None
    period: Period
    time_range: tuple[datetime, datetime] | None
    verdicts: dict[Verdict, int]
    recipes: dict[str | None, dict[Verdict, int]]
    models: list[str]
    defects: list[DefectCount]
    reasons: dict[tuple[Verdict, str | None], int]
    subgroups: list[Subgroup] = field(repr=False)
    defect_maps: list[DefectMap] = field(repr=False)
    decision_count: int
    overruled: list[Part] = field(repr=False)
    alarms: list[AlarmPeriod] = field(repr=False)
    created: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def part_count(self) -> int:
        return sum(self.verdicts.values())

    @property
    def overruled_count(self) -> int:
        return len(self.overruled)

    @property
    def first_pass_yield(self) -> float | None:
        """The fraction of parts that are `ok`; None without parts."""
        return self.verdicts[Verdict.OK] / self.part_count if self.part_count else None

    @property
    def final_ok_count(self) -> int:
        return self.verdicts[Verdict.OK] + sum(
            -1 if part.verdict == Verdict.OK else 1 for part in self.overruled
        )

    @property
    def final_yield(self) -> float | None:
        """`first_pass_yield` after the operators' decisions."""
        return self.final_ok_count / self.part_count if self.part_count else None

    def summarize_alarms(self) -> list[AlarmSummary]:
        """Return each alarm's totals, the longest first. Overlapping or adjacent activations count as one."""
        period_start = self.period.start or datetime.min.replace(tzinfo=UTC)
        period_end = min(self.period.end or self.created, self.created)
        summaries: dict[str, AlarmSummary] = {}
        end_by_name: dict[str, datetime] = {}
        for alarm in self.alarms:
            start = max(datetime.fromisoformat(alarm.start), period_start)
            end = min(datetime.fromisoformat(alarm.end), period_end) if alarm.end else period_end
            previous = summaries.get(alarm.name, AlarmSummary(alarm.name, 0, 0, "", False))
            previous_end = end_by_name.get(alarm.name, start)
            summaries[alarm.name] = AlarmSummary(
                alarm.name,
                previous.activation_count + (alarm.name not in summaries or start > previous_end),
                previous.seconds + max((end - max(start, previous_end)).total_seconds(), 0),
                alarm.message,
                previous.is_active or alarm.end is None,
            )
            end_by_name[alarm.name] = max(end, previous_end)
        return sorted(summaries.values(), key=lambda summary: -summary.seconds)

    def save_html(self, path: PathLike) -> None:
        """Write one self-contained, printable page. It may replace only an earlier production report."""
        from blemish.visualization.reports import write_report  # slow to import

        write_report("production", Path(path), report=self)

    def save_csv(self, path: PathLike) -> None:
        """Write all figures as one table. It may replace only an earlier one."""
        write_csv_report(self, Path(path))


def summarize_history(
    history: History, log_name: str, period: Period, recipe: str | None
) -> ProductionReport:
    """Compute the report, in time proportional to the number of parts in `period`."""
    start, end = (format_timestamp(bound.timestamp()) if bound else None for bound in period)
    last_logged = (history.get_time_range() or ("", ""))[1]
    verdicts_by_recipe: defaultdict[str | None, Counter[Verdict]] = defaultdict(Counter)
    verdicts_by_label: defaultdict[str | None, Counter[Verdict]] = defaultdict(Counter)
    reasons: Counter[tuple[Verdict, str | None]] = Counter()
    models: dict[str, None] = {}
    map_builder = DefectMapBuilder()
    overruled = []
    decision_count = 0
    chart = time_range = None
    for part in history.iter_parts(start, end, recipe):
        if part.time > last_logged:  # a running station added it after the report began
            break
        time = datetime.fromisoformat(part.time)
        time_range = (time_range[0] if time_range else time), time
        chart = chart or ControlChart(time, datetime.fromisoformat(min(end or last_logged, last_logged)))
        chart.add_part(time, part.verdict == Verdict.OK)
        verdicts_by_recipe[part.recipe][part.verdict] += 1
        map_builder.add_part(part)
        if _has_defect(part):
            verdicts_by_label[part.label][part.verdict] += 1
        elif part.verdict != Verdict.OK:
            reasons[part.verdict, part.reason_code] += 1
        if part.model:
            models[part.model] = None
        decision_count += part.decision is not None
        if part.is_overruled:
            overruled.append(part)

    defects = [
        DefectCount(label, counts[Verdict.NG], counts[Verdict.REVIEW])
        for label, counts in verdicts_by_label.items()
    ]
    recipes = sorted(verdicts_by_recipe.items(), key=lambda item: -item[1].total())
    return ProductionReport(
        log_name=log_name,
        recipe=recipe,
        period=period,
        time_range=time_range,
        verdicts={verdict: sum(counts[verdict] for _, counts in recipes) for verdict in Verdict},
        recipes={name: {verdict: counts[verdict] for verdict in Verdict} for name, counts in recipes},
        models=list(models),
        defects=sorted(defects, key=lambda defect: -defect.part_count),
        reasons=dict(reasons.most_common()),
        subgroups=chart.compute_subgroups() if chart else [],
        defect_maps=map_builder.build_maps(),
        decision_count=decision_count,
        overruled=overruled,
        alarms=history.list_alarms(start, end),
    )


def _has_defect(part: Part) -> bool:
    """Return whether a defect stopped `part`, and not an error or a doubt about the image."""
    if part.verdict != Verdict.REVIEW:
        return part.verdict == Verdict.NG
    findings = (finding for view in part.views if view.view == part.view for finding in view.findings)
    return part.label is not None or any(finding.label is None for finding in findings)
