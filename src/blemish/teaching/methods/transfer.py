"""Two-phase transfer learning: a new linear head on a frozen network, then fine-tuning of its top."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from blemish.serialization.schema import declare_schema
from blemish.teaching.method import BackboneRequest, MethodSetup, TrainingMethod, declare_option

if TYPE_CHECKING:
    from blemish.inspector.model import Model
    from blemish.teaching.context import FitContext
    from blemish.training.structures import ClassificationDataset, TrainingResult, TrainingRun


@declare_schema("transfer_method", "epochs minutes backbone mixup")
@dataclass(frozen=True, kw_only=True)
class TransferMethod(TrainingMethod):
    name = "transfer"

    backbone: str = "mobilenet-v2"
    mixup: bool = declare_option(False, "transfer: also train on blends of two images.")

    def load_networks(self, request: BackboneRequest) -> MethodSetup:
        method = replace(self, backbone=str(request.backbone or self.backbone).lower())
        return MethodSetup(method, request.load_preset_backbone())

    def fit(self, context: FitContext) -> Model:
        from blemish.teaching.backbones import require_torch
        from blemish.teaching.classifier_training import fit_classifier_model, get_median_side

        with require_torch("Transfer learning"):
            from blemish.training.transfer import TransferSchedule, TransferTrainer
            from blemish.training.transfer_networks import TransferBackbone, choose_input_side

        def train_network(images: ClassificationDataset, run: TrainingRun) -> TrainingResult:
            phases = TransferSchedule.from_dataset_size(len(images.images), self.epochs)
            return TransferTrainer(images, TransferBackbone(self.backbone), phases, self.mixup, run).run()

        return fit_classifier_model(
            context, self, choose_input_side(self.backbone, get_median_side(context)), train_network
        )

    def describe_options(self) -> list[str]:
        return ["mixup"] if self.mixup else []
