"""The function `teach`."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from blemish.api.fit_inputs import prepare_inputs
from blemish.api.inspector import Inspector
from blemish.api.sources import TRAIN_SPLITS, Data, open_project, parse_split, read_annotated_mapping
from blemish.curation.confusion import Confusion
from blemish.data.image_lists import Annotations
from blemish.inspector.model import Model
from blemish.inspector.model_file import serialize_model
from blemish.model_selection.intervals import VerdictRates
from blemish.project.store import Store
from blemish.project.versions import Version, add_version
from blemish.structures.sample import Sample
from blemish.teaching.ambiguity import fit_virtual_classes
from blemish.teaching.context import FitContext, fit_method
from blemish.teaching.example_cache import ExampleCache
from blemish.teaching.extractor_setup import has_equal_features
from blemish.teaching.folds import group_by_part
from blemish.teaching.support_set import build_support_set, plan_budgets

TRAINED_FOLD_COUNT = 3


def teach(
    data: Data,
    *,
    split: str | None = None,
    masks: Mapping[str, Annotations] | None = None,
    boxes: Mapping[str, Annotations] | None = None,
    **options: Any,
) -> Inspector:
    """Teach a model from labelled images.

    Parameters
    ----------
    data : path, Project or mapping
        Class directories, annotated images, a label table, a project, or a mapping from class name to
        images. A project keeps the model as a new version.
    split : {"train", "val", "test", "all"}, optional
        Which images to teach, if `data` is split. The default is "train".
    masks, boxes : mapping from class name to a sequence of arrays, optional
        If `data` is a mapping: for each image of the class an (H, W) mask that is non-zero in the defect, or
        an (N, 4) array of x0, y0, x1, y1, or None.
    **options
        `preset`, `backbone`, `method`, `format`, `roi`, `bit_depth`, `device`, the fields of `Settings`,
        and the options of the method. Rates are fractions: `overkill=0.05` is 5%.

    Returns
    -------
    Inspector
    """
    if masks is not None or boxes is not None:
        data = read_annotated_mapping(
            data, {} if masks is None else masks, {} if boxes is None else boxes, options.get("good")
        )
    model, context = teach_model(data, split, **options)
    inspector = Inspector(model, session=context.inputs.session)
    if store := open_project(data):
        save_version(store, inspector, context.samples)
    return inspector


def teach_model(
    data: Data, split: str | None = None, previous: Model | None = None, **options: Any
) -> tuple[Model, FitContext]:
    """`previous`, an earlier model of `data`, saves the work that still applies."""
    start_time = time.monotonic()
    inputs = prepare_inputs(data, parse_split(split, TRAIN_SPLITS), **options)
    if previous and has_equal_features(previous, inputs):
        inputs = replace(inputs, extractor=previous.extractor)
    else:
        previous = None
    budgets = plan_budgets(inputs.samples, inputs.good, inputs.method.augmented_count)
    store = open_project(data)
    cache = ExampleCache(store.folder / "cache", inputs.backbone, inputs.extractor) if store else None
    support_set = build_support_set(inputs.session, inputs.extractor, inputs.samples, budgets, cache=cache)
    examples = list(support_set)
    samples = [sample for sample, _ in support_set.values()]
    groups = group_by_part(inputs.backbone, examples)
    context = FitContext(inputs, examples, samples, groups, start_time, previous)
    model = fit_method(context)
    if any(example.virtual_class for example in examples):
        model = fit_virtual_classes(complete_out_of_fold(model, context))
    return model, context


def complete_out_of_fold(model: Model, context: FitContext) -> Model:
    """Cross-validate a trained network, whose validation set is too small for a confusion matrix."""
    if not model.method.trains_network:
        return model
    from blemish.evaluation.resampling import Resampler  # slow to import

    resampler = Resampler(replace(context.inputs, samples=list(context.samples)))
    outcomes = resampler.cross_validate(TRAINED_FOLD_COUNT)
    scores = {outcome.sample: outcome.result.scores for outcome in outcomes}
    probabilities = np.array(
        [[scores[sample].get(name, 0) for name in model.classes] for sample in context.samples]
    )
    out_of_fold = replace(model.report.out_of_fold, probabilities=probabilities)
    return replace(model, report=replace(model.report, out_of_fold=out_of_fold))


def save_version(
    store: Store, inspector: Inspector, samples: Sequence[Sample], test_rates: VerdictRates | None = None
) -> Version:
    """Add the model of `inspector`, taught from `samples`, to the project's versions.

    `test_rates`, measured on test images, replace the out-of-fold rates in its summary.
    """
    model = inspector.model
    info = inspector.info()
    has_accuracy = info.held_out and not info.detector
    rates = test_rates or info.rates
    summary = {
        "method": str(info.recipe or info.backbone),
        "classes": info.classes,
        "named_right": Confusion.from_model(model).accuracy if has_accuracy else None,
        "map50": info.detector.outlook.map50 if info.detector else None,
        "escape_bound": info.outlook.escape_bound if info.outlook else None,
        "good_in_review": info.outlook.review_share if info.outlook else None,
        "rates": asdict(rates) if rates else None,
        "overkill": info.overkill,
        "virtual_classes": len({example.virtual_class for example in model.support_set} - {None}),
    }
    taught = [
        replace(sample, virtual=example.virtual_class)
        for sample, example in zip(samples, model.support_set, strict=True)
    ]
    return add_version(store, serialize_model(model), taught, summary)
