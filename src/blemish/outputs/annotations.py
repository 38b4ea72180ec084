"""Export of results as annotations, for a labelling tool or another program."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count, takewhile
from pathlib import Path, PurePath

from blemish.data.class_names import DEFAULT_DEFECT_LABEL
from blemish.errors import BlemishError
from blemish.io.files import check_empty_directory
from blemish.io.images import PathLike
from blemish.outputs.annotation_formats import RESULT_ENCODERS, AnnotatedImage
from blemish.structures.result import Result, Verdict
from blemish.structures.sample import BoxAnnotation


def export(results: Iterable[Result], format: str, folder: PathLike, classes: Iterable[str] = ()) -> None:
    """Write the findings of `results` as annotations.

    An empty annotation means a good part, so an image without findings is written only if it is `ok`.

    Parameters
    ----------
    results : iterable of Result
    format : {"coco", "yolo", "voc", "labelme", "cvat", "label-studio", "create-ml", "yolo-seg", "masks"}
    folder : path
        The output directory, which must be new or empty.
    classes : iterable of str
        Class names that come first, in this order.
    """
    with open_annotation_writer(format, Path(folder), classes) as write_result:
        for result in results:
            write_result(result)


@contextmanager
def open_annotation_writer(
    format: str, output_directory: Path, classes: Iterable[str]
) -> Iterator[Callable[[Result], None]]:
    """Yield a function that takes one result. The files are written on exit."""
    if format not in RESULT_ENCODERS:
        raise BlemishError(f"There is no format {format!r}: choose {', '.join(RESULT_ENCODERS)}.")
    check_empty_directory(output_directory)
    images: dict[Path, AnnotatedImage] = {}
    numbers = count(1)

    def write_result(result: Result) -> None:
        name = result.image or str(next(numbers))
        if result.findings or result.verdict == Verdict.OK:
            boxes = [
                BoxAnnotation(finding.label or DEFAULT_DEFECT_LABEL, finding.box)
                for finding in result.findings
            ]
            scores = [finding.confidence for finding in result.findings]
            polygons = [finding.polygon for finding in result.findings]
            images[Path(os.path.abspath(name))] = AnnotatedImage(result.size, boxes, scores, polygons)

    yield write_result
    images_by_path = dict(zip(strip_common_directory(list(images)), images.values(), strict=True))
    labels = sorted({box.label for image in images.values() for box in image.boxes})
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, content in RESULT_ENCODERS[format](images_by_path, list(dict.fromkeys([*classes, *labels]))):
        (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
        with (output_directory / name).open("xb") as file:
            file.write(content)


def strip_common_directory(paths: Sequence[PurePath]) -> list[Path]:
    """Make absolute `paths` relative. If they span Windows drives or shares, each becomes a directory."""
    components = [[re.sub(r"[\\/:?]+", "_", path.drive).strip("_"), *path.parts[1:]] for path in paths]
    levels = zip(*(parts[:-1] for parts in components), strict=False)
    depth = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return [Path(*parts[depth:]) for parts in components]
