"""The data of the operator's page: its state, part search, pictures, decisions and the shift."""

import json
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query, Request, Response

from blemish.data.class_names import get_name_key
from blemish.io.page import limit_large_images
from blemish.io.transforms import encode_jpeg
from blemish.serving.history import convert_record
from blemish.serving.http.parameters import reject_unknown_parameters
from blemish.serving.parts import Part
from blemish.serving.station import Station
from blemish.structures.result import Verdict
from blemish.visualization.overlay import draw_result

MAX_PICTURE_SIDE = 1400  # pixels
MAX_LISTED_COUNT = 50
RECENT_PART_COUNT = 12
RECENT_VERDICT_COUNT = 100
QUEUE_PAGE_SIZE = 12
MAX_PENDING_COUNT = 100  # the queue is counted only this far


def create_operator_router(station: Station) -> APIRouter:
    router = APIRouter()
    review = station.review
    history = review.history

    def require_part(result_id: str) -> Part:
        record = review.get_record(result_id)  # the history lacks one that the log failed to store
        part = history.get_part(result_id) or (convert_record(record) if record else None)
        if part is None:
            raise HTTPException(404, "There is no result with this id.")
        return part

    def serialize_part(part: Part) -> dict[str, Any]:
        verdicts: dict[int, Verdict] = {}
        for entry in sorted(part.views, key=lambda entry: (entry.view, entry.verdict.severity)):
            verdicts[entry.view] = entry.verdict
        names = (
            "id",
            "time",
            "recipe",
            "part_id",
            "verdict",
            "label",
            "reason",
            "reason_code",
            "model",
            "view",
        )
        return {name: getattr(part, name) for name in names} | {
            "views": [
                {"view": view, "verdict": verdict, "has_picture": review.find_image(part, view) is not None}
                for view, verdict in verdicts.items()
            ],
            "decision": part.decision._asdict() if part.decision else None,
        }

    @router.get("/live", include_in_schema=False)
    def get_live_state() -> Response:
        record = review.last_record
        return _create_json_response(
            station.get_health()
            | _summarize_shift(station)
            | {
                "last": record and serialize_part(require_part(record.id)),
                "last_age_seconds": record and time.time() - datetime.fromisoformat(record.time).timestamp(),
                "recent": history.list_recent_verdicts(RECENT_VERDICT_COUNT),
                "parts": list(map(serialize_part, history.list_recent_parts(RECENT_PART_COUNT))),
                "queue": list(map(serialize_part, history.list_pending_parts(QUEUE_PAGE_SIZE))),
                "pending_count": history.count_pending_parts(MAX_PENDING_COUNT),
                "can_decide": station.log is not None,
                "classes": {name: _list_defect_classes(station, name) for name in station.recipes},
            }
        )

    @router.get("/parts", name="parts")
    def search_parts(request: Request, part_id: str) -> Response:
        """The first 50 parts whose id starts with `part_id`, each with its latest decision."""
        reject_unknown_parameters(request.query_params, ["part_id"])
        return _create_json_response(
            list(map(serialize_part, history.search_parts(part_id, MAX_LISTED_COUNT)))
        )

    @router.get("/parts/{result_id}/picture", include_in_schema=False)
    def get_picture(
        result_id: str, view: int, side: Annotated[int, Query(ge=16, le=MAX_PICTURE_SIDE)] = MAX_PICTURE_SIDE
    ) -> Response:
        part = require_part(result_id)
        image = review.find_image(part, view)
        if image is None:
            raise HTTPException(404, "The image of this view is not stored.")
        recipe = station.recipes.get(part.recipe or "")
        bit_depth = recipe.get_model(view).inspector.model.bit_depth if recipe else None
        result = review.get_view_result(part, view, image)
        with limit_large_images():
            pixels = draw_result(image.source, result, bit_depth, side, banner=False)
        headers = {"Cache-Control": "private, max-age=3600"}
        return Response(encode_jpeg(pixels), media_type="image/jpeg", headers=headers)

    @router.post("/parts/{result_id}/decision", name="decision")
    def decide_part(
        request: Request,
        result_id: str,
        verdict: Literal["ok", "ng"],
        operator: str,
        view: int | None = None,
        label: str | None = None,
    ) -> Response:
        """Stores an operator's decision, and returns the part. The logged verdict does not change."""
        reject_unknown_parameters(request.query_params, ["verdict", "operator", "view", "label"])
        part = require_part(result_id)
        with _translate_storage_errors():
            review.decide_part(part, Verdict(verdict), operator, view, label)
        return _create_json_response(serialize_part(require_part(result_id)))

    @router.post("/shift", name="shift", status_code=204)
    def start_shift(request: Request) -> None:
        """Resets the page's counts and empties its queue. Nothing is deleted from the log."""
        reject_unknown_parameters(request.query_params)
        with _translate_storage_errors():
            history.start_shift()

    return router


def _summarize_shift(station: Station) -> dict[str, Any]:
    start, rows = station.review.history.get_shift_counts()
    totals = Counter(dict.fromkeys(map(str, Verdict), 0))
    by_recipe = {name: totals.copy() for name in station.recipes}
    defects = Counter[str]()
    for recipe, verdict, label, part_count in rows:
        totals[verdict] += part_count
        if recipe in by_recipe:
            by_recipe[recipe][verdict] += part_count
        if verdict == Verdict.NG:
            defects[label] += part_count
    return {
        "since": start,
        "verdicts": totals,
        "recipe_verdicts": by_recipe,
        "defects": defects.most_common(),
    }


def _list_defect_classes(station: Station, recipe_name: str) -> list[str]:
    models = [reloader.inspector.model for reloader in station.recipes[recipe_name].models]
    return sorted(
        {name for model in models for name in model.all_classes if name != model.good}, key=get_name_key
    )


def _create_json_response(content: object) -> Response:
    """`json.dumps` escapes the surrogates of a file name, which Starlette's `JSONResponse` rejects."""
    return Response(json.dumps(content), media_type="application/json", headers={"Cache-Control": "no-store"})


@contextmanager
def _translate_storage_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise HTTPException(507, f"The change could not be stored: {error}.") from error
