"""A labelled image and its box annotations."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from blemish.io.images import Frame, ImageSource

Split = Literal["train", "val", "test"]
SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class BoxAnnotation(NamedTuple):
    """A labelled defect. `box` is (x0, y0, x1, y1)."""

    label: str
    box: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Sample:
    """One labelled image.

    Attributes
    ----------
    source : ImageSource
        A path or an in-memory image.
    name : str
        Display name, usually the path relative to the data set's root.
    label : str
        Class name; empty for an unlabelled image.
    part : str or None
        Group identifier. Samples with equal `part` show one physical part.
    split : {"train", "val", "test"} or None
    masks : sequence of Path or Frame
        Defect mask files, or named boolean arrays.
    marks : sequence of BoxAnnotation
        Boxes, in pixels of the image after EXIF orientation.
    virtual : str or None
        Virtual class, in addition to `label`.
    """

    source: ImageSource
    name: str
    label: str
    part: str | None = None
    split: Split | None = None
    masks: Sequence[Path | Frame] = ()
    marks: Sequence[BoxAnnotation] = ()
    virtual: str | None = None


def get_dominant_label(boxes: Sequence[BoxAnnotation]) -> str:
    """Return the label whose boxes have the largest total area."""
    areas: dict[str, float] = {}
    for label, (x0, y0, x1, y1) in boxes:
        areas[label] = areas.get(label, 0) + (x1 - x0) * (y1 - y0)
    return max(areas, key=areas.__getitem__)
