"""DN4: image-to-class matching of local descriptors, with optional episodic training and adaptation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from blemish.errors import BlemishError
from blemish.features.registry import BACKBONES, EPISODIC_BACKBONES
from blemish.serialization.schema import declare_schema
from blemish.teaching.method import BackboneRequest, MethodSetup, TrainingMethod, declare_option

if TYPE_CHECKING:
    import numpy as np

    from blemish.estimators.image_to_class import SupportBank
    from blemish.features.backbone import Backbone
    from blemish.inspector.model import Model
    from blemish.inspector.support_set import SupportExample
    from blemish.structures.training_curve import TrainingCurve
    from blemish.teaching.classification import ClassifierFit
    from blemish.teaching.context import FitContext
    from blemish.teaching.folds import FoldAssignment


MAX_ADAPTED_LAYERS = 4
ADAPTATION_IMAGES_PER_CLASS = 16


@declare_schema("dn4_method", "epochs minutes backbone source adapt expand")
@dataclass(frozen=True, kw_only=True)
class Dn4Method(TrainingMethod):
    name = "dn4"

    backbone: str = ""
    source: Any = declare_option(None, "dn4: train a backbone in episodes on these classes.", "DATA", Path)
    adapt: int = declare_option(0, "dn4: adapt the last convolutions to the images.", "1..4", int)
    expand: bool = declare_option(False, "dn4: also keep each image rotated or flipped.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.adapt not in range(MAX_ADAPTED_LAYERS + 1):
            raise BlemishError(f"`adapt` takes 1 to {MAX_ADAPTED_LAYERS} convolutions, not {self.adapt!r}.")

    @property
    def trains_network(self) -> bool:
        return self.adapt > 0

    def load_networks(self, request: BackboneRequest) -> MethodSetup:
        from blemish.features.extractor import LocalDescriptorExtractor
        from blemish.teaching.backbones import load_backbone
        from blemish.teaching.source_backbones import (
            EpisodicConfig,
            export_patch_model,
            train_source_backbone,
        )

        curves: list[TrainingCurve] = []
        requested = str(request.backbone).lower()
        if self.source is not None:
            config = EpisodicConfig(epochs=self.epochs, minutes=self.minutes, seed=request.seed)
            config = replace(config, network=requested) if request.backbone else config
            backbone, curves = train_source_backbone(request.read_samples(self.source), self.source, config)
        elif self.epochs or (self.minutes and not self.adapt):
            raise BlemishError("With dn4, `epochs` and `minutes` are for a `source`: give one, or drop them.")
        elif requested in EPISODIC_BACKBONES.keys() - BACKBONES.keys():
            raise BlemishError(
                f"{requested} has no pretrained weights: train it on other classes with `source`."
            )
        else:
            backbone = load_backbone(request.backbone or request.preset or "accurate")
        method = replace(self, backbone=backbone.name, source=None)
        if backbone.torch_state:
            extractor = LocalDescriptorExtractor(self.expand, export_patch_model(backbone))
            return MethodSetup(method, request.load_preset_backbone(), extractor, backbone, curves)
        request.get_choice()  # refuses a preset together with a backbone
        return MethodSetup(method, backbone, LocalDescriptorExtractor(self.expand))

    def fit_classifier(self, data: FoldAssignment, backbone: Backbone) -> ClassifierFit:
        return _make_classifier_fit(data, _predict_out_of_fold_logits(data))

    def fit(self, context: FitContext) -> Model:
        import numpy as np

        from blemish.estimators.kernel_ridge import select_balanced
        from blemish.features.extractor import LocalDescriptorExtractor
        from blemish.teaching.backbones import require_torch
        from blemish.teaching.checkpoints import open_training_run
        from blemish.teaching.fitting import fit_model
        from blemish.teaching.folds import FoldAssignment, encode_labels
        from blemish.teaching.training_images import open_square_images

        inputs = context.inputs
        if not self.adapt:
            return fit_model(inputs, context.examples, context.groups, curves=inputs.curves)
        with require_torch("Adapting a backbone", "leave `adapt` out"):
            from blemish.training.episodes import adapt_last_layers, load_patch_network
            from blemish.training.export import export_network

        # Adaptation sees every image, so calibration uses the out-of-fold logits from before it.
        logits = _predict_out_of_fold_logits(
            FoldAssignment.from_examples(context.examples, context.groups, inputs.settings)
        )
        backbone = inputs.source_backbone or inputs.backbone
        examples = list(context.examples)
        indices = [index for index, example in enumerate(examples) if example.local_descriptors is not None]
        classes, labels = encode_labels([examples[index] for index in indices])
        samples = [context.samples[index] for index in indices]
        with (
            open_training_run(context, self) as run,
            open_square_images(inputs.extractor.preprocessor, samples, backbone.image_size) as images,
        ):
            rows = select_balanced(labels, ADAPTATION_IMAGES_PER_CLASS * len(classes))
            network = load_patch_network(backbone)
            curve = adapt_last_layers(network, [images[row] for row in rows], labels[rows], self.adapt, run)
            extractor = LocalDescriptorExtractor(
                self.expand, export_network(network, [backbone.image_size] * 2)
            )
            for index, image in zip(indices, images, strict=True):
                descriptors = extractor.extract_descriptors(inputs.session, np.array(image), is_support=True)
                examples[index] = replace(examples[index], local_descriptors=descriptors)
            return fit_model(
                replace(inputs, extractor=replace(inputs.extractor, local_extractor=extractor)),
                examples,
                context.groups,
                fit_classifier=lambda data: _make_classifier_fit(data, logits),
                curves=[*inputs.curves, curve],
            )

    def describe_options(self) -> list[str]:
        return [
            *([f"last {self.adapt} adapted"] if self.adapt else []),
            *(["expanded"] if self.expand else []),
        ]


def _make_classifier_fit(data: FoldAssignment, logits_by_digest: dict[str, np.ndarray]) -> ClassifierFit:
    from blemish.inspector.image_classifiers import LocalDescriptorClassifier
    from blemish.teaching.classification import ClassifierFit

    classifier = LocalDescriptorClassifier(_fit_support_bank(data.examples, data.classes))
    return ClassifierFit.from_partial_logits(classifier, data, logits_by_digest)


def _fit_support_bank(examples: Sequence[SupportExample], classes: Sequence[str]) -> SupportBank:
    from blemish.estimators.image_to_class import SupportBank

    descriptors_by_class: dict[str, list[np.ndarray]] = {name: [] for name in classes}
    for example in examples:
        if example.local_descriptors is not None:
            descriptors_by_class[example.label].extend(example.local_descriptors)
    return SupportBank.fit(list(descriptors_by_class.values()))


def _predict_out_of_fold_logits(data: FoldAssignment) -> dict[str, np.ndarray]:
    """Return (C,) logits by digest, for the examples that have local descriptors."""
    import numpy as np

    from blemish.model_selection.cross_validation import predict_out_of_fold

    has_descriptors = np.array([example.local_descriptors is not None for example in data.examples])
    examples = data.select_examples(has_descriptors)
    labels = data.labels[has_descriptors]

    def fit_fold(indices: np.ndarray) -> tuple[SupportBank, np.ndarray] | None:
        present = np.unique(labels[indices])
        if len(present) < 2:
            return None
        return _fit_support_bank([examples[i] for i in indices], [data.classes[i] for i in present]), present

    def predict_example(bank: SupportBank, present: np.ndarray, example: SupportExample) -> np.ndarray:
        assert example.local_descriptors is not None
        present_logits = bank.decision_function(example.local_descriptors[0])
        logits = np.full(len(data.classes), present_logits.min())
        logits[present] = present_logits
        return logits

    predictions = predict_out_of_fold(
        fit_fold,
        lambda fitted, indices: [predict_example(*fitted, examples[i]) if fitted else None for i in indices],
        data.folds[has_descriptors],
    )
    pairs = zip(examples, predictions, strict=True)
    return {example.digest: logits for example, logits in pairs if logits is not None}
