"""The samples that a reader returns, with the detected format and the paths that it skipped."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from blemish.data.class_names import get_name_key, is_good_name, normalize_class_name
from blemish.structures.sample import BoxAnnotation, Sample


class Dataset(list[Sample]):
    """A list of samples that records how it was read.

    Attributes
    ----------
    format : str
        The detected or requested format, such as "folders" or "coco". Several are joined with "+".
    skipped : dict of Path to str
        Each directory, table or image that gave no sample, with the reason.
    """

    def __init__(self, samples: Iterable[Sample], format: str, skipped: Mapping[Path, str] | None = None):
        super().__init__(samples)
        self.format = format
        self.skipped = dict(skipped or {})


def normalize_labels(
    samples: Iterable[Sample], existing_classes: Iterable[str] = (), good: str | None = None
) -> list[Sample]:
    """Give each class one spelling: the one in `existing_classes`, or else the most frequent.

    If `good` is given, every synonym of "good" that is not in `existing_classes` becomes `good`.
    """
    samples = list(samples)
    spellings = {get_name_key(name): name for name in existing_classes}
    counts = Counter(
        label for sample in samples for label in (sample.label, *(box.label for box in sample.marks))
    )
    for name, _ in counts.most_common():
        spelling = good if good and is_good_name(name) else normalize_class_name(name)
        spellings.setdefault(get_name_key(name), spelling)
    return [
        replace(
            sample,
            label=spellings[get_name_key(sample.label)],
            marks=[BoxAnnotation(spellings[get_name_key(label)], box) for label, box in sample.marks],
        )
        for sample in samples
    ]
