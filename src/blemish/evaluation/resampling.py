"""Evaluation of a teaching method by cross-validation or few-shot episodes."""

from dataclasses import replace

import numpy as np

from blemish.errors import BlemishError, DataError, ImageError
from blemish.evaluation.metrics import Evaluation, LabelledResult, compute_evaluation
from blemish.evaluation.views import assign_views, parse_view_names
from blemish.inspector.model import Model
from blemish.inspector.pipeline import inspect_features
from blemish.model_selection.cross_validation import predict_out_of_fold, split_by_fold
from blemish.model_selection.splits import Split, assign_folds, sample_episode
from blemish.progress import track_progress
from blemish.teaching.ambiguity import fit_virtual_classes
from blemish.teaching.context import FitContext, FitInputs, fit_method
from blemish.teaching.example_extraction import FeatureBudget
from blemish.teaching.folds import encode_labels, group_by_part
from blemish.teaching.support_set import build_support_set, extract_examples, plan_budgets

QUERIES_PER_CLASS = 10
MAX_EPISODE_COUNT = 100_000
PROGRESS_DESCRIPTION = "Teaching and testing"


def check_resampling_options(episodes: int | None, shots: int, folds: int | None) -> None:
    """Raise `BlemishError` if a count is out of range."""
    if episodes is not None and not 1 <= episodes <= MAX_EPISODE_COUNT:
        raise BlemishError(f"`episodes` must be from 1 to {MAX_EPISODE_COUNT}, not {episodes}.")
    if episodes is not None and shots < 1:
        raise BlemishError(f"`shots` must be at least 1, not {shots}.")
    if folds is not None and folds < 2:
        raise BlemishError(f"`folds` must be at least 2, not {folds}.")


