"""Throughput of DN4's image-to-class scoring and of its formula in plain torch, on the same descriptors."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import blemish
from benchmarks.datasets import DATA_DIRECTORY, list_steel_images
from benchmarks.measurement import Measurement
from benchmarks.timing import measure_throughputs
from blemish.features.patches import INT8_SCALE
from blemish.inspector.image_classifiers import LocalDescriptorClassifier
from blemish.io.images import read_image
from blemish.runtime.parallel import map_in_order

BACKBONE_OPTIONS: dict[str, dict[str, Any]] = {
    "Conv-64F": {"source": DATA_DIRECTORY / "tiny-imagenet"},
    "DINOv2-S": {},
}


def run() -> Iterator[Measurement]:
    for name, options in BACKBONE_OPTIONS.items():
        for shots in (5, 10):
            inspector = blemish.teach(list_steel_images(range(1, shots + 1)), method="dn4", **options)
            yield measure_speed_up(f"Scoring speed-up on {name}, {shots}-shot", inspector)


def measure_speed_up(title: str, inspector: blemish.Inspector) -> Measurement:
    classifier = inspector.model.classifier
    extractor = inspector.model.extractor.local_extractor
    assert isinstance(classifier, LocalDescriptorClassifier)
    assert extractor is not None
    support_bank = classifier.support_bank
    session = inspector.get_session(batch=True)
    queries = [
        extractor.extract_descriptors(session, read_image(path), is_support=False)[0]
        for paths in list_steel_images(range(100, 108)).values()
        for path in paths
    ]
    class_tensors = torch.from_numpy(support_bank.descriptors / np.float32(INT8_SCALE))
    query_tensors = [torch.from_numpy(query / np.float32(INT8_SCALE)) for query in queries]

    def score_with_torch(batch: list[torch.Tensor]) -> list[list[float]]:
        return [[(query @ bank.T).topk(3).values.mean().item() for bank in class_tensors] for query in batch]

    def score_with_blemish(batch: list[np.ndarray]) -> list[np.ndarray]:
        return list(map_in_order(support_bank.compute_similarities, batch, os.cpu_count() or 1))

    max_error = np.abs(np.subtract(score_with_blemish(queries), score_with_torch(query_tensors))).max()
    assert max_error < 1e-3, max_error
    throughputs = measure_throughputs(
        {"blemish": (score_with_blemish, queries), "torch": (score_with_torch, query_tensors)}
    )
    note = (
        f"{1000 / throughputs['blemish']:.1f} ms per image against {1000 / throughputs['torch']:.1f}; "
        f"maximum error {max_error:.5f}"
    )
    return Measurement(title, throughputs["blemish"] / throughputs["torch"], "×", 3, note=note)
