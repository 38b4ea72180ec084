"""The functions that take a model file: `load`, `info`, and `add` and `remove`, which change it in place."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import blemish.api.stored_components  # noqa: F401
from blemish.api.info import Info
from blemish.api.inspector import Inspector
from blemish.data.image_lists import Annotations, Images
from blemish.inspector.model_file import deserialize_model, get_model_id, serialize_model
from blemish.io.archive import open_archive
from blemish.io.files import lock_model_file
from blemish.io.images import PathLike
from blemish.runtime import DEFAULT_DEVICE


def load(
    model: PathLike, *, batch: bool = False, tta: bool = False, device: str = DEFAULT_DEVICE
) -> Inspector:
    """Open a model, compile its networks and verify their output on `device`.

    Parameters
    ----------
    model : path
    batch : bool
        Compile for `inspect_many` instead of `inspect`. The other is compiled at first use.
    tta : bool
        Use test-time augmentation in the model's detector.
    device : str
        "cpu", another OpenVINO device such as "gpu" or "npu", "cuda", "cuda:N" or "onnxruntime".
    """
    with _open_model(model, device) as stored:
        inspector = stored.with_tta() if tta else stored
        inspector.get_session(batch)
        return inspector


def resolve_inspector(model: Inspector | PathLike, device: str | None) -> Inspector:
    """Return an inspector for batches on `device`. With None, an inspector keeps its own device."""
    if not isinstance(model, Inspector):
        return load(model, batch=True, device=device or DEFAULT_DEVICE)
    return model if device in (None, model.device) else Inspector(model.model, model.id, device=str(device))


def add(
    model: PathLike,
    label: str,
    images: Images,
    *,
    masks: Annotations | None = None,
    boxes: Annotations | None = None,
    part: str | None = None,
    force: bool = False,
    device: str = DEFAULT_DEVICE,
) -> Info:
    """Apply `Inspector.add` to the file `model`, and return its new info."""
    with _edit_model(model, device) as inspector:
        inspector.add(label, images, masks=masks, boxes=boxes, part=part, force=force)
    return inspector.info()


def remove(model: PathLike, label: str, images: Images | None = None) -> Info:
    """Apply `Inspector.remove` to the file `model`, and return its new info."""
    with _edit_model(model) as inspector:
        inspector.remove(label, images)
    return inspector.info()


def info(model: PathLike) -> Info:
    """Describe the file `model` without compiling its networks."""
    with _open_model(model) as inspector:
        return inspector.info()


def read_model(path: PathLike, device: str = DEFAULT_DEVICE) -> Inspector:
    """Open a model without compiling its networks."""
    with _open_model(path, device) as inspector:
        return inspector


@contextmanager
def _open_model(path: PathLike, device: str = DEFAULT_DEVICE) -> Iterator[Inspector]:
    """Any unexpected exception in the block is reported as damage to the file."""
    with open_archive(Path(path), "model") as archive:
        yield Inspector(deserialize_model(archive), get_model_id(archive), device=device)


@contextmanager
def _edit_model(path: PathLike, device: str = DEFAULT_DEVICE) -> Iterator[Inspector]:
    with lock_model_file(Path(path)):
        inspector = read_model(path, device)
        original_id = inspector.id
        yield inspector
        if inspector.id != original_id:
            serialize_model(inspector.model).save(Path(path))
