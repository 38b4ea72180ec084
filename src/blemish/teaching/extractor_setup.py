"""Chooses the bit depth, tiling, exposure and region of interest at first teaching."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from blemish.data.masks import is_binary_mask, read_mask
from blemish.errors import DataError, ImageError
from blemish.features.alignment import MAX_FIT_FRAME_COUNT, FrameAligner, sample_indices
from blemish.features.backbone import Backbone
from blemish.features.extractor import FeatureExtractor
from blemish.features.patches import max_pool_mask
from blemish.features.preprocessing import measure_brightness, resize_to_square
from blemish.features.tiling import choose_tiling
from blemish.inspector.model import ModelSpec
from blemish.io.bit_depth import choose_bit_depth
from blemish.io.images import ImageSource, get_source_name, read_image, read_undeclared_peak
from blemish.serialization.schema import encode_value
from blemish.structures.sample import Sample

MAX_SAMPLED_IMAGES = 64
MAX_SAMPLED_PIXELS = 2**27
BRIGHTNESS_TOLERANCE = 1.1  # the backbone is robust to this much, so no gain is applied
MAX_ROI_SIDE = 2048


def detect_bit_depth(samples: Sequence[Sample]) -> int | None:
    peaks = {sample.name: read_undeclared_peak(sample.source) for sample in samples}
    return choose_bit_depth({name: peak for name, peak in peaks.items() if peak is not None})


def fit_extractor(
    extractor: FeatureExtractor, backbone: Backbone, samples: Sequence[Sample], smallest_defect: float | None
) -> FeatureExtractor:
    """Return `extractor` with a tiling and a brightness range for a random subset of the good `samples`."""
    preprocessor = extractor.preprocessor
    shapes: list[tuple[int, ...]] = []
    brightnesses = []
    for index in np.random.default_rng(0).permutation(len(samples))[:MAX_SAMPLED_IMAGES]:
        with suppress(ImageError):  # reported when its features are extracted
            pixels = preprocessor.apply_roi(read_image(samples[index].source, preprocessor.bit_depth))
            shapes.append(pixels.shape[:2])
            brightnesses.append(measure_brightness(resize_to_square(pixels, backbone.image_size)))
        if sum(height * width for height, width in shapes) > MAX_SAMPLED_PIXELS:
            break
    if not shapes:
        return extractor
    return replace(
        extractor,
        preprocessor=replace(
            preprocessor,
            brightness_range=(
                min(brightnesses) / BRIGHTNESS_TOLERANCE,
                max(brightnesses) * BRIGHTNESS_TOLERANCE,
            ),
        ),
        tiling=choose_tiling(backbone, np.array(shapes), smallest_defect),
    )


def has_equal_features(previous: ModelSpec, spec: ModelSpec) -> bool:
    """Return whether the extractor of `previous` can replace that of `spec`, which keeps cached features.

    Almost any new good image changes the brightness range a little.
    """
    old_range, new_range = (item.extractor.preprocessor.brightness_range for item in (previous, spec))

    def get_description(item: ModelSpec) -> tuple[object, ...]:
        arrays = {"backbone": item.backbone.reference_output}
        preprocessor = replace(item.extractor.preprocessor, brightness_range=())
        contents = encode_value(replace(item.extractor, preprocessor=preprocessor), "extractor", arrays)
        return contents, item.backbone.get_manifest(), [array.tobytes() for array in arrays.values()]

    is_range_similar = np.allclose(old_range, new_range, rtol=(BRIGHTNESS_TOLERANCE - 1) / 2)
    return is_range_similar and get_description(previous) == get_description(spec)


def fit_roi_aligner(extractor: FeatureExtractor, samples: Sequence[Sample]) -> FeatureExtractor:
    """Return `extractor` with an aligner, if it has an ROI and the good `samples` have a repeatable layout.

    The ROI is taken to be drawn on the first of `samples`.
    """
    if extractor.preprocessor.roi is None or not samples:
        return extractor

    def read_frames() -> Iterator[np.ndarray]:
        for index in sorted({0, *sample_indices(len(samples), MAX_FIT_FRAME_COUNT)}):
            with suppress(ImageError):  # reported when its features are extracted
                yield read_image(samples[index].source, extractor.preprocessor.bit_depth)

    return replace(extractor, aligner=FrameAligner.fit(read_frames(), candidate_count=1))


def read_roi(source: ImageSource) -> np.ndarray:
    """Return the boolean mask in `source`, with sides of at most `MAX_ROI_SIDE`."""
    name = get_source_name(source) or "given"
    try:
        if not is_binary_mask(source):
            raise ImageError("it looks like a photo, not a black and white mask")
        mask = read_mask(source)
    except ImageError as error:
        raise DataError(f"The region of interest {name}: {error}.") from error
    if not mask.any():
        raise DataError(f"The region of interest {name} is all black: paint white what is to be inspected.")
    return max_pool_mask(mask, [min(side, MAX_ROI_SIDE) for side in mask.shape])
