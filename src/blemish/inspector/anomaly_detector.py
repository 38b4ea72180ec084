"""Scores a patch grid against the good images, and turns anomalous regions into findings."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import cv2
import numpy as np

from blemish.estimators.calibration import compute_softmax
from blemish.estimators.exemplars import ExemplarBank
from blemish.features.patches import PatchSet
from blemish.inspector.frame_scorer import FrameScorer, PatchScores, ScoreFusion
from blemish.inspector.region_classifier import RegionClasses, RegionClassifier, embed_regions
from blemish.inspector.scores import AnomalyScores, Scores, ScoringContext
from blemish.inspector.tolerances import Conformance
from blemish.model_selection.thresholds import Thresholds, compute_defect_margin
from blemish.postprocessing.inpainting import inpaint_polygons
from blemish.postprocessing.localization import DefectLocalizer, Location, locate_cells
from blemish.postprocessing.outlines import OutlineExtractor
from blemish.postprocessing.regions import Region, RegionExtractor
from blemish.serialization.schema import declare_schema
from blemish.structures.rasterization import fill_polygons
from blemish.structures.result import Finding

EXEMPLARS_PER_DEFECT = 4
MIN_INPAINTED_FRACTION = 0.25  # of a cell, from which its score reflects the inpainting and is ignored


class _FrameAnalysis(NamedTuple):
    """`regions` correspond to the rows of `classes`, and `locations` to `findings`."""

    anomaly_score: float
    defect_score: float
    anomaly_map: np.ndarray
    regions: list[Region]
    classes: RegionClasses
    locations: Sequence[Location]
    findings: list[Finding]

    def get_regions(self, finding_index: int) -> list[Region]:
        return [self.regions[index] for index in self.locations[finding_index].region_indices]


@declare_schema(
    "anomaly_detector",
    "frame_scorer fusion thresholds region_classifier hard_examples region_extractor localizer",
)
@dataclass(frozen=True, eq=False)
class AnomalyDetector:
    """The stage that a model has if it was taught good parts."""

    frame_scorer: FrameScorer
    fusion: ScoreFusion
    thresholds: Thresholds
    region_classifier: RegionClassifier | None  # None gives each region the class of the whole image
    hard_examples: ExemplarBank | None = None  # patches of the taught defects whose scores pass
    region_extractor: RegionExtractor = field(default_factory=RegionExtractor)
    localizer: DefectLocalizer = field(default_factory=OutlineExtractor)

    def update_scores(self, context: ScoringContext, scores: Scores) -> Scores:
        patches = get_patches(context)
        patch_scores = self.frame_scorer.score_frame(patches)
        if not np.isfinite(patch_scores.local).all():
            return replace(scores, is_finite=False)
        matches_hard_example = bool(self.compute_hard_example_distance(patches) < 1)
        frame = self._analyze_frame(context, patch_scores, matches_hard_example)
        anomalous = [
            index
            for index in range(len(frame.findings))
            if any(region.score >= 1 for region in frame.get_regions(index))
        ]
        accepted = [index for index in anomalous if self._is_accepted(context, frame, index)]

        remainder = frame
        locations = [frame.locations[index] for index in accepted]
        if inpainted := self._analyze_inpainted(context, [frame.findings[index] for index in accepted]):
            remainder = inpainted
            locations = [location.confirm_extent() for location in locations]
        elif accepted:
            regions = [region for index in accepted for region in frame.get_regions(index)]
            masks = [region.get_dilated_mask(frame.anomaly_map.shape) for region in regions]
            remainder = self._analyze_frame(
                context, patch_scores, matches_hard_example, np.logical_or.reduce(masks)
            )

        probabilities = remainder.classes.probabilities[0]
        good_index = context.classes.index(context.good or "")
        anomaly = AnomalyScores(
            thresholds=self.thresholds,
            anomaly_score=remainder.anomaly_score,
            defect_score=remainder.defect_score,
            findings=remainder.findings,
            is_good_class_top=bool(probabilities.argmax() == good_index),
            good_probability=round(float(probabilities[good_index]), 4) if len(context.classes) > 1 else None,
            matches_hard_example=matches_hard_example,
            accepted_findings=[
                self._create_finding(context, location, frame.regions, frame.classes)
                for location in locations
            ],
            anomalous_findings=[frame.findings[index] for index in anomalous],
        )
        top_probabilities = frame.classes.probabilities[0]
        outputs = [
            *top_probabilities,
            frame.defect_score,
            *(finding.confidence for finding in frame.findings),
        ]
        return replace(
            scores,
            class_scores=scores.class_scores
            | dict(zip(context.classes, top_probabilities.round(4).tolist(), strict=True)),
            is_finite=scores.is_finite and bool(np.isfinite(outputs).all()),
            anomaly=anomaly,
            defect_score=round(frame.defect_score, 4),
            anomaly_map=frame.anomaly_map,
            candidates=frame.findings[:1],
        )

    def compute_hard_example_distance(self, frame: PatchSet) -> float:
        """Return the distance to the nearest hard example, in its radii."""
        if self.hard_examples is None:
            return np.inf
        distances = self.hard_examples.compute_exemplar_distances(frame.patches)
        return distances.reshape(-1, EXEMPLARS_PER_DEFECT).mean(1).min()

    def fuse_scores(
        self, patch_scores: PatchScores, is_masked: np.ndarray | None = None
    ) -> tuple[float, float, np.ndarray]:
        """Return the anomaly score, defect score and anomaly map, in units of the anomaly threshold."""
        maps = self.frame_scorer.compute_maps(patch_scores, is_masked)
        statistics = self.frame_scorer.list_statistics(maps)
        unit = self.thresholds.anomaly
        anomaly_score, defect_score = (
            (score / unit).item() for score in self.fusion.combine_statistics(statistics)
        )
        return anomaly_score, defect_score, self.fusion.fuse_maps(maps, statistics, unit) / np.float32(unit)

    def _is_accepted(self, context: ScoringContext, frame: _FrameAnalysis, index: int) -> bool:
        """Return whether a tolerance decides on the finding, instead of its scores.

        Nothing is accepted in a frame that may have more regions than were extracted.
        """
        finding = frame.findings[index]
        rows = list(frame.locations[index].region_indices)
        if (
            finding.label is None
            or len(frame.regions) >= self.region_extractor.max_region_count
            or context.settings.check_tolerance(finding) == Conformance.EXCEEDS
        ):
            return False
        # Every region that the finding joins must be of its class.
        classes = frame.classes
        confidences = classes.probabilities[rows, context.classes.index(finding.label)].astype(float).round(4)
        is_confident = confidences >= context.settings.review_below
        return bool(np.all(classes.is_known[rows] & classes.is_typical[rows] & is_confident))

    def _analyze_inpainted(self, context: ScoringContext, accepted: list[Finding]) -> _FrameAnalysis | None:
        """Score the frame again with the `accepted` findings inpainted; None unless its scores then pass.

        A defect raises the scores of patches far around it. If they pass without it, it was their only cause.
        """
        polygons = [finding.polygon for finding in accepted if finding.polygon]
        if not polygons:
            return None
        pixels = inpaint_polygons(context.features.load_pixels(), polygons)
        extractor = replace(context.extractor, aligner=None, local_extractor=None)  # `pixels` are aligned
        context = replace(context, features=extractor.extract_features(context.session, pixels))
        patches = get_patches(context)
        assert context.features.patch_grid is not None
        rows, columns = context.features.patch_grid.shape[:2]
        mask = fill_polygons(polygons, pixels.shape[1], pixels.shape[0]).astype(np.float32)
        is_inpainted = (
            cv2.resize(mask, (columns, rows), interpolation=cv2.INTER_AREA) > MIN_INPAINTED_FRACTION
        )
        frame = self._analyze_frame(context, self.frame_scorer.score_frame(patches), False, is_inpainted)
        return frame if frame.anomaly_score <= 1 and frame.defect_score <= self.thresholds.accept else None

    def _analyze_frame(
        self,
        context: ScoringContext,
        patch_scores: PatchScores,
        matches_hard_example: bool,
        is_masked: np.ndarray | None = None,
    ) -> _FrameAnalysis:
        """Score and classify the frame without the cells in `is_masked`."""
        grid = context.features.patch_grid
        assert grid is not None
        extractor = self.region_extractor
        anomaly_score, defect_score, anomaly_map = self.fuse_scores(patch_scores, is_masked)
        use_image_logits = is_masked is None  # the whole image still shows the masked defects
        attention = anomaly_map
        if self.region_classifier:
            regions, attention = self.region_classifier.extract_regions(
                extractor, grid, anomaly_map, anomaly_score
            )
            embeddings = embed_regions(extractor, grid, attention, regions)
            classes = self.region_classifier.classify_regions(embeddings, context, use_image_logits)
        else:
            regions = extractor.extract_regions(anomaly_map, 1)
            logits = np.tile(context.image_logits, (len(regions), 1))
            probabilities = compute_softmax(logits * context.inverse_temperature)
            classes = RegionClasses(
                logits, probabilities, np.ones(len(regions), bool), np.zeros(len(regions), bool)
            )

        good_index = context.classes.index(context.good or "")
        margin = compute_defect_margin(classes.logits[0], good_index)
        defect_score = float(defect_score + self.thresholds.classifier_weight * margin)

        has_anomalous_region = any(region.score >= 1 for region in regions)
        if (
            has_anomalous_region
            or anomaly_score > 1
            or defect_score > (self.thresholds.accept or 1)
            or (self.thresholds.checks_class and classes.probabilities[0].argmax() != good_index)
            or matches_hard_example
        ):
            prior = anomaly_map if has_anomalous_region else attention
            locations = self.localizer.locate_defects(context.features.load_pixels(), prior, regions)
        else:  # a frame that passes reports no region, so its pixels are not examined
            size = context.features.statistics.width, context.features.statistics.height
            locations = locate_cells(regions, anomaly_map.shape, *size)
        findings = [self._create_finding(context, location, regions, classes) for location in locations]
        return _FrameAnalysis(anomaly_score, defect_score, anomaly_map, regions, classes, locations, findings)

    def _create_finding(
        self, context: ScoringContext, location: Location, regions: list[Region], classes: RegionClasses
    ) -> Finding:
        """The region with the highest peak determines the label."""
        index = location.region_indices[0]
        probabilities = classes.probabilities[index]
        label = context.classes[probabilities.argmax()]
        if classes.is_known[index] and label != context.good:
            finding = location.create_finding(label, round(float(probabilities.max()), 4))
        else:
            percentile = self.thresholds.estimate_percentile(regions[index].score)
            finding = location.create_finding(None, round(percentile, 4))
        return finding.with_pixel_size(context.settings.pixel_size)


def get_patches(context: ScoringContext) -> PatchSet:
    features = context.features
    assert features.patch_grid is not None
    return PatchSet.from_grid(features.patch_grid, context.extractor.preprocessor.roi, features.overview_grid)
