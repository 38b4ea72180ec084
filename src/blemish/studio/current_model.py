"""The model that is taught from a project's current labels.

This is the only module of the studio that reads a model's internals.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, Self

import numpy as np

from blemish.api.inspector import Inspector
from blemish.api.sources import TEST_SPLITS
from blemish.api.teach import save_version, teach_model
from blemish.curation.confusion import Confusion
from blemish.curation.neighbors import NeighborIndex
from blemish.curation.virtual_classes import propose_by_neighbors, refit_with_virtual_labels
from blemish.errors import BlemishError, DataError
from blemish.evaluation.holdout import evaluate_model
from blemish.evaluation.metrics import Evaluation
from blemish.io.images import ImageSource, read_pages
from blemish.model_selection.intervals import VerdictRates
from blemish.model_selection.splits import assign_folds
from blemish.project.store import Store
from blemish.project.versions import Version
from blemish.structures.result import Result, Verdict
from blemish.structures.sample import Sample
from blemish.teaching.folds import encode_labels
from blemish.teaching.verdict_rates import estimate_out_of_fold_rates

NEIGHBOR_COUNT = 6
LIMITING_EXAMPLE_COUNT = 4  # for each threshold
TEST_FOLD_COUNT = 4  # one fold is held out


@dataclass(frozen=True, eq=False)
class CurrentModel:
    """`samples`, `image_ids` and every array have one entry for each support example, in the same order.

    Attributes
    ----------
    revision
        The project's teaching revision that it was taught from.
    test_count
        The number of labelled images that are held out.
    evaluation
        What `evaluate` gives on those; None if there are none, or if all show taught parts.
    """

    inspector: Inspector
    samples: Sequence[Sample]
    image_ids: list[int]
    revision: int
    test_count: int
    evaluation: Evaluation | None

    @classmethod
    def from_project(cls, store: Store, revision: int, previous: CurrentModel | None, **options: Any) -> Self:
        """Teach from the example cache, and what still applies of `previous`. `options` override settings."""
        model, context = teach_model(
            store, previous=previous.inspector.model if previous else None, method="features", **options
        )
        inspector = Inspector(model, session=context.inputs.session)
        samples = store.list_samples()
        splits = ([sample for sample in samples if sample.split == split] for split in TEST_SPLITS)
        test_samples = next(filter(None, splits), [])
        evaluation = None
        if test_samples and model.good is not None:
            with suppress(DataError):  # no test image remains
                evaluation = evaluate_model(model, inspector.id, context.inputs.session, test_samples)
        inspector.get_session(batch=False)  # compiles the network now, instead of during the first request
        image_ids = store.get_image_ids(context.samples)
        return cls(inspector, context.samples, image_ids, revision, len(test_samples), evaluation)

    @property
    def classes(self) -> Sequence[str]:
        """Sorted by name."""
        return self.inspector.model.classes

    @property
    def good_class(self) -> str | None:
        return self.inspector.model.good

    @property
    def virtual_classes(self) -> list[str]:
        classifier = self.inspector.model.ambiguity_classifier
        return list(classifier.virtual_classes) if classifier else []

    @property
    def virtual_labels(self) -> list[str | None]:
        return [example.virtual_class for example in self.inspector.model.support_set]

    @property
    def review_budget(self) -> float:
        return self.inspector.model.settings.review_budget

    @cached_property
    def confusion(self) -> Confusion:
        return Confusion.from_model(self.inspector.model)

    @property
    def true_labels(self) -> np.ndarray:
        return self.confusion.true_labels

    @property
    def predicted_labels(self) -> np.ndarray:
        """Out of fold."""
        return self.confusion.predicted_labels

    @cached_property
    def is_misclassified(self) -> np.ndarray:
        return self.confusion.is_misclassified

    @cached_property
    def is_unresolved(self) -> np.ndarray:
        """The misclassified examples that no virtual class sends to review. Every view counts these."""
        return self.is_misclassified & (self.confusion.predicted_virtual == "")

    @cached_property
    def accuracy(self) -> float | None:
        return self.confusion.accuracy if len(self.classes) > 1 else None

    @property
    def test_rates(self) -> VerdictRates | None:
        return self.evaluation.detection.rates if self.evaluation and self.evaluation.detection else None

    @cached_property
    def confidences(self) -> np.ndarray:
        """The largest out-of-fold class probability, or 1 for an example that was never held out."""
        return np.nan_to_num(self.inspector.model.report.out_of_fold.probabilities, nan=1).max(1)

    def summarize_detection(self) -> dict[str, Any] | None:
        """Return the rates, thresholds and scores for the Trust view, or None without a good class."""
        model = self.inspector.model
        validation = model.report.validation
        if model.anomaly_detector is None or validation is None:
            return None
        info = self.inspector.info()
        rates = self.test_rates or info.rates
        thresholds = model.anomaly_detector.thresholds
        scores = model.report.out_of_fold.defect_scores
        good_rows, defect_rows = self._rank_by_score()
        return {
            "thresholds": [thresholds.accept, thresholds.reject],
            "is_manual": info.has_manual_thresholds,
            "is_comparison_decisive": info.is_comparison_decisive,
            "rates": asdict(rates) if rates else None,
            "is_tested": self.test_rates is not None,
            "test_count": self.test_count,
            "good_scores": scores[good_rows].round(4).tolist(),
            "stopped_good_scores": scores[good_rows[self._is_always_stopped[good_rows]]].round(4).tolist(),
            "defect_scores": scores[defect_rows].round(4).tolist(),
            "self_test": validation.self_test,
        }

    def find_limiting_examples(self) -> tuple[dict[int, float], dict[int, float]]:
        """Return the scores, by image id, of the highest good images and of the lowest defects."""
        scores = self.inspector.model.report.out_of_fold.defect_scores
        good_rows, defect_rows = self._rank_by_score()
        good, defects = (
            {self.image_ids[row]: float(scores[row]) for row in rows[:LIMITING_EXAMPLE_COUNT]}
            for rows in (good_rows[::-1], defect_rows)
        )
        return good, defects

    def preview_rates(self, store: Store, accept: float, reject: float) -> VerdictRates:
        """Return the rates that the model has once these thresholds are set."""
        model = self.inspector.model
        if model.anomaly_detector is None:
            raise BlemishError("The model has no class of good parts, so it has no thresholds.")
        replace(model.settings, thresholds=(accept, reject))  # validates them
        if self.test_rates:  # the accept threshold selects the hard examples, which also stop test images
            candidate = self.from_project(
                store, self.revision, self, thresholds=(accept, reject), device=self.inspector.device
            )
            if candidate.test_rates:
                return candidate.test_rates
        thresholds = model.anomaly_detector.thresholds
        accept = accept if thresholds.accept else 0
        return estimate_out_of_fold_rates(model, replace(thresholds, accept=accept, reject=reject))

    def sample_test_ids(self) -> list[int]:
        """Return a stratified fold of whole parts, which leaves every class some images to teach."""
        model = self.inspector.model
        _, labels = encode_labels(model.support_set)
        rng = np.random.default_rng(model.settings.seed)
        is_test = assign_folds(labels, model.report.out_of_fold.groups, TEST_FOLD_COUNT, rng) == 0
        if set(labels[~is_test]) != set(labels):
            raise BlemishError("Some class shows too few parts to hold any out: label more images of it.")
        return np.compress(is_test, self.image_ids).tolist()

    def propose_virtual_labels(self, virtual_labels: list[str | None]) -> list[str | None]:
        """Return the next round after `virtual_labels`."""
        return list(propose_by_neighbors(refit_with_virtual_labels(self.inspector.model, virtual_labels)))

    def evaluate_virtual_labels(self, virtual_labels: list[str | None]) -> dict[str, Any]:
        """Return the out-of-fold metrics that the model would have with `virtual_labels`."""
        model = refit_with_virtual_labels(self.inspector.model, virtual_labels)
        confusion = Confusion.from_model(model)
        metrics = confusion.compute_metrics(model)
        return {
            "virtual_class_count": metrics.virtual_classes,
            "review_rate": metrics.review_share,
            "accuracy": confusion.accuracy,
            "mistake_count": len(confusion.unresolved_rows),
            "precision": metrics.precision,
            "mean_precision": metrics.mean_precision,
        }

    def find_neighbors(self, image: ImageSource, result: Result) -> list[int]:
        """Return the image ids of the support examples that are nearest to `image`."""
        if result.verdict == Verdict.ERROR:
            return []
        pixels = next(islice(read_pages(image, get_bit_depth(self.inspector)), result.page, None))
        features = self.inspector.model.extractor.extract_features(
            self.inspector.get_session(batch=False), pixels
        )
        indices = self._neighbor_index.find_nearest(features, result.verdict != Verdict.OK, NEIGHBOR_COUNT)
        return [self.image_ids[index] for index in indices]

    def save_version(self, store: Store) -> Version:
        return save_version(store, self.inspector, self.samples, self.test_rates)

    def _rank_by_score(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of the good and of the defective examples, by ascending out-of-fold score."""
        scores = self.inspector.model.report.out_of_fold.defect_scores
        rows = np.argsort(scores)[: np.isfinite(scores).sum()]
        is_good = self.true_labels[rows] == (self.good_class or "")
        return rows[is_good], rows[~is_good]

    @cached_property
    def _is_always_stopped(self) -> np.ndarray:
        """The examples that a check other than the thresholds, or a virtual class, stops out of fold."""
        min_severities = self.inspector.model.report.out_of_fold.min_severities
        assert min_severities is not None
        return (min_severities > Verdict.OK.severity) | (self.confusion.predicted_virtual != "")

    @cached_property
    def _neighbor_index(self) -> NeighborIndex:
        return NeighborIndex(self.inspector.model)


def get_bit_depth(inspector: Inspector) -> int | None:
    return inspector.model.bit_depth
