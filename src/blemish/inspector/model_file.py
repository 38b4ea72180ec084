"""Converts a model to an archive and back. docs/model-file.md describes the format."""

import numpy as np

from blemish.features.backbone import Backbone
from blemish.inspector.model import Model
from blemish.inspector.support_set_file import decode_support_set, encode_support_set
from blemish.io.archive import Archive, serialize_array
from blemish.serialization.migrations import migrate_contents
from blemish.serialization.schema import decode_value, encode_value

MODEL_ID_LENGTH = 8
# The fields of `Model` that are stored under their names. The backbone and support set have their own keys.
MODEL_KEYS = (
    "method",
    "settings",
    "extractor",
    "classes",
    "good",
    "classifier",
    "inverse_temperature",
    "stages",
    "report",
)


def get_model_id(archive: Archive) -> str:
    return archive.digest[:MODEL_ID_LENGTH]


def serialize_model(model: Model) -> Archive:
    arrays: dict[str, np.ndarray] = {}
    contents = {key: encode_value(getattr(model, key), key, arrays) for key in MODEL_KEYS}
    contents["backbone"] = model.backbone.get_manifest()
    contents["examples"] = encode_support_set(model.support_set, arrays)
    members = {name: serialize_array(array) for name, array in arrays.items()}
    return Archive("model", contents, model.backbone.get_members() | members)


def deserialize_model(archive: Archive) -> Model:
    """The modules that define the model's components must have been imported."""
    contents = migrate_contents(archive.contents, archive.version)
    return Model(
        backbone=Backbone.from_archive(archive),
        support_set=decode_support_set(contents["examples"], archive.read_array),
        **{key: decode_value(contents[key], archive.read_array) for key in MODEL_KEYS},
    )
