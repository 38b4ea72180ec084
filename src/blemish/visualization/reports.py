"""Self-contained HTML reports of an evaluation, an audit or a period of production."""

import base64
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import dropwhile
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import jinja2
import numpy as np

from blemish.errors import ImageError
from blemish.inspector.box_detector import LISTING_THRESHOLD
from blemish.io.files import atomic_write
from blemish.io.images import read_image
from blemish.io.output_paths import check_output_file
from blemish.io.transforms import encode_jpeg, limit_image_size
from blemish.structures.result import Result
from blemish.structures.sample import Sample
from blemish.teaching.extractor_setup import detect_bit_depth
from blemish.visualization.overlay import draw_result

if TYPE_CHECKING:
    from blemish.evaluation.metrics import Evaluation

MAX_OVERLAY_SIZE = 480  # pixels, longer side
MAX_THUMBNAIL_SIZE = 320

ReportKind = Literal["evaluation", "audit", "production"]  # also the template's name
TITLES: dict[ReportKind, str] = {
    "evaluation": "Blemish report",
    "audit": "Blemish audit",
    "production": "Blemish production report",
}


def check_report_path(path: Path, kind: ReportKind) -> None:
    """Raise `BlemishError` unless `path` is new or holds an earlier report of `kind`."""
    article = "an" if kind[0] in "aeiou" else "a"
    check_output_file(path, f"{article} {kind} report", f"<title>{TITLES[kind]}</title>".encode())


def write_evaluation_report(evaluation: Evaluation, path: Path) -> None:
    bit_depth = evaluation.bit_depth
    write_report(
        "evaluation",
        path,
        evaluation=evaluation,
        confidence_threshold=LISTING_THRESHOLD,
        worst_results=[
            (item, _encode_overlay(item.sample, item.result, bit_depth)) for item in evaluation.worst_results
        ],
        worst_box_errors=[
            (item, _encode_overlay(item.sample, item.result, bit_depth))
            for item in evaluation.worst_box_errors
        ],
        training_plot=_encode_training_plot(evaluation),
    )


def write_report(kind: ReportKind, path: Path, **context: object) -> None:
    """Render the template of `kind` with `context` and write it atomically to `path`."""
    check_report_path(path, kind)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("blemish.visualization"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["percent"] = lambda fraction: "–" if fraction is None else f"{100 * fraction:.1f}%"
    environment.filters["local_time"] = _format_local_time
    environment.filters["duration"] = _format_duration
    environment.tests["strip"] = _is_strip
    html = environment.get_template(f"{kind}.html").render(context, page_title=TITLES[kind])
    with atomic_write(path) as file:
        file.write(html.encode(errors="replace"))


def encode_thumbnails(samples: Sequence[Sample]) -> dict[Sample, str | None]:
    """Return a Base64 JPEG for each sample, or None if its file has been moved or deleted."""
    bit_depth = detect_bit_depth(samples)
    thumbnails: dict[Sample, str | None] = dict.fromkeys(samples)
    for sample in samples:
        with suppress(ImageError):
            thumbnails[sample] = _encode_image(
                limit_image_size(read_image(sample.source, bit_depth), MAX_THUMBNAIL_SIZE)
            )
    return thumbnails


def _format_local_time(time: datetime | str, pattern: str = "%Y-%m-%d %H:%M") -> str:
    return datetime.fromisoformat(str(time)).astimezone().strftime(pattern)


def _format_duration(seconds: float) -> str:
    """Format as the largest unit that applies and the next one, such as "2 h 5 min"."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    amounts = zip((*divmod(hours, 24), minutes, seconds), ("d", "h", "min", "s"), strict=True)
    largest = list(dropwhile(lambda item: not item[0], amounts))[:2]
    return " ".join(f"{amount} {unit}" for amount, unit in largest if amount) or "0 s"


def _encode_image(pixels: np.ndarray) -> str:
    return base64.b64encode(encode_jpeg(pixels)).decode()


def _encode_training_plot(evaluation: Evaluation) -> str | None:
    if not evaluation.training_curves:
        return None
    from blemish.visualization.plots import encode_png, plot_training_curves  # slow to import

    return base64.b64encode(encode_png(plot_training_curves(evaluation.training_curves))).decode()


def _encode_overlay(sample: Sample, result: Result, bit_depth: int | None) -> str | None:
    # A whole-image classification has one finding, whose box would only obscure the image.
    if result.heat_map is None and not result.candidates:
        result = replace(result, findings=[])
    max_size = 4 * MAX_OVERLAY_SIZE if _is_strip(result) else MAX_OVERLAY_SIZE
    try:
        pixels = draw_result(
            sample.source, result, bit_depth, max_size, banner=False, ground_truth=sample.marks
        )
    except ImageError:  # moved or deleted since it was inspected
        return None
    return _encode_image(pixels)


def _is_strip(result: Result) -> bool:
    width, height = result.size
    return width > 3 * height
