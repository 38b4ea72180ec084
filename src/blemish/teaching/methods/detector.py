"""A one-stage box detector on a pretrained backbone, optionally an ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from blemish.errors import BlemishError
from blemish.features.registry import BACKBONES, PRESETS, resolve_backbone_name
from blemish.serialization.schema import declare_schema
from blemish.teaching.method import BackboneRequest, MethodSetup, TrainingMethod, declare_option

if TYPE_CHECKING:
    from blemish.inspector.model import Model
    from blemish.teaching.context import FitContext


SIZES = ("small", "medium", "large")
DEFAULT_ENSEMBLE = ("small", "large")
MAX_MEMBERS = 8
MAX_VALIDATION_TILES = 200


@declare_schema("detector_method", "epochs minutes backbone size ensemble freeze scratch tta")
@dataclass(frozen=True, kw_only=True)
class DetectorMethod(TrainingMethod):
    name = "detector"
    uses_boxes = True

    backbone: str = ""
    size: str | None = declare_option(
        None, "Of a detector.  [default: medium; small with fast]", "|".join(SIZES)
    )
    ensemble: Sequence[str] | str | int | None = declare_option(
        None, "Several detectors in one model: small,large or a number.", "SIZES|N"
    )
    freeze: int | str | None = declare_option(
        None, "Stages of a detector's backbone not to train.  [default: all]", "all|N|none"
    )
    scratch: bool = declare_option(False, "Start a detector's backbone from random weights.")
    tta: bool = declare_option(
        False, "Also run the detector on flipped and scaled tiles: four times the work."
    )

    @property
    def member_sizes(self) -> list[str]:
        """The size of each member's neck and head."""
        default = self.size or ("small" if self.backbone == PRESETS["fast"] else "medium")
        members: Sequence[str]
        if self.ensemble is None:
            members = [default]
        elif self.ensemble is True:
            members = DEFAULT_ENSEMBLE
        elif isinstance(self.ensemble, int) or (isinstance(self.ensemble, str) and self.ensemble.isdecimal()):
            members = [default] * min(int(self.ensemble), MAX_MEMBERS + 1)
        elif self.size is not None:
            raise BlemishError("`ensemble` names the sizes: leave `size` out, or give `ensemble` a number.")
        else:
            members = (
                self.ensemble.replace("+", ",").split(",")
                if isinstance(self.ensemble, str)
                else self.ensemble
            )
        sizes = [str(size).strip().lower() for size in members]
        if not 1 <= len(sizes) <= MAX_MEMBERS or not set(sizes) <= set(SIZES):
            raise BlemishError(
                f"A detector has 1 to {MAX_MEMBERS} members, each {', '.join(SIZES[:-1])} or {SIZES[-1]}; "
                f"not {','.join(sizes[: MAX_MEMBERS + 1])!r}."
            )
        return sizes

    @property
    def frozen_stage_count(self) -> int | None:
        """None stands for all stages."""
        if self.freeze is None:
            return 0 if self.scratch else None
        choice = str(self.freeze).lower()
        return None if choice == "all" else 0 if choice == "none" else int(choice)

    def load_networks(self, request: BackboneRequest) -> MethodSetup:
        from blemish.teaching.backbones import load_backbone

        choice = request.get_choice()
        # A network with random weights can serve neither anomaly detection nor the quality gate.
        backbone = load_backbone("fast" if self.scratch else choice)
        method = replace(self, backbone=resolve_backbone_name(str(choice) if self.scratch else backbone.name))
        stage_count = len(BACKBONES[method.backbone].stages)
        freeze = str(self.freeze).lower()
        if self.freeze is not None and freeze not in ("all", "none", *map(str, range(stage_count + 1))):
            raise BlemishError(
                f"`freeze` takes all, none or a number of stages up to {stage_count}, not {freeze!r}."
            )
        if self.scratch and self.frozen_stage_count != 0:
            raise BlemishError("A backbone that starts from scratch has nothing to freeze.")
        method = replace(method, size=None, ensemble=method.member_sizes)
        return MethodSetup(replace(method, freeze="all") if freeze == str(stage_count) else method, backbone)

    def fit(self, context: FitContext) -> Model:
        from blemish.postprocessing.box_decoding import DenseBoxDecoder
        from blemish.teaching.backbones import require_torch
        from blemish.teaching.box_tiling import choose_detector_tiling
        from blemish.teaching.box_training import fit_box_model

        with require_torch("Training a detector"):
            from blemish.training.detection.trainer import DetectorTrainer
        return fit_box_model(
            context,
            self,
            choose_detector_tiling,
            lambda job: DetectorTrainer(job).run(),
            DenseBoxDecoder(),
            MAX_VALIDATION_TILES,
            self.tta,
        )

    def enable_tta(self) -> Self:
        return replace(self, tta=True)

    def get_recipe(self) -> dict[str, Any]:
        return super().get_recipe() | {"sizes": self.member_sizes, "freeze": self.frozen_stage_count}

    def describe_options(self) -> list[str]:
        descriptions = {None: "frozen", 0: "from scratch" if self.scratch else "tuned"}
        freezing = descriptions.get(self.frozen_stage_count, f"{self.frozen_stage_count} stages frozen")
        return [" + ".join(self.member_sizes), freezing, *(["TTA"] if self.tta else [])]
