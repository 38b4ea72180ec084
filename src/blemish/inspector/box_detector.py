"""The stage that was trained on boxes or masks: a dense detector, or a tile CNN."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from blemish.estimators.calibration import apply_platt_scaling
from blemish.features.preprocessing import Preprocessor
from blemish.features.session import InferenceSession
from blemish.features.tile_inputs import generate_tile_inputs
from blemish.features.tiling import Tiling
from blemish.inspector.scores import BoxScores, Scores, ScoringContext
from blemish.inspector.tolerances import Conformance
from blemish.model_selection.box_scoring import MATCH_IOU
from blemish.postprocessing.box_decoding import DenseBoxDecoder
from blemish.postprocessing.outlines import OutlineExtractor
from blemish.runtime.compiled_model import ExportedModel
from blemish.serialization.schema import declare_schema
from blemish.structures.box_ops import SCORE_COLUMN, compute_iou
from blemish.structures.result import Finding

# With calibrated confidences, F1 peaks at a threshold of half that F1, which is typically 0.7.
LISTING_THRESHOLD = 0.35
MAX_OUTLINED_BOXES = 100  # per frame


class BoxDecoder(Protocol):
    def decode_frame(
        self, tiling: Tiling, frame_shape: Sequence[int], tta: bool, outputs: Iterator[np.ndarray]
    ) -> np.ndarray:
        """Return (N, 6) boxes by descending score, from the network's output for each input tile."""


@declare_schema("box_validation", "box_count validation_image_count map50")
@dataclass(frozen=True)
class BoxValidation:
    box_count: int  # in all taught images
    validation_image_count: int
    map50: float | None


@declare_schema(
    "box_detector",
    "network decoder tiling tta classes platt_parameters review_threshold reject_threshold "
    "listing_threshold max_boxes validation outline_extractor",
)
@dataclass(frozen=True, eq=False, kw_only=True)
class BoxDetector:
    network: ExportedModel
    decoder: BoxDecoder
    tiling: Tiling
    tta: bool
    classes: list[str]
    platt_parameters: list[float]
    review_threshold: float  # a part with a box of this confidence does not pass
    reject_threshold: float
    listing_threshold: float = LISTING_THRESHOLD
    max_boxes: int = 1000  # per frame
    validation: BoxValidation
    outline_extractor: OutlineExtractor | None = None  # without one, tolerances apply to the boxes

    @property
    def regresses_boxes(self) -> bool:
        """False for a tile CNN, whose boxes are whole tiles."""
        return isinstance(self.decoder, DenseBoxDecoder)

    def detect_boxes(
        self, session: InferenceSession, pixels: np.ndarray, preprocessor: Preprocessor
    ) -> list[Finding]:
        """Return all boxes in the ROI by descending confidence, including those under every threshold.

        Only those that can be reported are outlined.
        """
        model = session.get_trained_model(self.network, len(self.tiling.get_tiles(pixels.shape)))
        outputs = model.run(generate_tile_inputs(self.tiling, pixels, self.tta))
        boxes = self.decoder.decode_frame(self.tiling, pixels.shape, self.tta, outputs)[: self.max_boxes]
        confidences = apply_platt_scaling(boxes[:, SCORE_COLUMN].astype(float), *self.platt_parameters)
        starts = np.minimum(boxes[:, :2].round(), np.array(pixels.shape[1::-1]) - 1)
        stops = np.maximum(boxes[:, 2:4].round(), starts + 1)
        rows = np.hstack([starts, stops, boxes[:, 5:]]).astype(int).tolist()
        findings = [
            Finding(self.classes[label], confidence, (x0, y0, x1, y1))
            for (x0, y0, x1, y1, label), confidence in zip(rows, confidences.round(4).tolist(), strict=True)
            if preprocessor.intersects_roi((x0, y0, x1, y1), pixels.shape)
        ]
        min_confidence = min(self.review_threshold, self.listing_threshold)
        for index, finding in enumerate(findings[:MAX_OUTLINED_BOXES]):
            if self.outline_extractor and finding.confidence >= min_confidence:
                outline = self.outline_extractor.outline_box(pixels, finding.box)
                outlined = outline.create_finding(finding.label, finding.confidence)
                findings[index] = replace(outlined, box=finding.box)
        return findings

    def update_scores(self, context: ScoringContext, scores: Scores) -> Scores:
        boxes = self.detect_boxes(
            context.session, context.features.load_pixels(), context.extractor.preprocessor
        )
        boxes = [box.with_pixel_size(context.settings.pixel_size) for box in boxes]
        suspected: list[Finding] = []
        accepted: list[Finding] = []
        for box in boxes:
            if box.confidence >= self.review_threshold:
                exceeds = context.settings.check_tolerance(box) == Conformance.EXCEEDS
                (suspected if exceeds else accepted).append(box)
        class_scores = None
        defect_score = scores.defect_score
        if suspected:
            class_scores = _compute_class_scores(suspected[0], boxes, list(scores.class_scores), context.good)
            if scores.anomaly and not scores.invalid_frame_reason:
                # Scaled so that the two reject thresholds coincide.
                box_score = scores.anomaly.thresholds.reject * suspected[0].confidence / self.reject_threshold
                defect_score = max(defect_score or 0, round(box_score, 4))
        box_scores = BoxScores(
            listed=[box for box in boxes if box.confidence >= self.listing_threshold],
            suspected=suspected,
            confirmed=[box for box in suspected if box.confidence >= self.reject_threshold],
            accepted=accepted,
            class_scores=class_scores,
        )
        return replace(scores, boxes=box_scores, defect_score=defect_score, candidates=boxes)


def _compute_class_scores(
    top: Finding, boxes: list[Finding], classes: list[str], good: str | None
) -> dict[str, float]:
    """Score each class by its best box that overlaps `top`. The good class gets the remainder."""
    scores = dict.fromkeys(classes, 0.0)
    overlaps = compute_iou(np.array([top.box]), np.array([box.box for box in boxes]))[0]
    for box, overlap in zip(boxes, overlaps, strict=True):
        if overlap >= MATCH_IOU and box.label:
            scores[box.label] = max(scores[box.label], box.confidence)
    if good:
        scores[good] = min(max(1 - sum(scores.values()), 0), 0.99 * top.confidence)
    return {name: round(score / sum(scores.values()), 4) for name, score in scores.items()}
