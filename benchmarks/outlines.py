"""Localization against both peers, the error of measured lengths, and escapes under a tolerance."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

import blemish
from benchmarks.measurement import Measurement
from benchmarks.peers.anomaly import LOCALIZATION_SETS, PEERS, get_peer_results
from benchmarks.pixel_metrics import compute_aupro, compute_pixel_average_precision
from benchmarks.suite import SuiteImage, draw_split, list_available_sets, load_pool
from benchmarks.suite_runs import SuiteRun, run_draw
from blemish.data.masks import read_defect_mask
from blemish.postprocessing.measurement import measure_mask
from blemish.structures.rasterization import fill_polygons

MAP_SIDE = 256  # all maps and masks are compared at this resolution, as anomalib does
MAX_LENGTH_ERROR = 15  # percent
PIXEL_METRICS = {"pixel AP": compute_pixel_average_precision, "AUPRO": compute_aupro}


def run(preset: str = "accurate", set_names: Sequence[str] = LOCALIZATION_SETS) -> Iterator[Measurement]:
    for name in list_available_sets(set_names):
        suite_run = run_draw(draw_split(load_pool(name), 0), preset)
        yield from _compare_maps(name, suite_run)
        yield from _compare_lengths(name, suite_run)


def _compare_maps(name: str, suite_run: SuiteRun) -> Iterator[Measurement]:
    masks = [_resize_map(_read_truth(image)) >= 0.5 for image in suite_run.images]
    maps = [_resize_map(result.compute_anomaly_map()) for result in suite_run.results]
    for metric, compute_metric in PIXEL_METRICS.items():
        peers = {
            peer: max(
                100 * compute_metric([_resize_map(item) for item in peer_maps], masks)
                for peer_maps in get_peer_results(peer, name)[0].anomaly_maps.values()
            )
            for peer in PEERS
        }
        note = ", ".join(f"{peer} {value:.1f}" for peer, value in peers.items())
        value = 100 * compute_metric(maps, masks)
        yield Measurement(f"{name}: {metric}", value, "%", at_least=max(peers.values()), note=note)


def _compare_lengths(name: str, suite_run: SuiteRun) -> Iterator[Measurement]:
    """Compare the longest true defect of each image with the findings.

    The escape count takes the worst case: every finding is of an accepted class, and the tolerance equals the
    true length. An image is then `ok` if it has no finding, or if all upper bounds are under that length.
    """
    errors, undetected_count, underestimated_count = [], 0, 0
    pairs = [pair for pair in zip(suite_run.images, suite_run.results, strict=True) if pair[0].mask]
    for image, result in pairs:
        count, labels = cv2.connectedComponents(_read_truth(image).view(np.uint8))
        if count == 1:
            continue
        length, label = max((measure_mask(labels == label).length, label) for label in range(1, count))
        if result.verdict == "ok":
            undetected_count += 1
            continue
        underestimated_count += all(item.max_length and item.max_length < length for item in result.findings)
        if finding := _match_finding(result, labels == label):
            errors.append(100 * abs(finding.length - length) / length)
    note = f"{len(errors)} of {len(pairs)} defects outlined"
    yield Measurement(
        f"{name}: median length error", np.median(errors), "%", at_most=MAX_LENGTH_ERROR, note=note
    )
    yield Measurement(
        f"{name}: defects over the tolerance that are ok",
        undetected_count + underestimated_count,
        at_most=0,
        note=f"of {len(pairs)}: {undetected_count} undetected, {underestimated_count} bounded too low",
    )


def _match_finding(result: blemish.Result, mask: np.ndarray) -> blemish.Finding | None:
    """Return the finding whose outline overlaps `mask` most."""
    overlaps = {
        finding: np.count_nonzero(fill_polygons([finding.polygon], *result.size)[mask])
        for finding in result.findings
        if finding.polygon
    }
    return max(filter(overlaps.get, overlaps), key=overlaps.get, default=None)


def _read_truth(image: SuiteImage) -> np.ndarray:
    return read_defect_mask(image.mask) if image.mask else np.zeros((MAP_SIDE, MAP_SIDE), bool)


def _resize_map(values: np.ndarray) -> np.ndarray:
    return cv2.resize(values.astype(np.float32), (MAP_SIDE, MAP_SIDE), interpolation=cv2.INTER_AREA)
