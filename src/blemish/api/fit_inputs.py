"""Validates the arguments of `teach`, reads its data and loads its networks."""

from dataclasses import fields, replace
from typing import Any

from blemish.api.sources import Data, open_project, read_dataset
from blemish.data.class_names import find_good_class, require_class
from blemish.errors import BlemishError
from blemish.features.extractor import FeatureExtractor
from blemish.features.preprocessing import Preprocessor
from blemish.features.session import InferenceSession
from blemish.inspector.settings import Settings
from blemish.runtime import DEFAULT_DEVICE
from blemish.runtime.devices import get_device
from blemish.structures.sample import Split
from blemish.teaching.context import FitInputs
from blemish.teaching.extractor_setup import detect_bit_depth, fit_extractor, fit_roi_aligner, read_roi
from blemish.teaching.method import BackboneRequest
from blemish.teaching.registry import choose_method, get_methods_by_option
from blemish.teaching.scorers import SCORERS
from blemish.teaching.training_images import add_mask_boxes, get_box_classes

OPTIONS_NEEDING_GOOD_CLASS = ("accept", "escapes", "overkill", "smallest_defect", "thresholds")


def prepare_inputs(data: Data, splits: tuple[Split, ...], **arguments: Any) -> FitInputs:
    """Return the inputs for teaching `splits` of `data`. Arguments of None or False take their defaults."""
    options = {name: value for name, value in arguments.items() if value is not None and value is not False}
    if store := open_project(data):
        overridden = {"preset"} if "backbone" in options else set()
        if options.keys() & {"overkill", "escapes"}:
            overridden.add("thresholds")
        options = {
            name: value for name, value in store.get_teaching_options().items() if name not in overridden
        } | options
    device = get_device(options.pop("device", DEFAULT_DEVICE)).name  # fails before any image is read
    preset = options.pop("preset", None)
    backbone = options.pop("backbone", None)
    method_name = options.pop("method", None)
    data_format = options.pop("format", None)
    roi = read_roi(options.pop("roi")) if "roi" in options else None
    bit_depth = options.pop("bit_depth", None)
    if bit_depth is not None and not 8 <= bit_depth <= 16:
        raise BlemishError(f"`bit_depth` must be from 8 to 16, not {bit_depth}.")
    method_options = {name: options.pop(name) for name in get_methods_by_option() if name in options}
    settings = _create_settings(options)

    samples = list(read_dataset(data, splits, settings.good, format=data_format))
    classes = sorted({sample.label for sample in samples})
    good = find_good_class(classes, settings.good)
    method = choose_method(samples, good, method_name, method_options)(**method_options)
    if method.uses_boxes:
        samples = add_mask_boxes(samples, good)
        classes = sorted({*classes, *get_box_classes(samples)})
    for name in OPTIONS_NEEDING_GOOD_CLASS:
        if good is None and options.get(name) and not (name == "smallest_defect" and method.uses_boxes):
            raise BlemishError(f"`{name}` needs a class of good parts: name one with `good`.")
    settings = _resolve_class_names(settings, [name for name in classes if name != good])

    setup = method.load_networks(
        BackboneRequest(
            preset=preset,
            backbone=backbone,
            has_good_class=good is not None,
            seed=settings.seed,
            read_samples=read_dataset,
        )
    )
    bit_depth = bit_depth or detect_bit_depth(samples)
    good_samples = [sample for sample in samples if sample.label == good]
    extractor = FeatureExtractor(Preprocessor(bit_depth, roi), local_extractor=setup.local_extractor)
    extractor = fit_extractor(extractor, setup.backbone, good_samples, settings.smallest_defect)
    extractor = fit_roi_aligner(extractor, good_samples)
    shared_backbone = replace(setup.backbone, shares_pass=extractor.tiling is not None)
    return FitInputs(
        method=setup.method,
        settings=settings,
        backbone=shared_backbone,
        extractor=extractor,
        samples=samples,
        good=good,
        session=InferenceSession(shared_backbone, batch=True, tile_shape=extractor.tile_shape, device=device),
        source_backbone=setup.source_backbone,
        curves=setup.curves,
    )


def _create_settings(options: dict[str, Any]) -> Settings:
    if unknown := sorted(options.keys() - {field.name for field in fields(Settings)}):
        raise BlemishError(f"`{unknown[0]}` is no option of `teach`.")
    try:
        settings = Settings(**options)
    except (TypeError, AttributeError) as error:
        raise BlemishError(f"One of {options} has the wrong type: {error}.") from error
    if settings.scorer not in SCORERS:
        raise BlemishError(f"There is no scorer {settings.scorer!r}: choose {', '.join(SCORERS)}.")
    return settings


def _resolve_class_names(settings: Settings, defect_classes: list[str]) -> Settings:
    review = [settings.review] if isinstance(settings.review, str) else settings.review
    return replace(
        settings,
        accept={
            require_class(name, defect_classes, "defect classes"): size
            for name, size in settings.accept.items()
        },
        review=[require_class(name, defect_classes, "defect classes") for name in review],
    )
