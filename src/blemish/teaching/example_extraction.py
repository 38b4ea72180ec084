"""Extracts the support example of one labelled image."""

import hashlib
import math
from dataclasses import astuple, dataclass, replace

import cv2
import numpy as np

from blemish.data.masks import read_defect_mask
from blemish.errors import ImageError
from blemish.features.alignment import Transform
from blemish.features.augmentation import AUGMENTATIONS
from blemish.features.extractor import FeatureExtractor, ImageFeatures
from blemish.features.patches import PatchSet, max_pool_mask
from blemish.features.preprocessing import resize_to_square
from blemish.features.session import InferenceSession
from blemish.inspector.support_set import PatchLayout, SupportExample
from blemish.io.images import read_image
from blemish.io.page import limit_large_images
from blemish.io.transforms import to_rgb
from blemish.model_selection.near_duplicates import make_thumbnail
from blemish.postprocessing.regions import KERNEL_3X3
from blemish.structures.sample import Sample
from blemish.teaching.self_test import create_synthetic_examples

FULL_PATCH_COUNT = 6144  # holds a whole strip of 4096 x 256 pixels
STANDARD_PATCH_COUNT = 1152  # holds a whole-frame pass
FLIP_PATCH_COUNT = 256
REDUCED_PATCH_COUNT = 64
MAX_FLIPPED_TILES = 4


@dataclass(frozen=True)
class FeatureBudget:
    """Which features of an image are extracted and kept."""

    augments_descriptors: bool = False
    patch_count: int = 0
    flips_patches: bool = False
    synthetic_count: int = 0  # random defects for the self-test
    has_gross_synthetic: bool = False

    @property
    def is_full(self) -> bool:
        return self.patch_count >= STANDARD_PATCH_COUNT

    def merge_budget(self, other: FeatureBudget) -> FeatureBudget:
        """Return the smallest budget that contains this one and `other`."""
        return FeatureBudget(*map(max, astuple(self), astuple(other), strict=True))

    def trim_example(self, example: SupportExample) -> SupportExample:
        """Reduce an `example` that was extracted with a greater budget to this one."""
        count = self.patch_count
        layout = example.layout if self.is_full else None
        if layout:
            layout = replace(
                layout,
                cells=layout.cells[:count],
                frame_cells=None if layout.frame_cells is None else layout.frame_cells[:count],
                is_complete=layout.is_complete and len(example.frame.patches) <= count,
            )
        synthetic_indices = range(0 if self.has_gross_synthetic else 1, 1 + self.synthetic_count)
        return replace(
            example,
            descriptors=example.descriptors[: None if self.augments_descriptors else 1],
            local_descriptors=example.local_descriptors if self.is_full else None,
            patches=[patches[:count] for patches in example.patches[: None if self.flips_patches else 1]],
            frame_patches=None if example.frame_patches is None else example.frame_patches[:count],
            layout=layout,
            synthetic=[synthetic for synthetic in example.synthetic if synthetic.index in synthetic_indices],
        )


def extract_example(
    session: InferenceSession, extractor: FeatureExtractor, sample: Sample, budget: FeatureBudget
) -> tuple[SupportExample, ImageFeatures]:
    """Return the example and the full features of `sample`. Raises ImageError."""
    preprocessor = extractor.preprocessor
    with limit_large_images():
        pixels = read_image(sample.source, preprocessor.bit_depth)
        augmentations = AUGMENTATIONS[: None if budget.augments_descriptors else 1]
        features = extractor.extract_features(session, pixels, augmentations, budget.is_full)
        transform = features.alignment.transform if features.alignment else None
        example = SupportExample(
            name=sample.name,
            label=sample.label,
            part=sample.part,
            digest=hash_pixels(pixels),
            thumbnail=make_thumbnail(pixels),
            statistics=features.statistics,
            descriptors=features.descriptors,
            local_descriptors=features.local_descriptors if budget.is_full else None,
            virtual_class=sample.virtual,
        )
        if features.patch_grid is not None and budget.patch_count:
            example = _add_patches(example, session, extractor, sample, features, budget)
    # Callers keep the features of many images, so the pixels are read again on demand.
    return example, replace(
        features,
        load_pixels=lambda: extractor.prepare_pixels(
            read_image(sample.source, preprocessor.bit_depth), transform
        ),
    )


