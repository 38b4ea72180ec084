"""JSON representations of images and results for the views."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, Field

from blemish.project.records import ImageRecord
from blemish.structures.result import Result
from blemish.studio.workspace import Workspace

Json = dict[str, Any]
RowId = Annotated[int, Field(ge=0, lt=2**62)]  # fits an SQLite integer

IMAGE_KEYS = ("id", "hash", "name", "size", "label", "virtual", "present", "part_id", "split", "skipped")


class ConfirmableRequest(BaseModel):
    confirmed: bool = False


@dataclass(frozen=True)
class Question:
    """The response to an edit that discards work. The view asks, and repeats it as `confirmed`."""

    question: str  # a key of the message catalogue, after "question."
    values: Json


def serialize_images(workspace: Workspace, records: Sequence[ImageRecord]) -> list[Json]:
    learner = workspace.active_learner
    predictions = learner.predict_labels([record.id for record in records]) if learner else {}
    return [
        {
            **{key: getattr(record, key) for key in IMAGE_KEYS},
            "boxes": [{"label": label, "box": box} for label, box in record.boxes],
            "prediction": predictions.get(record.id),
        }
        for record in records
    ]


def serialize_image_ids(
    workspace: Workspace, image_ids: Iterable[int], details: Iterable[Json] = ()
) -> list[Json]:
    """Serialize the images that are still present, each merged with its element of `details`."""
    images = serialize_images(workspace, workspace.project.get_images_by_id(image_ids))
    for image, detail in zip(images, details, strict=False):
        image |= detail
    return [image for image in images if image["present"]]


def serialize_result(result: Result) -> Json:
    anomaly_map = None if result.heat_map is None else result.heat_map.astype(float).round(2).tolist()
    return result.to_dict() | {"size": result.size, "anomaly_map": anomaly_map}
