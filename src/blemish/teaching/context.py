"""The inputs of one fit, and the call of a method on them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from blemish.errors import DataError
from blemish.features.backbone import Backbone
from blemish.features.session import InferenceSession
from blemish.inspector.model import Model, ModelSpec
from blemish.inspector.support_set import SupportExample
from blemish.structures.sample import Sample
from blemish.structures.training_curve import TrainingCurve
from blemish.teaching.reference_comparison import fit_comparator


@dataclass(frozen=True, eq=False, kw_only=True)
class FitInputs(ModelSpec):
    """Validated arguments of `teach`, before any features are extracted."""

    samples: list[Sample]
    good: str | None
    session: InferenceSession
    source_backbone: Backbone | None = None
    curves: Sequence[TrainingCurve] = ()


@dataclass(frozen=True, eq=False)
class FitContext:
    """The images of one fit. `examples`, `samples` and `groups` have one entry per image."""

    inputs: FitInputs
    examples: Sequence[SupportExample]
    samples: Sequence[Sample]
    groups: np.ndarray  # equal for images of one part
    start_time: float = field(default_factory=time.monotonic)  # of the `minutes` budget
    previous: Model | None = None  # as in `fit_model`


def fit_method(context: FitContext) -> Model:
    """Check that the method of `context` can learn its images, and fit it with the reference comparison."""
    method = context.inputs.method
    has_boxes = method.uses_boxes and any(sample.marks for sample in context.samples)
    if not has_boxes and len({example.label for example in context.examples}) < method.min_class_count:
        raise DataError(f"The method {method.name} is a classifier, and needs at least two classes.")
    return fit_comparator(method.fit(context), dict(zip(context.examples, context.samples, strict=True)))
