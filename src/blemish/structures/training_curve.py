"""Loss and validation history of a training run."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

MAX_POINT_COUNT = 100


@dataclass(frozen=True, kw_only=True)
class TrainingCurve:
    """History of one training run.

    Attributes
    ----------
    title : str
        The legend label.
    steps : int
        The number of optimizer steps.
    losses : list of [step, loss]
        The training loss.
    measure : str
        The name of the validation metric.
    checks : list of [step, value]
        The validation metric, on held-out images.
    phases : list of int
        The first step of each training phase after the first.
    """

    title: str
    steps: int
    losses: list[list[float]]
    measure: str
    checks: list[list[float]]
    phases: list[int] = field(default_factory=list)

    def append_phase(self, phase: TrainingCurve) -> Self:
        """Return this curve followed by `phase`, whose steps are offset by `self.steps`."""

        def offset_steps(points: list[list[float]]) -> list[list[float]]:
            return [[self.steps + step, value] for step, value in points]

        return replace(
            self,
            steps=self.steps + phase.steps,
            losses=self.losses + offset_steps(phase.losses),
            checks=self.checks + offset_steps(phase.checks),
            phases=[*self.phases, self.steps],
        )


def downsample_losses(losses: Sequence[float]) -> list[list[float]]:
    """Return [last step, mean loss] for at most `MAX_POINT_COUNT` consecutive bins of per-step `losses`."""
    bins = np.array_split(np.arange(len(losses)), min(len(losses), MAX_POINT_COUNT))
    return [[int(steps[-1]) + 1, round(float(np.take(losses, steps).mean()), 4)] for steps in bins]
