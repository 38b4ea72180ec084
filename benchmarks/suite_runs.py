"""Teaches and tests one draw of the development suite, through the public interface."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from sklearn.metrics import roc_auc_score

import blemish
from benchmarks.feature_cache import cache_network_outputs
from benchmarks.suite import POOL_SIZE, Draw, SuiteImage
from blemish.api.info import Info
from blemish.io.images import read_image
from blemish.structures.sample import Sample

SEEDS = range(5)

_read_pixels = lru_cache(2 * POOL_SIZE)(read_image)
_last_inspector = deque[blemish.Inspector](maxlen=1)  # keeps its compiled networks for the next model


@dataclass(frozen=True)
class SuiteRun:
    info: Info
    images: list[SuiteImage]
    results: list[blemish.Result]

    @cached_property
    def is_good(self) -> np.ndarray:
        return np.array([image.is_good for image in self.images])

    @cached_property
    def scores(self) -> np.ndarray:
        return np.array([result.defect_score for result in self.results], float)

    def get_escape_rate(self, label: str) -> float:
        """Return the percentage of the images of the defect class `label` that are `ok`."""
        pairs = zip(self.images, self.results, strict=True)
        return 100 * float(
            np.mean([result.verdict == "ok" for image, result in pairs if image.label == label])
        )

    def get_rates(self) -> dict[str, float]:
        """Return the AUROC and the verdict rates, in percent."""
        verdicts = np.array([result.verdict for result in self.results])
        return {
            "AUROC": 100 * roc_auc_score(~self.is_good, self.scores),
            "pass rate": 100 * np.mean(verdicts[self.is_good] == "ok"),
            "review rate": 100 * np.mean(verdicts[self.is_good] == "review"),
            "reject rate": 100 * np.mean(verdicts[self.is_good] == "ng"),
            "escape rate": 100 * np.mean(verdicts[~self.is_good] == "ok"),
        }


def teach_images(images: Sequence[SuiteImage], preset: str, **options: object) -> blemish.Inspector:
    samples = [Sample(_read_pixels(image.path), image.path.name, image.label, image.part) for image in images]
    return blemish.teach(samples, preset=preset, **options)


def run_draw(draw: Draw, preset: str, with_defects: bool = False, **options: object) -> SuiteRun:
    images = draw.test_good + draw.test_defects
    with cache_network_outputs(preset):
        inspector = teach_images(
            draw.train_good + (draw.train_defects if with_defects else []), preset, **options
        )
        results = list(inspector.inspect_many(_read_pixels(image.path) for image in images))
    _last_inspector.append(inspector)
    return SuiteRun(inspector.info(), images, results)


def average_rows(rows: Sequence[dict[str, float]]) -> dict[str, float]:
    return {metric: float(np.mean([row[metric] for row in rows])) for metric in rows[0]}
