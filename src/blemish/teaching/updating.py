"""Adds examples to a model or removes them, and refits it from its support set."""

import difflib
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from blemish.data.class_names import find_class, find_good_class, get_name_key
from blemish.data.dataset import normalize_labels
from blemish.errors import DataError, ImageError
from blemish.features.extractor import ImageFeatures
from blemish.features.session import InferenceSession
from blemish.inspector.frame_scorer import LOCAL
from blemish.inspector.model import Model
from blemish.inspector.pipeline import inspect_features
from blemish.inspector.reasons import ReasonCode
from blemish.inspector.support_set import SupportExample
from blemish.io.images import ImageSource, get_source_name, read_image
from blemish.io.listing import IMAGE_SUFFIXES, get_suffix
from blemish.structures.result import Verdict
from blemish.structures.sample import Sample
from blemish.teaching.ambiguity import fit_virtual_classes
from blemish.teaching.example_extraction import FULL_PATCH_COUNT, hash_pixels
from blemish.teaching.extractor_setup import fit_extractor
from blemish.teaching.fitting import fit_model
from blemish.teaching.reference_comparison import update_comparator
from blemish.teaching.support_set import build_support_set, describe_label_conflict, format_list, plan_budgets
from blemish.teaching.unsupervised_scoring import compute_statistics

log = logging.getLogger(__name__)

MIN_ID_LENGTH = 8
MAX_CORRECTION_SIZE = 20  # images; a correction keeps full features, and is verified afterwards
MIN_RETAINED_SCORE_FRACTION = 0.75
# An image with one of these reasons was not stopped by its scores, so it is an ordinary good example.
PASSING_SCORE_REASONS = {
    ReasonCode.PASSED,
    ReasonCode.ACCEPTED,
    ReasonCode.NOT_VALIDATED,
    ReasonCode.OUTSIDE_GOOD_RANGE,
}


def add_examples(model: Model, session: InferenceSession, samples: Sequence[Sample], force: bool) -> Model:
    """Return `model` refitted with `samples` of one class. `force` drops examples that contradict them."""
    _check_refittable(model)
    samples = normalize_labels(samples, model.classes, model.good)
    label = samples[0].label
    if get_suffix(label) in IMAGE_SUFFIXES:
        raise DataError(f"{label!r} is an image, not a class: the class comes before the images.")
    good = find_good_class([*model.classes, label], model.settings.good)
    extractor = model.extractor
    if label == good and extractor.tiling is None:
        extractor = fit_extractor(extractor, model.backbone, samples, model.settings.smallest_defect)
        log.warning(
            "The defects were taught before any good part, so they are still classified from the whole "
            "image. For small defects, teach again from all the images."
        )
    is_correction = len(samples) <= MAX_CORRECTION_SIZE

    def check_features(features: ImageFeatures) -> tuple[bool, ImageFeatures | None]:
        """Return whether the image is a false positive, and its features if they are verified later."""
        is_false_positive = False
        if label == model.good:
            reason = model.quality_gate.get_rejection_reason(features, model.backbone)
            if reason and not force:
                raise DataError(
                    f"Nothing was added: an image is {reason.message}. If it is a good part, give `force`."
                )
            code = inspect_features(model, session, features).reason_code
            is_false_positive = code not in PASSING_SCORE_REASONS
        return is_false_positive, features if is_correction else None

    budgets = plan_budgets(samples, good, model.method.augmented_count, model.support_set)
    if is_correction:
        budgets = [replace(budget, patch_count=FULL_PATCH_COUNT) for budget in budgets]
    added = build_support_set(session, extractor, samples, budgets, check_features)
    # If most images pass, they were not selected for their scores, and outliers are screened as usual.
    corrects_false_positives = is_correction and 2 * sum(flag for _, (flag, _) in added.values()) >= len(
        added
    )
    new_examples = [
        replace(example, is_false_positive=flag and corrects_false_positives)
        for example, (_, (flag, _)) in added.items()
    ]
    examples = _merge_examples(model.support_set, new_examples, force)
    if examples == model.support_set:
        return model
    added_samples = {example: sample for example, (sample, _) in added.items()}
    updated = _refit_model(replace(model, extractor=extractor), examples, added_samples)
    if label == model.good and (passing := _find_newly_passing_defects(model, updated)):
        names = format_list([f"{example.name} ({example.label})" for example in passing])
        if not force:
            raise DataError(
                f"Nothing was added: with that taught as good, these taught defects would pass:\n  {names}\n"
                "Check the label. With `force`, the model forgets them."
            )
        log.warning("Forgot these defects, which now pass:\n  %s", names)
        updated = _refit_model(updated, [example for example in examples if example not in passing], {})

    if label not in model.classes:
        log.warning("%r is a new class.%s", label, _suggest_class(label, model.classes))
    excluded = [example.name for example in added if example.digest in updated.report.excluded_digests]
    if excluded:
        log.warning(
            "These images look defective, and are not learned as good. Add one alone to confirm it:\n  %s",
            format_list(excluded),
        )
    for example, (_, (_, features)) in added.items():
        if features is not None and label == good and corrects_false_positives:
            _log_good_correction(model, updated, session, example.name, features)
    return updated


