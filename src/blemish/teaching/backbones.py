"""Loads a backbone from a file or from the cache, converting pretrained weights at first use."""

import logging
import os
from contextlib import AbstractContextManager
from pathlib import Path

import platformdirs

from blemish.errors import ModelError, require_extra
from blemish.features.backbone import Backbone
from blemish.features.registry import BACKBONES, PRESETS, resolve_backbone_name
from blemish.io.images import PathLike

log = logging.getLogger(__name__)


def get_cache_directory() -> Path:
    return Path(os.environ.get("BLEMISH_CACHE") or platformdirs.user_cache_dir("blemish", appauthor=False))


def get_backbone_cache_path(name: str) -> Path:
    return get_cache_directory() / "backbones" / f"{name}.backbone"


def require_torch(
    task: str, alternative: str = 'teach with `method="features"`'
) -> AbstractContextManager[None]:
    """Wrap an import from `training`, to explain that `task` needs the `train` extra."""
    return require_extra("train", task, alternative)


def load_backbone(choice: PathLike, weights: Path | None = None) -> Backbone:
    """Load `choice`: a preset, a registered backbone, or a backbone or model file.

    `weights` is a local checkpoint to convert instead of the cached or downloaded one.
    """
    if isinstance(choice, os.PathLike) or Path(choice).suffix or os.sep in choice:
        return Backbone.load(Path(choice))
    name = resolve_backbone_name(choice)
    path = get_backbone_cache_path(name)
    if weights is None and path.exists():
        try:
            return Backbone.load(path)
        except ModelError as error:
            log.warning("%s", error)
    backbone = _convert_backbone(name, weights)
    backbone.save(path)
    return backbone


def import_backbone(file: Path) -> str:
    """Copy the backbone in `file` to the cache, and return its name."""
    backbone = Backbone.load(file)
    if backbone.name not in BACKBONES:
        raise ModelError(f"{file} holds no registered backbone: give the file to `teach` as `backbone`.")
    backbone.save(get_backbone_cache_path(backbone.name))
    return backbone.name


def _convert_backbone(name: str, weights: Path | None) -> Backbone:
    alternatives = [
        f"use the preset {preset}, which is here, or "
        for preset, backbone_name in PRESETS.items()
        if get_backbone_cache_path(backbone_name).exists()
    ]
    with require_torch(
        f"The backbone {name} is not on this PC yet, and converting it",
        "".join(alternatives)
        + "run `blemish backbone export` on another PC and `blemish backbone import` here",
    ):
        from blemish.training.export import export_pretrained_backbone
    log.info("Converting the backbone %s. This is done once, and may download its weights.", name)
    return export_pretrained_backbone(name, weights)
