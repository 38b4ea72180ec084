"""Detects changes in lighting and focus that are too small for the per-image quality check."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from blemish.inspector.model import Model
from blemish.serving.monitoring.alarms import Alarms
from blemish.serving.recipes import MAX_VIEW_COUNT, Recipe
from blemish.serving.sinks.log_index import LogIndex
from blemish.structures.result import Result, Verdict

WINDOW_SIZE = 20  # frames
MIN_FRAME_COUNT = 10
MONITORED_MEASURES = ("brightness", "red_ratio", "blue_ratio", "sharpness_x", "sharpness_y")
# Hysteresis: the window median is allowed `tolerance ** exponent`, where `tolerance` is the per-image ratio.
RAISE_EXPONENT = 0.4
CLEAR_EXPONENT = 0.25


class DriftMonitor:
    """Keeps a detector and an alarm for each view of each recipe. With `index`, alarms outlive a restart."""

    def __init__(self, recipes: Sequence[Recipe], alarms: Alarms, index: LogIndex | None) -> None:
        self._alarms = alarms
        self._index = index
        self._has_several_recipes = len(recipes) > 1
        self._detectors: dict[str, dict[int, DriftDetector]] = {}
        stored_reasons = index.get_drift_reasons() if index else {}
        for recipe in recipes:
            self._detectors[recipe.name] = {}
            for view in range(1, (recipe.view_count or MAX_VIEW_COUNT) + 1):
                reason = stored_reasons.get(f"{recipe.name}/{view}")
                self._detectors[recipe.name][view] = DriftDetector(reason)
                self._set_alarm(recipe, view, reason)

    def is_drifting(self, recipe_name: str) -> bool:
        return any(detector.reason for detector in self._detectors[recipe_name].values())

    def check_result(self, recipe: Recipe, view: int, result: Result) -> Result:
        """Update the alarm of `view`. While it is active, `ok` becomes `review`."""
        if result.verdict == Verdict.ERROR:
            return result
        detector = self._detectors[recipe.name][view]
        previous_reason = detector.reason
        reason = detector.add_result(recipe.get_model(view).inspector.model, result)
        if reason != previous_reason:
            self._set_alarm(recipe, view, reason)
            if self._index:
                self._index.set_drift_reason(f"{recipe.name}/{view}", reason)
        return _hold_for_review(result, reason) if reason else result

    def _set_alarm(self, recipe: Recipe, view: int, reason: str | None) -> None:
        prefix = f"{recipe.name}: " if self._has_several_recipes else ""
        if view > 1 or (recipe.view_count or 1) > 1:
            prefix += f"view {view}: "
        self._alarms.with_scope(f"{recipe.name}/{view}").set_alarm("drift", reason and prefix + reason)


def _hold_for_review(result: Result, reason: str) -> Result:
    result = replace(result, views=[_hold_for_review(page, reason) for page in result.views])
    if result.verdict != Verdict.OK:
        return result
    return replace(result, verdict=Verdict.REVIEW, reason=reason, reason_code="drift")


class DriftDetector:
    """Compares the median of recent frames with the range of the taught good images.

    An initial `reason`, from before a restart, stays active until `MIN_FRAME_COUNT` frames have arrived.
    """

    def __init__(self, reason: str | None) -> None:
        self._window: deque[dict[str, float]] = deque(maxlen=WINDOW_SIZE)
        self.reason = reason

    def add_result(self, model: Model, result: Result) -> str | None:
        """Add the measures of `result` to the window. Return the reason for the alarm, or None."""
        # A taught defect changes the measures, so it is excluded if the model has a good class.
        is_known_defect = model.good and result.verdict == Verdict.NG and result.label
        if result.measures and not is_known_defect:
            self._window.append(result.measures)
        if len(self._window) >= MIN_FRAME_COUNT:
            reasons = (self._check_measure(model, name) for name in MONITORED_MEASURES)
            self.reason = next(filter(None, reasons), None)
        return self.reason

    def _check_measure(self, model: Model, name: str) -> str | None:
        values = [measures[name] for measures in self._window if name in measures]
        if len(values) < MIN_FRAME_COUNT or name not in model.quality_gate.ranges:
            return None
        exponent = CLEAR_EXPONENT if self.reason else RAISE_EXPONENT
        description = model.quality_gate.describe_deviation(name, median(values), exponent)
        return description and f"drift: recent frames are {description} than the taught images"
