"""The text summary of a model: its classes, thresholds and validation results."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from blemish.cli.formatting import escape_control_characters, format_count, format_percent, print_table

if TYPE_CHECKING:
    from blemish.api.info import DetectorInfo, Info, ThresholdInfo, ValidationInfo

MAX_NAME_COUNT = 5


def print_model_summary(path: Path, info: Info) -> None:
    print(escape_control_characters(f"{path}: model {info.model}, backbone {info.backbone}"), end="\n\n")
    print_table(("class", "images"), info.classes.items())
    print("", *map(escape_control_characters, _describe_model(info)), sep="\n")


def _describe_model(info: Info) -> Iterator[str]:
    yield f"{format_count(len(info.examples), 'image')} of {format_count(info.parts, 'different part')}."
    if info.lines and info.outlook:
        yield f"Good parts: the class {info.good!r}."
        yield from _describe_comparison(info)
        if not info.is_comparison_decisive:
            yield from _describe_verdicts(info, info.lines, info.outlook)
        yield from _describe_suspects(info.outlook)
    else:
        yield "No class of good parts (name one with --good): the model classifies defects and never says ok."
    if info.recipe:
        yield f"Method: {info.recipe}."
    if info.detector:
        yield from _describe_detector(info.detector, info.good is not None)
    elif len(info.classes) > 1 and info.held_out:
        yield f"Class accuracy: {info.held_out_right} of {info.held_out} held-out images."
        if info.recipe and info.recipe.trains and 2 * info.held_out_right < info.held_out:
            yield "  That is poor: train for longer, or try `blemish compare`."
    elif list(info.classes) != [info.good]:
        yield "Class accuracy: too few parts or classes to test it, so confidences are cautious estimates."
    if info.masked and not info.detector:
        yield f"Masks or boxes show the defect in {format_count(info.masked, 'image')}."
    if info.has_roi:
        yield "Only the region of interest is inspected."
    if info.pixel_size:
        yield f"Pixel size: {info.pixel_size:g} mm."
    for name, size in info.accept.items():
        yield f"Accepted: {name} under {size if isinstance(size, str) else f'{size:g} pixels'}."
    if info.review:
        yield f"Sent to review in place of ng: {', '.join(info.review)}."
    for name, candidates in info.virtual.items():
        yield f"Virtual class {name!r}, sent to review: {', '.join(candidates)}."
    if info.bit_depth:
        yield f"16-bit files are read as holding {info.bit_depth} bits."


def _describe_detector(detector: DetectorInfo, has_good_class: bool) -> Iterator[str]:
    validation = detector.outlook
    yield f"  At {detector.scale:.0%} scale, from {validation.boxes} boxes of {', '.join(detector.classes)}."
    if validation.map50 is not None:
        map50 = format_percent(validation.map50)
        yield f"  mAP50: {map50} on {validation.held_out} images, before it learnt those too."
    elif not validation.held_out:
        yield "  Too few parts to test it, so its confidence is a guess."
    yield f"  A box is ng from a confidence of {detector.reject_above:.2f}" + (
        f", and keeps a part from passing from {detector.review_above:.2f}." if has_good_class else "."
    )


def _describe_comparison(info: Info) -> Iterator[str]:
    if not info.has_alignment:
        yield "Alignment and reference comparison: off, as the good images show no repeatable layout."
    elif not info.has_reference_comparison:
        yield "Alignment: on. Reference comparison: off, as it misses defects in its self-test."
    else:
        yield "Alignment and reference comparison: on."
        if info.is_comparison_decisive:
            yield "  With so few good parts the comparison decides, and the pass rate is unknown."
            yield "  Test it with `blemish evaluate`, and add the good images that it stops."
        else:
            yield "  The rates below leave out its false alarms; `blemish evaluate` counts them."


def _describe_verdicts(info: Info, thresholds: ThresholdInfo, validation: ValidationInfo) -> Iterator[str]:
    from blemish.model_selection.thresholds import MIN_GOOD_PARTS, is_rate_observable

    if rates := info.rates:
        suffix = ", before tolerances" if info.accept else ""
        yield f"In cross-validation{suffix}, with 95% intervals:"
        yield f"  Pass rate    {rates.pass_rate} of {rates.pass_rate.total} good images are ok"
        yield f"  Review rate  {rates.review_rate} of good images are review"
        yield f"  Reject rate  {rates.reject_rate} of good images are ng"
        if rates.escape_rate.total:
            yield f"  Escape rate  {rates.escape_rate} of {rates.escape_rate.total} defective images are ok"
        else:
            yield "  Escape rate  unknown: teach some defects, or run `blemish evaluate` on them"
    if not thresholds.ok:
        cause = "it misses gross defects in its self-test"
        if validation.good_parts < MIN_GOOD_PARTS:
            cause = f"it needs {MIN_GOOD_PARTS} different good parts, and has {validation.good_parts}"
        yield f"The model never says ok: {cause}."
    overkill = info.overkill or 0
    basis = "set by hand" if info.has_manual_thresholds else f"for at most {100 * overkill:g}% overkill"
    yield (
        f"Thresholds: ok up to a defect score of {thresholds.ok:.2f}, ng above {thresholds.ng:.2f}, {basis}."
    )
    if not info.has_manual_thresholds and not is_rate_observable(validation.good_parts, overkill):
        required_count = round(1 / overkill)
        yield f"  That is extrapolated from {validation.good_parts} good parts; it needs {required_count}."
    if not thresholds.checks_class:
        yield "  Only scores stop a part: the classifier mistakes too many good images for defects."
    if info.self_test:
        points = ", ".join(f"{point.detected}/{point.total} at {point.size} px" for point in info.self_test)
        yield f"Self-test, synthetic defects detected: {points}."


def _describe_suspects(validation: ValidationInfo) -> Iterator[str]:
    if validation.forcing:
        yield f"These defects score like good parts; check the labels: {_format_names(validation.forcing)}"
    if validation.suspects:
        yield f"These good images look defective, and are not learned: {_format_names(validation.suspects)}"
        yield "  Check them. `blemish add` one as good to confirm it, or `blemish remove` it."


def _format_names(names: list[str]) -> str:
    omitted_count = len(names) - MAX_NAME_COUNT
    return ", ".join(names[:MAX_NAME_COUNT]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
