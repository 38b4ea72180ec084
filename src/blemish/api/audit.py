"""`blemish.audit`: probable label errors and near-duplicates."""

import json
from dataclasses import dataclass
from pathlib import Path

from blemish.api.pools import load_project_pool, load_sample_pool
from blemish.api.sources import Data, open_project, read_dataset
from blemish.curation.label_issues import find_duplicate_groups, find_label_issues
from blemish.inspector.settings import Settings
from blemish.io.images import PathLike, get_source_name
from blemish.runtime import DEFAULT_DEVICE
from blemish.structures.sample import Sample

MAX_REPORTED_COUNT = 100  # of suspect labels, and of groups
MAX_REPORTED_GROUP_SIZE = 8


@dataclass(frozen=True)
class SuspectLabel:
    sample: Sample
    predicted_label: str
    confidence: float


@dataclass(frozen=True)
class Audit:
    image_count: int
    suspects: list[SuspectLabel]  # by descending odds ratio
    duplicate_groups: list[list[Sample]]  # groups with conflicting labels come first

    def to_json(self) -> str:
        """Return the object that `audit --json` prints."""
        suspects = [
            _serialize_sample(suspect.sample)
            | {"likely": suspect.predicted_label, "confidence": suspect.confidence}
            for suspect in self.suspects
        ]
        groups = [[_serialize_sample(sample) for sample in group] for group in self.duplicate_groups]
        return json.dumps({"images": self.image_count, "suspects": suspects, "repeats": groups})

    def save_report(self, path: PathLike) -> None:
        """Write a self-contained HTML page to `path`, which may replace only an earlier audit report."""
        from blemish.visualization.reports import encode_thumbnails, write_report  # slow to import

        suspects = self.suspects[:MAX_REPORTED_COUNT]
        groups = [group[:MAX_REPORTED_GROUP_SIZE] for group in self.duplicate_groups[:MAX_REPORTED_COUNT]]
        samples = [suspect.sample for suspect in suspects] + [sample for group in groups for sample in group]
        thumbnails = encode_thumbnails(samples)
        write_report("audit", Path(path), audit=self, suspects=suspects, groups=groups, thumbnails=thumbnails)


def audit(
    data: Data, *, preset: str | None = None, seed: int | None = None, device: str = DEFAULT_DEVICE
) -> Audit:
    """Find probable label errors and near-duplicates.

    Parameters
    ----------
    data : path, Project or mapping
        Labelled images, as for `teach`.
    preset : {"accurate", "fast"}, optional
        Selects the backbone.
    seed : int, optional
        Seeds the cross-validation folds.
    device : str
        As in `load`.

    Returns
    -------
    Audit
    """
    seed = Settings(seed=seed or 0).seed  # validates the seed
    store = open_project(data)
    loaded = (
        load_project_pool(store, preset, seed, device=device)
        if store
        else load_sample_pool(read_dataset(data), preset, seed, device=device)
    )
    samples = loaded.samples
    suspects = [
        SuspectLabel(samples[issue.row], loaded.classes[issue.predicted_class], round(issue.confidence, 4))
        for issue in find_label_issues(loaded.pool)
    ]
    groups = [[samples[row] for row in rows] for rows in find_duplicate_groups(loaded.pool)]
    return Audit(len(samples), suspects, groups)


def _serialize_sample(sample: Sample) -> dict[str, object]:
    return {"image": get_source_name(sample.source), "name": sample.name, "label": sample.label or None}