class Resampler:
    """Teaches and tests models on many splits of one data set.

    Features are extracted at most twice per image, for testing and for teaching, and shared by all splits.

    Parameters
    ----------
    inputs : FitInputs
        The samples, the feature extractor and the teaching options.
    view_pattern : str, optional
        See `assign_views`.

    Attributes
    ----------
    samples, examples, features : sequences of length N
    classes : list of str
    labels, groups, views : int ndarray of shape (N,)
        The class, part and view index of each sample.
    last_model : Model or None
        The model of the most recent split.
    """

    def __init__(self, inputs: FitInputs, view_pattern: str | None = None) -> None:
        if view_pattern is not None:
            parse_view_names(inputs.samples, view_pattern)  # fails before any image is read
        self.inputs = inputs
        budgets = [FeatureBudget()] * len(inputs.samples)
        extracted = build_support_set(
            inputs.session, inputs.extractor, inputs.samples, budgets, lambda features: features
        )
        self.examples = list(extracted)
        self._budgets = budgets[: len(extracted)]
        self.samples, self.features = zip(*extracted.values(), strict=True)
        self.classes, self.labels = encode_labels(self.examples)
        self.groups = group_by_part(inputs.backbone, self.examples)
        self.views = assign_views(inputs.backbone, self.samples, self.examples, view_pattern)
        self.last_model: Model | None = None

    def evaluate_episodes(self, episode_count: int, shots: int) -> Evaluation:
        """Evaluate on random episodes with `shots` support images per class."""
        results = self.predict_splits(self.draw_episodes(episode_count, shots))
        description = f"{episode_count} episodes of {shots} taught a class"
        return self.summarize_results(description, results, is_episodic=True)

    def evaluate_folds(self, fold_count: int) -> Evaluation:
        """Evaluate by stratified group cross-validation."""
        return self.summarize_results(f"{fold_count}-fold cross-validation", self.cross_validate(fold_count))

    def draw_episodes(self, episode_count: int, shots: int, queries: int = QUERIES_PER_CLASS) -> list[Split]:
        """Return seeded splits with `shots` support and up to `queries` query images per class."""
        self._check_two_groups_per_class()
        rng = np.random.default_rng(self.inputs.settings.seed)
        splits = [sample_episode(self.labels, self.groups, shots, queries, rng) for _ in range(episode_count)]
        for train_indices, test_indices in splits:
            is_complete = np.bincount(self.labels[train_indices], minlength=len(self.classes)) == shots
            is_complete &= np.bincount(self.labels[test_indices], minlength=len(self.classes)) > 0
            if not is_complete.all():
                raise DataError(
                    f"The class {self.classes[is_complete.argmin()]!r} has too few images to teach "
                    f"{shots} and test on another part: lower `shots`."
                )
        return splits

    def cross_validate(self, fold_count: int) -> list[LabelledResult]:
        """Return the out-of-fold result of every sample, ordered by fold."""
        folds = self._assign_folds(fold_count)
        train_sets = [train_indices for train_indices, _ in split_by_fold(folds)]
        self.extract_examples(train_sets)
        split_indices = track_progress(range(len(train_sets)), PROGRESS_DESCRIPTION, len(train_sets))

        def predict(fitted: tuple[int, Model], test_indices: np.ndarray) -> list[LabelledResult]:
            split_index, model = fitted
            return self._predict(model, test_indices, split_index)

        results = predict_out_of_fold(
            lambda train_indices: (next(split_indices), self._fit(train_indices)), predict, folds
        )
        next(split_indices, None)  # closes the progress bar
        return sorted(filter(None, results), key=lambda result: result.round)

    def predict_splits(self, splits: list[Split]) -> list[LabelledResult]:
        """Return the results on the test indices of each split. Test sets may overlap."""
        self.extract_examples([train_indices for train_indices, _ in splits])
        results = []
        for index, (train_indices, test_indices) in enumerate(
            track_progress(splits, PROGRESS_DESCRIPTION, len(splits))
        ):
            results += self._predict(self._fit(train_indices), test_indices, index)
        return results

    def extract_examples(self, train_sets: list[np.ndarray]) -> None:
        """Extract each example with the largest feature budget that any of `train_sets` requires."""
        required: dict[int, FeatureBudget] = {}
        for train_indices in train_sets:
            for index, budget in zip(train_indices, self._plan_budgets(train_indices), strict=True):
                merged = budget.merge_budget(required.get(index, self._budgets[index]))
                if merged != self._budgets[index]:
                    required[index] = merged
        samples = [self.samples[index] for index in required]
        budgets = list(required.values())
        outputs = extract_examples(self.inputs.session, self.inputs.extractor, samples, budgets)
        for (index, budget), output in zip(required.items(), outputs, strict=True):
            if isinstance(output, ImageError):
                raise DataError(f"{self.samples[index].name}: {output}")
            self.examples[index] = output[0]
            self._budgets[index] = budget

    def teach(self, train_indices: np.ndarray) -> Model:
        """Teach a model. `extract_examples` must have been called with `train_indices`."""
        budgets = self._plan_budgets(train_indices)
        examples = [
            budget.trim_example(self.examples[index])
            for index, budget in zip(train_indices, budgets, strict=True)
        ]
        samples = [self.samples[index] for index in train_indices]
        return fit_method(FitContext(self.inputs, examples, samples, self.groups[train_indices]))

    def summarize_results(
        self, description: str, results: list[LabelledResult], is_episodic: bool = False
    ) -> Evaluation:
        """Compute the metrics of `results`. If `is_episodic`, accuracy is the mean over splits."""
        assert self.last_model is not None
        method = self.inputs.method
        description = (
            f"{description}, with {self.inputs.backbone.name if method.name == 'features' else method}"
        )
        return compute_evaluation(description, results, self.last_model, is_episodic)

    def _fit(self, train_indices: np.ndarray) -> Model:
        model = self.teach(train_indices)
        # With a trained network, fitting virtual classes would require nested cross-validation.
        self.last_model = model if model.method.trains_network else fit_virtual_classes(model)
        return self.last_model

    def _predict(self, model: Model, test_indices: np.ndarray, split_index: int) -> list[LabelledResult]:
        results = []
        for index in test_indices:
            features = self.features[index]
            local_extractor = model.extractor.local_extractor
            if local_extractor and local_extractor is not self.inputs.extractor.local_extractor:  # adapted
                descriptors = local_extractor.extract_descriptors(
                    self.inputs.session, features.load_pixels(), False
                )
                features = replace(features, local_descriptors=descriptors)
            result = inspect_features(
                model, self.inputs.session, features, self.samples[index].name, f"round-{split_index + 1}"
            )
            results.append(
                LabelledResult(
                    self.samples[index], result, self.groups[index], split_index, self.views[index]
                )
            )
        return results

    def _assign_folds(self, fold_count: int) -> np.ndarray:
        self._check_two_groups_per_class()
        group_count = self.groups.max() + 1
        if fold_count > group_count:
            raise DataError(f"{fold_count} folds are more than the {group_count} parts in the data.")
        rng = np.random.default_rng(self.inputs.settings.seed)
        return assign_folds(self.labels, self.groups, fold_count, rng)

    def _check_two_groups_per_class(self) -> None:
        for label, name in enumerate(self.classes):
            if len(set(self.groups[self.labels == label])) < 2:
                raise DataError(f"The class {name!r} shows only one part; testing requires at least 2.")

    def _plan_budgets(self, train_indices: np.ndarray) -> list[FeatureBudget]:
        samples = [self.samples[index] for index in train_indices]
        return plan_budgets(samples, self.inputs.good, self.inputs.method.augmented_count)
