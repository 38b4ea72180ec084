import math

import pytest
import torch

from blemish import ModelError
from blemish.training.loop import Trainer, TrainingTask
from blemish.training.structures import TrainingRun


def fit_linear_model(tmp_path, validate, loss_scale=1.0, **options):
    """Return the learning curve, and the `include_validation` argument of each step."""
    network = torch.nn.Linear(1, 1)
    validation_flags = []

    def compute_loss(rng, include_validation):
        validation_flags.append(include_validation)
        return loss_scale * network(torch.ones(1)).float().square().sum()

    task = TrainingTask(
        title="",
        network=network,
        learning_rates=[(network, 0.01)],
        compute_loss=compute_loss,
        validate=validate,
        planned_steps=80,
        max_steps=800,
        run=TrainingRun(0, math.inf, tmp_path / "run.pt"),
        **options,
    )
    return Trainer(task).fit(), validation_flags


def test_early_stopping_trains_on_validation_images_only_after_last_validation(tmp_path):
    scores = iter([1, 2, *[0] * 99])
    curve, validation_flags = fit_linear_model(tmp_path, lambda _: next(scores))
    assert curve.steps < 100
    assert validation_flags.index(True) == curve.checks[-1][0] == 60


def test_training_continues_while_validation_improves(tmp_path):
    scores = iter(range(99))
    curve, _ = fit_linear_model(tmp_path, lambda _: next(scores))
    assert curve.steps == 800


@pytest.mark.parametrize("option", ["constant_rate", "isolate_validation"])
def test_option_disables_early_stopping_and_training_on_validation_images(tmp_path, option):
    scores = iter([1, *[0] * 99])
    curve, validation_flags = fit_linear_model(tmp_path, lambda _: next(scores), **{option: True})
    assert curve.steps == 800
    assert not any(validation_flags)


def test_non_finite_loss_raises(tmp_path):
    with pytest.raises(ModelError, match="not finite at step 1"):
        fit_linear_model(tmp_path, None, math.nan)


def test_incompatible_checkpoint_raises(tmp_path):
    torch.save([{"unknown_field": 1}], tmp_path / "run.pt")
    with pytest.raises(ModelError, match=r"run\.pt is damaged or from another version"):
        fit_linear_model(tmp_path, None)
