"""The development suite: loaders for public inspection sets, and seeded draws that are split by part.

Each set is a directory under `BLEMISH_DATA`. It is reduced to a small fixed pool, so that the features of
one pool serve every draw.
"""

import csv
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, islice, zip_longest
from pathlib import Path

import cv2
import numpy as np

GOOD = "good"
POOL_SIZE = 130  # good images, and as many defective ones
MAX_TEST_GOOD_COUNT = 60
MAX_TEST_DEFECT_COUNT = 100


@dataclass(frozen=True)
class SuiteImage:
    """One labelled image. Images with equal `part` show the same physical part."""

    path: Path
    label: str
    part: str
    mask: Path | None = None

    @property
    def is_good(self) -> bool:
        return self.label == GOOD


@dataclass(frozen=True)
class Draw:
    """One split of a pool. A good-only model is taught `train_good` alone, and has the same test images."""

    train_good: list[SuiteImage]
    train_defects: list[SuiteImage]
    test_good: list[SuiteImage]
    test_defects: list[SuiteImage]


def _read_mvtec(root: Path) -> Iterator[SuiteImage]:
    """Read MVTec AD, or MVTec LOCO, which has a directory of masks for each image."""
    for split in ("train", "validation", "test"):
        for path in root.glob(f"{split}/*/*.png"):
            masks = root / "ground_truth" / path.parent.name
            candidates = chain(masks.glob(f"{path.stem}_mask.png"), sorted(masks.glob(f"{path.stem}/*.png")))
            yield SuiteImage(path, path.parent.name, str(path), next(candidates, None))


def _read_metal_nut(root: Path) -> Iterator[SuiteImage]:
    for path in root.glob("*/*.png"):
        yield SuiteImage(path, path.stem.rpartition("_")[0], path.stem)


def _read_ksdd2(root: Path) -> Iterator[SuiteImage]:
    for mask in root.glob("*/*_GT.png"):
        path = mask.with_name(mask.name.replace("_GT", ""))
        if np.any(cv2.imread(str(mask), cv2.IMREAD_GRAYSCALE)):
            yield SuiteImage(path, "defect", path.stem, mask)
        else:
            yield SuiteImage(path, GOOD, path.stem)


def _read_elpv(root: Path) -> Iterator[SuiteImage]:
    labels = {0.0: GOOD, 1.0: "defect"}
    for name, probability, *_ in map(str.split, (root / "labels.csv").read_text().splitlines()):
        if label := labels.get(float(probability)):
            yield SuiteImage(root / name, label, name)


def _read_magnetic_tile(root: Path) -> Iterator[SuiteImage]:
    for row in csv.DictReader((root / "parts.csv").read_text().splitlines()):
        path, label = root / row["image"], Path(row["image"]).parts[0].removeprefix("MT_").lower()
        if label == "free":
            yield SuiteImage(path, GOOD, row["part"])
        else:
            yield SuiteImage(path, label, row["part"], path.with_suffix(".png"))


def _read_class_directories(root: Path, good_name: str) -> Iterator[SuiteImage]:
    for path in root.glob("*/*.jpg"):
        yield SuiteImage(path, GOOD if path.parent.name == good_name else path.parent.name, str(path))


def _read_aitex(root: Path) -> Iterator[SuiteImage]:
    for path in root.glob("NODefect_images/*/*.png"):
        yield SuiteImage(path, GOOD, path.stem)
    for path in root.glob("Defect_images/*.png"):
        yield SuiteImage(path, "defect", path.stem, root / "Mask_images" / f"{path.stem}_mask.png")


READERS: dict[str, Callable[[Path], Iterable[SuiteImage]]] = {
    "bottle": _read_mvtec,
    "hazelnut": _read_mvtec,
    "metal_nut": _read_metal_nut,
    "juice_bottle": _read_mvtec,
    "ksdd2": _read_ksdd2,
    "elpv": _read_elpv,
    "magnetic-tile": _read_magnetic_tile,
    "leather-6class": partial(_read_class_directories, good_name="non defective"),
    "aitex": _read_aitex,
}
DEVELOPMENT_SUITE = tuple(name for name in READERS if name != "aitex")


def get_set_directory(name: str) -> Path:
    """Return the directory of the set `name`, which may be absent."""
    return Path(os.environ["BLEMISH_DATA"], name)


def list_available_sets(names: Iterable[str]) -> list[str]:
    return [name for name in names if get_set_directory(name).exists()]


@cache
def load_pool(name: str, good_count: int = POOL_SIZE) -> tuple[SuiteImage, ...]:
    """Return the fixed pool of a set: up to `good_count` good and `POOL_SIZE` defective images."""
    images = sorted(READERS[name](get_set_directory(name)), key=lambda image: image.path)
    if not images:
        raise FileNotFoundError(f"{get_set_directory(name)} has no images of the set {name!r}.")
    rng = np.random.default_rng(0)
    classes = _shuffle_parts(images, rng)
    good = _sample_across_parts(classes.pop(GOOD), good_count, rng)
    defects = (_sample_across_parts(parts, POOL_SIZE // len(classes), rng) for parts in classes.values())
    return (*good, *chain.from_iterable(defects))


def draw_split(
    pool: Sequence[SuiteImage], seed: int, good_count: int = 32, defect_count_per_class: int | None = None
) -> Draw:
    """Split a pool so that no part has images on both sides.

    Parameters
    ----------
    pool : sequence of SuiteImage
    seed : int
        With one seed, the training images of a smaller `good_count` are a subset of a larger one's.
    good_count : int
        The number of good training images.
    defect_count_per_class : int, optional
        Training images of each defect class. The default is 5, or 10 if there is one class.
    """
    rng = np.random.default_rng(seed)
    classes = _shuffle_parts(pool, rng)
    train_good, test_good = _split_parts(classes.pop(GOOD), good_count)
    if defect_count_per_class is None:
        defect_count_per_class = 10 if len(classes) == 1 else 5
    splits = [_split_parts(parts, defect_count_per_class) for parts in classes.values()]
    return Draw(
        train_good=train_good,
        train_defects=[image for train, _ in splits for image in train],
        test_good=test_good[-MAX_TEST_GOOD_COUNT:],
        test_defects=[image for _, test in splits for image in test[: MAX_TEST_DEFECT_COUNT // len(splits)]],
    )


def _shuffle_parts(
    images: Iterable[SuiteImage], rng: np.random.Generator
) -> dict[str, list[list[SuiteImage]]]:
    """Group `images` by label and then by part, with the parts of each label in random order."""
    grouped: dict[str, dict[str, list[SuiteImage]]] = defaultdict(lambda: defaultdict(list))
    for image in images:
        grouped[image.label][image.part].append(image)
    classes = {label: list(grouped[label].values()) for label in sorted(grouped)}
    return {label: [parts[i] for i in rng.permutation(len(parts))] for label, parts in classes.items()}


def _split_parts(parts: list[list[SuiteImage]], count: int) -> tuple[list[SuiteImage], list[SuiteImage]]:
    """Return the first `count` images, and the images of all parts that those do not show."""
    images = list(chain.from_iterable(parts))
    train_parts = {image.part for image in images[:count]}
    return images[:count], [image for image in images if image.part not in train_parts]


def _sample_across_parts(
    parts: list[list[SuiteImage]], count: int, rng: np.random.Generator
) -> list[SuiteImage]:
    """Return up to `count` images: a random one of each part, then another of each part, and so on."""
    shuffled = [[part[i] for i in rng.permutation(len(part))] for part in parts]
    return list(islice(filter(None, chain.from_iterable(zip_longest(*shuffled))), count))
