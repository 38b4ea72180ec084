"""Conv-64F, the backbone of DN4 (Li et al., 2019). Only two of its four blocks pool."""

import torch
from torch import nn

CHANNEL_COUNT = 64
CONTRAST_EXPONENT = 0.25  # an image is divided by its contrast to this power
INPUT_GAIN = 4  # gives the normalised image a standard deviation of about 1
# These prevent division by zero on a blank image.
BRIGHTNESS_EPSILON = 1e-3
CONTRAST_EPSILON = 0.01


class Conv64F(nn.Module):
    """Maps (N, 3, H, W) images in [0, 1] to (N, 64, H / 8, W / 8) local descriptors.

    Backbone files store its `state_dict`, so the attribute names are part of their format.
    """

    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.Sequential(
            create_conv_block(3, CHANNEL_COUNT, max_pool=True),
            create_conv_block(CHANNEL_COUNT, CHANNEL_COUNT, max_pool=True),
            create_conv_block(CHANNEL_COUNT, CHANNEL_COUNT),
            create_conv_block(CHANNEL_COUNT, CHANNEL_COUNT),
        )
        self.grid = nn.AvgPool2d(2)  # quarters the descriptor count, which sets the cost of matching
        self.pretrained_cfg = {"mean": (0, 0, 0), "std": (1, 1, 1)}

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        # Surfaces have far less contrast than the photos of a source set, so it is partly normalised.
        relative = images / (images.mean((1, 2, 3), keepdim=True) + BRIGHTNESS_EPSILON) - 1
        contrast = relative.square().mean((1, 2, 3), keepdim=True).sqrt() + CONTRAST_EPSILON
        return self.grid(self.blocks(INPUT_GAIN * relative / contrast**CONTRAST_EXPONENT))


def create_conv_block(in_channels: int, out_channels: int, max_pool: bool = False) -> nn.Module:
    """Convolution, optional pooling, batch norm and ReLU. Pooling first quarters the cost of the last two."""
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False),
        nn.MaxPool2d(2) if max_pool else nn.Identity(),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )
