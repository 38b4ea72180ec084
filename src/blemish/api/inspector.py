"""A taught model with its compiled networks."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from blemish.api.info import Info, describe_model
from blemish.data.class_names import get_name_key, is_good_name
from blemish.data.image_lists import Annotations, Images, annotate_samples, label_images
from blemish.features.session import InferenceSession
from blemish.inspector.box_detector import BoxDetector
from blemish.inspector.model import Model
from blemish.inspector.model_file import get_model_id, serialize_model
from blemish.inspector.pipeline import inspect_image
from blemish.io.archive import check_archive_output
from blemish.io.files import lock_model_file
from blemish.io.images import ImageSource, PathLike
from blemish.io.listing import expand_sources, is_single_image_file
from blemish.io.page import limit_large_images
from blemish.runtime import DEFAULT_DEVICE
from blemish.runtime.parallel import limit_blas_threads, map_in_order
from blemish.structures.result import Result, Verdict
from blemish.teaching.updating import add_examples, remove_examples
from blemish.visualization.notebook import attach_overlay_renderer
from blemish.visualization.overlay import OverlayWriter, draw_result


class Inspector:
    """Returned by `blemish.teach` and `blemish.load`. Several threads may inspect with one at once."""

    def __init__(
        self,
        model: Model,
        model_id: str | None = None,
        session: InferenceSession | None = None,
        device: str = DEFAULT_DEVICE,
    ) -> None:
        self.device = session.device.name if session else device
        # One tuple, so that a concurrent `add` cannot pair a model with the id of another.
        self._model_and_id = model, model_id or get_model_id(serialize_model(model))
        self._sessions = {session.batch: session} if session else {}
        self._lock = threading.RLock()

    @property
    def model(self) -> Model:
        return self._model_and_id[0]

    @property
    def id(self) -> str:
        """A hash of the model's contents. Every result carries it."""
        return self._model_and_id[1]

    @property
    def classes(self) -> list[str]:
        return list(self.model.all_classes)

    def inspect(self, image: ImageSource, *, batch: bool = False) -> Result:
        """Inspect one image with the lowest latency.

        Parameters
        ----------
        image : path, bytes, PIL image, or ndarray of shape (H, W) or (H, W, 3) in RGB order
        batch : bool
            Use one core instead of all, which suits calls from several threads.

        Returns
        -------
        Result
            With the verdict `error` if the image cannot be read.
        """
        with limit_blas_threads():
            result = inspect_image(*self._model_and_id, self.get_session(batch), image)
        return attach_overlay_renderer(result, image, self.model.bit_depth)

    def inspect_many(
        self, images: Images, *, draw: PathLike | None = None, min_confidence: float | None = None
    ) -> Iterator[Result]:
        """Inspect images with the highest throughput, and yield their results in order.

        Parameters
        ----------
        images : an image, a directory, a video, or an iterable of those
        draw : path, optional
            A directory for overlays.
        min_confidence : float, optional
            List the findings of at least this confidence instead of those above the model's threshold.
        """
        session = self.get_session(batch=True in self._sessions or not is_single_image_file(images))
        model, model_id = self._model_and_id
        overlays = None if draw is None else OverlayWriter(Path(draw))

        def inspect_one(item: tuple[int, ImageSource]) -> Result:
            number, source = item
            result = inspect_image(model, model_id, session, source).with_min_confidence(min_confidence)
            if overlays and result.verdict != Verdict.ERROR:
                with limit_large_images():
                    overlays.save(number, result, draw_result(source, result, model.bit_depth))
            return attach_overlay_renderer(result, source, model.bit_depth)

        sources = expand_sources(overlays.register_inputs(images) if overlays else images)
        return map_in_order(inspect_one, enumerate(sources, 1), session.stream_count)

    def draw(self, image: ImageSource, result: Result) -> np.ndarray:
        """Return `image` as an RGB array with the anomaly map, findings and verdict of `result`."""
        return draw_result(image, result, self.model.bit_depth)

    def add(
        self,
        label: str,
        images: Images,
        *,
        masks: Annotations | None = None,
        boxes: Annotations | None = None,
        part: str | None = None,
        force: bool = False,
    ) -> None:
        """Teach more images of a class, or a new class.

        Parameters
        ----------
        label : str
        images : an image, a directory, or an iterable of those
        masks, boxes : sequence of arrays, optional
            For each image an (H, W) mask that is non-zero in the defect, or an (N, 4) array of x0, y0, x1,
            y1, or None.
        part : str, optional
            The name of the one part that all `images` show.
        force : bool
            Drop the taught images that contradict these, instead of raising DataError.
        """
        is_good = is_good_name(label, self.model.settings.good)
        samples = annotate_samples(label_images(label, images), masks, boxes, is_good)
        samples = [replace(sample, part=part and get_name_key(part)) for sample in samples]
        with self._lock:
            self._set_model(add_examples(self.model, self.get_session(batch=True), samples, force))

    def remove(self, label: str, images: Images | None = None) -> None:
        """Remove `images` of the class `label` from the model, or the whole class."""
        with self._lock:
            self._set_model(
                remove_examples(self.model, label, None if images is None else expand_sources(images))
            )

    def with_tta(self) -> Inspector:
        """Return a copy whose detector uses test-time augmentation. It has a different id."""
        model = replace(self.model, method=self.model.method.enable_tta())
        assert model.box_detector is not None
        return Inspector(
            model.replace_stage(BoxDetector, replace(model.box_detector, tta=True)), device=self.device
        )

    def info(self) -> Info:
        return describe_model(*self._model_and_id)

    def save(self, path: PathLike) -> None:
        """Write the model atomically, after any `add` or `remove` that is changing `path` has finished."""
        check_archive_output(Path(path), "model")
        with self._lock:
            archive = serialize_model(self.model)
            Path(path).resolve().parent.mkdir(parents=True, exist_ok=True)
            with lock_model_file(Path(path), must_exist=False):
                archive.save(Path(path))
            self._model_and_id = self.model, get_model_id(archive)  # differs for a migrated model

    def export_onnx(self, path: PathLike, *, size: Sequence[int] | None = None) -> None:
        """Write the model as one ONNX graph, whose `passed` is true only for a part that is `ok`.

        Parameters
        ----------
        path : path
        size : (width, height), optional
            The one frame size that the graph takes. The default is the commonest among the good images.

        Raises
        ------
        ModelError
            If a component cannot be exported. The message names it.
        """
        from blemish.onnx_export.onnx_file import write_onnx_file  # slow to import

        write_onnx_file(*self._model_and_id, Path(path), size)

    def get_session(self, batch: bool) -> InferenceSession:
        if batch not in self._sessions:
            with self._lock:
                self._sessions[batch] = self._sessions.get(batch) or self.model.create_session(
                    batch, self.device
                )
        return self._sessions[batch]

    def _set_model(self, model: Model) -> None:
        if model is not self.model:
            self._model_and_id = model, get_model_id(serialize_model(model))

    def __repr__(self) -> str:
        return f"<Inspector {self.id}: {', '.join(self.classes)}>"
