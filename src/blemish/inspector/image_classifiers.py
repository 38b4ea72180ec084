"""Classifiers of a whole image."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from blemish.estimators.calibration import center_network_logits
from blemish.estimators.image_to_class import SupportBank
from blemish.estimators.kernel_ridge import KernelRidgeClassifier
from blemish.features.extractor import ImageFeatures
from blemish.features.preprocessing import resize_to_square
from blemish.features.session import InferenceSession
from blemish.runtime.compiled_model import ExportedModel
from blemish.serialization.schema import declare_schema


class ImageClassifier(Protocol):
    def compute_logits(self, features: ImageFeatures, session: InferenceSession) -> np.ndarray:
        """Return (C,) uncalibrated decision values, about 1 higher for the true class than for others."""


@declare_schema("descriptor_classifier", "estimator")
@dataclass(frozen=True, eq=False)
class DescriptorClassifier:
    """Kernel ridge on the backbone's image descriptor."""

    estimator: KernelRidgeClassifier

    def compute_logits(self, features: ImageFeatures, session: InferenceSession) -> np.ndarray:
        return self.estimator.decision_function(features.descriptors[:1].astype(np.float32))[0]


@declare_schema("local_descriptor_classifier", "support_bank")
@dataclass(frozen=True, eq=False)
class LocalDescriptorClassifier:
    """The image-to-class measure of DN4."""

    support_bank: SupportBank

    def compute_logits(self, features: ImageFeatures, session: InferenceSession) -> np.ndarray:
        assert features.local_descriptors is not None
        return self.support_bank.decision_function(features.local_descriptors[0])


@declare_schema("network_classifier", "network")
@dataclass(frozen=True, eq=False)
class NetworkClassifier:
    """A network that was trained on the model's classes."""

    network: ExportedModel

    def compute_logits(self, features: ImageFeatures, session: InferenceSession) -> np.ndarray:
        image = resize_to_square(features.load_pixels(), self.network.input_size[0])
        (logits,) = session.get_trained_model(self.network).run([image])
        return center_network_logits(logits)
