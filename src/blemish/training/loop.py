"""The training loop: linear warm-up, a constant learning rate with early stopping, then linear decay.

The validation images join the training data for the decay phase, after their last evaluation.
"""

import copy
import io
import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Literal

import numpy as np
import torch
from torch.optim.swa_utils import AveragedModel

from blemish.errors import ModelError
from blemish.io.files import atomic_write
from blemish.progress import track_progress
from blemish.structures.training_curve import TrainingCurve, downsample_losses
from blemish.training.device import use_mixed_precision
from blemish.training.structures import TrainingRun

log = logging.getLogger(__name__)

WARMUP_STEPS = 30
DECAY_FRACTION = 0.35  # of the steps or of the time
VALIDATION_COUNT = 8  # within `planned_steps`
EARLY_STOPPING_VALIDATIONS = 4  # consecutive validations without improvement
EMA_WINDOW_FRACTION = 0.1  # validation uses weights averaged over about this fraction of the steps so far
WEIGHT_DECAY = 0.3
MAX_GRADIENT_NORM = 10.0
SECONDS_BETWEEN_SAVES = 20
# The papers used Keras, whose defaults differ from torch's.
KERAS_OPTIMIZER_OPTIONS = {
    "Adam": {"eps": 1e-7, "fused": True},
    "RMSprop": {"alpha": 0.9, "eps": 1e-7, "foreach": True},
}


@dataclass(frozen=True, kw_only=True)
class TrainingTask:
    """What `Trainer` optimises, and with which schedule.

    Attributes
    ----------
    title : str
        For the progress bar and the learning curve.
    network : torch.nn.Module
        Trained in place.
    learning_rates : list of (Module, float)
        The peak learning rate of each module.
    compute_loss : callable (rng, include_validation) -> Tensor
        Samples a batch with `rng` and returns its loss. The batch may hold validation images only if
        `include_validation` is true.
    validate : callable (network) -> float, or None
        Scores a network on the validation images; higher is better. None if there are no such images.
    metric_name : str
        What `validate` returns.
    planned_steps : int
        The nominal step count, which sets the validation interval.
    max_steps : float, optional
        The step limit; `planned_steps` by default. With infinity, the deadline of `run` ends training.
    run : TrainingRun
    optimizer : {"Adam", "RMSprop"}, optional
        By default, Muon for the parameters named `matrix` and AdamW for the others.
    constant_rate : bool
        Disables warm-up, decay, weight averaging, early stopping and training on validation images.
    isolate_validation : bool
        Disables early stopping and training on validation images, so that they can serve as a test set.
    """

    title: str
    network: torch.nn.Module
    learning_rates: list[tuple[torch.nn.Module, float]]
    compute_loss: Callable[[np.random.Generator, bool], torch.Tensor]
    validate: Callable[[torch.nn.Module], float] | None
    metric_name: str = "accuracy"
    planned_steps: int
    max_steps: float | None = None
    run: TrainingRun
    optimizer: Literal["Adam", "RMSprop"] | None = None
    constant_rate: bool = False
    isolate_validation: bool = False


@dataclass
class TrainerState:
    step: int = 0
    elapsed_seconds: float = 0
    decay_start_step: int | None = None
    decay_end_step: float = math.inf  # set by early stopping
    losses: list[float] = field(default_factory=list)
    validations: list[tuple[int, float]] = field(default_factory=list)  # step and score


