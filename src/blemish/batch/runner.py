"""Inspects stored images locally or on Ray, and writes the results to sinks."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

from blemish.api.inspector import Inspector
from blemish.api.model_files import load
from blemish.data.image_lists import Images
from blemish.errors import BlemishError, require_extra
from blemish.io.images import PathLike
from blemish.io.listing import expand_sources, is_single_image_file, to_iterable
from blemish.outputs.registry import get_sink_factory
from blemish.outputs.sink import ResultRecord, ResultSink
from blemish.runtime import DEFAULT_DEVICE
from blemish.structures.result import Result

logger = logging.getLogger(__name__)


def inspect(
    model: PathLike,
    images: Images,
    *,
    draw: PathLike | None = None,
    tta: bool = False,
    device: str = DEFAULT_DEVICE,
    ray: str | None = None,
    parquet: PathLike | None = None,
    sinks: Mapping[str, PathLike] | None = None,
) -> Iterator[Result]:
    """Inspect images with a saved model.

    Parameters
    ----------
    model : path
        The model file.
    images : image, path or iterable of them
        Images, directories and videos. With `ray` or `parquet`, paths only.
    draw : path, optional
        Directory for overlay images. Not available with `ray`.
    tta : bool
        Apply test-time augmentation (detector models only).
    device : str
        As in `load`. With `ray`, every node must have it.
    ray : str, optional
        "auto" or the HOST:PORT of a Ray cluster.
    parquet : path, optional
        Directory for Parquet results. Files that already have a result there are skipped.
    sinks : mapping of str to path, optional
        Target of each additional sink, by its name in `RESULT_SINKS`.

    Returns
    -------
    iterator of Result
        Lazy, in input order.
    """
    inspector = load(model, batch=not is_single_image_file(images), tta=tta, device=device)
    return run_batch(inspector, images, draw, ray, parquet, sinks=sinks)


def run_batch(
    inspector: Inspector,
    images: Images,
    draw: PathLike | None,
    ray: str | None,
    parquet: PathLike | None,
    min_confidence: float | None = None,
    sinks: Mapping[str, PathLike] | None = None,
) -> Iterator[Result]:
    """Like `inspect`, with a loaded model. Invalid arguments raise before the first iteration."""
    sink_targets = [(get_sink_factory(name), os.fspath(target)) for name, target in (sinks or {}).items()]
    if ray and draw:
        raise BlemishError("`draw` cannot be combined with `ray`: draw selected images afterwards.")
    paths = _require_paths(images) if ray or parquet else []

    def inspect_sources(sources: Images) -> Iterator[Result]:
        if not ray:
            return inspector.inspect_many(sources, draw=draw, min_confidence=min_confidence)
        from blemish.batch.ray_runner import inspect_on_ray

        results = inspect_on_ray(ray, inspector, to_iterable(sources), _get_root_directories(paths))
        return (result.with_min_confidence(min_confidence) for result in results)

    def generate_results() -> Iterator[Result]:
        sources = expand_sources(paths, split_videos=False) if ray or parquet else images
        with ExitStack() as stack:
            open_sinks: list[ResultSink] = []
            if parquet:
                with require_extra("ray", "`parquet`"):
                    from blemish.outputs.parquet import open_parquet_sink
                parquet_sink = stack.enter_context(open_parquet_sink(Path(parquet), inspector.id))
                sources = parquet_sink.filter_pending(to_iterable(sources))
                open_sinks.append(parquet_sink)
                if row_count := parquet_sink.existing_row_count:
                    logger.info("%s already holds %d results. Their files are skipped.", parquet, row_count)
            open_sinks += [stack.enter_context(factory(target)) for factory, target in sink_targets]
            for result in inspect_sources(sources):
                record = ResultRecord(result)
                for sink in open_sinks:
                    sink.write(record)
                yield result

    return generate_results() if ray or parquet or sinks else inspect_sources(images)


def _require_paths(images: Images) -> list[str]:
    sources = list(to_iterable(images))
    if not all(isinstance(source, str | os.PathLike) for source in sources):
        raise BlemishError("`ray` and `parquet` require files or directories, not images in memory.")
    return [str(source) for source in sources]


def _get_root_directories(paths: Iterable[str]) -> set[str]:
    return {path if os.path.isdir(path) else os.path.dirname(path) for path in paths if os.path.exists(path)}
