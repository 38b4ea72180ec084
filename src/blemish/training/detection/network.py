"""A one-stage, anchor-free detector: a backbone, a neck of SPPF, FPN and PAN, and a dense head.

The layout is YOLOv5's as its papers describe it, with addition in place of concatenation. Each side of a box
is predicted as a distribution over distances (Li et al., "Generalized Focal Loss", 2020).
"""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn.functional import conv2d, interpolate, max_pool2d

from blemish.features.registry import BackboneSpec
from blemish.postprocessing.box_decoding import STRIDES
from blemish.training.pretrained import FeatureHooks, to_channels_first

# Channels at stride 8, channels at strides 16 and 32, and convolutions per residual block.
HEAD_SIZES = {"small": (32, 64, 1), "medium": (48, 96, 1), "large": (80, 144, 2)}
# The bins cover distances from -1 to 10 strides. They start below 0 because a thin box may not contain the
# centre of its cell.
BIN_COUNT = 12
INITIAL_CLASS_LOGIT = -6.0
DROPOUT = 0.3

FeatureMaps = list[torch.Tensor]  # each (N, C, rows, columns), the smallest stride first


class DetectorBackbone(nn.Module):
    """Maps (N, H, W, 3) uint8 images to `FeatureMaps`.

    Parameters
    ----------
    network : torch.nn.Module
    spec : BackboneSpec
    frozen_stage_count : int or None
        The leading stages whose weights and batch statistics are frozen. None freezes all.
    """

    def __init__(self, network: nn.Module, spec: BackboneSpec, frozen_stage_count: int | None) -> None:
        super().__init__()
        self.hooks = FeatureHooks(network, spec.box_layers, spec.size_step)
        self.spec = spec
        self.is_frozen = frozen_stage_count is None or frozen_stage_count >= len(spec.stages)
        modules = list(network.modules())
        self._frozen_modules: list[nn.Module] = []
        if self.is_frozen:
            self._frozen_modules = modules
        elif frozen_stage_count:
            *_, last_frozen = network.get_submodule(spec.stages[frozen_stage_count - 1]).modules()
            self._frozen_modules = modules[: modules.index(last_frozen) + 1]
        for module in self._frozen_modules:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad = False

    def train(self, mode: bool = True) -> DetectorBackbone:
        super().train(mode and not self.is_frozen)
        for module in self._frozen_modules:
            module.training = False
        return self

    def forward(self, pixels: torch.Tensor) -> FeatureMaps:
        images = to_channels_first(pixels)
        if self.spec.size_step % 16:  # resize, so that a transformer's patches have a stride of 16 pixels
            size = [side // 16 * self.spec.size_step for side in images.shape[2:]]
            images = interpolate(images, size, mode="bilinear")
        maps_by_height: dict[int, FeatureMaps] = {}
        for feature_map in self.hooks(images).values():
            maps_by_height.setdefault(int(feature_map.shape[2]), []).append(feature_map)
        return [torch.cat(feature_maps, 1) for feature_maps in maps_by_height.values()]


class DetectorHead(nn.Module):
    """The neck and the dense prediction layers.

    Parameters
    ----------
    channels_by_stride : dict of int to int
        The channel count of each of the backbone's feature maps. Stride 16 is required.
    class_count : int
    size : str
        A key of `HEAD_SIZES`.
    """

    def __init__(self, channels_by_stride: dict[int, int], class_count: int, size: str) -> None:
        super().__init__()
        narrow, wide, depth = HEAD_SIZES[size]
        self.input_strides = list(channels_by_stride)
        widths = dict(zip(STRIDES, (narrow, wide, wide), strict=True))
        self.laterals = nn.ModuleList(
            nn.Sequential(nn.Dropout2d(DROPOUT), _create_conv(channel_count, widths[stride], 1))
            for stride, channel_count in channels_by_stride.items()
        )
        # Accurate box edges need a map at stride 8. If the backbone has none, it is learnt from the pixels.
        self.stem = None
        if 8 not in channels_by_stride:
            self.stem = nn.Sequential(_create_conv(3, 16, 4, 4), _create_conv(16, narrow, 3, 2))
        self.extra_level = None if 32 in channels_by_stride else _create_conv(wide, wide, 3, 2)
        self.sppf = _create_conv(4 * wide, wide, 1)
        self.reduction = _create_conv(wide, narrow, 1)
        self.downsamplers = nn.ModuleList([_create_conv(narrow, wide, 3, 2), _create_conv(wide, wide, 3, 2)])
        self.blocks = nn.ModuleList(
            nn.Sequential(*(_create_conv(width, width) for _ in range(depth)))
            for width in (wide, narrow, wide, wide)
        )
        self.predictors = nn.ModuleList(
            nn.Sequential(_create_conv(width, width), nn.Conv2d(width, 4 * BIN_COUNT + class_count, 1))
            for width in widths.values()
        )
        for predictor in self.predictors:
            bias = predictor[-1].bias
            nn.init.constant_(bias[4 * BIN_COUNT :], INITIAL_CLASS_LOGIT)
            with torch.no_grad():  # boxes start small, so that the smallest defects get assigned cells
                bias[: 4 * BIN_COUNT] = (-0.5 * (torch.arange(BIN_COUNT) - 2).abs()).repeat(4)

    def forward(self, pixels: torch.Tensor, feature_maps: FeatureMaps) -> torch.Tensor:
        """Return (N, A, 4 * BIN_COUNT + C) logits, for the A cells of all strides."""
        inputs = zip(self.input_strides, self.laterals, feature_maps, strict=True)
        levels = {stride: lateral(feature_map) for stride, lateral, feature_map in inputs}
        p3 = self.stem(to_channels_first(pixels) / 64 - 2) if self.stem else levels[8]
        # SPPF.
        pooled = [self.extra_level(levels[16]) if self.extra_level else levels[32]]
        for _ in range(3):
            pooled.append(max_pool2d(pooled[-1], 5, 1, 2))
        p5 = self.sppf(torch.cat(pooled, 1))
        # FPN, top-down.
        p4 = self._apply_residual_block(0, levels[16] + interpolate(p5, scale_factor=2))
        p3 = self._apply_residual_block(1, p3 + interpolate(self.reduction(p4), scale_factor=2))
        # PAN, bottom-up.
        p4 = self._apply_residual_block(2, p4 + self.downsamplers[0](p3))
        p5 = self._apply_residual_block(3, p5 + self.downsamplers[1](p4))
        outputs = [predictor(level) for predictor, level in zip(self.predictors, (p3, p4, p5), strict=True)]
        return torch.cat([output.permute(0, 2, 3, 1).flatten(1, 2) for output in outputs], 1)

    def _apply_residual_block(self, index: int, feature_map: torch.Tensor) -> torch.Tensor:
        return feature_map + self.blocks[index](feature_map)


class DetectorNetwork(nn.Module):
    def __init__(self, backbone: DetectorBackbone, head: DetectorHead) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.head(pixels, self.backbone(pixels))


class DetectorEnsemble(nn.Module):
    """Maps (N, H, W, 3) uint8 tiles to (N, members, A, 4 + C) outputs of `decode_distances`.

    A backbone that several members share runs once. `strides` is (A, 1).
    """

    def __init__(self, members: Sequence[DetectorNetwork], strides: torch.Tensor) -> None:
        super().__init__()
        # Backbones are looked up by index: `torch.export` wraps shared modules in proxies, which changes
        # their identity.
        backbones = list(dict.fromkeys(member.backbone for member in members))
        self.backbone_indices = [backbones.index(member.backbone) for member in members]
        self.backbones = nn.ModuleList(backbones)
        self.heads = nn.ModuleList(member.head for member in members)
        self.strides = strides

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        feature_maps = [backbone(pixels) for backbone in self.backbones]
        outputs = [
            decode_distances(head(pixels, feature_maps[index]), self.strides)
            for head, index in zip(self.heads, self.backbone_indices, strict=True)
        ]
        return torch.stack(outputs, 1)


def decode_distances(logits: torch.Tensor, strides: torch.Tensor) -> torch.Tensor:
    """Replace the bin logits of each box side by their expected distance, in pixels from the cell centre.

    Parameters
    ----------
    logits : Tensor of shape (..., 4 * BIN_COUNT + C)
    strides : Tensor of shape (..., 1)

    Returns
    -------
    Tensor of shape (..., 4 + C)
        Left, top, right and bottom distances, followed by the class logits.
    """
    # The expectation under a softmax, as two matrix products: softmax is slow over so short an axis.
    exponentials = logits[..., : 4 * BIN_COUNT].clamp(-30, 30).exp()
    side_of_bin = torch.eye(4, device=logits.device).repeat_interleave(BIN_COUNT, 0)
    bin_values = torch.arange(-1, BIN_COUNT - 1, device=logits.device).repeat(4)[:, None]
    distances = exponentials @ (side_of_bin * bin_values) / (exponentials @ side_of_bin) * strides
    return torch.cat([distances, logits[..., 4 * BIN_COUNT :]], -1)


class _MatrixConv2d(nn.Module):
    """A convolution whose kernel is the 2-D parameter `matrix`, which `Trainer` optimises with Muon."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, stride: int) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = stride
        self.matrix = nn.Parameter(nn.Linear(kernel_size**2 * in_channels, out_channels).weight.detach())

    def forward(self, feature_map: torch.Tensor) -> torch.Tensor:
        kernel = self.matrix.unflatten(1, (self.kernel_size, self.kernel_size, -1)).permute(0, 3, 1, 2)
        return conv2d(feature_map, kernel, stride=self.stride, padding=1 if self.kernel_size == 3 else 0)


def _create_conv(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        _MatrixConv2d(in_channels, out_channels, kernel_size, stride),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )
