"""The result of inspecting an image or a part, and its one schema for JSON, HTTP, CSV and Parquet."""

import json
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, is_dataclass, make_dataclass, replace
from enum import StrEnum
from types import GenericAlias, UnionType
from typing import TYPE_CHECKING, Any, Self, get_args, get_origin

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

Box = tuple[int, int, int, int]  # x0, y0, x1, y1 in pixels of the upright, full-size image
Polygon = tuple[tuple[int, int], ...]  # x and y of the pixels at the vertices

_CSV_LEADING_FIELDS = ("image", "verdict", "reason", "label", "confidence", "defect_score", "model")
_CSV_TRAILING_FIELDS = ("reason_code",)
_CSV_FINDING_FIELDS = ("area", "length", "width", "area_mm2", "length_mm", "width_mm", "polygon")


class Verdict(StrEnum):
    """The outcome for a part, in order of increasing severity. Only `OK` passes it."""

    OK = "ok"
    REVIEW = "review"
    NG = "ng"
    ERROR = "error"

    @property
    def severity(self) -> int:
        return list(Verdict).index(self)


@dataclass(frozen=True)
class Finding:
    """One defect.

    Attributes
    ----------
    label : str or None
        A taught class, or None for a defect of an unknown class.
    confidence : float
    box : tuple of int
        x0, y0, x1, y1 in pixels of the upright, full-size image.
    polygon : tuple of (x, y), or None
        The outer boundary. None, like all measurements, if the finding has only a box.
    area, length, width : float or None
        In pixels. `length` runs along the defect; `width` is the diameter of its largest inscribed circle.
    max_area, max_length : float or None
        The measurements plus their uncertainty. Tolerances apply to these.
    area_mm2, length_mm, width_mm : float or None
        None if the model has no pixel size.
    """

    label: str | None
    confidence: float
    box: Box
    _: KW_ONLY
    polygon: Polygon | None = None
    area: float | None = None
    length: float | None = None
    width: float | None = None
    max_area: float | None = None
    max_length: float | None = None
    area_mm2: float | None = None
    length_mm: float | None = None
    width_mm: float | None = None

    def with_pixel_size(self, pixel_size: float | None) -> Self:
        """Return a copy with measurements in millimetres, for `pixel_size` millimetres per pixel."""
        if pixel_size is None or self.area is None or self.length is None or self.width is None:
            return self
        area, length, width = (
            float(f"{value * pixel_size:.4g}") for value in (self.area * pixel_size, self.length, self.width)
        )
        return replace(self, area_mm2=area, length_mm=length, width_mm=width)

    @property
    def size(self) -> int:
        """The longer side of `box`, in pixels."""
        return max(self.box[2] - self.box[0], self.box[3] - self.box[1])