class Trainer:
    """Runs a `TrainingTask`, resuming from its checkpoint if there is one.

    Attributes
    ----------
    validated_network : torch.nn.Module
        After `fit`, a copy of the network from before any validation image was trained on.
    """

    def __init__(self, task: TrainingTask) -> None:
        self.task = task
        self.state = TrainerState()
        self.max_steps = task.max_steps or task.planned_steps
        self.max_seconds = max(task.run.deadline - time.monotonic(), 1e-3)
        self.optimizers = _create_optimizers(task)
        self.ema = AveragedModel(task.network, multi_avg_fn=_update_ema, use_buffers=True).eval()
        self.validated_network = copy.deepcopy(task.network).eval()
        self._checkpointed = [task.network, *self.optimizers, self.ema, self.validated_network]

    def fit(self) -> TrainingCurve:
        """Train `task.network` in place, leave it in evaluation mode, and return the learning curve."""
        self._load_checkpoint()
        with torch.random.fork_rng():
            for _ in track_progress(self._run_steps(), self.task.title, 100, "%"):
                pass
        self._save_checkpoint()
        self.task.network.eval()
        return TrainingCurve(
            title=self.task.title,
            steps=self.state.step,
            losses=downsample_losses(self.state.losses),
            measure=self.task.metric_name,
            checks=[[step, round(score, 4)] for step, score in self.state.validations],
        )

    @property
    def _progress(self) -> float:
        """The fraction of the steps or of the time that is used, whichever is larger."""
        step_limit = min(self.max_steps, self.state.decay_end_step)
        return max(self.state.step / step_limit, self.state.elapsed_seconds / self.max_seconds)

    def _run_steps(self) -> Iterator[None]:
        """Run at least one step, and yield once per percent of progress."""
        state = self.state
        reported_percent = 0
        start_time = time.monotonic() - state.elapsed_seconds
        last_save_time = time.monotonic()
        while self._progress < 1 or not state.step:
            percent = int(100 * min(self._progress, 1))
            self._run_step()
            state.elapsed_seconds = time.monotonic() - start_time
            if state.decay_start_step is None:
                self._validate_and_schedule_decay()
            if time.monotonic() - last_save_time > SECONDS_BETWEEN_SAVES:
                self._save_checkpoint()
                last_save_time = time.monotonic()
            while reported_percent < percent:
                reported_percent += 1
                yield

    def _run_step(self) -> None:
        task = self.task
        state = self.state
        is_decaying = state.decay_start_step is not None
        self._update_learning_rates()
        rng = np.random.default_rng([task.run.seed, state.step])  # a resumed run samples the same batches
        torch.manual_seed(int(rng.integers(2**63)))
        task.network.train()
        with use_mixed_precision():
            loss = task.compute_loss(rng, is_decaying and not task.isolate_validation)
        loss_value = loss.item()
        if not math.isfinite(loss_value):
            task.run.checkpoint.unlink(missing_ok=True)
            raise ModelError(
                f"Training stopped: the loss is not finite at step {state.step + 1}. "
                "Freeze more of the backbone, or pass another `seed`."
            )
        loss.backward()
        torch.nn.utils.clip_grad_norm_(task.network.parameters(), MAX_GRADIENT_NORM, foreach=True)
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        state.step += 1
        state.losses.append(loss_value)
        if not (is_decaying or task.constant_rate):
            self.ema.update_parameters(task.network)

    def _update_learning_rates(self) -> None:
        warmup = (self.state.step + 1) / WARMUP_STEPS
        decay = (1 - self._progress) / DECAY_FRACTION
        factor = 1 if self.task.constant_rate else max(min(warmup, decay, 1), 0)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["peak_lr"] * factor

    def _validate_and_schedule_decay(self) -> None:
        """Validate if it is due, and start the decay phase on schedule or when the score has plateaued."""
        task = self.task
        state = self.state
        is_decay_due = self._progress >= (1 if task.constant_rate else 1 - DECAY_FRACTION)
        interval = max(task.planned_steps // VALIDATION_COUNT, state.step // (2 * VALIDATION_COUNT), 1)
        last_validation_step = state.validations[-1][0] if state.validations else 0
        has_plateaued = False
        if task.validate and (is_decay_due or state.step >= last_validation_step + interval):
            network = task.network.eval() if task.constant_rate else self.ema.module
            with torch.no_grad(), use_mixed_precision():
                state.validations.append((state.step, task.validate(network)))
            validations_since_best = int(np.argmax([score for _, score in reversed(state.validations)]))
            may_stop_early = not (task.isolate_validation or task.constant_rate)
            has_plateaued = may_stop_early and validations_since_best >= EARLY_STOPPING_VALIDATIONS
            if validations_since_best == 0 or (is_decay_due and not has_plateaued):
                self.validated_network.load_state_dict(network.state_dict())
        if has_plateaued:
            log.info("Stopping early: the validation score no longer improves.")
            task.network.load_state_dict(self.validated_network.state_dict())
            state.decay_end_step = state.step / (1 - DECAY_FRACTION)
        if is_decay_due or has_plateaued:
            state.decay_start_step = state.step

    def _save_checkpoint(self) -> None:
        with atomic_write(self.task.run.checkpoint) as file:
            torch.save(
                [asdict(self.state), *(component.state_dict() for component in self._checkpointed)], file
            )

    def _load_checkpoint(self) -> None:
        path = self.task.run.checkpoint
        if not path.exists():
            return
        content = io.BytesIO(path.read_bytes())
        try:
            state, *state_dicts = torch.load(content, map_location="cpu", weights_only=True)
            self.state = TrainerState(**state)
            for component, state_dict in zip(self._checkpointed, state_dicts, strict=True):
                component.load_state_dict(state_dict)
        except Exception as error:  # torch, zipfile and pickle share no base class
            raise ModelError(
                f"The checkpoint {path} is damaged or from another version: delete it to restart training."
            ) from error
        log.info("Resuming an earlier run at step %d.", self.state.step)


def _create_optimizers(task: TrainingTask) -> list[torch.optim.Optimizer]:
    if task.optimizer:
        groups = [
            {"params": list(_get_trainable_parameters(module).values()), "peak_lr": rate}
            for module, rate in task.learning_rates
        ]
        return [getattr(torch.optim, task.optimizer)(groups, **KERAS_OPTIMIZER_OPTIONS[task.optimizer])]

    # Muon converges in fewer steps than AdamW, but only accepts 2-D parameters.
    muon_groups = []
    adamw_groups = []
    for module, rate in task.learning_rates:
        parameters = _get_trainable_parameters(module)
        matrices = [parameters.pop(name) for name in list(parameters) if name.endswith(".matrix")]
        kernels = [parameter for parameter in parameters.values() if parameter.ndim > 1]
        vectors = [parameter for parameter in parameters.values() if parameter.ndim <= 1]
        muon_groups.append({"params": matrices, "peak_lr": rate, "weight_decay": WEIGHT_DECAY})
        adamw_groups.append({"params": kernels, "peak_lr": rate, "weight_decay": WEIGHT_DECAY})
        adamw_groups.append({"params": vectors, "peak_lr": rate, "weight_decay": 0.0})
    return [
        torch.optim.AdamW(adamw_groups, fused=True),
        torch.optim.Muon(muon_groups, ns_steps=4, adjust_lr_fn="match_rms_adamw"),
    ]


def _get_trainable_parameters(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}


def _update_ema(averages: list[torch.Tensor], latest: list[torch.Tensor], update_count: torch.Tensor) -> None:
    if averages[0].is_floating_point():
        torch._foreach_lerp_(averages, latest, 1 / (1 + EMA_WINDOW_FRACTION * int(update_count)))