def _add_patches(
    example: SupportExample,
    session: InferenceSession,
    extractor: FeatureExtractor,
    sample: Sample,
    features: ImageFeatures,
    budget: FeatureBudget,
) -> SupportExample:
    grid = features.patch_grid
    assert grid is not None
    assert extractor.tiling is not None
    pixels = features.load_pixels()
    roi = extractor.preprocessor.roi
    transform = features.alignment.transform if features.alignment else None
    annotated = _find_annotated_cells(sample, pixels.shape, grid.shape, roi, transform)
    frame = PatchSet.from_grid(grid, roi).sample_coreset(budget.patch_count)
    target = (
        frame if annotated is None else PatchSet.from_grid(grid, annotated).sample_coreset(budget.patch_count)
    )
    patches = [target.patches]
    if budget.flips_patches and len(extractor.tiling.get_tiles(pixels.shape)) <= MAX_FLIPPED_TILES:
        gain = extractor.preprocessor.compute_exposure_gain(
            resize_to_square(pixels, session.backbone.image_size)
        )
        flipped, _ = extractor.extract_patch_grid(session, np.flip(pixels, (0, 1)), gain)
        mask = roi if annotated is None else annotated
        patches.append(
            PatchSet.from_grid(np.flip(flipped, (0, 1)), mask).sample_coreset(FLIP_PATCH_COUNT).patches
        )
    synthetic = []
    if budget.synthetic_count:
        seed = int(example.digest[:8], 16)
        synthetic = create_synthetic_examples(
            session, extractor, pixels, grid, seed, budget.synthetic_count, budget.has_gross_synthetic
        )
    assert target.cells is not None
    frame_cells = None if annotated is None else frame.cells
    layout = PatchLayout(
        frame.grid_shape, target.cells, frame_cells, frame.is_complete, features.overview_grid
    )
    return replace(
        example,
        patches=patches,
        frame_patches=None if annotated is None else frame.patches,
        layout=layout if budget.is_full else None,
        synthetic=synthetic,
    )


def hash_pixels(pixels: np.ndarray) -> str:
    """Return a digest that is equal for one image in any lossless format, bit depth or file name."""
    digest = hashlib.sha256(str(pixels.shape[:2]).encode())
    digest.update(to_rgb(pixels).data)
    return digest.hexdigest()


def _find_annotated_cells(
    sample: Sample,
    frame_shape: tuple[int, ...],
    grid_shape: tuple[int, ...],
    roi: np.ndarray | None,
    transform: Transform | None,
) -> np.ndarray | None:
    """Return the cells within `roi` at or beside the masks or boxes of `sample`; None without any."""
    masks = [read_defect_mask(path) for path in sample.masks]
    for path, mask in zip(sample.masks, masks, strict=True):
        if mask.shape != frame_shape[:2]:
            raise ImageError(
                f"its mask {path.name} is {mask.shape[1]} x {mask.shape[0]} pixels, unlike the image"
            )
    if sample.marks and not masks:
        masks = [np.zeros(frame_shape[:2], bool)]
        for _, (x0, y0, x1, y1) in sample.marks:
            masks[0][int(y0) : math.ceil(y1), int(x0) : math.ceil(x1)] = True
    if not any(mask.any() for mask in masks):
        return None
    mask = np.logical_or.reduce(masks)
    if transform:
        mask = transform.warp_pixels(mask * np.uint8(255)) > 0
    cells = cv2.dilate(max_pool_mask(mask, grid_shape).view(np.uint8), KERNEL_3X3) > 0
    if roi is not None:
        cells &= max_pool_mask(roi, grid_shape)
        if not cells.any():
            raise ImageError("its defect lies outside the region of interest")
    return cells
