"""Five-shot classification of given defect regions, on MVTec-FS's own split."""

import csv
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.feature_cache import cache_network_outputs
from benchmarks.measurement import Measurement
from benchmarks.suite import READERS, get_set_directory, load_pool
from benchmarks.suite_runs import SEEDS
from blemish.api.fit_inputs import prepare_inputs
from blemish.estimators.kernel_ridge import KernelRidgeClassifier
from blemish.features.patches import dequantize_int8, max_pool_mask
from blemish.io.images import read_image
from blemish.structures.rasterization import fill_polygons
from blemish.teaching.region_classification import REGION_WEIGHT

CATEGORIES = ("bottle", "hazelnut", "metal_nut")
SHOTS = 5
PUBLISHED_ACCURACY = 89.4  # MVREC, over all categories


def run() -> Iterator[Measurement]:
    accuracies = []
    for name in CATEGORIES:
        accuracies.append(measure_category(name))
        yield Measurement(f"`{name}`", accuracies[-1], "%")
    yield Measurement("Mean", float(np.mean(accuracies)), "%", note=f"published: {PUBLISHED_ACCURACY}")


def measure_category(name: str) -> float:
    """Combine the region and image classifiers as a model does, with the given region's mean patch."""
    good_paths = [image.path for image in load_pool(name) if image.is_good]
    rows = [(split, row) for split in ("train", "valid") for row in _read_labels(name, split)]
    paths = {
        (image.label, image.path.stem[-3:]): image.path for image in READERS[name](get_set_directory(name))
    }
    regions = []
    descriptors = []
    with cache_network_outputs("accurate"):
        inputs = prepare_inputs({"good": good_paths}, ())
        for _, row in rows:
            path = Path(row["img_rel_path"])
            pixels = read_image(paths[path.parent.name, path.stem])
            features = inputs.extractor.extract_features(inputs.session, pixels)
            mask = fill_polygons([json.loads(row["points"])], int(row["imageWidth"]), int(row["imageHeight"]))
            is_inside = max_pool_mask(mask, features.patch_grid.shape)
            regions.append(dequantize_int8(features.patch_grid[is_inside]).mean(0))
            descriptors.append(features.descriptors[0])
    views = [
        (np.array(regions), [(len(regions[0]), 1.0)], REGION_WEIGHT),
        (np.array(descriptors, np.float32), inputs.backbone.blocks, 1 - REGION_WEIGHT),
    ]
    classes, labels = np.unique([row["label"] for _, row in rows], return_inverse=True)
    is_train = np.array([split == "train" for split, _ in rows])
    accuracies = []
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        candidates = [np.flatnonzero(is_train & (labels == label)) for label in range(len(classes))]
        support = np.concatenate([rng.permutation(indices)[:SHOTS] for indices in candidates])
        logits = 0
        for values, blocks, weight in views:
            classifier = KernelRidgeClassifier.fit(values[support], labels[support], len(classes), blocks)
            logits += weight * classifier.decision_function(values[~is_train])
        accuracies.append(np.mean(logits.argmax(1) == labels[~is_train]))
    return 100 * float(np.mean(accuracies))


def _read_labels(name: str, split: str) -> list[dict[str, str]]:
    csv.field_size_limit(2**24)
    path = get_set_directory("mvtec-fs") / f"{name}_config1" / f"{split}.csv"
    return list(csv.DictReader(path.read_text().splitlines()))
