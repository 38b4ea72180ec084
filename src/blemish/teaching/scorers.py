"""The anomaly scorers by name. Each entry fits one to the patches of good frames, with a seed."""

from collections.abc import Callable, Sequence

from blemish.estimators.centroid_scorer import CentroidScorer
from blemish.estimators.subspace_mixture import SubspaceMixtureScorer
from blemish.features.patches import PatchSet
from blemish.inspector.frame_scorer import AnomalyScorer

SCORERS: dict[str, Callable[[Sequence[PatchSet], int], AnomalyScorer]] = {
    "subspaces": SubspaceMixtureScorer.fit,
    "centroids": CentroidScorer.fit,
}
