"""From an image to its result: features, scores, verdict."""

import logging
from dataclasses import replace

import numpy as np

from blemish.errors import ImageError
from blemish.estimators.calibration import compute_softmax
from blemish.features.alignment import Alignment
from blemish.features.extractor import ImageFeatures
from blemish.features.preprocessing import resize_to_square
from blemish.features.session import InferenceSession
from blemish.inspector.decision import decide_verdict
from blemish.inspector.frame_mapping import map_result
from blemish.inspector.model import Model
from blemish.inspector.reasons import Reason, ReasonCode
from blemish.inspector.scores import Scores
from blemish.io.images import ImageSource, get_source_name, read_pages
from blemish.io.page import limit_large_images
from blemish.structures.result import Finding, Result, Verdict, combine_views

log = logging.getLogger(__name__)


def inspect_image(model: Model, model_id: str, session: InferenceSession, source: ImageSource) -> Result:
    """Inspect each page of `source`, and return the worst result. Any failure gives an `error` result."""
    name = get_source_name(source)
    try:
        with limit_large_images():
            results = [
                inspect_features(model, session, _extract_features(model, session, pixels), name, model_id)
                for pixels in read_pages(source, model.bit_depth)
            ]
    except ImageError as error:
        return _make_error(name, Reason(ReasonCode.UNREADABLE_IMAGE, {"error": str(error)}), model_id)
    except Exception as error:  # such as MemoryError: the part still needs a result
        log.debug("Inspecting %s failed.", name, exc_info=True)
        description = f"{type(error).__name__} {error}".strip()
        return _make_error(name, Reason(ReasonCode.INSPECTION_FAILED, {"error": description}), model_id)
    if len(results) == 1:
        return results[0]
    pages = [replace(result, page=index, view=index + 1) for index, result in enumerate(results)]
    return combine_views(pages, "page")


def inspect_features(
    model: Model,
    session: InferenceSession,
    features: ImageFeatures,
    name: str | None = None,
    model_id: str = "",
) -> Result:
    """Score the `features` of one frame, and decide its verdict."""
    if model.reference_comparator and features.alignment is None:
        features = _extract_features(model, session, features.load_pixels(), features)
    scores = score_image(model, session, features)
    decision = decide_verdict(scores, model.settings, model.good)
    if decision.verdict == Verdict.ERROR:
        return _make_error(name, decision.reason, model_id)
    result = Result(
        image=name,
        verdict=decision.verdict,
        reason=decision.reason.message,
        reason_code=decision.reason.code,
        label=decision.label,
        confidence=decision.confidence,
        scores=decision.class_scores or scores.class_scores,
        defect_score=scores.defect_score,
        findings=list(decision.findings),
        model=model_id,
        heat_map=scores.anomaly_map,
        size=(features.statistics.width, features.statistics.height),
        candidates=list(scores.candidates),
        measures=features.statistics.to_dict(),
    )
    alignment = features.alignment
    if alignment and alignment.transform and alignment.is_warped:
        return map_result(result, alignment.transform)
    return result


def score_image(model: Model, session: InferenceSession, features: ImageFeatures) -> Scores:
    """Classify the whole image, and then apply each stage of `model`."""
    context = model.create_context(session, features)
    probabilities = compute_softmax(context.image_logits, model.inverse_temperature)
    frame_box = 0, 0, features.statistics.width, features.statistics.height
    scores = Scores(
        class_scores=dict.fromkeys(model.all_classes, 0.0)
        | dict(zip(model.classes, probabilities.round(4).tolist(), strict=True)),
        image_finding=Finding(
            model.classes[probabilities.argmax()], round(float(probabilities.max()), 4), frame_box
        ),
        is_finite=bool(np.isfinite(probabilities).all()),
    )
    for stage in model.stages:
        if scores.is_finite:
            scores = stage.update_scores(context, scores)
            # Only the first `out_of_range_reason` is kept, so clear it before a later stage can set its own.
            if stage is model.anomaly_detector:
                scores = model.quality_gate.recheck_focus(context, scores)
    return scores


def _extract_features(
    model: Model, session: InferenceSession, pixels: np.ndarray, unwarped: ImageFeatures | None = None
) -> ImageFeatures:
    """Align a frame, and warp it for the backbone if its pose is untaught. `unwarped` is reused otherwise."""
    comparator = model.reference_comparator
    extractor = model.extractor
    if comparator is None or extractor.aligner:
        return extractor.extract_features(session, pixels)
    transform = comparator.aligner.estimate_transform(pixels)
    if transform is None or comparator.is_pose_taught(transform):
        features = unwarped or extractor.extract_features(session, pixels)
        return replace(features, alignment=Alignment(transform, is_warped=False))
    warped = comparator.restore_pose(pixels, transform)
    # Resampling blurs, so sharpness is measured on the frame as it was captured.
    resized = resize_to_square(warped, session.backbone.image_size)
    return replace(
        extractor.extract_features(session, warped),
        statistics=extractor.preprocessor.measure_statistics(pixels, resized, with_sharpness=True),
        alignment=Alignment(transform, is_warped=True),
    )


def _make_error(name: str | None, reason: Reason, model_id: str) -> Result:
    return Result(
        image=name, verdict=Verdict.ERROR, reason=reason.message, reason_code=reason.code, model=model_id
    )
