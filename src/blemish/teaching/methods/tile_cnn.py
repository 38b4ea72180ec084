"""A small CNN, trained from scratch, that classifies each tile of a frame."""

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

from blemish.errors import BlemishError
from blemish.serialization.schema import declare_schema
from blemish.teaching.method import BackboneRequest, MethodSetup, TrainingMethod, declare_option

if TYPE_CHECKING:
    from blemish.inspector.model import Model
    from blemish.teaching.context import FitContext


log = logging.getLogger(__name__)

ENDINGS = ("max", "average", "dense")
MAX_VALIDATION_TILES = 2000


@declare_schema("tile_cnn_method", "epochs minutes ending")
@dataclass(frozen=True, kw_only=True)
class TileCnnMethod(TrainingMethod):
    name = "tile-cnn"
    uses_boxes = True

    ending: str = declare_option("max", "The pooling of a tile-cnn.  [default: max]", "|".join(ENDINGS))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ending not in ENDINGS:
            raise BlemishError(f"There is no ending {self.ending!r}: choose {', '.join(ENDINGS)}.")

    def load_networks(self, request: BackboneRequest) -> MethodSetup:
        if request.backbone is not None:
            raise BlemishError("The method tile-cnn has its own network: leave `backbone` out.")
        return MethodSetup(self, request.load_preset_backbone())

    def fit(self, context: FitContext) -> Model:
        from blemish.postprocessing.tile_decoding import TILE_CNN_SIZE, TileClassDecoder
        from blemish.teaching.backbones import require_torch
        from blemish.teaching.box_tiling import choose_tile_cnn_tiling
        from blemish.teaching.box_training import fit_box_model
        from blemish.teaching.classifier_training import fit_classifier_model, get_median_side

        with require_torch("Training a tile CNN"):
            from blemish.training.tile_cnn import choose_step_count, train_on_frames, train_on_images
        if any(sample.marks for sample in context.samples):
            return fit_box_model(
                context,
                self,
                choose_tile_cnn_tiling,
                train_on_frames,
                TileClassDecoder(),
                MAX_VALIDATION_TILES,
            )
        if get_median_side(context) > TILE_CNN_SIZE:
            log.warning(
                "Without masks or boxes no tiles can be labelled, so each image is shrunk to one tile."
            )
        step_count = choose_step_count(self.epochs, len(context.examples))
        return fit_classifier_model(
            context,
            self,
            TILE_CNN_SIZE,
            lambda images, run: train_on_images(images, self.ending, step_count, run),
        )

    def describe_options(self) -> list[str]:
        return [f"{self.ending} ending"]
