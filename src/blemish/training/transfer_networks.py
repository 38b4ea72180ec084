"""Pretrained backbones for transfer learning, and the layers of each that are fine-tuned."""

from dataclasses import dataclass

import numpy as np
import timm
import torch
from torch import nn

from blemish.errors import ModelError
from blemish.features.registry import BACKBONES, PRESETS, TimmNetwork
from blemish.training.frozen_prefix import trace_module_order
from blemish.training.pretrained import FeatureHooks, create_untrained, load_pretrained, to_channels_first

DROPOUT = 0.3
DEFAULT_FROZEN_FRACTION = 0.65  # of the layers; the paper's fraction for MobileNet-V2
INPUT_SIDE_RANGE = (140, 224)  # smaller images are enlarged, which improves pretrained features
INPUT_SIDE_STEP = 28  # a multiple of a transformer's patch size of 14


@dataclass(frozen=True)
class TransferSpec:
    timm_name: str
    first_trainable_layer: str | None = None  # None stands for `DEFAULT_FROZEN_FRACTION` of the depth
    output_layer: str = ""  # the empty name is the network's own output


PAPER_NETWORKS = {
    # Layer 101 of Keras's 155 directly precedes the depthwise convolution of its block 11.
    "mobilenet-v2": TransferSpec("mobilenetv2_100.ra_in1k", "blocks.4.1.conv_dw"),
    "inception-v3": TransferSpec("inception_v3.tv_in1k", "Mixed_7a", output_layer="Mixed_7a"),
    "xception": TransferSpec("legacy_xception.tf_in1k", "conv1"),
}


class TransferBackbone(nn.Module):
    """Maps (N, H, W, 3) uint8 images to (N, F) pooled features.

    It starts frozen, and always stays in evaluation mode, so that batch norm keeps its statistics.

    Parameters
    ----------
    name : str
        A key of `PAPER_NETWORKS`, a preset, a registered backbone or a timm name.
    pretrained : bool
    """

    def __init__(self, name: str, pretrained: bool = True) -> None:
        super().__init__()
        self.spec = PAPER_NETWORKS.get(name, TransferSpec(name))
        network_spec = _resolve_network(name)
        network = load_pretrained(network_spec) if pretrained else create_untrained(network_spec)
        network.reset_classifier(0)
        self.hooks = FeatureHooks(network, [self.spec.output_layer], patch_size=1)
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> TransferBackbone:
        return super().train(False)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        (output,) = self.hooks(to_channels_first(pixels)).values()
        return output.mean((2, 3)) if output.ndim == 4 else output

    def unfreeze_top(self, example_batch: torch.Tensor) -> None:
        """Make all layers from `first_trainable_layer` on trainable, except batch norm."""
        prefix = "hooks.network."
        names = [name for name in trace_module_order(self, example_batch) if name.startswith(prefix)]
        if self.spec.first_trainable_layer:
            first_name = prefix + self.spec.first_trainable_layer
        else:
            layers = [name for name in names if isinstance(self.get_submodule(name), nn.Conv2d | nn.Linear)]
            first_name = layers[int(DEFAULT_FROZEN_FRACTION * len(layers))]
        for module in map(self.get_submodule, names[names.index(first_name) :]):
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad = not isinstance(module, nn.BatchNorm2d)


def create_linear_head(feature_count: int, class_count: int) -> nn.Module:
    head = nn.Sequential(nn.Dropout(DROPOUT), nn.Linear(feature_count, class_count))
    for parameter in head.parameters():
        nn.init.zeros_(parameter)
    return head


def choose_input_side(name: str, image_side: float) -> int:
    """Return the input side nearest to `image_side` that the network `name` accepts."""
    timm_name = _resolve_network(name).timm_name
    config = timm.get_pretrained_cfg(timm_name)
    if config.fixed_input_size and "patch14" not in timm_name:
        return config.input_size[-1]
    return int(np.clip(INPUT_SIDE_STEP * round(image_side / INPUT_SIDE_STEP), *INPUT_SIDE_RANGE))


def _resolve_network(name: str) -> TimmNetwork:
    registered_name = PRESETS.get(name, name)
    if registered_name in BACKBONES:
        return BACKBONES[registered_name]
    timm_name = PAPER_NETWORKS.get(name, TransferSpec(name)).timm_name
    if not (timm_name in timm.list_pretrained() or timm_name in timm.list_models()):
        raise ModelError(
            f"`backbone` {name!r} is none of {', '.join(PAPER_NETWORKS)}, "
            "no registered backbone and no timm network."
        )
    return TimmNetwork(timm_name=timm_name)
