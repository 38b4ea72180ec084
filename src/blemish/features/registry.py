"""The backbones that Blemish can convert, and the presets over them."""

from dataclasses import dataclass, field

from blemish.errors import ModelError


@dataclass(frozen=True, kw_only=True)
class TimmNetwork:
    timm_name: str
    options: dict[str, object] = field(default_factory=dict)  # keyword arguments of `timm.create_model`
    parent_model: tuple[str, str] | None = None  # a hub model that contains the weights, and their key prefix

    @property
    def source(self) -> str:
        return self.parent_model[0] if self.parent_model else f"timm/{self.timm_name}"


@dataclass(frozen=True, kw_only=True)
class BackboneSpec(TimmNetwork):
    """Layers are the names of timm modules. Sizes are in pixels, and multiples of `size_step`."""

    image_size: int  # the input side for the image descriptor
    descriptor_layers: tuple[str, ...]  # pooled into the image descriptor
    tile_size: int
    patch_layers: tuple[str, ...]  # fused into patch features, on the grid of the first
    stages: tuple[str, ...] = ()  # the last layer of each stage that a detector can freeze
    box_layers: tuple[str, ...] = ()  # the inputs of a detector, at strides 8, 16 or 32
    learning_rate: float = 5e-4  # for fine-tuning
    size_step: int = 32
    has_texture_statistics: bool = False  # they take as long as a small network


def _name_blocks(*indices: int) -> tuple[str, ...]:
    return tuple(f"blocks.{index}" for index in indices)


def _make_resnet_spec(timm_name: str, parent_model: tuple[str, str] | None = None) -> BackboneSpec:
    return BackboneSpec(
        timm_name=timm_name,
        image_size=192,
        descriptor_layers=("layer2", "layer3.0", "layer3"),
        tile_size=256,
        patch_layers=("layer3",),
        stages=("maxpool", "layer1", "layer2", "layer3", "layer4"),
        box_layers=("layer2", "layer3", "layer4"),
        parent_model=parent_model,
    )


def _make_csp_spec(timm_name: str) -> BackboneSpec:
    return BackboneSpec(
        timm_name=timm_name,
        image_size=192,
        descriptor_layers=("stages.1", "stages.2"),
        tile_size=256,
        patch_layers=("stages.2",),
        stages=("stem", "stages.0", "stages.1", "stages.2", "stages.3"),
        box_layers=("stages.1", "stages.2", "stages.3"),
    )


def _make_episodic_spec(timm_name: str, layer: str, size: int, **options: object) -> BackboneSpec:
    return BackboneSpec(
        timm_name=timm_name,
        options=options,
        image_size=size,
        descriptor_layers=(layer,),
        tile_size=256,
        patch_layers=(layer,),
        size_step=16,
    )


BACKBONES = {
    "dinov2-small": BackboneSpec(
        timm_name="vit_small_patch14_dinov2.lvd142m",
        image_size=224,
        descriptor_layers=_name_blocks(2, 5, 7, 9, 11),
        tile_size=336,
        patch_layers=_name_blocks(8, 11),
        stages=("patch_embed", *_name_blocks(0, 1, 3, 5)),
        box_layers=_name_blocks(2, 5),
        learning_rate=3e-5,
        size_step=14,
        has_texture_statistics=True,
    ),
    "mobilenet-v3": BackboneSpec(
        timm_name="mobilenetv3_large_100.ra_in1k",
        image_size=192,
        descriptor_layers=_name_blocks(2, 3, 4, 5),
        tile_size=256,
        patch_layers=_name_blocks(4, 5),
        stages=_name_blocks(0, 1, 2, 3, 4),
        box_layers=_name_blocks(2, 3, 4),
    ),
    "resnet-18": _make_resnet_spec("resnet18.a1_in1k"),
    "resnet-50-coco": _make_resnet_spec(
        "resnet50", ("facebook/detr-resnet-50", "model.backbone.conv_encoder.model.")
    ),
    "cspdarknet-s": _make_csp_spec("cs3darknet_focus_s.ra4_e3600_r256_in1k"),
    "cspdarknet-m": _make_csp_spec("cs3darknet_focus_m.c2ns_in1k"),
    "cspdarknet-l": _make_csp_spec("cs3darknet_focus_l.c2ns_in1k"),
}
PRESETS = {"accurate": "dinov2-small", "fast": "mobilenet-v3"}
# These start from random weights, and are trained in episodes on a source set.
EPISODIC_BACKBONES = {
    "conv-64f": _make_episodic_spec("conv64f", "grid", 128),
    "resnet-18": _make_episodic_spec("resnet18", "layer4", 128, output_stride=16),
    # The depth and width of WRN-28-10, behind a ResNet's stem. The fourth stage never runs.
    "wide-resnet": _make_episodic_spec(
        "resnet18", "layer3", 128, layers=(4, 4, 4, 1), channels=(160, 320, 640, 1)
    ),
}
EPISODIC_SUFFIX = "-episodic"  # in the name of a backbone that was trained so


def resolve_backbone_name(name: str) -> str:
    """Return the key in `BACKBONES` for the `name` of a preset or a backbone."""
    registered = PRESETS.get(name.lower(), name.lower())
    if registered not in BACKBONES:
        raise ModelError(
            f"{name!r} is no preset ({', '.join(PRESETS)}), backbone ({', '.join(BACKBONES)}) or file."
        )
    return registered
