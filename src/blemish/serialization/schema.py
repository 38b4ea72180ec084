"""Converts registered dataclasses to JSON values and archive members, and back.

A class declares its type name and its keys with `declare_schema`. A file can instantiate only such classes.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from blemish.errors import ModelError

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True)
class Schema:
    type_name: str
    cls: type
    field_by_key: dict[str, str]


SCHEMAS: dict[str, Schema] = {}
_schema_by_class: dict[type, Schema] = {}


def declare_schema[T](type_name: str, keys: str, **renamed_fields: str) -> Callable[[type[T]], type[T]]:
    """Declare how a dataclass is stored. Released type names and keys never change.

    Parameters
    ----------
    type_name : str
        Identifies the class in a file.
    keys : str
        Space-separated keys, each of which is stored from the field of the same name.
    **renamed_fields : str
        `field="key"` for each field whose name differs from its key.

    Raises
    ------
    TypeError
        If the declaration does not cover exactly the fields of the class.
    """

    def register_class(cls: type[T]) -> type[T]:
        field_by_key = {key: key for key in keys.split()}
        field_by_key |= {key: name for name, key in renamed_fields.items()}
        field_names = {field.name for field in fields(cls)}  # type: ignore[arg-type]
        if mismatched := field_names ^ set(field_by_key.values()):
            raise TypeError(f"The schema and the fields of {cls.__name__} differ in {sorted(mismatched)}.")
        SCHEMAS[type_name] = _schema_by_class[cls] = Schema(type_name, cls, field_by_key)
        return cls

    return register_class


def encode_value(value: Any, path: str, arrays: dict[str, np.ndarray]) -> Any:
    """Return `value` as JSON. Each array moves to `arrays`, under a member name that starts with `path`."""
    import numpy as np

    if schema := _schema_by_class.get(type(value)):
        encoded = {
            key: encode_value(getattr(value, name), f"{path}/{key}", arrays)
            for key, name in schema.field_by_key.items()
        }
        return {"type": schema.type_name, **encoded}
    match value:
        case np.ndarray():
            arrays[f"{path}.npy"] = value
            return {"type": "array", "member": f"{path}.npy"}
        case dict():
            items = enumerate(value.items())
            encoded = {key: encode_value(item, f"{path}/{index}", arrays) for index, (key, item) in items}
            return {"type": "mapping", "items": encoded}
        case list() | tuple():
            return [encode_value(item, f"{path}/{index}", arrays) for index, item in enumerate(value)]
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
    raise TypeError(f"{type(value).__name__} at {path} has no schema: decorate it with `declare_schema`.")


def decode_value(value: Any, read_array: Callable[[str], np.ndarray]) -> Any:
    """Invert `encode_value`. `read_array` loads an archive member by name."""
    match value:
        case list():
            return [decode_value(item, read_array) for item in value]
        case {"type": "array", "member": member}:
            return read_array(member)
        case {"type": "mapping", "items": items}:
            return {key: decode_value(item, read_array) for key, item in items.items()}
        case {"type": type_name, **encoded}:
            schema = SCHEMAS.get(type_name)
            if schema is None or encoded.keys() - schema.field_by_key.keys():
                raise ModelError(
                    f"The model has a component {type_name!r} that this installation cannot read: "
                    "upgrade Blemish, or import the extension that defines it."
                )
            arguments = {
                name: decode_value(encoded[key], read_array)
                for key, name in schema.field_by_key.items()
                if key in encoded
            }
            return schema.cls(**arguments)
    return value
