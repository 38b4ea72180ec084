"""The result of `compare`: presets and methods, cross-validated on the same folds."""

import json
from dataclasses import dataclass
from pathlib import Path

from blemish.evaluation.schema import serialize_comparison
from blemish.io.images import PathLike
from blemish.model_selection.intervals import Rate


@dataclass(frozen=True, kw_only=True)
class CandidateResult:
    options: str  # the flags of `blemish teach` that select this candidate
    accuracy: Rate
    review_share: Rate
    escapes: Rate | None
    overkill: Rate | None
    map50: float | None
    ms_a_frame: float  # latency from file to result, without batching
    seconds: float  # duration of the cross-validation


@dataclass(frozen=True)
class Comparison:
    image_count: int  # after subsampling to the time budget
    total_image_count: int
    fold_count: int
    contenders: list[CandidateResult]
    skipped: dict[str, str]  # the reason, by the candidate's options

    @property
    def best(self) -> CandidateResult:
        """The candidate with the fewest escapes, then the highest accuracy, then the lowest latency."""
        return min(
            self.contenders,
            key=lambda candidate: (
                candidate.escapes.count if candidate.escapes else 0,
                -candidate.accuracy.count,
                candidate.ms_a_frame,
            ),
        )

    def to_json(self) -> str:
        """Return the object that `compare --json` prints."""
        return json.dumps(serialize_comparison(self))

    def save_plot(self, path: PathLike) -> None:
        """Write a PNG plot of accuracy against latency to `path`, which may replace only an earlier plot."""
        from blemish.visualization.plots import plot_accuracy_against_latency, save_plot  # slow to import

        points = {item.options: (item.ms_a_frame, item.accuracy) for item in self.contenders}
        save_plot(plot_accuracy_against_latency(points), Path(path))
