"""Trains a network on whole images, and calibrates it on parts that its training held out."""

from collections.abc import Callable

import numpy as np

from blemish.estimators.calibration import center_network_logits
from blemish.inspector.image_classifiers import NetworkClassifier
from blemish.inspector.model import Model
from blemish.teaching.checkpoints import open_training_run
from blemish.teaching.classification import ClassifierFit
from blemish.teaching.context import FitContext
from blemish.teaching.fitting import fit_model
from blemish.teaching.folds import encode_labels, select_validation_set
from blemish.teaching.method import TrainingMethod
from blemish.teaching.training_images import open_square_images
from blemish.training.structures import ClassificationDataset, TrainingResult, TrainingRun

MAX_VALIDATION_IMAGES = 300


def fit_classifier_model(
    context: FitContext,
    config: TrainingMethod,
    side: int,
    train_network: Callable[[ClassificationDataset, TrainingRun], TrainingResult],
) -> Model:
    """Return a model whose image classifier is a network trained on images of `side` pixels."""
    inputs = context.inputs
    _, labels = encode_labels(context.examples)
    digests = [example.digest for example in context.examples]
    is_defect = np.array([example.label != inputs.good for example in context.examples])
    is_validation = select_validation_set(
        labels, context.groups, is_defect, np.ones_like(labels), MAX_VALIDATION_IMAGES, inputs.settings.seed
    )
    with (
        open_training_run(context, config) as run,
        open_square_images(inputs.extractor.preprocessor, context.samples, side) as images,
    ):
        trained = train_network(
            ClassificationDataset(images=images, labels=labels, held_out=is_validation), run
        )
        inputs.session.get_trained_model(trained.network)  # verifies the export
        classifier = NetworkClassifier(trained.network)
        validation_digests = np.compress(is_validation, digests).tolist()
        logits = dict(
            zip(validation_digests, map(center_network_logits, trained.validation_predictions), strict=True)
        )
        return fit_model(
            inputs,
            context.examples,
            context.groups,
            fit_classifier=lambda data: ClassifierFit.from_partial_logits(classifier, data, logits),
            curves=trained.curves,
        )


def get_median_side(context: FitContext) -> float:
    """Return the median of the longer side of the images."""
    return float(
        np.median([max(example.statistics.width, example.statistics.height) for example in context.examples])
    )
