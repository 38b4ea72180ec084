"""Fixed train/test splits of the sets with boxes, and one mAP computation for Blemish and its peers."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import blemish
from benchmarks.datasets import DATA_DIRECTORY, GOOD_CLASSES, WORK_DIRECTORY, get_sample_path
from blemish.api.sources import read_dataset
from blemish.data.class_names import find_good_class
from blemish.model_selection.box_scoring import CocoPrecision, compute_coco_precision
from blemish.model_selection.splits import assign_folds
from blemish.structures.sample import Sample
from blemish.teaching.training_images import add_mask_boxes, encode_boxes, get_box_classes


@dataclass(frozen=True)
class BoxDataset:
    name: str
    train_samples: list[Sample]
    test_samples: list[Sample]
    good: str | None = None

    @property
    def classes(self) -> list[str]:
        return get_box_classes(self.train_samples)

    @property
    def test_paths(self) -> list[Path]:
        return [get_sample_path(sample) for sample in self.test_samples]

    def score_boxes(self, predicted: list[np.ndarray]) -> CocoPrecision:
        """Score one (N, 6) array of corners, confidence and class index per test image."""
        classes = self.classes
        ground_truth = [encode_boxes(sample, classes) for sample in self.test_samples]
        return compute_coco_precision(predicted, ground_truth, len(classes))

    def teach_detector(self, **options) -> tuple[blemish.Inspector, float]:
        """Teach from a directory. Returns the model and the seconds taken, without backbone conversion."""
        directory = self._write_train_directory()
        blemish.teach(  # converts and caches the backbone
            {"any": self.train_samples[0].source},
            preset=options.get("preset"),
            backbone=options.get("backbone"),
        )
        start = time.monotonic()
        inspector = blemish.teach(directory, good=self.good, method="detector", **options)
        return inspector, time.monotonic() - start

    def evaluate_detector(self, inspector: blemish.Inspector) -> tuple[CocoPrecision, list[blemish.Result]]:
        results = list(inspector.inspect_many(self.test_paths))
        class_indices: dict[str | None, int] = {name: index for index, name in enumerate(self.classes)}
        boxes = [
            [
                (*finding.box, finding.confidence, class_indices[finding.label])
                for finding in result.candidates
            ]
            for result in results
        ]
        return self.score_boxes([np.array(rows, float).reshape(-1, 6) for rows in boxes]), results

    def _write_train_directory(self) -> Path:
        directory = WORK_DIRECTORY / f"train-{self.name}"
        part_rows = []
        for sample in self.train_samples:
            image_path = get_sample_path(sample)
            class_directory = directory / sample.label
            class_directory.mkdir(parents=True, exist_ok=True)
            voc_path = DATA_DIRECTORY / "neu-det" / "ANNOTATIONS" / f"{image_path.stem}.xml"
            for path in (image_path, *sample.masks, *([voc_path] if voc_path.exists() else [])):
                shutil.copy(path, class_directory)
            if sample.part:
                part_rows.append(f"{sample.label}/{image_path.name},{sample.part}\n")
        if part_rows:
            (directory / "parts.csv").write_text("".join(["image,part\n", *part_rows]))
        return directory


def load_steel_boxes(few_shot: bool = False) -> BoxDataset:
    """Test on the images whose number divides by 5. With `few_shot`, train on 10 evenly spaced per class."""
    numbered = [
        (int(get_sample_path(sample).stem.rpartition("_")[2]), sample)
        for sample in read_dataset(DATA_DIRECTORY / "neu-det")
    ]
    return BoxDataset(
        "neu-det-few-shot" if few_shot else "neu-det",
        [sample for number, sample in numbered if (number % 30 == 1 if few_shot else number % 5)],
        [sample for number, sample in numbered if number % 5 == 0],
    )


def load_mask_boxes(name: str) -> BoxDataset:
    """Derive boxes from masks, and test on a third of the parts, good ones included."""
    dataset = read_dataset(DATA_DIRECTORY / name)
    good = find_good_class([sample.label for sample in dataset], GOOD_CLASSES.get(name))
    samples = [sample for sample in add_mask_boxes(dataset, good) if sample.marks or sample.label == good]
    labels = np.unique([sample.label for sample in samples], return_inverse=True)[1]
    groups = np.unique([sample.part or sample.name for sample in samples], return_inverse=True)[1]
    folds = assign_folds(labels, groups, 3, np.random.default_rng(0))
    return BoxDataset(
        name,
        [sample for sample, fold in zip(samples, folds, strict=True) if fold > 0],
        [sample for sample, fold in zip(samples, folds, strict=True) if fold == 0],
        good,
    )
