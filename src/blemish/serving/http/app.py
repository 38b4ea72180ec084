"""Builds and runs the HTTP application of a station."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

from blemish.serving.http.inspection_routes import MAX_IMAGE_BYTES, create_inspection_router
from blemish.serving.http.monitoring_routes import create_monitoring_router
from blemish.serving.http.operator_routes import create_operator_router
from blemish.serving.station import Station
from blemish.web.access import ServerAddress
from blemish.web.hosting import BodyLimitMiddleware, HttpServer, create_app, create_static_app


@contextmanager
def run_http_server(station: Station, address: ServerAddress, queue_size: int | None) -> Iterator[str]:
    """Serve in a thread and yield the URL. `/inspect` exists only if `queue_size` is set."""
    app = create_app("Blemish", version=version("blemish"))
    if queue_size:
        app.include_router(create_inspection_router(station, queue_size))
    app.include_router(create_monitoring_router(station))
    app.include_router(create_operator_router(station))
    app.mount("/", create_static_app("blemish.serving"))
    server = HttpServer(BodyLimitMiddleware(app, lambda _: MAX_IMAGE_BYTES), address)
    thread = threading.Thread(target=server.run, name="http")
    thread.start()
    try:
        yield server.get_url()
    finally:
        server.stop()
        thread.join()
