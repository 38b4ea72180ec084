"""`blemish.separate`: teaching with virtual classes for confusable defects."""

import logging
from dataclasses import dataclass, replace
from typing import Any

from blemish.api.inspector import Inspector
from blemish.api.sources import Data, open_project
from blemish.api.teach import complete_out_of_fold, save_version, teach_model
from blemish.curation.confusion import Confusion, SeparationMetrics
from blemish.curation.virtual_classes import ALGORITHMS, refit_with_virtual_labels
from blemish.errors import BlemishError, DataError
from blemish.inspector.model import Model
from blemish.runtime import DEFAULT_DEVICE

logger = logging.getLogger(__name__)

DEFAULT_ROUND_COUNT = 2
MAX_ROUND_COUNT = 20


@dataclass(frozen=True)
class SeparationRound:
    """The model after one round, with its out-of-fold metrics."""

    model: Model
    measures: SeparationMetrics
    pairs: list[tuple[str, str, int]]  # (class, class, error count), by descending count

    @classmethod
    def from_model(cls, model: Model) -> SeparationRound:
        confusion = Confusion.from_model(model)
        return cls(model, confusion.compute_metrics(model), confusion.count_confused_pairs())


@dataclass(frozen=True)
class Separation:
    rounds: list[SeparationRound]  # the initial model, then each round that changed a virtual label
    device: str = DEFAULT_DEVICE

    def inspector(self, round: int = -1) -> Inspector:
        """Return the model after `round`. Round 0 is the initial model."""
        return Inspector(self.rounds[round].model, device=self.device)


def separate(
    data: Data,
    *,
    budget: float | None = None,
    rounds: int | None = None,
    algorithm: str | None = None,
    split: str | None = None,
    **options: Any,
) -> Separation:
    """Teach a model, then move confusable images into virtual classes.

    Parameters
    ----------
    data : path, Project or mapping
        Labelled images, as for `teach`. A project stores each round as a history step.
    budget : float, default 0.2
        The maximum fraction of parts that virtual classes send to review.
    rounds : int, default 2
        The maximum number of rounds.
    algorithm : {"neighbours", "fixed"}, default "neighbours"
    split, **options
        As for `teach`.

    Returns
    -------
    Separation
    """
    rounds = DEFAULT_ROUND_COUNT if rounds is None else rounds
    algorithm = (algorithm or "neighbours").lower()
    if algorithm not in ALGORITHMS:
        raise BlemishError(f"There is no algorithm {algorithm!r}: choose {' or '.join(ALGORITHMS)}.")
    if not 0 <= rounds <= MAX_ROUND_COUNT:
        raise BlemishError(f"`rounds` must be from 0 to {MAX_ROUND_COUNT}, not {rounds}.")
    options["review_budget"] = options.get("review_budget") if budget is None else budget
    model, context = teach_model(data, split, **options)
    if len(model.classes) < 2:
        raise DataError("Separation requires at least 2 classes, but `data` has only one class.")
    separation = run_rounds(
        model if model.ambiguity_classifier else complete_out_of_fold(model, context), algorithm, rounds
    )
    if store := open_project(data):
        image_ids = store.get_image_ids(context.samples)
        if budget is not None:
            store.configure(review_budget=budget)
        for separation_round in separation.rounds[1:]:
            virtual_labels = [example.virtual_class for example in separation_round.model.support_set]
            store.set_virtual(dict(zip(image_ids, virtual_labels, strict=True)), algorithm)
        save_version(store, separation.inspector(), context.samples)
    return replace(separation, device=context.inputs.session.device.name)


def run_rounds(model: Model, algorithm: str, max_round_count: int) -> Separation:
    """Apply `algorithm`, a key of `ALGORITHMS`, until it changes nothing or `max_round_count` is reached."""
    propose, keeps_worse_rounds = ALGORITHMS[algorithm]
    rounds = [SeparationRound.from_model(model)]
    for _ in range(max_round_count):
        virtual_labels = propose(model)
        if virtual_labels == [example.virtual_class for example in model.support_set]:
            break
        model = refit_with_virtual_labels(model, virtual_labels)
        latest = SeparationRound.from_model(model)
        if not keeps_worse_rounds and latest.measures.mean_precision < rounds[-1].measures.mean_precision:
            logger.info(
                "Round %d is dropped: it lowers precision. `blemish audit` finds wrong labels.", len(rounds)
            )
            break
        rounds.append(latest)
    return Separation(rounds)
