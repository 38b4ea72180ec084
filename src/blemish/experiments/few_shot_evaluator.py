"""Scores the methods of the few-shot paper on episodes."""

import os
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
from sklearn.base import ClassifierMixin, clone

from blemish.estimators.image_to_class import SupportBank
from blemish.evaluation.resampling import Resampler
from blemish.features.augmentation import apply_seeded_dihedral
from blemish.features.backbone import Backbone
from blemish.features.extractor import LocalDescriptorExtractor
from blemish.features.patches import quantize_int8
from blemish.io.transforms import to_grayscale
from blemish.model_selection.splits import Split
from blemish.progress import track_progress
from blemish.runtime.parallel import map_in_order
from blemish.teaching.checkpoints import open_temporary_run
from blemish.teaching.source_backbones import export_patch_model
from blemish.teaching.training_images import open_square_images
from blemish.training.baselines import train_timm_classifier
from blemish.training.classification import run_in_batches
from blemish.training.episodes import adapt_last_layers, load_patch_network

BASELINE_SIDE = 64  # in pixels


class FewShotEvaluator:
    """Each `score_` method takes (support indices, query indices) episodes and returns their accuracies."""

    def __init__(self, resampler: Resampler) -> None:
        self.resampler = resampler
        self.labels = resampler.labels
        self.seed = resampler.inputs.settings.seed
        self._get_images = cache(self._load_images)
        self._get_descriptors = cache(self._extract_descriptors)

    def score_classical(self, classifier: ClassifierMixin, episodes: Sequence[Split]) -> np.ndarray:
        """Fit a scikit-learn classifier on the grey pixels of the supports."""
        pixels = np.array(
            [to_grayscale(image).ravel() for image in self._get_images(BASELINE_SIDE)], np.float32
        )

        def predict(supports: np.ndarray, queries: np.ndarray) -> np.ndarray:
            return clone(classifier).fit(pixels[supports], self.labels[supports]).predict(pixels[queries])

        return self._score_episodes(episodes, predict)

    def score_cnn(
        self, timm_name: str, from_scratch: bool, step_count: int, episodes: Sequence[Split]
    ) -> np.ndarray:
        """Train all layers of a timm network on the supports."""
        images = self._get_images(BASELINE_SIDE)

        def predict(supports: np.ndarray, queries: np.ndarray) -> np.ndarray:
            with open_temporary_run(self.seed) as training_run:
                network = train_timm_classifier(
                    timm_name,
                    from_scratch,
                    list(images[supports]),
                    self.labels[supports],
                    step_count,
                    training_run,
                )
            return run_in_batches(network, list(images[queries])).argmax(1)

        return self._score_episodes(episodes, predict)

    def score_dn4(self, backbone: Backbone, episodes: Sequence[Split], expand: bool = False) -> np.ndarray:
        """With `expand`, each support also contributes a rotated or flipped copy."""
        descriptors = self._get_descriptors(backbone)
        view_count = 2 if expand else 1

        def predict(supports: np.ndarray, queries: np.ndarray) -> np.ndarray:
            return self._predict_dn4(
                descriptors[supports, :view_count], self.labels[supports], descriptors[queries, 0]
            )

        return self._score_episodes(episodes, predict)

    def score_adapted(self, backbone: Backbone, layer_count: int, episodes: Sequence[Split]) -> np.ndarray:
        """Fine-tune on the supports first. Returns (2, episodes): without and with expanded supports."""
        images = self._get_images(backbone.image_size)

        def predict(supports: np.ndarray, queries: np.ndarray) -> np.ndarray:
            network = load_patch_network(backbone)
            labels = self.labels[supports]
            with open_temporary_run(self.seed) as training_run:
                adapt_last_layers(network, list(images[supports]), labels, layer_count, training_run)
            views = [view for image in images[supports] for view in (image, apply_seeded_dihedral(image))]
            descriptors = quantize_int8(run_in_batches(network, [*views, *images[queries]]))
            support_descriptors = descriptors[: len(views)].reshape(len(supports), 2, *descriptors.shape[1:])
            query_descriptors = descriptors[len(views) :]
            return np.array(
                [
                    self._predict_dn4(support_descriptors[:, :count], labels, query_descriptors)
                    for count in (1, 2)
                ]
            )

        return self._score_episodes(episodes, predict).T

    def compute_mean_descriptors(self, backbone: Backbone) -> np.ndarray:
        """Return the (N, P) mean local descriptor of each image."""
        return self._get_descriptors(backbone)[:, 0].mean(1)

    def _predict_dn4(
        self, supports: np.ndarray, support_labels: np.ndarray, queries: np.ndarray
    ) -> np.ndarray:
        """Classify (Q, L, P) query descriptors against (S, views, L, P) support descriptors."""
        bank = SupportBank.fit(
            [list(np.concatenate(supports[support_labels == label])) for label in np.unique(self.labels)]
        )
        return np.argmax(list(map_in_order(bank.compute_similarities, queries, os.cpu_count() or 1)), 1)

    def _score_episodes(
        self, episodes: Sequence[Split], predict: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        tracked = track_progress(episodes, "Episodes", len(episodes))
        return np.array(
            [(predict(supports, queries) == self.labels[queries]).mean(-1) for supports, queries in tracked]
        )

    def _load_images(self, side: int) -> np.ndarray:
        with open_square_images(
            self.resampler.inputs.extractor.preprocessor, self.resampler.samples, side
        ) as images:
            return np.array(images)

    def _extract_descriptors(self, backbone: Backbone) -> np.ndarray:
        """Return (N, 2, L, P) local descriptors: those of each image, and of its expansion."""
        engine = self.resampler.inputs.session
        extractor = LocalDescriptorExtractor(True, export_patch_model(backbone))
        extract = partial(extractor.extract_descriptors, engine, is_support=True)
        return np.array(
            list(map_in_order(extract, self._get_images(backbone.image_size), engine.stream_count))
        )
