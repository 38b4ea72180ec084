"""Counts since the station started, for Prometheus."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import get_args

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from blemish.outputs.sink import ResultRecord
from blemish.serving.monitoring.alarms import AlarmName, Alarms
from blemish.serving.monitoring.drift import DriftMonitor
from blemish.structures.result import Verdict


class MetricsCollector(Collector):
    def __init__(self, alarms: Alarms, drift: DriftMonitor, recipe_names: Sequence[str]) -> None:
        self._alarms = alarms
        self._drift = drift
        self._defect_counts = Counter[str]()
        self._recipe_counts = {name: dict.fromkeys(Verdict, 0) for name in recipe_names}
        self.verdict_counts = dict.fromkeys(Verdict, 0)
        self.refused_count = 0
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self._latency = Histogram("blemish_result_seconds", "From arrival to record.", registry=self.registry)

    def count_record(self, record: ResultRecord, received_time: float) -> None:
        """Count `record`. `received_time` is that of its request: -inf if no image was received."""
        result = record.result
        self.verdict_counts[result.verdict] += 1
        if record.recipe is not None:
            self._recipe_counts[record.recipe][result.verdict] += 1
        if result.verdict == Verdict.NG:
            self._defect_counts[result.label or ""] += 1
        if received_time > 0:
            self._latency.observe(time.monotonic() - received_time)

    def collect(self) -> Iterator[Metric]:
        results = CounterMetricFamily("blemish_results", "Results by verdict.", labels=["verdict"])
        defects = CounterMetricFamily(
            "blemish_defects", "Rejects by class; empty if unknown.", labels=["label"]
        )
        alarms = GaugeMetricFamily("blemish_alarm", "1 while the alarm is active.", labels=["name"])
        alarm_states = {name: name in self._alarms.active for name in get_args(AlarmName)}
        families = (results, self.verdict_counts), (defects, self._defect_counts), (alarms, alarm_states)
        for family, values in families:
            for label, value in dict(values).items():
                family.add_metric([label], value)
            yield family
        yield from self._collect_recipes()
        yield CounterMetricFamily("blemish_refused", "Requests refused by a full queue.", self.refused_count)

    def _collect_recipes(self) -> Iterator[Metric]:
        results = CounterMetricFamily(
            "blemish_recipe_results", "Results by recipe and verdict.", labels=["recipe", "verdict"]
        )
        drift = GaugeMetricFamily("blemish_recipe_drift", "1 while the recipe drifts.", labels=["recipe"])
        for name, counts in self._recipe_counts.items():
            drift.add_metric([name], self._drift.is_drifting(name))
            for verdict, count in counts.items():
                results.add_metric([name, verdict], count)
        yield from (results, drift)
