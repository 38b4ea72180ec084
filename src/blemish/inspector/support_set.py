"""The taught images, kept as features so that a model can be refitted without them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from blemish.features.patches import PatchSet
from blemish.features.preprocessing import ImageStatistics
from blemish.serialization.schema import declare_schema


@declare_schema("patch_layout", "grid_shape cells frame_cells is_complete overview")
@dataclass(frozen=True, eq=False)
class PatchLayout:
    """Where the patches of an example lie in its frame."""

    grid_shape: Sequence[int]
    cells: np.ndarray  # flat grid indices of `SupportExample.patches[0]`
    frame_cells: np.ndarray | None  # of `SupportExample.frame_patches`
    is_complete: bool
    overview: np.ndarray | None


@declare_schema("synthetic_example", "index kind relative_size size is_gross frame")
@dataclass(frozen=True, eq=False, kw_only=True)
class SyntheticExample:
    """The features of a good image with one injected defect."""

    index: int  # in that image's sequence; 0 is the additional gross defect
    kind: str
    relative_size: float  # to the tile
    size: float  # pixels
    is_gross: bool
    frame: PatchSet


@dataclass(frozen=True, eq=False, kw_only=True)
class SupportExample:
    name: str
    label: str
    part: str | None  # as the user named it
    digest: str  # of the pixels
    thumbnail: np.ndarray
    statistics: ImageStatistics
    descriptors: np.ndarray  # (n_augmentations, D) float16; the unaugmented image is first
    local_descriptors: np.ndarray | None = None  # (n_augmentations, L, P) int8, for DN4
    patches: Sequence[np.ndarray] = ()  # (N, P) int8 of the image, then of each augmentation
    frame_patches: np.ndarray | None = None  # (N, P) int8 of the whole frame, if annotations chose `patches`
    is_false_positive: bool = False  # a good image that was added because it did not pass
    virtual_class: str | None = None
    layout: PatchLayout | None = None  # None if few patches are kept
    synthetic: Sequence[SyntheticExample] = ()

    @property
    def frame(self) -> PatchSet:
        """The patches of the whole frame, as inference sees them."""
        is_annotated = self.frame_patches is not None
        patches = self.patches[0] if self.frame_patches is None else self.frame_patches
        if (layout := self.layout) is None:
            return PatchSet(patches)
        cells = layout.frame_cells if is_annotated else layout.cells
        return PatchSet(patches, cells, layout.grid_shape, layout.is_complete, layout.overview)

    @property
    def target(self) -> PatchSet:
        """The patches that the masks or boxes touch, or else `frame`."""
        if self.frame_patches is None:
            return self.frame
        layout = self.layout
        return (
            PatchSet(self.patches[0], layout.cells, layout.grid_shape)
            if layout
            else PatchSet(self.patches[0])
        )
