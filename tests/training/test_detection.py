from itertools import pairwise

import pytest
import torch

from blemish.features.registry import BACKBONES
from blemish.postprocessing.box_decoding import compute_anchors
from blemish.training.detection.network import (
    DetectorBackbone,
    DetectorEnsemble,
    DetectorHead,
    DetectorNetwork,
    decode_distances,
)
from blemish.training.device import create_example_batch
from blemish.training.pretrained import create_untrained


@pytest.mark.parametrize("name", BACKBONES)
def test_each_frozen_stage_reduces_trainable_state(name):
    spec = BACKBONES[name]
    network = create_untrained(spec)
    pixels = torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8)
    trainable_keys = []
    for frozen_stage_count in range(len(spec.stages) + 1):
        backbone = DetectorBackbone(network.requires_grad_(), spec, frozen_stage_count).train()
        state_before = {key: value.clone() for key, value in network.state_dict().items()}
        network.zero_grad()
        feature_maps = backbone(pixels)
        if feature_maps[-1].requires_grad:
            feature_maps[-1].sum().backward()
        updated = {key for key, value in network.state_dict().items() if not value.equal(state_before[key])}
        with_gradient = {key for key, value in network.named_parameters() if value.grad is not None}
        trainable_keys.append(updated | with_gradient)
        assert {tuple(feature_map.shape[2:]) for feature_map in feature_maps} <= {(8, 12), (4, 6), (2, 3)}
    assert all(earlier > later for earlier, later in pairwise(trainable_keys))
    assert not trainable_keys[-1]


def test_ensemble_with_shared_backbone_exports():
    spec = BACKBONES["resnet-18"]
    backbone = DetectorBackbone(create_untrained(spec), spec, None)
    members = [
        DetectorNetwork(backbone, DetectorHead({8: 128, 16: 256, 32: 512}, 2, "small")) for _ in range(2)
    ]
    strides = torch.from_numpy(compute_anchors(64, 64))[:, 2:]
    ensemble = DetectorEnsemble(members, strides).eval()
    pixels = create_example_batch(64)[:1].cpu()
    with torch.no_grad():
        expected = torch.stack([decode_distances(member(pixels), strides) for member in members], 1)
        exported = torch.export.export(ensemble, (pixels,)).module()
        assert exported(pixels).allclose(expected, atol=1e-4)
