"""Anomaly detection from good images alone: AUROC compared with anomalib, and localization hit rate."""

from collections.abc import Iterator

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.datasets import PRESETS, get_good_mask, get_sample_path, load_resampler, sample_split
from benchmarks.measurement import Measurement
from benchmarks.peers.anomalib_models import MODULE_CLASSES, AnomalibModel
from blemish.data.masks import read_mask
from blemish.model_selection.splits import Split
from blemish.structures.result import Finding
from blemish.structures.sample import Sample

SPLIT_COUNT = 5
# The number of good training images, and the targets of `accurate` for AUROC and for the hit rate.
DATASETS = {"magnetic-tile": (32, 91, None), "aitex": (12, 95, 80), "mvtec-leather-sample": (4, None, 100)}


def run() -> Iterator[Measurement]:
    for name, (good_count, auroc_target, hit_rate_target) in DATASETS.items():
        resampler = load_resampler(name, "accurate")
        splits = [sample_split(resampler, seed, good_count) for seed in range(SPLIT_COUNT)]
        paths = [get_sample_path(sample) for sample in resampler.samples]
        train_sets = [[paths[index] for index in train_indices] for train_indices, _ in splits]
        is_defective = ~get_good_mask(resampler)
        peer_aurocs = {}
        for peer_name in MODULE_CLASSES:
            scores = AnomalibModel(peer_name).score_splits(train_sets, paths)
            aurocs = [
                roc_auc_score(is_defective[test_indices], scores[test_indices, column])
                for column, (_, test_indices) in enumerate(splits)
            ]
            peer_aurocs[peer_name] = 100 * float(np.mean(aurocs))
            yield Measurement(f"`{name}`, AUROC of {peer_name}", peer_aurocs[peer_name])
        targets = {
            "accurate": (max(auroc_target or 0, *peer_aurocs.values()), hit_rate_target),
            "fast": (peer_aurocs["PatchCore"], None),
        }
        for preset in PRESETS:
            yield from measure_preset(name, preset, splits, *targets[preset])


def measure_preset(
    name: str, preset: str, splits: list[Split], auroc_target: float, hit_rate_target: float | None
) -> Iterator[Measurement]:
    resampler = load_resampler(name, preset)
    predictions = resampler.predict_splits(splits)
    aurocs = []
    for index in range(len(splits)):
        split_predictions = [prediction for prediction in predictions if prediction.round == index]
        detection = resampler.summarize_results("", split_predictions).detection
        assert detection is not None
        assert detection.auroc is not None
        aurocs.append(100 * detection.auroc)
    yield Measurement(
        f"`{name}`, AUROC of `{preset}`",
        float(np.mean(aurocs)),
        at_least=auroc_target,
        note=f"{min(aurocs):.1f} to {max(aurocs):.1f}",
    )
    masked = [
        (prediction.sample, prediction.result)
        for prediction in predictions
        if prediction.sample.label != resampler.inputs.good and prediction.sample.masks
    ]
    candidate_hits = [_is_top_finding_on_mask(sample, result.candidates) for sample, result in masked]
    finding_hits = [_is_top_finding_on_mask(sample, result.findings) for sample, result in masked]
    yield Measurement(
        f"`{name}`, top region of `{preset}` on the mask",
        100 * float(np.mean(candidate_hits)),
        "%",
        hit_rate_target,
        note=f"{np.mean(finding_hits):.0%} are also above the threshold",
    )


def _is_top_finding_on_mask(sample: Sample, findings: list[Finding]) -> bool:
    if not findings:
        return False
    x0, y0, x1, y1 = findings[0].box
    return any(read_mask(mask)[y0:y1, x0:x1].any() for mask in sample.masks)
