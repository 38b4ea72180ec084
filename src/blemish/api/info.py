"""The public description of a model.

These classes are the schema of `blemish.info` and `info --json`: their field names are public, and do not
follow internal names.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields

from blemish.inspector.box_detector import BoxDetector
from blemish.inspector.fit_report import DetectionRate, ValidationSummary
from blemish.inspector.model import Model
from blemish.model_selection.intervals import VerdictRates
from blemish.model_selection.thresholds import Thresholds
from blemish.teaching.method import Method

EXAMPLE_ID_LENGTH = 12


@dataclass(frozen=True)
class ExampleInfo:
    id: str
    name: str
    label: str
    part: str | None  # as the user named it
    part_number: int  # equal for images of one part, named or detected


@dataclass(frozen=True, kw_only=True)
class MethodInfo:
    method: str
    backbone: str = ""
    epochs: float | None = None
    minutes: float | None = None
    sizes: Sequence[str] = ("medium",)
    freeze: int | None = None  # stages; None is all
    scratch: bool = False
    tta: bool = False
    adapt: int = 0
    expand: bool = False
    mixup: bool = False
    ending: str = "max"
    trains: bool  # whether a network was trained on the images
    description: str

    def __str__(self) -> str:
        return self.description


@dataclass(frozen=True)
class ThresholdInfo:
    find: float  # the raw anomaly score from which a region is a finding
    tail: float
    ok: float  # the accept threshold
    ng: float  # the reject threshold
    naming_weight: float  # of the classifier in the defect score
    checks_class: bool  # whether a top class other than good stops a part


@dataclass(frozen=True)
class ValidationInfo:
    good_parts: int
    defect_parts: int
    review_share: float
    escape_bound: float | None
    forcing: list[str]  # defect images that score like good ones
    suspects: list[str]  # good images that were excluded as outliers


@dataclass(frozen=True)
class BoxValidationInfo:
    boxes: int
    held_out: int
    map50: float | None


@dataclass(frozen=True)
class DetectorInfo:
    classes: list[str]
    scale: float  # working pixels per frame pixel
    review_above: float
    reject_above: float
    outlook: BoxValidationInfo


@dataclass(frozen=True)
class Info:
    model: str
    backbone: str
    weights: str
    method: str
    recipe: MethodInfo | None  # None for the default method
    classes: dict[str, int]
    good: str | None
    parts: int
    held_out: int
    held_out_right: int
    review_below: float
    bit_depth: int | None
    smallest_defect: int | None  # pixels
    has_roi: bool
    has_alignment: bool
    has_reference_comparison: bool
    is_comparison_decisive: bool  # it gives `ok` for a model of too few good parts for `lines.ok`
    has_manual_thresholds: bool  # `thresholds` was given, so `overkill` and `escapes` do not set `lines`
    overkill: float | None
    escapes: float | None
    pixel_size: float | None  # millimetres per pixel
    accept: dict[str, float | str]  # a number of pixels, or text such as "5mm"
    review: list[str]
    masked: int  # images whose masks or boxes selected the learned patches
    rates: VerdictRates | None  # out of fold; None if the comparison decides, which they leave out
    self_test: list[DetectionRate]
    lines: ThresholdInfo | None
    outlook: ValidationInfo | None
    detector: DetectorInfo | None
    virtual: dict[str, list[str]]  # each virtual class, and the real classes in it
    examples: list[ExampleInfo]


def describe_model(model: Model, model_id: str) -> Info:
    anomaly_detector = model.anomaly_detector
    ambiguity = model.ambiguity_classifier
    tiling = model.extractor.tiling
    report = model.report
    comparator = model.reference_comparator
    is_decisive = bool(comparator and comparator.is_decisive)
    return Info(
        model=model_id,
        backbone=model.backbone.name,
        weights=model.backbone.source,
        method=model.method.name,
        recipe=None if model.method.name == "features" else _describe_method(model.method),
        classes=dict(sorted(Counter(example.label for example in model.support_set).items())),
        good=model.good,
        parts=report.part_count,
        held_out=report.validated_count,
        held_out_right=report.correct_count,
        review_below=model.settings.review_below,
        bit_depth=model.bit_depth,
        smallest_defect=tiling.smallest_defect if anomaly_detector and tiling else None,
        has_roi=model.extractor.preprocessor.roi is not None,
        has_alignment=comparator is not None,
        has_reference_comparison=bool(comparator and comparator.variation_model),
        is_comparison_decisive=is_decisive,
        has_manual_thresholds=anomaly_detector is not None and model.settings.thresholds is not None,
        overkill=model.settings.overkill if anomaly_detector else None,
        escapes=model.settings.escapes if anomaly_detector else None,
        pixel_size=model.settings.pixel_size,
        accept=model.settings.accept,
        review=model.settings.review,
        masked=sum(example.frame_patches is not None for example in model.support_set),
        rates=report.validation.rates if report.validation and not is_decisive else None,
        self_test=report.validation.self_test if report.validation else [],
        lines=_describe_thresholds(anomaly_detector.thresholds) if anomaly_detector else None,
        outlook=_describe_validation(report.validation, model, is_decisive) if report.validation else None,
        detector=_describe_detector(model.box_detector) if model.box_detector else None,
        virtual=dict(zip(ambiguity.virtual_classes, ambiguity.real_classes, strict=True))
        if ambiguity
        else {},
        examples=[
            ExampleInfo(
                example.digest[:EXAMPLE_ID_LENGTH], example.name, example.label, example.part, group + 1
            )
            for example, group in zip(model.support_set, report.out_of_fold.groups.tolist(), strict=True)
        ],
    )


def _describe_method(method: Method) -> MethodInfo:
    keys = {field.name for field in fields(MethodInfo)}
    options = {key: value for key, value in method.get_recipe().items() if key in keys}
    return MethodInfo(method=method.name, trains=method.trains_network, description=str(method), **options)


def _describe_thresholds(thresholds: Thresholds) -> ThresholdInfo:
    return ThresholdInfo(
        find=thresholds.anomaly,
        tail=thresholds.tail_scale,
        ok=thresholds.accept,
        ng=thresholds.reject,
        naming_weight=thresholds.classifier_weight,
        checks_class=thresholds.checks_class,
    )


def _describe_validation(
    summary: ValidationSummary, model: Model, is_comparison_decisive: bool
) -> ValidationInfo:
    outlier_digests = model.reference_comparator.outlier_digests if model.reference_comparator else ()
    outliers = [example.name for example in model.support_set if example.digest in outlier_digests]
    return ValidationInfo(
        good_parts=summary.good_part_count,
        defect_parts=summary.defect_part_count,
        review_share=summary.review_rate,
        escape_bound=None if is_comparison_decisive else summary.escape_bound,
        forcing=summary.hard_examples,
        suspects=[*summary.excluded_outliers, *outliers],
    )


def _describe_detector(detector: BoxDetector) -> DetectorInfo:
    validation = detector.validation
    return DetectorInfo(
        classes=detector.classes,
        scale=detector.tiling.scale,
        review_above=detector.review_threshold,
        reject_above=detector.reject_threshold,
        outlook=BoxValidationInfo(validation.box_count, validation.validation_image_count, validation.map50),
    )
