"""Fits the reference comparison of a model, and keeps it in step with the model's good examples."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from blemish.estimators.variation_model import VariationModel, get_max_frame_count
from blemish.features.alignment import MAX_FIT_FRAME_COUNT, FrameAligner, sample_indices
from blemish.features.patches import max_pool_mask
from blemish.inspector.model import Model
from blemish.inspector.reference_comparator import ReferenceComparator, ReferenceFrame
from blemish.inspector.support_set import SupportExample
from blemish.io.images import read_image
from blemish.model_selection.thresholds import MIN_GOOD_PARTS
from blemish.structures.sample import Sample

log = logging.getLogger(__name__)

VISIBLE_FRACTION_MARGIN = 0.05  # below the lowest fraction among the good frames


def fit_comparator(model: Model, samples: Mapping[SupportExample, Sample]) -> Model:
    """Return `model` with a `ReferenceComparator`, if its good `samples` support one."""
    if model.anomaly_detector is None:
        return model
    aligner = model.extractor.aligner
    if model.extractor.preprocessor.roi is None:
        sample_by_digest = {example.digest: sample for example, sample in samples.items()}
        examples = [example for example in _list_good_examples(model) if example.digest in sample_by_digest]
        if len({(example.statistics.width, example.statistics.height) for example in examples}) == 1:
            aligner = FrameAligner.fit(
                read_image(sample_by_digest[examples[index].digest].source, model.bit_depth)
                for index in sample_indices(len(examples), MAX_FIT_FRAME_COUNT)
            )
    if aligner is None:
        return model
    comparator = _refit_comparator(ReferenceComparator(aligner), model, samples)
    # Without a comparison, alignment serves only the ROI.
    is_useful = comparator.variation_model or model.extractor.aligner
    return model.replace_stage(ReferenceComparator, comparator if is_useful else None)


def update_comparator(previous: Model, model: Model, samples: Mapping[SupportExample, Sample]) -> Model:
    """Return `model`, a refit of `previous`, with its comparator refitted. `samples` are newly added."""
    if previous.anomaly_detector is None:
        return fit_comparator(model, samples)
    comparator = previous.reference_comparator
    if comparator is None or model.anomaly_detector is None:
        return model
    updated = _refit_comparator(comparator, model, samples)
    if comparator.variation_model and not updated.variation_model:
        log.warning("The reference comparison is now off: it fails its self-test on these good images.")
    return model.replace_stage(ReferenceComparator, updated)


def _list_good_examples(model: Model) -> list[SupportExample]:
    excluded = set(model.report.excluded_digests)
    return [
        example
        for example in model.support_set
        if example.label == model.good and example.digest not in excluded
    ]


def _refit_comparator(
    comparator: ReferenceComparator, model: Model, samples: Mapping[SupportExample, Sample]
) -> ReferenceComparator:
    """Fit to the good examples of `model` whose frames `comparator` holds or `samples` provide."""
    stored = {frame.digest: frame for frame in (*comparator.frames, *comparator.corrections)}
    sample_by_digest = {example.digest: sample for example, sample in samples.items()}
    examples = [
        example
        for example in _list_good_examples(model)
        if example.digest in stored or example.digest in sample_by_digest
    ]

    def load_frames(selected: list[SupportExample]) -> list[ReferenceFrame]:
        frames = (
            stored.get(example.digest)
            or _align_sample(comparator.aligner, model, example.digest, sample_by_digest[example.digest])
            for example in selected
        )
        return [frame for frame in frames if frame]

    regular = [example for example in examples if not example.is_false_positive]
    area = max((example.statistics.width * example.statistics.height for example in examples), default=1)
    frames = load_frames([regular[i] for i in sample_indices(len(regular), get_max_frame_count(area))])
    corrections = load_frames([example for example in examples if example.is_false_positive])
    if not frames:
        frames, corrections = corrections, []
    if (frames, corrections) != (comparator.frames, comparator.corrections):
        comparator = _fit_frames(comparator.aligner, model.extractor.preprocessor.roi, frames, corrections)
    assert model.report.validation is not None
    has_few_parts = model.report.validation.good_part_count < MIN_GOOD_PARTS
    return replace(comparator, is_decisive=has_few_parts and comparator.variation_model is not None)


def _align_sample(aligner: FrameAligner, model: Model, digest: str, sample: Sample) -> ReferenceFrame | None:
    pixels = read_image(sample.source, model.bit_depth)
    transform = aligner.estimate_transform(pixels)
    if transform is None:
        log.warning("The good image %s cannot be aligned, so no frame like it will be ok.", sample.name)
        return None
    aligned = transform.warp_frame(pixels)
    aligned = aligned._replace(pixels=model.extractor.preprocessor.apply_roi(aligned.pixels))
    return ReferenceFrame.encode_frame(digest, transform, aligned)


def _fit_frames(
    aligner: FrameAligner,
    roi: np.ndarray | None,
    frames: list[ReferenceFrame],
    corrections: list[ReferenceFrame],
) -> ReferenceComparator:
    comparator = ReferenceComparator(aligner, None, frames, corrections)
    mask = aligner.part_mask
    if roi is not None:
        mask = mask & ~max_pool_mask(~roi, mask.shape)
    decoded = [frame.decode_frame() for frame in frames]
    variation_model = VariationModel.fit(decoded, mask)
    if variation_model is None:
        return comparator
    visible_fraction = min(map(variation_model.compute_visible_fraction, decoded))
    for correction in (frame.decode_frame() for frame in corrections):
        variation_model = variation_model.add_frames([correction])
        visible_fraction = min(visible_fraction, variation_model.compute_visible_fraction(correction))
    return replace(
        comparator,
        variation_model=variation_model,
        outlier_digests=[
            frame.digest
            for frame, aligned in zip(frames, decoded, strict=True)
            if variation_model.compare(aligned).score > 1
        ],
        min_visible_fraction=min(comparator.min_visible_fraction, visible_fraction - VISIBLE_FRACTION_MARGIN),
    )
