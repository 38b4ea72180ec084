"""The teaching methods by name, and the choice among them."""

import logging
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from blemish.errors import BlemishError, DataError
from blemish.teaching.method import Method
from blemish.teaching.methods.detector import DetectorMethod
from blemish.teaching.methods.dn4 import Dn4Method
from blemish.teaching.methods.features import FeaturesMethod
from blemish.teaching.methods.tile_cnn import TileCnnMethod
from blemish.teaching.methods.transfer import TransferMethod

if TYPE_CHECKING:
    from blemish.structures.sample import Sample

log = logging.getLogger(__name__)

METHODS: dict[str, type[Method]] = {
    "features": FeaturesMethod,
    "detector": DetectorMethod,
    "dn4": Dn4Method,
    "transfer": TransferMethod,
    "tile-cnn": TileCnnMethod,
}
MIN_DETECTOR_MASK_COUNT = 50


def get_methods_by_option() -> dict[str, list[str]]:
    """Return each method option, with the names of the methods that take it."""
    methods_by_option: dict[str, list[str]] = {}
    for name, method in METHODS.items():
        for option in method.get_options():
            methods_by_option.setdefault(option, []).append(name)
    return methods_by_option


def choose_method(
    samples: Sequence[Sample], good: str | None, requested: str | None, options: Collection[str]
) -> type[Method]:
    """Return the `requested` method, or the one that `options` belong to, or the default for `samples`.

    By default boxes train a detector. Masks do too, unless they are few and there is a `good` class.
    """
    if requested is not None and (requested := requested.lower()) not in METHODS:
        raise BlemishError(f"There is no method {requested!r}: choose {', '.join(METHODS)}.")
    owners = {option: get_methods_by_option()[option] for option in options}
    name = requested or (min(owners.values(), key=len)[0] if owners else None)
    for option, names in owners.items():
        if name not in names:
            raise BlemishError(f"`{option}` is an option of {' and '.join(names)}, not of the method {name}.")
    mask_count = sum(bool(sample.masks) and sample.label != good for sample in samples)
    has_boxes = any(sample.marks for sample in samples)
    if name == "detector" and not (has_boxes or mask_count):
        argument = next(iter(options), 'method="detector"')
        raise DataError(f"`{argument}` needs boxes or masks, and the data has none.")
    if name or has_boxes or not mask_count:
        return METHODS[name or ("detector" if has_boxes else "features")]
    if good is not None and mask_count < MIN_DETECTOR_MASK_COUNT:
        log.info(
            'The masks select the patches to learn. With `method="detector"`, they also train a detector.'
        )
        return FeaturesMethod
    log.info('The masks train a detector. `method="features"` teaches in seconds, without one.')
    return DetectorMethod
