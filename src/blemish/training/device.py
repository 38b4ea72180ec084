"""The training device, its precision, and batching onto it."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache

import numpy as np
import torch

from blemish.runtime.backend import supports_bf16


@cache
def get_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def stack_images(images: Sequence[np.ndarray]) -> torch.Tensor:
    """Stack (H, W, 3) arrays into an (N, H, W, 3) tensor on the device."""
    return torch.from_numpy(np.stack(images)).to(get_device())


def stack_activations(activations: Sequence[torch.Tensor]) -> torch.Tensor:
    """Stack the activations of single images on the device, preserving a channels-last memory format."""
    if activations[0].ndim == 3 and activations[0].stride(0) == 1:
        channels_last = torch.stack([activation.permute(1, 2, 0) for activation in activations])
        return channels_last.permute(0, 3, 1, 2).to(get_device())
    return torch.stack(list(activations)).to(get_device())


def create_example_batch(side: int) -> torch.Tensor:
    """Return two different noise images, (2, side, side, 3) uint8, for tracing a network."""
    return stack_images(list(np.random.default_rng(0).integers(256, size=(2, side, side, 3), dtype=np.uint8)))


@contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Seed torch within the block, and restore the caller's random state afterwards."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        yield


def use_mixed_precision() -> AbstractContextManager[object]:
    """Autocast to bf16 if the hardware supports it natively. Emulated bf16 is slower than f32."""
    device_type = get_device().type
    is_native = (
        torch.cuda.is_bf16_supported(including_emulation=False) if device_type == "cuda" else supports_bf16()
    )
    return torch.autocast(device_type, torch.bfloat16, enabled=is_native)
