"""Computes the features of an image that the components of a model score."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from blemish.features.alignment import Alignment, FrameAligner, Transform
from blemish.features.augmentation import AUGMENTATIONS, Augmentation, apply_seeded_dihedral
from blemish.features.patches import quantize_int8
from blemish.features.preprocessing import ImageStatistics, Preprocessor, resize_to_square
from blemish.features.session import InferenceSession
from blemish.features.tiling import Tiling
from blemish.io.image_ops import scale_pixels
from blemish.io.transforms import resize_image, to_rgb
from blemish.runtime.compiled_model import ExportedModel
from blemish.serialization.schema import declare_schema


@dataclass(frozen=True, eq=False)
class ImageFeatures:
    statistics: ImageStatistics
    descriptors: np.ndarray  # (n_augmentations, D) float16; the unaugmented image is first
    patch_grid: np.ndarray | None  # (rows, columns, P) int8; None without a tiling
    overview_grid: np.ndarray | None  # the same for the whole-frame pass beside tiles
    local_descriptors: np.ndarray | None  # (n_augmentations, L, P) int8, for DN4
    load_pixels: Callable[[], np.ndarray]  # the frame after any warp and `Preprocessor.apply_roi`
    alignment: Alignment | None = None  # None if none was attempted


@declare_schema("local_descriptor_extractor", "expands_support network")
@dataclass(frozen=True, eq=False)
class LocalDescriptorExtractor:
    """Extracts the local descriptors of DN4 from a whole image."""

    expands_support: bool = False
    network: ExportedModel | None = None  # None selects the model's backbone

    def extract_descriptors(
        self, session: InferenceSession, pixels: np.ndarray, is_support: bool
    ) -> np.ndarray:
        """Return (n_augmentations, L, P) int8. An expanded support image has a rotated or flipped copy."""
        if self.network:
            side = self.network.input_size[0]
            model = session.get_trained_model(self.network)
        else:
            side = session.backbone.image_size
            model = session.get_patch_model((side, side))
        images = [resize_to_square(pixels, side)]
        if is_support and self.expands_support:
            images.append(apply_seeded_dihedral(images[0]))
        grids = np.array([quantize_int8(grid) for grid in model.run(images)])
        return grids.reshape(len(images), -1, grids.shape[-1])


@declare_schema("feature_extractor", "preprocessor tiling local_extractor aligner")
@dataclass(frozen=True, eq=False)
class FeatureExtractor:
    """Which features a model computes. Fixed at first teaching, so all features are comparable."""

    preprocessor: Preprocessor
    tiling: Tiling | None = None  # None if the model has no good class, and so needs no patch grid
    local_extractor: LocalDescriptorExtractor | None = None
    aligner: FrameAligner | None = None  # set if the ROI follows the part; every frame is then warped

    @property
    def tile_shape(self) -> Sequence[int] | None:
        return self.tiling.tile_shape if self.tiling else None

    def extract_features(
        self,
        session: InferenceSession,
        pixels: np.ndarray,
        augmentations: Sequence[Augmentation] = AUGMENTATIONS[:1],
        is_support: bool = False,
    ) -> ImageFeatures:
        """Run the backbone on one frame.

        Parameters
        ----------
        session : InferenceSession
        pixels : ndarray of shape (H, W) or (H, W, 3), uint8
        augmentations : sequence of callable
            One descriptor is computed for each, except in a shared pass, which gives only one.
        is_support : bool
            Whether the image joins the support bank of DN4.
        """
        frame = pixels
        transform = self.aligner.estimate_transform(frame) if self.aligner else None
        pixels = self.prepare_pixels(frame, transform)
        resized = resize_to_square(pixels, session.backbone.image_size)
        patch_grid = overview_grid = None
        if self.tiling:
            gain = self.preprocessor.compute_exposure_gain(resized)
            patch_grid, tile_descriptors = self.extract_patch_grid(session, pixels, gain)
            if self.tiling.overview_shape:
                ((overview_grid, tile_descriptors),) = _run_backbone(
                    session, [pixels], self.tiling.overview_shape, gain
                )
        if session.backbone.shares_pass:
            pooled = session.backbone.average_descriptors(tile_descriptors)
            descriptors = session.append_texture_statistics(pooled[None], [resized])
        else:
            descriptors = session.compute_descriptors([augment(resized) for augment in augmentations])
        local_descriptors = None
        if self.local_extractor:
            local_descriptors = self.local_extractor.extract_descriptors(session, pixels, is_support)
        # Resampling blurs, so sharpness is measured on the frame as it was captured.
        preprocessor = self.preprocessor.move_roi(transform) if transform else self.preprocessor
        return ImageFeatures(
            statistics=preprocessor.measure_statistics(
                frame if transform else pixels, resized, self.tiling is not None
            ),
            descriptors=descriptors.astype(np.float16),
            patch_grid=patch_grid,
            overview_grid=overview_grid,
            local_descriptors=local_descriptors,
            load_pixels=lambda: pixels,
            alignment=Alignment(transform, transform is not None) if self.aligner else None,
        )

    def prepare_pixels(self, frame: np.ndarray, transform: Transform | None) -> np.ndarray:
        """Return `frame` as the networks see it: warped by any `transform`, and within the ROI."""
        return self.preprocessor.apply_roi(transform.warp_pixels(frame) if transform else frame)

    def extract_patch_grid(
        self, session: InferenceSession, pixels: np.ndarray, gain: float
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the stitched (rows, columns, P) int8 grid and, in a shared pass, each tile's descriptor."""
        assert self.tiling is not None
        tiles = self.tiling.get_tiles(pixels.shape)
        crops = (pixels[y.pixels, x.pixels] for y, x in tiles)
        blocks_by_row: dict[int, list[np.ndarray]] = {}
        descriptors = []
        for (y, x), (patches, tile_descriptors) in zip(
            tiles, _run_backbone(session, crops, self.tiling.tile_shape, gain), strict=True
        ):
            blocks_by_row.setdefault(y.target_cells.start, []).append(patches[y.source_cells, x.source_cells])
            descriptors += tile_descriptors
        return np.concatenate([np.concatenate(row, 1) for row in blocks_by_row.values()]), descriptors

    def extract_tile(self, session: InferenceSession, crop: np.ndarray, gain: float) -> np.ndarray:
        """Return the (rows, columns, P) int8 grid of the pixels of one tile."""
        assert self.tiling is not None
        ((grid, _),) = _run_backbone(session, [crop], self.tiling.tile_shape, gain)
        return grid


def _run_backbone(
    session: InferenceSession, images: Iterable[np.ndarray], shape: Sequence[int], gain: float
) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """Yield the int8 patch grid and any descriptor of each image, resized to `shape`.

    Only images in flight are in memory.
    """
    inputs = (to_rgb(scale_pixels(resize_image(image, shape[1], shape[0]), gain)) for image in images)
    for patches, *descriptors in session.get_patch_model(shape).compute_outputs(inputs):
        yield quantize_int8(patches), descriptors
