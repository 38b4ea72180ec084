"""Exports torch modules to OpenVINO, with normalisation and pooling inside the graph."""

import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import interpolate, normalize

from blemish.data.synthetic import draw_surface, generate_blank_frames
from blemish.features.backbone import Backbone
from blemish.features.registry import BACKBONES, BackboneSpec
from blemish.io.transforms import resize_image
from blemish.runtime.backend import ov
from blemish.runtime.compiled_model import ExportedModel
from blemish.training.pretrained import FeatureHooks, load_pretrained, to_channels_first


class EmbeddingNetwork(torch.nn.Module):
    """Maps (N, H, W, 3) uint8 images to (N, D) image embeddings and (N, rows, columns, P) patch features.

    The embedding concatenates unit vectors, whose lengths a forward pass records in `block_widths`.
    """

    def __init__(self, network: torch.nn.Module, spec: BackboneSpec) -> None:
        super().__init__()
        self.hooks = FeatureHooks(network, (*spec.descriptor_layers, *spec.patch_layers), spec.size_step)
        self.spec = spec

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        outputs = self.hooks(to_channels_first(pixels))
        feature_maps = {layer: output.permute(0, 2, 3, 1) for layer, output in outputs.items()}
        blocks = [
            block
            for layer in self.spec.descriptor_layers
            for block in _pool_mean_and_std(feature_maps[layer])
        ]
        self.block_widths = [int(block.shape[1]) for block in blocks]
        embeddings = torch.cat(blocks, 1)
        return embeddings, _fuse_feature_maps([feature_maps[layer] for layer in self.spec.patch_layers])


class PatchFeatureNetwork(torch.nn.Module):
    """Maps (N, H, W, 3) uint8 images to the patch features of `EmbeddingNetwork`, flattened to (N, L, P)."""

    def __init__(self, network: torch.nn.Module, spec: BackboneSpec) -> None:
        super().__init__()
        self.hooks = FeatureHooks(network, spec.patch_layers, spec.size_step)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        outputs = self.hooks(to_channels_first(pixels))
        feature_maps = [outputs[layer].permute(0, 2, 3, 1) for layer in self.hooks.layers]
        return _fuse_feature_maps(feature_maps).flatten(1, 2)


def _pool_mean_and_std(feature_map: torch.Tensor) -> list[torch.Tensor]:
    """Return the per-channel mean and standard deviation of (N, rows, columns, C), as (N, C) unit vectors.

    The signed square root (power normalisation) keeps large channels from dominating.
    """
    patches = feature_map.flatten(1, 2)
    mean = patches.mean(1, keepdim=True)
    std = (patches - mean).square().mean(1).sqrt()
    return [normalize(statistic.sign() * statistic.abs().sqrt(), dim=1) for statistic in (mean[:, 0], std)]


def _fuse_feature_maps(feature_maps: list[torch.Tensor]) -> torch.Tensor:
    """Fuse (N, rows, columns, C) maps into unit vectors on the grid of the first.

    Maps of equal shape are summed, which keeps stored patches small. Others are resized and concatenated.
    """
    first = feature_maps[0]
    if all(feature_map.shape == first.shape for feature_map in feature_maps):
        return normalize(sum(normalize(feature_map, dim=3) for feature_map in feature_maps), dim=3)
    resized = [
        interpolate(feature_map.permute(0, 3, 1, 2), first.shape[1:3], mode="bilinear").permute(0, 2, 3, 1)
        for feature_map in feature_maps[1:]
    ]
    normalized = [normalize(feature_map, dim=3) for feature_map in (first, *resized)]
    return torch.cat(normalized, 3) / len(feature_maps) ** 0.5


