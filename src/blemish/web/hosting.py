"""Runs an ASGI application with access control, a body size limit and security headers."""

import mimetypes
import socket
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import uvicorn
from fastapi import FastAPI, HTTPException
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from blemish.errors import BlemishError
from blemish.runtime.parallel import limit_blas_threads
from blemish.web.access import AccessMiddleware, ServerAddress, create_error_response

SECURITY_HEADERS = [
    (b"content-security-policy", b"default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
]


def create_app(title: str, **options: Any) -> FastAPI:
    """Create an application without telemetry or FastAPI's documentation pages, which load remote scripts."""
    app = FastAPI(
        title=title,
        docs_url=None,
        redoc_url=None,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
        **options,
    )
    app.add_exception_handler(
        BlemishError,
        lambda _, error: create_error_response(400, str(error).encode(errors="replace").decode()),
    )
    return app


def create_static_app(package: str) -> ASGIApp:
    """Serve the `static` directory of `package`, then the shared one."""
    mimetypes.add_type("text/javascript", ".js")  # Windows may have another type registered
    return StaticFiles(packages=[(package, "static"), ("blemish.web", "static")], html=True)


class BodyLimitMiddleware:
    """Responds 413 to a body larger than `get_max_bytes(path)`, and adds `SECURITY_HEADERS`."""

    def __init__(self, app: ASGIApp, get_max_bytes: Callable[[str], int]) -> None:
        self._app = app
        self._get_max_bytes = get_max_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        max_bytes = self._get_max_bytes(scope["path"])
        received_bytes = 0
        error_message = f"The request is too large: the limit is {max_bytes // 2**20} MiB."

        async def receive_with_limit() -> Message:
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes > max_bytes:
                raise HTTPException(413, error_message)
            return message

        async def send_with_headers(message: Message) -> None:
            if "headers" in message:
                message = {**message, "headers": [*message["headers"], *SECURITY_HEADERS]}
            await send(message)

        content_length = int(dict(scope["headers"]).get(b"content-length", 0))
        app = create_error_response(413, error_message) if content_length > max_bytes else self._app
        await app(scope, receive_with_limit, send_with_headers)


class HttpServer:
    """Binds in the constructor, so that the URL is valid, or a port conflict is raised, before `run`."""

    def __init__(self, app: ASGIApp, address: ServerAddress) -> None:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        try:
            self._socket = socket.create_server((address.host, address.port), family=family, backlog=1024)
        except OSError as error:
            raise BlemishError(
                f"{address.host}:{address.port} cannot be used ({error.strerror}): choose another `port`."
            ) from error
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.address = replace(address, port=self._socket.getsockname()[1])
        config = uvicorn.Config(
            AccessMiddleware(app, self.address),
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            timeout_graceful_shutdown=5,
        )
        self._server = uvicorn.Server(config)

    def get_url(self, with_token: bool = False) -> str:
        host = self.address.host
        if host in ("0.0.0.0", "::"):
            host = socket.gethostname()
        elif ":" in host:
            host = f"[{host}]"
        url = f"http://{host}:{self.address.port}/"
        token = self.address.token
        return f"{url}?token={quote(token, safe='')}" if token and with_token else url

    def run(self) -> None:
        with self._socket, limit_blas_threads():
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True
