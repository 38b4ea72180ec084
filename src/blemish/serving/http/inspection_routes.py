"""`POST /inspect`, behind a bounded queue."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import ExitStack
from dataclasses import replace
from types import GenericAlias
from typing import Any, NamedTuple

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import create_model
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from blemish.io.images import Frame
from blemish.outputs.sink import TRACE_FIELDS
from blemish.serving.http.parameters import reject_unknown_parameters
from blemish.serving.recipes import MAX_VIEW_COUNT
from blemish.serving.request import InspectionRequest
from blemish.serving.station import UNKNOWN_RECIPE, Station
from blemish.structures.result import RESULT_FIELDS, VIEW_FIELDS

MAX_IMAGE_BYTES = 2**28
MAX_QUEUED_BYTES = 2**30
MAX_PART_ID_LENGTH = 256  # also of a recipe name
MAX_INLINE_HASH_BYTES = 2**20  # hashing more would block the event loop
# An upload is aborted when it falls `UPLOAD_TIMEOUT_SECONDS` behind this rate, which frees its queue slot.
MIN_UPLOAD_BYTES_PER_SECOND = 2**14
UPLOAD_TIMEOUT_SECONDS = 10
QUEUE_ALARM_SECONDS = 10  # after the last refused request
ALLOWED_PARAMETERS = ("part_id", "recipe")
IMAGE_FIELD = "image"

_FILE_SCHEMA = {"type": "string", "format": "binary"}
_PART_ID_SCHEMA = {"type": "string", "maxLength": MAX_PART_ID_LENGTH}
OPENAPI_REQUEST = {
    "parameters": [
        {"name": "part_id", "in": "query", "schema": _PART_ID_SCHEMA},
        {"name": "recipe", "in": "query", "schema": _PART_ID_SCHEMA},
        {"name": "X-Part-Id", "in": "header", "schema": _PART_ID_SCHEMA},
    ],
    "requestBody": {
        "required": True,
        "content": {
            "application/octet-stream": {"schema": _FILE_SCHEMA},
            "multipart/form-data": {
                "schema": {
                    "type": "object",
                    "properties": {
                        IMAGE_FIELD: {"type": "array", "items": _FILE_SCHEMA, "maxItems": MAX_VIEW_COUNT},
                        "part_id": _PART_ID_SCHEMA,
                        "recipe": _PART_ID_SCHEMA,
                    },
                }
            },
        },
    },
}


_VIEW_FIELDS: dict[str, Any] = VIEW_FIELDS | {
    name: TRACE_FIELDS[name] for name in ("image_hash", "file_time")
}
_RESPONSE_FIELDS: dict[str, Any] = RESULT_FIELDS | TRACE_FIELDS
_RESPONSE_FIELDS["views"] = GenericAlias(list, create_model("View", **_VIEW_FIELDS))
ResultResponse = create_model("Result", __doc__="Only `ok` passes a part.", **_RESPONSE_FIELDS)


class UploadedImage(NamedTuple):
    field_name: str
    file_name: str | None
    content: bytes


class Upload(NamedTuple):
    images: list[UploadedImage]
    text_fields: list[tuple[str, str]]


class RequestQueue:
    """Limits the requests and bytes in flight, from the first byte to the response. Event loop only."""

    def __init__(self, station: Station, slot_count: int) -> None:
        self._station = station
        self._free_slots = slot_count
        self._free_bytes = MAX_QUEUED_BYTES
        self._alarm_timer: asyncio.TimerHandle | None = None

    def reserve_capacity(self, reservation: ExitStack, slot_count: int = 0, byte_count: int = 0) -> None:
        """Hold capacity until `reservation` closes, or raise status 503."""
        if slot_count > self._free_slots or byte_count > self._free_bytes:
            self._report_refusal()
            raise HTTPException(503, "The queue is full: the image was not inspected.", {"Retry-After": "1"})
        self._add_capacity(-slot_count, -byte_count)
        reservation.callback(self._add_capacity, slot_count, byte_count)

    def _add_capacity(self, slot_count: int, byte_count: int) -> None:
        self._free_slots += slot_count
        self._free_bytes += byte_count

    def _report_refusal(self) -> None:
        alarms = self._station.alarms
        self._station.metrics.refused_count += 1
        alarms.set_alarm("queue", "The queue is full, and requests are refused with status 503.")
        if self._alarm_timer:
            self._alarm_timer.cancel()
        loop = asyncio.get_running_loop()
        self._alarm_timer = loop.call_later(QUEUE_ALARM_SECONDS, alarms.set_alarm, "queue", None)


def create_inspection_router(station: Station, queue_size: int) -> APIRouter:
    router = APIRouter()
    queue = RequestQueue(station, queue_size)
    responses: dict[int | str, dict[str, object]] = {
        400: {"description": "An invalid form, part id or parameter; or a result for an unknown recipe"},
        408: {"description": "The upload was too slow"},
        413: {"description": f"More than {MAX_IMAGE_BYTES // 2**20} MiB"},
        503: {"description": "The queue is full"},
        507: {"description": "The log cannot be written; the verdict is `error`", "model": ResultResponse},
    }

    @router.post(
        "/inspect", response_model=ResultResponse, responses=responses, openapi_extra=OPENAPI_REQUEST
    )
    async def inspect(request: Request) -> Response:
        """An image that cannot be read gets the verdict `error`."""
        reject_unknown_parameters(request.query_params, ALLOWED_PARAMETERS)
        with ExitStack() as reservation:
            queue.reserve_capacity(reservation, slot_count=1)
            upload = await _read_upload(request, _stream_body(request, queue, reservation))
            if sum(len(image.content) for image in upload.images) < MAX_INLINE_HASH_BYTES:
                inspections = _create_requests(station, request, upload)
            else:
                inspections = await asyncio.to_thread(_create_requests, station, request, upload)
            record = await asyncio.wrap_future(station.submit_part(inspections))
        assert record is not None
        status = 400 if record.result.reason_code == UNKNOWN_RECIPE else 200
        return Response(record.to_json(), status if record.is_durable else 507, media_type="application/json")

    return router


async def _stream_body(
    request: Request, queue: RequestQueue, reservation: ExitStack
) -> AsyncGenerator[bytes]:
    loop = asyncio.get_running_loop()
    chunks = request.stream()
    deadline = loop.time() + UPLOAD_TIMEOUT_SECONDS
    try:
        while True:
            async with asyncio.timeout_at(deadline):
                chunk = await anext(chunks)
            if not chunk:
                return
            deadline += len(chunk) / MIN_UPLOAD_BYTES_PER_SECOND
            deadline = min(deadline, loop.time() + UPLOAD_TIMEOUT_SECONDS)
            queue.reserve_capacity(reservation, byte_count=len(chunk))
            yield chunk
    except TimeoutError, ClientDisconnect:
        message = f"The upload stopped, or was slower than {MIN_UPLOAD_BYTES_PER_SECOND // 1024} KiB/s."
        raise HTTPException(408, message, {"Connection": "close"}) from None


async def _read_upload(request: Request, chunks: AsyncGenerator[bytes]) -> Upload:
    if not request.headers.get("content-type", "").lower().startswith("multipart/"):
        return Upload([UploadedImage(IMAGE_FIELD, None, b"".join([chunk async for chunk in chunks]))], [])
    parser = MultiPartParser(request.headers, chunks, max_files=MAX_VIEW_COUNT, max_fields=16)
    parser.spool_max_size = MAX_IMAGE_BYTES  # never spool to disk
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError) as error:
        raise HTTPException(400, f"Send a form with images: {getattr(error, 'message', error)}") from None
    upload = Upload([], [])
    for name, value in form.multi_items():
        if isinstance(value, UploadFile):
            with value.file as file:
                upload.images.append(UploadedImage(name, value.filename, file.read()))
        else:
            upload.text_fields.append((name, value))
    if not upload.images:
        raise HTTPException(400, "The form contains no file.")
    reject_unknown_parameters((name for name, _ in upload.text_fields), ALLOWED_PARAMETERS)
    return upload


def _create_requests(station: Station, request: Request, upload: Upload) -> list[InspectionRequest]:
    """Several files are views in order if their field is `image`. Any other field name selects a view."""
    parameters = [*upload.text_fields, *request.query_params.multi_items()]
    parameters += [  # Starlette decodes headers as Latin-1; clients send UTF-8
        ("part_id", value.encode("latin-1").decode(errors="replace"))
        for value in request.headers.getlist("x-part-id")
    ]
    part_id, recipe_name = (_get_parameter(parameters, name) for name in ("part_id", "recipe"))
    requests = [
        replace(InspectionRequest.from_frame(Frame(file_name, content), part_id), recipe=recipe_name)
        for _, file_name, content in upload.images
    ]
    recipe = station.find_recipe(requests[0])
    if recipe is None or len(requests) == (recipe.view_count or 1) == 1:
        return requests
    views = [None if image.field_name == IMAGE_FIELD else image.field_name for image in upload.images]
    for view in views:
        if view is not None and recipe.find_view(view) is None:
            raise HTTPException(400, f"The form field {view!r} is neither {IMAGE_FIELD!r} nor a view.")
    return [replace(inspection, view=view) for inspection, view in zip(requests, views, strict=True)]


def _get_parameter(parameters: list[tuple[str, str]], name: str) -> str | None:
    values = {value for key, value in parameters if key == name and value}
    if len(values) > 1 or any(len(value) > MAX_PART_ID_LENGTH for value in values):
        raise HTTPException(400, f"Send one `{name}`, of at most {MAX_PART_ID_LENGTH} characters.")
    return next(iter(values), None)
