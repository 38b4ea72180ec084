"""`Project`: the store, with import, export and model versions."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from blemish.api.inspector import Inspector
from blemish.api.model_files import load
from blemish.api.sources import log_skipped, read_dataset
from blemish.data.class_directories import list_unlabelled_samples
from blemish.data.dataset import Dataset
from blemish.errors import DataError, NoLabelsError
from blemish.io.images import PathLike
from blemish.io.listing import should_inspect
from blemish.project.database import is_project
from blemish.project.exporting import export_project
from blemish.project.importing import ImportSummary, import_samples
from blemish.project.removal import Removal, remove_images
from blemish.project.store import ImageKey, Store
from blemish.project.versions import (
    LabelSnapshot,
    Version,
    find_version,
    get_version_path,
    list_versions,
    read_version_labels,
    remove_version,
)
from blemish.runtime import DEFAULT_DEVICE
from blemish.structures.sample import Sample


class Project(Store):
    """Images, labels with their history, and model versions. It is valid `data` for `teach` and `evaluate`.

    Parameters
    ----------
    folder
        The project directory. A project of an older format is migrated in place.
    create
        Create the project if `folder` is missing or empty.
    """

    def add(
        self, *paths: PathLike, labelled: bool = True, format: str | None = None, overwrite: bool = False
    ) -> ImportSummary:
        """Import images as one step.

        Parameters
        ----------
        *paths
            Image files, data sets in any supported layout, or other projects.
        labelled
            If False, directory names and annotation files are ignored.
        format
            The layout of each data set in `paths`, as for `teach`. By default it is detected.
        overwrite
            Replace labels and boxes that were edited in the project. By default those are kept.
        """
        samples: list[Sample] = []
        for path in map(Path, paths):
            dataset = self.read_samples(path, labelled, format)
            log_skipped(dataset.skipped)
            samples += dataset
        if any(Path(str(sample.source)).absolute().is_relative_to(self.folder) for sample in samples):
            raise DataError(f"`paths` includes the project itself: choose a directory outside {self.folder}.")
        source = ", ".join(Path(path).absolute().name for path in paths[:3])
        return import_samples(self, samples, source, overwrite=overwrite)

    def remove(self, images: Iterable[ImageKey], dry_run: bool = False) -> Removal:
        """Delete `images` with their masks, cached features and labels. This cannot be undone.

        Images whose import is undone can be named too. `dry_run` only returns what would happen.
        """
        return remove_images(
            self, [self.get_image(image, include_hidden=True).id for image in images], dry_run
        )

    def export(self, format: str, folder: PathLike) -> tuple[int, int]:
        """Write the labelled images and their annotations to the new directory `folder`.

        Returns
        -------
        written_count, omitted_count
            `omitted_count` is the number of defective images without boxes, which a box format cannot hold.
        """
        return export_project(self, format.lower(), Path(folder))

    def versions(self) -> list[Version]:
        """Return the stored model versions, oldest first."""
        return list_versions(self)

    def get_model_path(self, version: int) -> Path:
        return get_version_path(self, find_version(self, version))

    def inspector(self, version: int, *, device: str = DEFAULT_DEVICE) -> Inspector:
        """Load the model of `version`."""
        return load(self.get_model_path(version), device=device)

    def remove_version(self, version: int) -> None:
        """Delete the model of `version`. This cannot be undone."""
        remove_version(self, find_version(self, version))

    def labels_of(self, version: int) -> LabelSnapshot:
        """Map image ids to the label, boxes and virtual label that `version` was taught from."""
        return read_version_labels(self, find_version(self, version))

    def read_samples(
        self, path: Path, labelled: bool, format: str | None = None, exclude: Sequence[Sample] = ()
    ) -> Dataset:
        """Return the labelled samples in `path`, followed by its other images without labels."""
        samples: list[Sample] = []
        if format is not None and (
            not labelled or is_project(path) or (path.is_file() and should_inspect(str(path)))
        ):
            raise DataError(
                f"`format` is {format!r}, but it applies only to labelled data sets, not to {path}."
            )
        if is_project(path):
            samples = [record.as_sample() for record in Store(path).photos()]
            return Dataset(samples if labelled else strip_annotations(samples), "project")
        if path.is_file() and should_inspect(str(path)):
            return Dataset([Sample(path, path.name, "")], "image")
        skipped = {}
        if labelled or not path.is_dir():
            with suppress(NoLabelsError):
                samples = dataset = read_dataset(
                    path, good=self.get_settings().get("good"), format=format, logs_skipped=False
                )
                skipped = dataset.skipped
        if not labelled:
            samples = strip_annotations(samples)
        used_files = {file for sample in (*samples, *exclude) for file in (sample.source, *sample.masks)}
        others = list_unlabelled_samples(path) if path.is_dir() else []
        unlabelled = [sample for sample in others if sample.source not in used_files]
        imported = {sample.source for sample in unlabelled}
        skipped = {file: reason for file, reason in skipped.items() if file not in imported}
        return Dataset(samples + unlabelled, "directory", skipped)


def strip_annotations(samples: Sequence[Sample]) -> list[Sample]:
    return [Sample(sample.source, sample.name, "") for sample in samples]
