"""Evaluation of a taught model on a held-out test set."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from blemish.data.dataset import normalize_labels
from blemish.errors import DataError, ImageError
from blemish.evaluation.metrics import Evaluation, LabelledResult, compute_evaluation
from blemish.evaluation.views import assign_views, parse_view_names
from blemish.features.session import InferenceSession
from blemish.inspector.model import Model
from blemish.inspector.pipeline import inspect_features
from blemish.structures.result import Verdict
from blemish.structures.sample import Sample
from blemish.teaching.example_extraction import FeatureBudget
from blemish.teaching.folds import group_by_part
from blemish.teaching.support_set import extract_examples

logger = logging.getLogger(__name__)


def evaluate_model(
    model: Model,
    model_id: str,
    session: InferenceSession,
    samples: Sequence[Sample],
    view_pattern: str | None = None,
) -> Evaluation:
    """Evaluate `model` on labelled `samples`.

    Unreadable images and images of taught parts are excluded from the metrics, and listed in
    `Evaluation.errors` and `Evaluation.training_overlap`. `view_pattern` is that of `assign_views`.

    Raises
    ------
    DataError
        If all samples are excluded.
    """
    samples = normalize_labels(samples, model.all_classes, model.good)
    if view_pattern is not None:
        parse_view_names(samples, view_pattern)  # fails before any image is read
    unknown_classes = sorted({sample.label for sample in samples} - set(model.all_classes))
    if unknown_classes and model.classes != [model.good]:
        logger.warning(
            "The model was not taught %s: those images count as errors.", ", ".join(unknown_classes)
        )
    budgets = [FeatureBudget()] * len(samples)
    outputs = extract_examples(
        session,
        model.extractor,
        samples,
        budgets,
        lambda features: inspect_features(model, session, features, None, model_id),
    )
    inspected = {}
    errors = {}
    for sample, output in zip(samples, outputs, strict=True):
        if isinstance(output, ImageError):
            errors[sample.name] = str(output)
            continue
        example, result = output
        if result.verdict == Verdict.ERROR:
            errors[sample.name] = str(result.reason)
        else:
            inspected[example] = sample, replace(result, image=sample.name)

    groups = group_by_part(model.backbone, [*model.support_set, *inspected]).tolist()
    taught_count = len(model.support_set)
    taught_by_group = dict(zip(groups[:taught_count], model.support_set, strict=True))
    taught_by_digest = {example.digest: example for example in model.support_set}
    tested = []
    training_overlap = {}
    for (example, (sample, result)), group in zip(inspected.items(), groups[taught_count:], strict=True):
        if group in taught_by_group:
            training_overlap[sample.name] = taught_by_digest.get(example.digest, taught_by_group[group]).name
        else:
            tested.append((sample, example, result, group))
    if not tested:
        raise DataError(
            f"No test image remains: {len(training_overlap)} show taught parts and {len(errors)} are "
            "unreadable. Pass other images, or evaluate with `folds` and no model."
        )
    tested_samples, examples, _, _ = zip(*tested, strict=True)
    views = assign_views(model.backbone, tested_samples, examples, view_pattern).tolist()
    labelled_results = [
        LabelledResult(sample, result, group, view=view, digest=example.digest)
        for (sample, example, result, group), view in zip(tested, views, strict=True)
    ]
    failed_samples = [sample for sample in samples if sample.name in errors]
    description = f"Model {model_id} on images that it was not taught"
    evaluation = compute_evaluation(
        description, labelled_results, model, model_id=model_id, failed_samples=failed_samples
    )
    return replace(evaluation, training_overlap=training_overlap, errors=errors)