def remove_examples(model: Model, label: str, images: Iterable[ImageSource] | None) -> Model:
    """Return `model` refitted without `images` of the class `label`, or without the whole class."""
    _check_refittable(model)
    class_name = find_class(label, model.classes)
    if class_name is None:
        raise DataError(f"The model has no class {label!r}.{_suggest_class(label, model.classes)}")
    members = [example for example in model.support_set if example.label == class_name]
    removed = set(members) if images is None else {_find_example(model, members, image) for image in images}
    if len(removed) == len(model.support_set):
        raise DataError("That would leave the model with no images. Delete its file instead.")
    return _refit_model(model, [example for example in model.support_set if example not in removed], {})


def _check_refittable(model: Model) -> None:
    if model.method.trains_network:
        raise DataError(
            f"This model was trained as {model.method}, and cannot change without training again: correct "
            "the images and their labels, and run `blemish teach`."
        )


def _refit_model(
    model: Model, examples: list[SupportExample], added_samples: Mapping[SupportExample, Sample]
) -> Model:
    remaining_classes = {example.label for example in examples}
    for name in sorted(set(model.classes) - remaining_classes):
        log.warning("The class %r is gone from the model.", name)
        if name == model.good:
            model = replace(model, settings=replace(model.settings, good=None))
            if successor := find_good_class(remaining_classes):
                raise DataError(
                    f"Without {name!r}, the class {successor!r} would be taken for the good parts."
                )
    refitted = fit_model(model, examples, curves=model.report.curves, previous=model)
    return fit_virtual_classes(update_comparator(model, refitted, added_samples))


def _merge_examples(
    existing: Sequence[SupportExample], added: Sequence[SupportExample], force: bool
) -> list[SupportExample]:
    example_by_digest = {example.digest: example for example in existing}
    for example in added:
        duplicate = example_by_digest.get(example.digest)
        if duplicate and duplicate.label != example.label:
            if not force:
                conflict = describe_label_conflict(example, duplicate)
                raise DataError(f"Nothing was added: {conflict}. With `force`, the new label wins.")
            log.warning("%s is no longer taught as %r.", duplicate.name, duplicate.label)
        elif duplicate and (duplicate.is_false_positive or not example.is_false_positive):
            log.warning("%s is already taught, as %s.", example.name, duplicate.name)
            continue
        example_by_digest[example.digest] = example
    return list(example_by_digest.values())


def _find_newly_passing_defects(before: Model, after: Model) -> list[SupportExample]:
    """Return the taught defects that the newly added good images made to score like good ones."""
    old_detector = before.anomaly_detector
    detector = after.anomaly_detector
    if old_detector is None or detector is None:
        return []
    passing = []
    for example in after.support_set:
        if example.label != after.good and example.patches:
            new_score, old_score = (
                compute_statistics(stage.frame_scorer, example.target)[LOCAL]
                * stage.fusion.scales[LOCAL]
                / stage.thresholds.anomaly
                for stage in (detector, old_detector)
            )
            if new_score < 1 < MIN_RETAINED_SCORE_FRACTION * old_score:
                passing.append(example)
    return passing


def _log_good_correction(
    before: Model, after: Model, session: InferenceSession, name: str, features: ImageFeatures
) -> None:
    if before.good and (old := inspect_features(before, session, features)).verdict == Verdict.NG:
        log.warning(
            "%s looked %s (defect score %.2f), and is now taught as good. Defects that resemble it can "
            "now pass: if it is not good, take it out with `blemish remove`.",
            name,
            f"like {old.label}" if old.label else "defective",
            old.defect_score,
        )
    new = inspect_features(after, session, features)
    if new.verdict != Verdict.OK:
        log.warning("%s is still %s: %s.", name, new.verdict, new.reason or f"it looks like {new.label}")


def _find_example(model: Model, members: list[SupportExample], image: ImageSource) -> SupportExample:
    """Find `image` by its pixels if it is readable, or else by the name or id that `info` shows."""
    name = get_source_name(image) or "That image"
    if isinstance(image, str | os.PathLike) and not os.path.exists(image):
        path_suffix = "/" + name.replace("\\", "/")
        matches = [example for example in members if f"/{example.name}".endswith(path_suffix)]
        if len(name) >= MIN_ID_LENGTH:
            matches += [example for example in members if example.digest.startswith(name)]
    else:
        try:
            digest = hash_pixels(read_image(image, model.bit_depth))
        except ImageError as error:
            raise DataError(f"{name}: {error}.") from error
        matches = [example for example in members if example.digest == digest]
    if len(matches) != 1:
        raise DataError(
            f"{name} matches {len(matches) or 'none'} of the images taught as {members[0].label!r}. "
            "`blemish info --examples` lists them, each with an id that can be given here."
        )
    return matches[0]


def _suggest_class(label: str, classes: list[str]) -> str:
    class_by_key = {get_name_key(name): name for name in classes}
    if similar := difflib.get_close_matches(get_name_key(label), class_by_key, n=1, cutoff=0.8):
        return f" Did you mean {class_by_key[similar[0]]!r}?"
    return f" The known classes are: {', '.join(classes)}."
