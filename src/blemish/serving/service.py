"""The public functions `serve` and `watch`."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from blemish.errors import BlemishError
from blemish.io.images import PathLike
from blemish.runtime import DEFAULT_DEVICE
from blemish.serving.config import OutputConfig
from blemish.serving.lifecycle import run_station
from blemish.serving.recipes import resolve_recipes
from blemish.serving.sources.base import SourceConfig
from blemish.serving.sources.registry import create_camera_group, create_frame_source
from blemish.serving.station import Station
from blemish.structures.result import Verdict
from blemish.web.access import ServerAddress

LOOPBACK_HOST = "127.0.0.1"
MAX_QUEUE_SIZE = 10_000

StartCallback = Callable[[str | None], object]


def serve(
    model: PathLike | Sequence[PathLike],
    *,
    views: int | None = None,
    port: int = 8000,
    host: str = LOOPBACK_HOST,
    token: str | None = None,
    queue: int = 64,
    device: str = DEFAULT_DEVICE,
    stop: threading.Event | None = None,
    started: StartCallback | None = None,
    **outputs: Any,
) -> None:
    """Inspect images that are posted over HTTP, until `stop` is set.

    Parameters
    ----------
    model : path or sequence of path
        The recipes. Each is a model file, or a directory with a model file for each view, and is named by
        its stem. A model is reloaded when its file changes.
    views : int, optional
        The number of images that a part must have, for each recipe that is one model file.
    port, host : int, str
        The address to listen on. Port 0 selects a free port.
    token : str, optional
        Bearer token. Required unless `host` is a loopback address.
    queue : int
        Maximum number of requests in flight; further ones get status 503.
    device : str
        As in `load`.
    stop : threading.Event, optional
    started : callable, optional
        Called with the server's URL once it accepts requests.
    **outputs
        The fields of `OutputConfig`.
    """
    if not 1 <= queue <= MAX_QUEUE_SIZE:
        raise BlemishError(f"`queue` must be from 1 to {MAX_QUEUE_SIZE}, not {queue}.")
    address = ServerAddress(host, port, token)
    stop = stop or threading.Event()
    specs = resolve_recipes([model] if isinstance(model, str | os.PathLike) else model, views)
    with (
        run_station(specs, OutputConfig(**outputs), device=device) as station,
        _run_http(station, address, queue) as url,
    ):
        if started:
            started(url)
        while not stop.wait(0.5):  # Windows delivers Ctrl+C only between waits
            continue


def watch(
    model: PathLike,
    source: PathLike | int | Sequence[PathLike | int],
    *,
    log: PathLike,
    recipes: Sequence[PathLike] = (),
    views: int | None = None,
    once: bool = False,
    wait: float = 10,
    part_pattern: str | None = None,
    every: int = 1,
    port: int | None = None,
    host: str = LOOPBACK_HOST,
    token: str | None = None,
    device: str = DEFAULT_DEVICE,
    stop: threading.Event | None = None,
    started: StartCallback | None = None,
    **outputs: Any,
) -> dict[Verdict, int]:
    """Inspect the images of a directory, a video or a camera, until it ends or `stop` is set.

    Parameters
    ----------
    model : path
        The first recipe, as in `serve`.
    source : path, str, int, or a sequence of cameras
        A directory, a video file, a camera index, a stream URL, or any location that a class in
        `FRAME_SOURCES` accepts. Several cameras give one view each.
    log : path
        The result log, which also records the files that are complete.
    recipes : sequence of path
        Further recipes. The PLC or `part_pattern` selects one for each part.
    views : int, optional
        As in `serve`. The default is the number of sources.
    once : bool
        Return when every existing file has a result.
    wait : float
        Seconds for which an incomplete file may stay unchanged before it is inspected as it is.
    part_pattern : str, optional
        Regular expression that extracts the part id from a file name. A mismatch results in `error`.
        It can have the named groups `part`, `view` and `recipe`.
    every : int
        Inspect every Nth frame of a camera.
    port, host, token
        As in `serve`, for the live page, health and metrics. Without `port`, no server runs.
    device : str
        As in `load`.
    stop : threading.Event, optional
    started : callable, optional
        Called with the server's URL, or None, once the station runs.
    **outputs
        The fields of `OutputConfig`.

    Returns
    -------
    dict of Verdict to int
        The number of parts with each verdict.
    """
    config = OutputConfig(log=log, **outputs)
    address = None if port is None else ServerAddress(host, port, token)
    stop = stop or threading.Event()
    locations = [source] if isinstance(source, str | os.PathLike | int) else source
    sources = [SourceConfig(str(location), config, once, wait, part_pattern, every) for location in locations]
    frame_source = create_frame_source(sources[0]) if len(sources) == 1 else create_camera_group(sources)
    specs = resolve_recipes([model, *recipes], len(sources) if views is None else views)
    frame_source.check_recipes(specs)
    with run_station(specs, config, frame_source.is_polling, device) as station:
        frame_source.start()
        with _run_http(station, address, None) as url:
            if started:
                started(url)
            frame_source.run(station, stop)
    if station.alarms.status == "fault" and not stop.is_set():
        raise BlemishError(" ".join(station.alarms.active.values()))
    return dict(station.metrics.verdict_counts)


def _run_http(
    station: Station, address: ServerAddress | None, queue_size: int | None
) -> AbstractContextManager[str | None]:
    if address is None:
        return nullcontext()
    from blemish.serving.http.app import run_http_server  # FastAPI is slow to import

    return run_http_server(station, address, queue_size)
