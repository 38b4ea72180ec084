"""A disk cache of support examples, so that teaching a project again runs no network."""

import hashlib
import json
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from blemish.features.backbone import Backbone
from blemish.features.extractor import FeatureExtractor
from blemish.inspector.support_set import SupportExample
from blemish.inspector.support_set_file import decode_support_set, encode_support_set
from blemish.io.archive import FORMAT_VERSION
from blemish.io.files import atomic_write
from blemish.serialization.schema import encode_value
from blemish.structures.sample import Sample
from blemish.teaching.example_extraction import FeatureBudget

IMAGE_PREFIX_LENGTH = 16  # digits of an image's hash, with which its cache files start
CACHE_READ_ERRORS = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)


@dataclass(frozen=True)
class ExampleCache:
    """For images whose file names are content hashes. Any cache file can be deleted."""

    directory: Path
    backbone: Backbone
    extractor: FeatureExtractor

    def load_example(self, sample: Sample, budget: FeatureBudget) -> SupportExample | None:
        try:
            with np.load(self._get_path(sample, budget)) as arrays:
                (example,) = decode_support_set(json.loads(arrays["records"].item()), arrays.__getitem__)
        except CACHE_READ_ERRORS:
            return None
        return replace(
            example, name=sample.name, label=sample.label, part=sample.part, virtual_class=sample.virtual
        )

    def save_example(self, sample: Sample, budget: FeatureBudget, example: SupportExample) -> None:
        arrays: dict[str, Any] = {}
        records = encode_support_set([example], arrays)
        with atomic_write(self._get_path(sample, budget)) as file:
            np.savez(file, records=json.dumps(records), **arrays)

    @cached_property
    def key(self) -> str:
        """A hash of everything that determines the features of an image."""
        arrays = {"backbone": self.backbone.reference_output}
        contents = encode_value(self.extractor, "extractor", arrays)
        digest = hashlib.sha256(repr((FORMAT_VERSION, contents, self.backbone.get_manifest())).encode())
        for array in arrays.values():
            digest.update(array.tobytes())
        return digest.hexdigest()[:16]

    def _get_path(self, sample: Sample, budget: FeatureBudget) -> Path:
        file_names = [Path(str(file)).name for file in (sample.source, *sample.masks)]
        boxes = [annotation.box for annotation in sample.marks]
        name = hashlib.sha256(repr((file_names, boxes, budget)).encode()).hexdigest()
        prefix = file_names[0][:IMAGE_PREFIX_LENGTH]
        return self.directory / self.key / prefix[:2] / f"{prefix}-{name[:16]}.npz"


def delete_cached_examples(directory: Path, content_hashes: Iterable[str]) -> None:
    """Delete the examples of the images with `content_hashes`, and files whose names identify no image."""
    prefixes = {content_hash[:IMAGE_PREFIX_LENGTH] for content_hash in content_hashes}
    for path in directory.glob("*/??/*.npz"):
        prefix, separator, _ = path.name.partition("-")
        if prefix in prefixes or not separator:
            path.unlink(missing_ok=True)
