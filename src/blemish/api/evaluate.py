"""`blemish.evaluate`."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from blemish.api.fit_inputs import prepare_inputs
from blemish.api.inspector import Inspector
from blemish.api.model_files import resolve_inspector
from blemish.api.sources import TEST_SPLITS, Data, parse_split, read_dataset
from blemish.errors import BlemishError
from blemish.evaluation.acceptance import AcceptanceCriteria
from blemish.evaluation.holdout import evaluate_model
from blemish.evaluation.metrics import Evaluation
from blemish.evaluation.resampling import Resampler, check_resampling_options
from blemish.structures.sample import Sample
from blemish.teaching.registry import get_methods_by_option
from blemish.teaching.training_images import add_mask_boxes

DEFAULT_SHOTS = 5


def evaluate(
    model: Inspector | Data,
    data: Data | None = None,
    /,
    *,
    episodes: int | None = None,
    shots: int | None = None,
    folds: int | None = None,
    split: str | None = None,
    view_pattern: str | None = None,
    **options: Any,
) -> Evaluation:
    """Evaluate a model with ``evaluate(model, data)``, or a method with ``evaluate(data, folds=5)``.

    Parameters
    ----------
    model : Inspector or path
        The model to test. Without a second positional argument, this is the data.
    data : path, Project or mapping, optional
        Labelled images, as for `teach`.
    episodes : int, optional
        Without a model: the number of few-shot episodes.
    shots : int, default 5
        With `episodes`: taught images per class.
    folds : int, optional
        Without a model: the number of cross-validation folds.
    split : {"train", "val", "test", "all"}, optional
        By default the test split with a model, and all images without.
    view_pattern : str, optional
        Regular expression that finds the view in an image name. By default, near-duplicates of one part are
        repeat photos, and its other images are views.
    **options
        The fields of `AcceptanceCriteria`, and the options of `teach`. With a model, only `tta`, `format`
        and `device` are allowed of the latter.

    Returns
    -------
    Evaluation
    """
    limits = {
        member.name: limit
        for member in fields(AcceptanceCriteria)
        if (limit := options.pop(member.name, None)) is not None
    }
    AcceptanceCriteria(**limits)  # fails before any image is read
    if episodes is not None and (limits or view_pattern is not None):
        name = next(iter(limits), "view_pattern")
        raise BlemishError(f"`{name}` applies to whole parts, which `episodes` does not test: pass `folds`.")
    if data is not None:
        tta = options.pop("tta", None)
        device = options.pop("device", None)
        data_format = options.pop("format", None)
        for name, value in {"episodes": episodes, "shots": shots, "folds": folds, **options}.items():
            if value is not None:
                raise BlemishError(f"`{name}` applies only without a model: a model is tested as it is.")
        if isinstance(model, Mapping | list):
            raise BlemishError("The model must be the first argument, and the data the second.")
        inspector = resolve_inspector(model, device)
        inspector = inspector.with_tta() if tta else inspector
        good_class = inspector.model.good
        _check_good_class(good_class, limits)
        samples: list[Sample] = read_dataset(data, parse_split(split, TEST_SPLITS), good_class, data_format)
        if inspector.model.box_detector:
            samples = add_mask_boxes(samples, good_class)
        session = inspector.get_session(True)
        evaluation = evaluate_model(inspector.model, inspector.id, session, samples, view_pattern)
        return _apply_limits(evaluation, limits)
    if isinstance(model, Inspector) or (episodes is None) == (folds is None) or (folds and shots is not None):
        raise BlemishError(
            "Pass a model and data; or data with `episodes` and `shots`; or data with `folds`."
        )
    shots = DEFAULT_SHOTS if shots is None else shots
    check_resampling_options(episodes, shots, folds)
    if episodes and not any(options.get(key) for key in ("method", *get_methods_by_option())):
        options["method"] = "features"  # training a detector in each of hundreds of episodes takes hours
    inputs = prepare_inputs(model, parse_split(split, ()), **options)
    _check_good_class(inputs.good, limits)
    resampler = Resampler(inputs, view_pattern)
    if folds:
        return _apply_limits(resampler.evaluate_folds(folds), limits)
    return resampler.evaluate_episodes(episodes or 0, shots)


def _check_good_class(good_class: str | None, limits: dict[str, float]) -> None:
    if limits and good_class is None:
        raise BlemishError(
            f"`{next(iter(limits))}` requires a class of good parts: without one, no part is ok."
        )


def _apply_limits(evaluation: Evaluation, limits: dict[str, float]) -> Evaluation:
    if evaluation.acceptance is None:
        return evaluation
    criteria = replace(evaluation.acceptance.criteria, **limits)
    return replace(evaluation, acceptance=replace(evaluation.acceptance, criteria=criteria))
