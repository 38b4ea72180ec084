"""`blemish.demo`: teaching, evaluation and inspection on synthetic surfaces."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from blemish.api.evaluate import evaluate
from blemish.api.teach import teach
from blemish.data.synthetic import KINDS, add_defect, draw_surface
from blemish.errors import BlemishError
from blemish.evaluation.metrics import Evaluation
from blemish.io.images import PathLike
from blemish.io.listing import OVERLAY_MARKER, is_ignored_file
from blemish.runtime import DEFAULT_DEVICE
from blemish.structures.result import Result

MARKER_FILE = ".blemish-demo"
IMAGE_SIZE = 384
IMAGE_COUNTS = {"train": (30, 5), "test": (40, 10)}  # good images, and images per defect class


@dataclass(frozen=True)
class Demo:
    """The paths that the demo wrote, and its results."""

    data: Path
    model: Path
    report: Path
    overlays: Path
    results: list[Result]
    evaluation: Evaluation


def demo(
    folder: PathLike = "blemish-demo", *, preset: str | None = None, device: str = DEFAULT_DEVICE
) -> Demo:
    """Generate a data set, teach and evaluate a model, and inspect new images.

    Parameters
    ----------
    folder : path
        The output directory: new, empty, or that of an earlier demo.
    preset : {"accurate", "fast"}, optional
    device : str
        As in `load`.

    Returns
    -------
    Demo
    """
    directory = Path(folder)
    has_files = directory.is_file() or any(not is_ignored_file(path.name) for path in directory.glob("*"))
    if has_files and not (directory / MARKER_FILE).exists():
        raise BlemishError(f"{directory} holds other files: pass a new directory as `folder`.")
    data_directory = directory / "parts"
    overlay_directory = directory / "overlays"
    model_path = directory / "demo.blemish"
    report_path = directory / "report.html"
    rng = np.random.default_rng(0)
    directory.mkdir(parents=True, exist_ok=True)
    (directory / MARKER_FILE).touch()
    for split, (good_count, defect_count) in IMAGE_COUNTS.items():
        for kind in KINDS:
            for index in range(good_count if kind == "good" else defect_count):
                path = data_directory / split / kind / f"{index + 1:02}.png"
                _save_png(draw_surface(kind, rng, IMAGE_SIZE), path)
    for name, pixels in _generate_new_images(rng).items():
        _save_png(pixels, directory / "new" / f"{name}.png")
    for stale_overlay in overlay_directory.glob(f"*{OVERLAY_MARKER}.jpg"):
        stale_overlay.unlink()

    inspector = teach(data_directory, preset=preset, device=device)
    inspector.save(model_path)
    evaluation = evaluate(inspector, data_directory)
    evaluation.save_report(report_path)
    results = list(inspector.inspect_many(directory / "new", draw=overlay_directory))
    return Demo(data_directory, model_path, report_path, overlay_directory, results, evaluation)


def _generate_new_images(rng: np.random.Generator) -> dict[str, np.ndarray]:
    two_defects = draw_surface("good", rng, IMAGE_SIZE)
    half = IMAGE_SIZE // 2
    for kind, quadrant in (("rust", np.s_[:half, :half]), ("crack", np.s_[-half:, -half:])):
        two_defects[quadrant] = add_defect(two_defects[quadrant], kind, rng)
    return {
        **{kind: draw_surface(kind, rng, IMAGE_SIZE) for kind in KINDS},
        "rust-and-crack": two_defects,
        "untaught-paint": draw_surface("paint", rng, IMAGE_SIZE),
        "out-of-focus": cv2.GaussianBlur(draw_surface("good", rng, IMAGE_SIZE), (0, 0), 3),
        "covered-lens": rng.normal(9, 2, (IMAGE_SIZE, IMAGE_SIZE)).clip(0).astype(np.uint8),
    }


def _save_png(pixels: np.ndarray, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, "PNG", compress_level=1)
