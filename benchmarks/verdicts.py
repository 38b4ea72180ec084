"""The development suite at default settings: ranking, verdict rates and defect classes, beside anomalib."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.measurement import Measurement
from benchmarks.suite import DEVELOPMENT_SUITE, draw_split, list_available_sets, load_pool
from benchmarks.suite_runs import SEEDS, SuiteRun, average_rows, run_draw

TARGETS = {
    "good-only AUROC": {"at_least": 97},
    "good-only pass rate": {"at_least": 85},
    "good-only escape rate": {"at_most": 10},
    "few-shot AUROC": {"at_least": 98},
    "few-shot pass rate": {"at_least": 80},
    "few-shot escape rate": {"at_most": 5},
    "class accuracy": {"at_least": 88},
    "interval coverage": {"at_least": 90},
}
SET_TARGETS = {
    ("magnetic-tile", "class accuracy"): {"at_least": 70},
    ("magnetic-tile", "few-shot pass rate"): {"at_least": 60},
    ("magnetic-tile", "few-shot escape rate"): {"at_most": 5},
}
MAX_PEER_LEAD = 1
MAX_PASS_RATE_GAP = 15


def run(names: Sequence[str] = DEVELOPMENT_SUITE, preset: str = "accurate") -> Iterator[Measurement]:
    means = defaultdict(list)
    for name in list_available_sets(names):
        row = average_rows([measure_draw(name, preset, seed) for seed in SEEDS])
        peer_aurocs = get_peer_aurocs(name)
        set_targets = {}
        if preset == "accurate":
            set_targets = {
                "good-only AUROC": max(peer_aurocs.values()) - MAX_PEER_LEAD,
                "few-shot pass rate": row["best pass rate"] - MAX_PASS_RATE_GAP,
            }
        for metric, value in (row | peer_aurocs).items():
            means[metric].append(value)
            yield Measurement(f"`{name}`, {metric}", value, at_least=set_targets.get(metric))
            if preset == "accurate" and (name, metric) in SET_TARGETS:
                yield Measurement(f"`{name}`, {metric}, fixed target", value, **SET_TARGETS[name, metric])
    targets = (
        TARGETS
        if preset == "accurate"
        else {"good-only AUROC": {"at_least": np.mean(means["PatchCore AUROC"])}}
    )
    for metric, values in means.items():
        yield Measurement(f"Mean {metric}", float(np.mean(values)), **targets.get(metric, {}))


def get_peer_aurocs(name: str) -> dict[str, float]:
    """Return each peer's good-only AUROC at its best setting for the set."""
    from benchmarks.peers.anomaly import PEERS, compute_mean_aurocs, get_peer_results  # imports torch

    return {
        f"{peer} AUROC": max(compute_mean_aurocs(get_peer_results(peer, name)).values()) for peer in PEERS
    }


def measure_draw(name: str, preset: str, seed: int) -> dict[str, float]:
    draw = draw_split(load_pool(name), seed)
    runs = {"good-only": run_draw(draw, preset), "few-shot": run_draw(draw, preset, with_defects=True)}
    row = {
        f"{kind} {metric}": value
        for kind, result in runs.items()
        for metric, value in result.get_rates().items()
    }
    few_shot = runs["few-shot"]
    threshold = np.quantile(few_shot.scores[~few_shot.is_good], 0.05, method="higher")
    row["best pass rate"] = 100 * np.mean(few_shot.scores[few_shot.is_good] < threshold)
    row["interval coverage"] = 100 * np.mean(
        [covered for result in runs.values() for covered in check_intervals(result)]
    )
    classes = sorted({image.label for image in draw.test_defects})
    if len(classes) > 1:
        predicted = np.array(
            [max(classes, key=lambda label: result.scores.get(label, 0)) for result in few_shot.results]
        )
        labels = np.array([image.label for image in few_shot.images])
        row["class accuracy"] = 100 * np.mean(
            [np.mean(predicted[labels == label] == label) for label in classes]
        )
    return row


def check_intervals(result: SuiteRun) -> list[bool]:
    """Return whether each interval that `teach` prints contains the rate on the test images."""
    measured = result.get_rates()
    printed = result.info.rates
    intervals = {
        "pass rate": printed.pass_rate,
        "review rate": printed.review_rate,
        "reject rate": printed.reject_rate,
        "escape rate": printed.escape_rate,
    }
    return [
        rate.low <= measured[metric] / 100 <= rate.high for metric, rate in intervals.items() if rate.total
    ]
