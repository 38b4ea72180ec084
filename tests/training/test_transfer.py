import pytest
import torch

from blemish.training.device import create_example_batch
from blemish.training.frozen_prefix import FrozenPrefix
from blemish.training.transfer_networks import TransferBackbone


@pytest.mark.parametrize(
    ("name", "last_frozen", "first_trainable"),
    [
        ("mobilenet-v2", "blocks.4.1.conv_pw", "blocks.4.1.conv_dw"),
        ("inception-v3", "Mixed_6e.branch_pool.conv", "Mixed_7a.branch3x3_1.conv"),
        ("xception", None, "conv1"),
        ("resnet18", "layer3.0.downsample.0", "layer3.1.conv1"),
        ("dinov2-small", "blocks.7.attn.proj", "blocks.7.mlp.fc1"),
    ],
)
def test_unfreezing_starts_at_expected_layer_and_skips_batch_norm(name, last_frozen, first_trainable):
    backbone = TransferBackbone(name, pretrained=False)
    batch = create_example_batch(112)
    backbone.unfreeze_top(batch)
    network = backbone.train().hooks.network
    prefix = FrozenPrefix(backbone, batch)
    state_before = {key: value.clone() for key, value in backbone.state_dict().items()}
    activations = prefix.run_prefix(backbone, batch)
    output = prefix.run_suffix(backbone, activations)
    output.square().sum().backward()
    assert output.allclose(backbone(batch), atol=1e-4)
    assert (activations.shape[-2:] == (112, 112)) == (last_frozen is None)
    assert network.get_submodule(first_trainable).weight.grad is not None
    assert last_frozen is None or network.get_submodule(last_frozen).weight.grad is None
    batch_norms = [module for module in backbone.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    assert all(module.weight.grad is None for module in batch_norms)
    assert all(value.equal(state_before[key]) for key, value in backbone.state_dict().items())
