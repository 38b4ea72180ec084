"""Creates timm networks, loads their weights, and reads their intermediate feature maps."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read when the hub client is imported

import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors.torch import load_file

from blemish.errors import ModelError
from blemish.features.registry import TimmNetwork
from blemish.training.conv_64f import Conv64F

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


class _StopForward(Exception):
    pass


class FeatureHooks(torch.nn.Module):
    """Maps (N, 3, H, W) images in [0, 255] to the (N, C, rows, columns) output of each of `layers`.

    The input is normalised with the network's own mean and standard deviation. Later layers do not run.

    Parameters
    ----------
    network : torch.nn.Module
    layers : sequence of str
        Names of submodules. The empty name is the network itself.
    patch_size : int
        A transformer's patch side in pixels, used to arrange its tokens on a grid.
    """

    def __init__(self, network: torch.nn.Module, layers: Sequence[str], patch_size: int) -> None:
        super().__init__()
        self.network = network
        self.layers = layers
        self.patch_size = patch_size
        config = timm.data.resolve_model_data_config(network)
        self.register_buffer("mean", 255 * torch.tensor(config["mean"]).view(1, 3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(config["std"]).view(1, 3, 1, 1))

    def forward(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        outputs: dict[str, torch.Tensor] = {}

        def record_output(layer: str, module: torch.nn.Module, inputs: object, output: torch.Tensor) -> None:
            if output.ndim == 3:
                tokens = self.network.norm(output)[:, self.network.num_prefix_tokens :]
                output = tokens.unflatten(1, (images.shape[2] // self.patch_size, -1)).permute(0, 3, 1, 2)
            outputs[layer] = output
            # `torch.export` cannot be interrupted, but it removes the unused layers itself.
            if len(outputs) == len(set(self.layers)) and not torch.compiler.is_exporting():
                raise _StopForward

        with ExitStack() as hooks, suppress(_StopForward):
            for layer in set(self.layers):
                module = self.network.get_submodule(layer)
                hooks.enter_context(module.register_forward_hook(partial(record_output, layer)))
            self.network((images - self.mean) / self.std)
        return outputs


def to_channels_first(pixels: torch.Tensor) -> torch.Tensor:
    """Convert (N, H, W, 3) uint8 images to (N, 3, H, W) floats in [0, 255]."""
    return pixels.permute(0, 3, 1, 2).float()


def create_untrained(spec: TimmNetwork) -> torch.nn.Module:
    """Return the network of `spec` with random weights."""
    return _create_network(spec, pretrained=False)


def load_pretrained(spec: TimmNetwork, weights: Path | None = None) -> torch.nn.Module:
    """Return the network of `spec` with its pretrained weights.

    Parameters
    ----------
    spec : TimmNetwork
    weights : Path, optional
        A weights file or a downloaded hub directory. By default they come from the hub or its cache.
    """
    weights_file = _find_weights_file(spec, weights)
    try:
        if spec.parent_model is None:
            overlay = {"file": weights_file} if weights_file else None
            return _create_network(spec, pretrained=True, pretrained_cfg_overlay=overlay)
        network = create_untrained(spec)
        prefix = spec.parent_model[1]
        state = load_file(weights_file or hf_hub_download(spec.source, WEIGHT_FILES[0]))
        network.reset_classifier(0)
        network.load_state_dict(
            {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
        )
    except Exception as error:  # the hub client, its HTTP library and torch share no base class
        raise ModelError(
            f"The weights of {spec.source} could not be loaded from {weights or 'the hub'} "
            f"({str(error)[:300]}). Without internet, run `blemish backbone export` on another PC "
            "and `blemish backbone import` here. Training needs the weights themselves, in the hub's cache."
        ) from error
    return network


def _find_weights_file(spec: TimmNetwork, weights: Path | None) -> str | None:
    if weights is None:
        # Passing the cached file to timm avoids a request to the hub.
        cached = try_to_load_from_cache(spec.source, WEIGHT_FILES[0])
        return cached if isinstance(cached, str) else None
    candidates = [weights / name for name in WEIGHT_FILES] if weights.is_dir() else [weights]
    for path in candidates:
        if path.is_file():
            return str(path)
    raise ModelError(f"There is no weights file {' or '.join(map(str, candidates))}.")


def _create_network(spec: TimmNetwork, **options: object) -> torch.nn.Module:
    if spec.timm_name == "conv64f":
        return Conv64F()
    if spec.timm_name.startswith("vit"):
        options["dynamic_img_size"] = True
    return timm.create_model(spec.timm_name, **spec.options, **options)
