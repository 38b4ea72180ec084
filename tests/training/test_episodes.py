import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from blemish.estimators.image_to_class import SupportBank
from blemish.features.patches import quantize_int8
from blemish.features.registry import EPISODIC_BACKBONES
from blemish.training.device import create_example_batch, use_seed
from blemish.training.episodes import LOGIT_SCALE, compute_episode_logits
from blemish.training.export import PatchFeatureNetwork
from blemish.training.pretrained import create_untrained


def sample_int8_unit_vectors(rng, shape):
    vectors = rng.normal(size=shape)
    return quantize_int8(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


@settings(max_examples=20)
@given(st.integers(0, 99), st.integers(64, 256), st.integers(3, 2000))
def test_similarity_matches_reference_formula(seed, query_length, bank_length):
    rng = np.random.default_rng(seed)
    bank = sample_int8_unit_vectors(rng, (2, bank_length, 64))
    query = sample_int8_unit_vectors(rng, (query_length, 64))
    expected = np.sort(query.astype(float) @ bank.astype(float).mT)[..., -3:].mean((1, 2)) / 127**2
    tolerance = 1e-5 if bank_length <= 64 else 2e-3  # the search is approximate in larger banks
    assert SupportBank(bank).compute_similarities(query) == pytest.approx(expected, abs=tolerance)


def test_sparse_descriptors_do_not_overflow():
    bank = np.zeros((1, 64, 64), np.int8)
    bank[..., :2] = 90
    assert SupportBank(bank).compute_similarities(bank[0]) == pytest.approx([2 * 90**2 / 127**2])


def test_similarity_is_independent_of_class_size():
    descriptors = np.random.default_rng(0).integers(-60, 60, (32, 200, 8), np.int8)
    large, small = SupportBank.fit([descriptors[:30], descriptors[30:31]]).compute_similarities(
        descriptors[31]
    )
    assert large == pytest.approx(small, rel=0.05)


def test_episode_logits_match_reference_formula():
    with use_seed(0):
        descriptors = torch.nn.functional.normalize(torch.randn(3, 10, 32, 8), dim=-1)
    queries = descriptors[:, 8:].flatten(0, 1)
    banks = descriptors[:, :8].flatten(1, 2)
    expected = torch.einsum("qlp,cmp->qclm", queries, banks).topk(3).values.mean((2, 3))
    assert compute_episode_logits(descriptors, 8).allclose(LOGIT_SCALE * expected, atol=1e-3)


@pytest.mark.parametrize("name", EPISODIC_BACKBONES)
def test_episodic_network_outputs_local_descriptors(name):
    spec = EPISODIC_BACKBONES[name]
    network = PatchFeatureNetwork(create_untrained(spec), spec).eval()
    assert network(create_example_batch(spec.image_size)).shape[1] >= 64
