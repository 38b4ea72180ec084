"""Separates the photos of one part into views and repeat photos."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from blemish.errors import BlemishError, DataError
from blemish.features.backbone import Backbone
from blemish.inspector.support_set import SupportExample
from blemish.structures.sample import Sample
from blemish.teaching.folds import group_by_part


def parse_view_names(samples: Sequence[Sample], view_pattern: str) -> list[str]:
    """Return what `view_pattern` matches in the name of each sample: its last group, if it has one."""
    try:
        pattern = re.compile(view_pattern)
    except re.error as error:
        raise BlemishError(f"`view_pattern` is not a valid regular expression: {error}.") from None
    names = []
    for sample in samples:
        match = pattern.search(sample.name)
        if not match or not match[pattern.groups]:
            raise DataError(f"`view_pattern` does not match the image name {sample.name!r}.")
        if not sample.part:
            raise DataError(f"`view_pattern` requires a part name for each image; {sample.name!r} has none.")
        names.append(match[pattern.groups])
    return names


def assign_views(
    backbone: Backbone,
    samples: Sequence[Sample],
    examples: Sequence[SupportExample],
    view_pattern: str | None,
) -> np.ndarray:
    """Return (N,) view indices. Images of one part with equal indices are repeat photos.

    Without `view_pattern`, near-duplicates are repeat photos and all other images are distinct views.
    """
    if view_pattern is not None:
        return np.unique(parse_view_names(samples, view_pattern), return_inverse=True)[1]
    if not any(example.part for example in examples):  # each part then consists of near-duplicates
        return np.zeros(len(examples), int)
    return group_by_part(backbone, [replace(example, part=None) for example in examples])
