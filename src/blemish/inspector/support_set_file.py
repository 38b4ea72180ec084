"""The stored form of a support set: one record per example, and arrays concatenated over all examples."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice, repeat
from typing import Any

import numpy as np

from blemish.features.preprocessing import ImageStatistics
from blemish.inspector.support_set import SupportExample
from blemish.serialization.schema import decode_value, encode_value

# Each field, and its key in a record.
EXAMPLE_KEYS = {
    "name": "name",
    "label": "label",
    "part": "part",
    "digest": "digest",
    "is_false_positive": "excused",
    "virtual_class": "virtual",
}
STATISTIC_KEYS = {
    "width": "width",
    "height": "height",
    "brightness": "brightness",
    "contrast": "contrast",
    "red_ratio": "red",
    "blue_ratio": "blue",
    "sharpness_x": "focus_across",
    "sharpness_y": "focus_down",
}
# Each array field, the key of its row count in a record, and its archive member.
ARRAY_KEYS = {
    "descriptors": ("views", "examples/descriptors.npy"),
    "local_descriptors": ("local", "examples/local.npy"),
    "frame_patches": ("frame", "examples/frames.npy"),
}
OBJECT_KEYS = ("layout", "synthetic")  # fields that have a schema of their own
THUMBNAILS_MEMBER = "examples/thumbnails.npy"
PATCHES_MEMBER = "examples/patches.npy"


def encode_support_set(
    examples: Sequence[SupportExample], arrays: dict[str, np.ndarray]
) -> list[dict[str, Any]]:
    """Return the records of `examples`, and add their arrays to `arrays`."""
    records = [
        {key: getattr(example, name) for name, key in EXAMPLE_KEYS.items()}
        | {key: getattr(example.statistics, name) for name, key in STATISTIC_KEYS.items()}
        | {"patches": [len(patches) for patches in example.patches]}
        | {key: encode_value(getattr(example, key), f"examples/{index}/{key}", arrays) for key in OBJECT_KEYS}
        for index, example in enumerate(examples)
    ]
    arrays[THUMBNAILS_MEMBER] = np.stack([example.thumbnail for example in examples])
    if patches := [patches for example in examples for patches in example.patches]:
        arrays[PATCHES_MEMBER] = np.concatenate(patches)
    for name, (count_key, member) in ARRAY_KEYS.items():
        values = [getattr(example, name) for example in examples]
        for record, value in zip(records, values, strict=True):
            record[count_key] = 0 if value is None else len(value)
        if present := [value for value in values if value is not None]:
            arrays[member] = np.concatenate(present)
    return records


def decode_support_set(
    records: Sequence[dict[str, Any]], read_array: Callable[[str], np.ndarray]
) -> list[SupportExample]:
    def split_rows(member: str, row_counts: list[int]) -> Iterator[Any]:
        if not any(row_counts):
            return repeat(None)
        return (rows if len(rows) else None for rows in np.split(read_array(member), np.cumsum(row_counts)))

    patches = split_rows(PATCHES_MEMBER, [count for record in records for count in record["patches"]])
    array_fields = {
        name: split_rows(member, [record[count_key] for record in records])
        for name, (count_key, member) in ARRAY_KEYS.items()
    }
    return [
        SupportExample(
            thumbnail=thumbnail,
            statistics=ImageStatistics(**{name: record[key] for name, key in STATISTIC_KEYS.items()}),
            patches=list(islice(patches, len(record["patches"]))),
            **{name: record[key] for name, key in EXAMPLE_KEYS.items()},
            **{key: decode_value(record[key], read_array) for key in OBJECT_KEYS},
            **{name: next(values) for name, values in array_fields.items()},
        )
        for record, thumbnail in zip(records, read_array(THUMBNAILS_MEMBER), strict=True)
    ]
