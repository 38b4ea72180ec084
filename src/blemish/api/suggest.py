"""`blemish.suggest`: the images to label next."""

import json
from dataclasses import dataclass
from pathlib import Path

from blemish.api.inspector import Inspector
from blemish.api.model_files import resolve_inspector
from blemish.api.pools import LoadedPool, load_project_pool, load_sample_pool
from blemish.curation.learning_curve import LearningCurvePoint, compute_learning_curve, has_converged
from blemish.curation.suggesting import DEFAULT_STRATEGY, check_query_options, query_pool
from blemish.data.class_directories import list_unlabelled_samples
from blemish.data.dataset import normalize_labels
from blemish.errors import BlemishError
from blemish.inspector.settings import Settings
from blemish.io.images import PathLike
from blemish.project.database import is_project
from blemish.project.store import Store
from blemish.runtime import DEFAULT_DEVICE


@dataclass(frozen=True)
class Suggestion:
    image: str  # the file path
    name: str
    guess: str | None  # the predicted class
    confidence: float | None

    def to_json(self) -> str:
        """Return the line that `suggest --json` prints."""
        return json.dumps(
            {"image": self.image, "name": self.name, "guess": self.guess, "confidence": self.confidence}
        )


@dataclass(frozen=True)
class Suggestions:
    images: list[Suggestion]  # by descending utility
    learning_curve: list[LearningCurvePoint]
    has_converged: bool  # more labels no longer change the predictions


def suggest(
    pool: PathLike,
    count: int = 10,
    *,
    model: Inspector | PathLike | None = None,
    strategy: str | None = None,
    preset: str | None = None,
    seed: int | None = None,
    device: str | None = None,
) -> Suggestions:
    """Select the images that are most useful to label.

    Parameters
    ----------
    pool : path
        A directory of images, or a project.
    count : int
        The maximum number of images.
    model : Inspector or path, optional
        Its taught images count as labelled, and it predicts the class of each suggestion.
    strategy : str, default "coverage"
        A key of `blemish.curation.suggesting.STRATEGIES`.
    preset : {"accurate", "fast"}, optional
        Selects the backbone if there is no `model`.
    seed : int, optional
    device : str, optional
        As in `load`. The default is that of an inspector, or the CPU.

    Returns
    -------
    Suggestions
    """
    strategy = (strategy or DEFAULT_STRATEGY).lower()
    check_query_options(count, strategy)
    if model is not None and preset is not None:
        raise BlemishError("`preset` cannot be combined with `model`, which has its own backbone.")
    seed = Settings(seed=seed or 0).seed  # validates the seed
    inspector = None if model is None else resolve_inspector(model, device)
    device = inspector.device if inspector else device or DEFAULT_DEVICE
    loaded = _load_pool(Path(pool), inspector, preset, seed, device)
    rows = query_pool(loaded.pool, count, strategy)
    samples = [loaded.samples[row] for row in rows]

    predictions: list[tuple[str | None, float | None]] = [(None, None)] * len(samples)
    if inspector:
        results = inspector.inspect_many([str(sample.source) for sample in samples])
        predictions = [(result.label, result.confidence if result.label else None) for result in results]
    elif loaded.pool.can_classify and samples:
        predictions = [
            (loaded.classes[probabilities.argmax()], round(float(probabilities.max()), 4))
            for probabilities in loaded.pool.predict_proba(rows)
        ]
    suggestions = [
        Suggestion(str(sample.source), sample.name, label, confidence)
        for sample, (label, confidence) in zip(samples, predictions, strict=True)
    ]
    learning_curve = compute_learning_curve(loaded.pool, loaded.label_order)
    return Suggestions(suggestions, learning_curve, has_converged(learning_curve))


def _load_pool(
    path: Path, inspector: Inspector | None, preset: str | None, seed: int, device: str
) -> LoadedPool:
    if not is_project(path):
        return load_sample_pool(
            list_unlabelled_samples(path), preset, seed, inspector.model if inspector else None, device=device
        )
    if inspector is None:
        return load_project_pool(Store(path), preset, seed, device)
    samples = [record.as_sample() for record in Store(path).photos()]
    labelled = [sample for sample in samples if sample.label]
    unlabelled = [sample for sample in samples if not sample.label]
    labelled = normalize_labels(labelled, inspector.classes, inspector.model.good)
    return load_sample_pool([*labelled, *unlabelled], None, seed, inspector.model, device=device)
