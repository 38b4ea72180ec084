"""The studio's ASGI application and server."""

import shutil
import sys
from collections.abc import Callable

from fastapi import Request, Response
from starlette.types import ASGIApp

from blemish.api.project import Project
from blemish.io.images import PathLike
from blemish.runtime import DEFAULT_DEVICE
from blemish.runtime.devices import get_device
from blemish.studio import uploads
from blemish.studio.routes import images, look_alikes, models, project
from blemish.studio.workspace import Workspace
from blemish.web.access import ServerAddress, create_error_response
from blemish.web.hosting import BodyLimitMiddleware, HttpServer, create_app, create_static_app

MAX_IMAGE_BYTES = 2**28
MAX_JSON_BYTES = 2**22
GIL_SWITCH_INTERVAL_SECONDS = 0.0005  # keeps request latency low while background jobs run


def run_studio(
    directory: PathLike,
    address: ServerAddress,
    on_start: Callable[[HttpServer], None],
    device: str = DEFAULT_DEVICE,
) -> None:
    """Serve the project in `directory` until the host is stopped."""
    device = get_device(device).name  # refuses an absent device before the project is created
    workspace = Workspace(Project(directory, create=True), device)
    host = HttpServer(create_studio_app(workspace), address)
    sys.setswitchinterval(GIL_SWITCH_INTERVAL_SECONDS)
    shutil.rmtree(
        uploads.get_upload_directory(workspace), ignore_errors=True
    )  # partial uploads of a killed process
    with workspace:
        on_start(host)
        host.run()


def create_studio_app(workspace: Workspace) -> ASGIApp:
    app = create_app("Blemish", openapi_url=None)
    app.state.workspace = workspace
    app.add_exception_handler(OSError, _report_os_error)
    for module in (project, images, uploads, look_alikes, models):
        app.include_router(module.router, prefix="/api")
    app.mount("/", create_static_app("blemish.studio"))
    return BodyLimitMiddleware(app, _get_max_body_bytes)


def _report_os_error(_: Request, error: Exception) -> Response:
    return create_error_response(500, f"The project's files cannot be accessed: {error}")


def _get_max_body_bytes(path: str) -> int:
    if path.startswith("/api/uploads/"):
        return uploads.MAX_FILE_BYTES
    return MAX_IMAGE_BYTES if path == "/api/try" else MAX_JSON_BYTES
