"""The `ResultSink` interface, and the record that batch runs and the line pass to it."""

import json
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from typing import Any, NamedTuple, Protocol

from blemish.io.images import Frame
from blemish.structures.result import Result


class ViewImage(NamedTuple):
    """The image of one view. The fields are those of `ResultRecord`."""

    frame: Frame | None = None
    image_hash: str | None = None
    file_time: str | None = None


@dataclass(frozen=True)
class ResultRecord:
    """A result with the fields that trace it to a part and an image.

    Attributes
    ----------
    result : Result
    part_id : str or None
    image_hash : str or None
        SHA-256 of the encoded image, or of a frame's RGB pixels. None in batch runs.
    file_time : str or None
        Modification time of a watched file (ISO 8601, UTC).
    recipe : str or None
        The name of the recipe. None in batch runs, and if the part has no known recipe.
    id, time : str
        Unique id and creation time (ISO 8601, UTC) of the record.
    frame : Frame or None
        The inspected image. None in batch runs, where `result.image` names it. Not serialized.
    view_images : mapping of int to ViewImage
        By view number, for a part of several images. The other fields describe the deciding view.
    is_durable : bool
        False if the log write failed; the verdict is then `error`. Not serialized.
    """

    result: Result
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    time: str = field(default_factory=lambda: format_timestamp(time.time()))
    part_id: str | None = None
    image_hash: str | None = None
    file_time: str | None = None
    recipe: str | None = None
    frame: Frame | None = field(default=None, repr=False, compare=False)
    view_images: Mapping[int, ViewImage] = field(default_factory=dict, repr=False, compare=False)
    is_durable: bool = field(default=True, repr=False)

    def get_view_image(self, view: int | None) -> ViewImage:
        """Return the image of `view`. All pages of a multi-page file share one."""
        if self.view_images:
            return self.view_images.get(view or 0, ViewImage())
        return ViewImage(self.frame, self.image_hash, self.file_time)

    def to_dict(self) -> dict[str, Any]:
        values = self.result.to_dict()
        for view in values["views"]:
            image = self.get_view_image(view["view"])
            view.update(image_hash=image.image_hash, file_time=image.file_time)
        return values | {name: getattr(self, name) for name in TRACE_FIELDS}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), allow_nan=False)


# The name and type of each serialized field that a record adds to its result, in order.
TRACE_FIELDS: dict[str, Any] = {
    member.name: member.type for member in fields(ResultRecord) if member.repr and member.name != "result"
}


class ResultSink(Protocol):
    """A destination for results."""

    def write(self, record: ResultRecord) -> None:
        """Consume one record. Calls come from one thread, in result order.

        On the line, a sink is called after the log write and the PLC response. A slow `write` delays the
        following results.
        """


def format_timestamp(seconds: float) -> str:
    """Format a Unix time as fixed-length ISO 8601 in UTC, so that text order is time order."""
    return datetime.fromtimestamp(max(seconds, 0), UTC).isoformat(timespec="microseconds")
