import json
from dataclasses import replace

import pyarrow as pa
from pydantic import create_model

from blemish.structures.result import (
    RESULT_FIELDS,
    Finding,
    Result,
    Verdict,
    build_arrow_schema,
    combine_views,
    get_csv_header,
)

MEASUREMENTS = {"area": 4.0, "length": 2.4, "width": 1.5, "max_area": 9.0, "max_length": 5.0}
METRIC_MEASUREMENTS = {"area_mm2": 1.0, "length_mm": 1.2, "width_mm": 0.75}
OUTLINED = Finding("rust", 0.75, (1, 2, 3, 4), polygon=((1, 2), (2, 2), (2, 3)), **MEASUREMENTS)
RESULT = Result(
    image="a.png",
    verdict=Verdict.NG,
    reason_code="defect",
    label="rust",
    confidence=0.75,
    scores={"good": 0.25, "rust": 0.75},
    defect_score=2.5,
    findings=[OUTLINED.with_pixel_size(0.5), Finding(None, 0.5, (5, 6, 7, 8))],
    model="3fa9c1d2",
    size=(64, 48),
    page=1,
)
EXPECTED_JSON = {
    "image": "a.png",
    "verdict": "ng",
    "reason": None,
    "reason_code": "defect",
    "label": "rust",
    "confidence": 0.75,
    "scores": {"good": 0.25, "rust": 0.75},
    "defect_score": 2.5,
    "findings": [
        {"label": "rust", "confidence": 0.75, "box": [1, 2, 3, 4], "polygon": [[1, 2], [2, 2], [2, 3]]}
        | MEASUREMENTS
        | METRIC_MEASUREMENTS,
        {"label": None, "confidence": 0.5, "box": [5, 6, 7, 8]}
        | dict.fromkeys(["polygon", *MEASUREMENTS, *METRIC_MEASUREMENTS]),
    ],
    "model": "3fa9c1d2",
    "size": [64, 48],
    "view": None,
    "views": [],
}


def test_json_has_public_fields():
    assert json.loads(RESULT.to_json()) == EXPECTED_JSON


def test_field_types_validate_json():
    response_model = create_model("Result", **RESULT_FIELDS)
    assert response_model.model_validate_json(RESULT.to_json()).model_dump(mode="json") == EXPECTED_JSON


def test_arrow_round_trip():
    table = pa.Table.from_pylist([RESULT.to_dict()], build_arrow_schema())
    assert table.to_pylist(maps_as_pydicts="strict") == [EXPECTED_JSON]


def test_csv_row_covers_every_field():
    row = dict(zip(get_csv_header(["rust"]), RESULT.to_csv_row(["rust"]), strict=True))
    expected = {name: value for name, value in EXPECTED_JSON.items() if name != "scores"}
    expected |= {"area": "4.0; ", "length": "2.4; ", "width": "1.5; ", "polygon": "[[1,2],[2,2],[2,3]]; "}
    expected |= {"area_mm2": "1.0; ", "length_mm": "1.2; ", "width_mm": "0.75; "}
    expected |= {"size": "64x48", "views": ""}
    assert row == expected | {"findings": "rust [1, 2, 3, 4]; defect [5, 6, 7, 8]", "score rust": 0.75}


def test_part_takes_worst_view_and_keeps_all_findings():
    passed = Result(image="b.png", verdict=Verdict.OK, model="other", view=1)
    part = combine_views([passed, replace(RESULT, view=2)])
    assert (part.verdict, part.view, part.image, part.findings) == ("ng", 2, "a.png", RESULT.findings)
    values = json.loads(part.to_json())
    assert [view["findings"] for view in values["views"]] == [[], EXPECTED_JSON["findings"]]
    table = pa.Table.from_pylist([part.to_dict()], build_arrow_schema())
    assert table.to_pylist(maps_as_pydicts="strict") == [values]
    assert part.to_csv_row([])[-1] == "1: ok | 2: ng rust [1, 2, 3, 4]; defect [5, 6, 7, 8]"
    missing = replace(Result.from_error(None, "no image", "other"), view=3)
    incomplete = combine_views([*part.views, missing])
    assert (incomplete.verdict, incomplete.reason) == ("error", "view 3: no image")
