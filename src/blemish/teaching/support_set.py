"""Builds a support set from labelled images, and refuses a set that cannot be taught."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from blemish.errors import DataError, ImageError
from blemish.features.extractor import FeatureExtractor, ImageFeatures
from blemish.features.session import InferenceSession
from blemish.inspector.support_set import SupportExample
from blemish.model_selection.thresholds import MIN_GOOD_PARTS
from blemish.progress import track_progress
from blemish.runtime.parallel import map_in_order
from blemish.structures.sample import Sample
from blemish.teaching.example_cache import ExampleCache
from blemish.teaching.example_extraction import (
    FULL_PATCH_COUNT,
    REDUCED_PATCH_COUNT,
    STANDARD_PATCH_COUNT,
    FeatureBudget,
    extract_example,
)

log = logging.getLogger(__name__)

MAX_EXAMPLES = 50_000
MAX_CLASSES = 1000
MAX_LISTED_NAMES = 10
MAX_AUGMENTED_GOOD_IMAGES = 4
MAX_FULL_PER_CLASS = 40
MAX_STANDARD_GOOD_IMAGES = 200
SYNTHETIC_DEFECT_COUNT = 20
GROSS_DEFECT_COUNT = 4  # in addition


def plan_budgets(
    samples: Sequence[Sample], good: str | None, augmented_count: int, existing: Sequence[SupportExample] = ()
) -> list[FeatureBudget]:
    """Return a budget per sample. It shrinks with the number of earlier and `existing` images per class."""
    counts = Counter(example.label for example in existing)
    good_count = counts[good or ""] + sum(sample.label == good for sample in samples)
    missing_synthetic_count = SYNTHETIC_DEFECT_COUNT - sum(
        synthetic.index > 0 for example in existing for synthetic in example.synthetic
    )
    synthetic_per_image = math.ceil(SYNTHETIC_DEFECT_COUNT / max(good_count, MIN_GOOD_PARTS))
    budgets = []
    for sample in samples:
        rank = counts[sample.label]
        counts[sample.label] += 1
        is_good = sample.label == good
        patch_count = REDUCED_PATCH_COUNT
        if rank < MAX_FULL_PER_CLASS:
            patch_count = FULL_PATCH_COUNT
        elif is_good and rank < MAX_STANDARD_GOOD_IMAGES:
            patch_count = STANDARD_PATCH_COUNT
        synthetic_count = max(min(synthetic_per_image, missing_synthetic_count), 0) if is_good else 0
        missing_synthetic_count -= synthetic_count
        budgets.append(
            FeatureBudget(
                augments_descriptors=rank
                < min(augmented_count, MAX_AUGMENTED_GOOD_IMAGES if is_good else math.inf),
                patch_count=patch_count,
                flips_patches=not is_good and rank < augmented_count,
                synthetic_count=synthetic_count,
                has_gross_synthetic=synthetic_count > 0 and rank < GROSS_DEFECT_COUNT,
            )
        )
    if counts.total() > MAX_EXAMPLES or len(counts) > MAX_CLASSES:
        raise DataError(
            f"{counts.total()} images in {len(counts)} classes are too many: "
            f"the limits are {MAX_EXAMPLES} and {MAX_CLASSES}."
        )
    return budgets


def extract_examples[R = None](
    session: InferenceSession,
    extractor: FeatureExtractor,
    samples: Sequence[Sample],
    budgets: Sequence[FeatureBudget],
    reduce_features: Callable[[ImageFeatures], R] | None = None,
    cache: ExampleCache | None = None,
) -> Iterator[tuple[SupportExample, R] | ImageError]:
    """Yield each sample's example with the result of `reduce_features` (or None), or else its read error.

    `cache` is read only if there is no `reduce_features`, because it does not hold full features.
    """

    def extract_one(index: int) -> tuple[SupportExample, R | None] | ImageError:
        if cache and not reduce_features and (example := cache.load_example(samples[index], budgets[index])):
            return example, None
        try:
            example, features = extract_example(session, extractor, samples[index], budgets[index])
        except ImageError as error:
            return ImageError(str(error))  # without the traceback, which references the pixels
        if cache:
            cache.save_example(samples[index], budgets[index], example)
        return example, reduce_features(features) if reduce_features else None

    results = map_in_order(extract_one, range(len(samples)), session.stream_count)
    return track_progress(results, "Reading images", len(samples))  # type: ignore[arg-type]


def build_support_set[R = None](
    session: InferenceSession,
    extractor: FeatureExtractor,
    samples: Sequence[Sample],
    budgets: Sequence[FeatureBudget],
    reduce_features: Callable[[ImageFeatures], R] | None = None,
    cache: ExampleCache | None = None,
) -> dict[SupportExample, tuple[Sample, R]]:
    """Like `extract_examples`, without duplicates. Raises DataError if any sample cannot be taught."""
    example_by_digest: dict[str, SupportExample] = {}
    support_set = {}
    errors = []
    duplicates = []
    results = extract_examples(session, extractor, samples, budgets, reduce_features, cache)
    for sample, result in zip(samples, results, strict=True):
        if isinstance(result, ImageError):
            errors.append(f"{sample.name}: {result}")
            continue
        example, reduced = result
        original = example_by_digest.setdefault(example.digest, example)
        if original is example:
            support_set[example] = sample, reduced
        elif original.label == example.label:
            duplicates.append(f"{example.name} = {original.name}")
        else:
            errors.append(describe_label_conflict(example, original))
    if errors:
        raise DataError(f"Nothing was taught. Fix or remove these images:\n  {format_list(errors)}")
    if duplicates:
        log.warning("Copies of one image count once:\n  %s", format_list(duplicates))
    return support_set


def describe_label_conflict(example: SupportExample, duplicate: SupportExample) -> str:
    return f"{example.name} ({example.label}) is the same image as {duplicate.name} ({duplicate.label})"


def format_list(lines: Sequence[str]) -> str:
    """Join up to `MAX_LISTED_NAMES` of `lines` for an indented message."""
    omitted_count = len(lines) - MAX_LISTED_NAMES
    return "\n  ".join(
        [*lines[:MAX_LISTED_NAMES], *([f"and {omitted_count} more"] if omitted_count > 0 else [])]
    )
