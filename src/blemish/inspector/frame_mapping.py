"""Maps results from the coordinates of the reference to those of the inspected frame."""

from dataclasses import replace

import numpy as np

from blemish.features.alignment import Transform
from blemish.structures.rasterization import is_spanning_box
from blemish.structures.result import Finding, Result


def map_result(result: Result, transform: Transform) -> Result:
    """Map a `result` from reference to frame coordinates."""
    return replace(
        result,
        findings=[map_finding(finding, transform) for finding in result.findings],
        candidates=[map_finding(finding, transform) for finding in result.candidates],
        heat_map=None if result.heat_map is None else transform.warp_to_frame(result.heat_map),
    )


def map_finding(finding: Finding, transform: Transform) -> Finding:
    """Measurements keep the scale of the reference, to which the pixel size applies."""
    box = transform.map_box(finding.box)
    if not finding.polygon:
        return replace(finding, box=box)
    vertices = np.rint(transform.map_points(np.array(finding.polygon))).astype(int)
    vertices = vertices.clip(box[:2], np.subtract(box[2:], 1))
    if is_spanning_box(finding.polygon, finding.box):  # the bounds of a rotated box are too large
        (x0, y0), (x1, y1) = vertices.min(0).tolist(), (vertices.max(0) + 1).tolist()
        box = x0, y0, x1, y1
    return replace(finding, box=box, polygon=tuple(map(tuple, vertices.tolist())))
