"""Traces a whole model for one frame size, and writes the graph. docs/onnx.md describes the file."""

import json
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import blemish.onnx_export.image_ops  # noqa: F401
from blemish.errors import BlemishError, ModelError
from blemish.estimators.calibration import compute_softmax
from blemish.features.alignment import Alignment
from blemish.features.extractor import ImageFeatures
from blemish.inspector.model import Model
from blemish.io.files import atomic_write
from blemish.io.output_paths import check_output_file
from blemish.onnx_export.alignment import estimate_transform, measure_moved_sharpness
from blemish.onnx_export.session import TracingSession
from blemish.onnx_export.stages import SCORE_MARGIN, STAGE_TRACERS, WARPED_MARGIN, GraphOutputs
from blemish.onnx_export.tensor import Tensor
from blemish.runtime.onnx_graph import PRODUCER_NAME, GraphBuilder, Port

log = logging.getLogger(__name__)

INPUT_NAME = "image"
MIN_SIDE = 8
MAX_PIXEL_COUNT = 2**26
SIGNATURE = b"\x12" + bytes([len(PRODUCER_NAME)]) + PRODUCER_NAME.encode()  # the producer's protobuf field


def write_onnx_file(model: Model, model_id: str, path: Path, size: Sequence[int] | None = None) -> None:
    """Write the graph of `model` for frames of `size` (width, height) atomically."""
    check_output_file(path, "an ONNX file from Blemish", SIGNATURE)
    content = build_onnx_model(model, model_id, *_choose_size(model, size))
    path.resolve().parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(content)


def build_onnx_model(model: Model, model_id: str, width: int, height: int) -> bytes:
    builder = GraphBuilder()
    source = Port(INPUT_NAME, np.uint8, (height, width, 3))
    image = Tensor(builder, builder.add_cast(INPUT_NAME, np.float32), (height, width, 3), np.dtype(np.uint8))
    outputs = _trace_model(model, image)
    can_pass = model.anomaly_detector is not None and all(
        condition for condition in outputs.conditions if not isinstance(condition, Tensor)
    )
    if not can_pass:
        log.warning("This model calls no part ok, so `passed` is always false.")
    values = {
        "passed": np.stack([*outputs.conditions, can_pass]).all(),
        "defect_score": outputs.defect_score,
        "anomaly_map": outputs.anomaly_map,
        "class_probabilities": outputs.class_probabilities,
    }
    ports = []
    for name, value in values.items():
        tensor = value if isinstance(value, Tensor) else Tensor.from_constant(builder, value)
        builder.rename_value(tensor.name, name)
        ports.append(Port(name, np.bool if tensor.dtype == bool else np.float32, tensor.shape))
    metadata = {
        "model": model_id,
        "classes": model.classes,
        "good": model.good,
        "accept_threshold": outputs.accept_threshold if model.anomaly_detector else None,
        "reject_threshold": outputs.reject_threshold if model.anomaly_detector else None,
        "margin": outputs.margin,
        "bit_depth": model.bit_depth,
    }
    return builder.build_model([source], ports, {key: json.dumps(value) for key, value in metadata.items()})


def _choose_size(model: Model, size: Sequence[int] | None) -> tuple[int, int]:
    """Return `size` if it is valid, or by default the commonest size of the good images."""
    if size is None:
        good = [example for example in model.support_set if example.label == model.good]
        counts = Counter(
            (item.statistics.width, item.statistics.height) for item in good or model.support_set
        )
        size = counts.most_common(1)[0][0]
        if len(counts) > 1:
            log.warning(
                "The taught images differ in size. The graph takes %d x %d; `size` sets another.", *size
            )
    if len(size) != 2 or not all(isinstance(side, int | np.integer) for side in size):
        raise BlemishError(f"`size` must be a width and a height in pixels, not {size}.")
    width, height = map(int, size)
    if min(width, height) < MIN_SIDE or width * height > MAX_PIXEL_COUNT:
        raise BlemishError(
            f"`size` must have sides of at least {MIN_SIDE} pixels and at most {MAX_PIXEL_COUNT:,} pixels "
            f"in all, not {width} x {height}."
        )
    gate = model.quality_gate
    for name, side in (("width", width), ("height", height)) if gate.has_good_class else ():
        if deviation := gate.describe_deviation(name, side):
            raise BlemishError(
                f"`size` {width} x {height} is much {deviation} than the good images, so no part would pass."
            )
    return width, height


def _trace_model(model: Model, image: Any) -> GraphOutputs:
    for stage in model.stages:
        if type(stage) not in STAGE_TRACERS:
            raise _create_refusal(type(stage).__name__, "the graph has no such stage")
    if model.extractor.local_extractor:
        raise _create_refusal("DN4 classifier", "its nearest-neighbor search runs only in OpenVINO")
    session = TracingSession(model.backbone)
    features = _trace_features(model, session, image)
    with _refuse_untraceable(type(model.classifier).__name__):
        context = model.create_context(session, features)
    comparator = model.reference_comparator
    outputs = GraphOutputs(
        class_probabilities=compute_softmax(context.image_logits, model.inverse_temperature),
        margin=WARPED_MARGIN if model.extractor.aligner else SCORE_MARGIN,
        has_decisive_comparison=comparator is not None and comparator.is_decisive,
    )
    for stage in model.stages:
        name = type(stage).__name__
        if stage is (detector := model.anomaly_detector):
            name = f"anomaly scorer {type(detector.frame_scorer.scorer).__name__}"
        with _refuse_untraceable(name):
            STAGE_TRACERS[type(stage)](stage, context, outputs)
    outputs.conditions.append(np.isfinite(sum(session.checksums) + outputs.class_probabilities.sum()))
    return outputs


def _trace_features(model: Model, session: TracingSession, image: Any) -> ImageFeatures:
    extractor = replace(model.extractor, aligner=None)
    comparator = model.reference_comparator
    aligner = model.extractor.aligner or (comparator.aligner if comparator else None)
    if aligner is None:
        return extractor.extract_features(session, image)
    transform = estimate_transform(aligner, image)
    if model.extractor.aligner is None:
        return replace(extractor.extract_features(session, image), alignment=Alignment(transform, False))
    features = extractor.extract_features(session, transform.warp_pixels(image))
    sharpness_x, sharpness_y = measure_moved_sharpness(extractor.preprocessor, image, transform)
    statistics = replace(features.statistics, sharpness_x=sharpness_x, sharpness_y=sharpness_y)
    return replace(features, statistics=statistics, alignment=Alignment(transform, True))


@contextmanager
def _refuse_untraceable(component: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, AttributeError) as error:
        raise _create_refusal(component, f"its code cannot be traced: {error}") from error


def _create_refusal(component: str, cause: str) -> ModelError:
    return ModelError(
        f"The model's {component} cannot be exported to ONNX ({cause}). Without it, the graph could pass a "
        "part that Blemish stops."
    )