@dataclass(frozen=True, kw_only=True)
class Result:
    """The result for one image, from any method and interface. Fields with ``repr=False`` are not serialized.

    Attributes
    ----------
    image : str or None
        The path or frame name.
    verdict : Verdict
    reason, reason_code : str or None
        The cause of the verdict, as a message and as a stable identifier.
    label : str or None
        The predicted class.
    confidence : float or None
    scores : dict of str to float
        Class probabilities.
    defect_score : float or None
        The anomaly score; None if the model has no good images.
    findings : list of Finding
    model : str
        The model's id.
    size : tuple of int
        The width and height of the image that `findings` refer to; zeros for an error.
    view : int or None
        The number, from 1, of the view or page that the other fields describe. None for a single image.
    views : list of Result
        The result of every view or page. Empty for a single image.
    heat_map : ndarray of shape (rows, columns) or None
        The anomaly map of the whole page, scaled so that 1 is the threshold for a finding.
    page : int
        The index of the page that decided the verdict.
    candidates : list of Finding
        Regions or boxes, including those below the threshold.
    measures : dict of str to float
        Exposure and focus statistics, for drift monitoring.
    render_overlay : callable or None
        Returns the overlay of a result as a PNG, for display in a notebook.
    """

    image: str | None
    verdict: Verdict
    reason: str | None = None
    reason_code: str | None = None
    label: str | None = None
    confidence: float | None = None
    scores: dict[str, float] = field(default_factory=dict)
    defect_score: float | None = None
    findings: list[Finding] = field(default_factory=list)
    model: str
    size: tuple[int, int] = (0, 0)
    view: int | None = None
    views: list[Result] = field(default_factory=list)
    heat_map: np.ndarray | None = field(default=None, repr=False, compare=False)
    page: int = field(default=0, repr=False)
    candidates: list[Finding] = field(default_factory=list, repr=False)
    measures: dict[str, float] = field(default_factory=dict, repr=False, compare=False)
    render_overlay: Callable[[Result], bytes | None] | None = field(default=None, repr=False, compare=False)

    @classmethod
    def from_error(cls, image: str | None, reason: str, model: str, reason_code: str | None = None) -> Self:
        """Return a result with the verdict `error`."""
        return cls(image=image, verdict=Verdict.ERROR, reason=reason, reason_code=reason_code, model=model)

    def with_min_confidence(self, min_confidence: float | None) -> Self:
        """Return a copy whose findings are selected by `min_confidence`, not by the model's threshold."""
        if min_confidence is None:
            return self
        candidates = dict.fromkeys([*self.findings, *self.candidates])
        findings = [finding for finding in candidates if finding.confidence >= min_confidence]
        views = [view.with_min_confidence(min_confidence) for view in self.views]
        return replace(self, findings=findings, views=views)

    @property
    def best_class(self) -> str | None:
        """The class with the highest score, even if `label` is None."""
        return max(self.scores, key=self.scores.__getitem__, default=None)

    def compute_anomaly_map(self, scale: float = 1) -> np.ndarray | None:
        """Return `heat_map` with one value per pixel, reaching 1 exactly in the polygons of `findings`.

        It is only interpolated if a finding has no polygon. `scale` resizes the frame.
        """
        import cv2
        import numpy as np

        from blemish.structures.rasterization import fill_polygons, refine_anomaly_map

        if self.heat_map is None:
            return None
        width, height = (max(round(side * scale), 1) for side in self.size)
        polygons = [
            (np.add(finding.polygon, 0.5) * scale - 0.5) for finding in self.findings if finding.polygon
        ]
        if len(polygons) < len(self.findings):
            return cv2.resize(self.heat_map, (width, height))
        return refine_anomaly_map(self.heat_map, fill_polygons(polygons, width, height))

    def _repr_png_(self) -> bytes | None:
        """IPython's display hook."""
        return self.render_overlay(self) if self.render_overlay else None

    def to_dict(self) -> dict[str, Any]:
        """Return the fields of `RESULT_FIELDS`, with each finding and view as a dictionary."""
        return self._to_view_dict() | {"views": [view._to_view_dict() for view in self.views]}

    def _to_view_dict(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in VIEW_FIELDS}
        findings = [vars(finding).copy() for finding in self.findings]
        return values | {"findings": findings, "size": list(self.size)}

    def to_json(self) -> str:
        """Return `to_dict` as one line of JSON."""
        return json.dumps(self.to_dict(), allow_nan=False)

    def to_csv_row(self, classes: Sequence[str]) -> list[str | float | None]:
        """Return the cells under ``get_csv_header(classes)``. The writer must escape spreadsheet formulas."""
        return [
            *(getattr(self, name) for name in _CSV_LEADING_FIELDS),
            self._describe_findings(),
            *map(self.scores.get, classes),
            *(getattr(self, name) for name in _CSV_TRAILING_FIELDS),
            *map(self._join_finding_values, _CSV_FINDING_FIELDS),
            "x".join(map(str, self.size)) if any(self.size) else None,
            self.view,
            " | ".join(
                f"{view.view}: {view.verdict} {view._describe_findings()}".strip() for view in self.views
            ),
        ]

    def _describe_findings(self) -> str:
        return "; ".join(f"{finding.label or 'defect'} {list(finding.box)}" for finding in self.findings)

    def _join_finding_values(self, name: str) -> str | None:
        values = [getattr(finding, name) for finding in self.findings]
        if all(value is None for value in values):
            return None
        return "; ".join(
            "" if value is None else json.dumps(value, separators=(",", ":")) for value in values
        )


# The name and type of each serialized field, in order. Views do not nest, as Arrow has no recursive types.
VIEW_FIELDS: dict[str, Any] = {
    member.name: member.type for member in fields(Result) if member.repr and member.name != "views"
}
RESULT_FIELDS: dict[str, Any] = VIEW_FIELDS | {
    "views": GenericAlias(list, make_dataclass("View", VIEW_FIELDS.items()))
}


def combine_views(views: Sequence[Result], noun: str = "view") -> Result:
    """Return the result of a part: that of its worst view, with all of them in `views`.

    Each of `views` has its `view` number. The pages of a multi-page view are listed under that number.
    `noun` precedes the number in the reason.
    """
    worst = max(views, key=lambda view: (view.verdict.severity, view.defect_score or 0))
    pages = [replace(page, view=view.view) for view in views for page in view.views or [view]]
    return replace(worst, reason=worst.reason and f"{noun} {worst.view}: {worst.reason}", views=pages)


def get_csv_header(classes: Sequence[str]) -> list[str]:
    """Return the CSV column names, with one score column for each of `classes`."""
    scores = (f"score {name}" for name in classes)
    trailing = (*_CSV_TRAILING_FIELDS, *_CSV_FINDING_FIELDS, "size", "view", "views")
    return [*_CSV_LEADING_FIELDS, "findings", *scores, *trailing]


def build_arrow_schema() -> pa.Schema:
    """Return the Arrow schema of `Result.to_dict`. Requires pyarrow."""
    import pyarrow as pa

    def convert_type(annotation: Any) -> pa.DataType:
        arguments = get_args(annotation)
        if isinstance(annotation, UnionType):  # T | None: every Arrow field is nullable
            return convert_type(arguments[0])
        if get_origin(annotation) is dict:
            return pa.map_(*map(convert_type, arguments))
        if get_origin(annotation) in (list, tuple):
            return pa.list_(convert_type(arguments[0]))
        if is_dataclass(annotation):
            return pa.struct({member.name: convert_type(member.type) for member in fields(annotation)})
        return {str: pa.string(), Verdict: pa.string(), float: pa.float64(), int: pa.int32()}[annotation]

    return pa.schema({name: convert_type(annotation) for name, annotation in RESULT_FIELDS.items()})
