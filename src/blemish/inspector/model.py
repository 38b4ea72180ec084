"""A model: a feature extractor, an image classifier and a sequence of scoring stages."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from blemish.features.backbone import Backbone
from blemish.features.extractor import FeatureExtractor, ImageFeatures
from blemish.features.session import InferenceSession
from blemish.inspector.ambiguity import AmbiguityClassifier
from blemish.inspector.anomaly_detector import AnomalyDetector
from blemish.inspector.box_detector import BoxDetector
from blemish.inspector.fit_report import FitReport
from blemish.inspector.image_classifiers import ImageClassifier, LocalDescriptorClassifier, NetworkClassifier
from blemish.inspector.quality_gate import QualityGate
from blemish.inspector.reference_comparator import ReferenceComparator
from blemish.inspector.scores import ScoringContext, ScoringStage
from blemish.inspector.settings import Settings
from blemish.inspector.support_set import SupportExample

if TYPE_CHECKING:
    from blemish.teaching.method import Method


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelSpec:
    """What is fixed at first teaching. With a support set, it determines a model."""

    method: Method
    settings: Settings
    backbone: Backbone
    extractor: FeatureExtractor

    @property
    def bit_depth(self) -> int | None:
        return self.extractor.preprocessor.bit_depth


@dataclass(frozen=True, eq=False, kw_only=True)
class Model(ModelSpec):
    classes: list[str]
    good: str | None
    classifier: ImageClassifier
    inverse_temperature: float  # that calibrates the classifier's logits
    stages: list[ScoringStage]  # applied in order; the first is the quality gate
    support_set: list[SupportExample]
    report: FitReport

    def get_stage[T](self, stage_type: type[T]) -> T | None:
        return next((stage for stage in self.stages if isinstance(stage, stage_type)), None)

    def replace_stage(self, stage_type: type, stage: ScoringStage | None) -> Self:
        """Return a copy in which `stage` replaces the one of `stage_type`, or is appended. None removes."""
        stages = list(self.stages)
        index = next((i for i, old in enumerate(stages) if isinstance(old, stage_type)), len(stages))
        stages[index : index + 1] = [stage] if stage else []
        return replace(self, stages=stages)

    @property
    def quality_gate(self) -> QualityGate:
        gate = self.get_stage(QualityGate)
        assert gate is not None
        return gate

    @property
    def anomaly_detector(self) -> AnomalyDetector | None:
        return self.get_stage(AnomalyDetector)

    @property
    def box_detector(self) -> BoxDetector | None:
        return self.get_stage(BoxDetector)

    @property
    def reference_comparator(self) -> ReferenceComparator | None:
        return self.get_stage(ReferenceComparator)

    @property
    def ambiguity_classifier(self) -> AmbiguityClassifier | None:
        return self.get_stage(AmbiguityClassifier)

    @cached_property
    def all_classes(self) -> list[str]:
        """`classes`, and those that occur only as boxes on images of another class."""
        return sorted({*self.classes, *(self.box_detector.classes if self.box_detector else ())})

    def create_context(self, session: InferenceSession, features: ImageFeatures) -> ScoringContext:
        """Classify the whole image, and return the inputs of the stages."""
        return ScoringContext(
            features=features,
            session=session,
            extractor=self.extractor,
            settings=self.settings,
            classes=self.classes,
            good=self.good,
            image_logits=self.classifier.compute_logits(features, session),
            inverse_temperature=self.inverse_temperature,
        )

    def create_session(self, batch: bool, device: str) -> InferenceSession:
        """Compile and verify all networks, so that the first image has no extra latency."""
        session = InferenceSession(self.backbone, batch, self.extractor.tile_shape, device)
        if self.extractor.tiling and self.extractor.tiling.overview_shape:
            session.get_patch_model(self.extractor.tiling.overview_shape)
        for component in (self.extractor.local_extractor, self.box_detector):
            if component and component.network:
                session.get_trained_model(component.network)
        match self.classifier, self.support_set[0].local_descriptors:
            case NetworkClassifier(network=network), _:
                session.get_trained_model(network)
            case LocalDescriptorClassifier(support_bank=bank), descriptors if descriptors is not None:
                bank.compile_search(descriptors.shape[1])
        return session