def convert_to_openvino(
    module: torch.nn.Module, example: torch.Tensor, dynamic_size: bool = False
) -> ov.Model:
    """Convert a module on the CPU by tracing it.

    Parameters
    ----------
    module : torch.nn.Module
    example : Tensor of shape (1, H, W, 3)
    dynamic_size : bool
        Whether the converted model accepts any H and W.
    """
    dynamic_axes = dict.fromkeys((1, 2), torch.export.Dim.DYNAMIC) if dynamic_size else {}
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # deprecation warnings from within torch
        exported = torch.export.export(module, (example,), dynamic_shapes=(dynamic_axes,))
        shape = [-1 if axis in dynamic_axes else length for axis, length in enumerate(example.shape)]
        model = ov.convert_model(exported, input=[shape])
    for node in model.get_ops():
        if node.get_type_name() == "Interpolate" and node.get_attributes()["mode"] == "bicubic_pillow":
            # Torch uses -0.5. The converter sets another value, which takes effect under constant folding.
            node.set_attribute("cube_coeff", -0.5)
    return model


def serialize_module(
    module: torch.nn.Module, example: torch.Tensor, output_names: Sequence[str], dynamic_size: bool = False
) -> tuple[bytes, bytes]:
    """Return the XML graph and the weights of `convert_to_openvino`'s model, with its outputs named."""
    model = convert_to_openvino(module, example, dynamic_size)
    for output, name in zip(model.outputs, output_names, strict=True):
        output.get_tensor().set_names({name})
    with tempfile.TemporaryDirectory() as directory:
        xml_path = Path(directory, "network.xml")
        ov.save_model(model, xml_path)
        return xml_path.read_bytes(), xml_path.with_suffix(".bin").read_bytes()


def export_network(module: torch.nn.Module, input_size: Sequence[int]) -> ExportedModel:
    """Export a trained module, with a probe image and its f32 output for verifying the runtime.

    Parameters
    ----------
    module : torch.nn.Module
        Takes (N, H, W, 3) uint8 images. It is moved to the CPU and put in evaluation mode.
    input_size : sequence of int
        H and W.
    """
    reference_input = resize_image(
        draw_surface("scratch", np.random.default_rng(0), 256), input_size[1], input_size[0]
    )
    example = torch.from_numpy(reference_input[None])
    xml, weights = serialize_module(module.cpu().eval(), example, ["output"])
    with torch.no_grad():
        reference_output = module(example)[0].numpy()
    return ExportedModel(
        np.frombuffer(xml, np.uint8),
        np.frombuffer(weights, np.uint8),
        "output",
        reference_input,
        reference_output,
    )


def export_pretrained_backbone(name: str, weights: Path | None = None) -> Backbone:
    """Export the registered backbone `name`. `weights` is as in `load_pretrained`."""
    return export_backbone(name, load_pretrained(BACKBONES[name], weights), BACKBONES[name])


def export_backbone(name: str, network: torch.nn.Module, spec: BackboneSpec) -> Backbone:
    """Export the `EmbeddingNetwork` of `network`, for inputs of any size."""
    embedding_network = EmbeddingNetwork(network, spec).cpu().eval()
    reference_input = draw_surface("scratch", np.random.default_rng(0), spec.image_size)
    example = torch.from_numpy(reference_input[None])
    xml, weights = serialize_module(embedding_network, example, ("descriptor", "patches"), dynamic_size=True)
    with torch.no_grad():
        embeddings, patches = embedding_network(example)
        blank_embeddings, _ = embedding_network(torch.from_numpy(generate_blank_frames(spec.image_size)))
    return Backbone(
        name=name,
        source=spec.source,
        image_size=spec.image_size,
        tile_size=spec.tile_size,
        size_step=spec.size_step,
        stride=spec.image_size // patches.shape[1],
        patch_dimension=patches.shape[3],
        block_dimensions=embedding_network.block_widths,
        has_texture_statistics=spec.has_texture_statistics,
        xml=xml,
        weights=weights,
        reference_input=reference_input,
        reference_output=embeddings[0].numpy(),
        blank_descriptors=blank_embeddings.numpy(),
    )
