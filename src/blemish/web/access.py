"""Host, Origin and token checks, applied to every request and WebSocket before routing."""

import ipaddress
import re
import secrets
import socket
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from blemish.errors import BlemishError

TOKEN_VARIABLE = "BLEMISH_TOKEN"
MIN_TOKEN_LENGTH = 16
TOKEN_PATTERN = re.compile(r"[\w.~+/=-]+", re.ASCII)
WEBSOCKET_POLICY_VIOLATION = 1008


@dataclass(frozen=True)
class ServerAddress:
    """Where a server listens. Any `host` other than loopback requires a `token`."""

    host: str
    port: int
    token: str | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.port < 2**16:
            raise BlemishError(f"`port` must be from 0 to 65535, not {self.port}.")
        if not is_loopback(self.host) and not self.token:
            raise BlemishError(
                f"{self.host} is reachable from other machines, so it needs a token: set {TOKEN_VARIABLE}."
            )
        if self.token and not (len(self.token) >= MIN_TOKEN_LENGTH and TOKEN_PATTERN.fullmatch(self.token)):
            raise BlemishError(f"A token must have at least {MIN_TOKEN_LENGTH} letters, digits or ._~+/=-")


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


class AccessMiddleware:
    """Rejects DNS rebinding (by Host), cross-site requests (by Origin and Sec-Fetch) and invalid tokens."""

    def __init__(self, app: ASGIApp, address: ServerAddress) -> None:
        self._app = app
        self._address = address
        self._cookie_name = f"blemish-token-{address.port}"  # cookies are not isolated by port

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = None if scope["type"] == "lifespan" else self._intercept_request(HTTPConnection(scope))
        if response is None:
            await self._app(scope, receive, send)
        elif scope["type"] == "http":
            await response(scope, receive, send)
        else:
            await WebSocketClose(WEBSOCKET_POLICY_VIOLATION)(scope, receive, send)

    def _intercept_request(self, request: HTTPConnection) -> Response | None:
        """Return a rejection or the login redirect; None if the request may reach its route."""
        if not self._is_allowed_host(request.headers.get("host", "").lower()):
            return create_error_response(403, "The Host header does not name this server.")
        if _is_cross_site(request):
            return create_error_response(403, "Cross-site requests are not allowed.")
        token = self._address.token
        if not token:
            return None
        if request.scope["path"] == "/" and self._is_valid_token(request.query_params.get("token", "")):
            redirect = RedirectResponse("/", 303)
            redirect.set_cookie(self._cookie_name, token, httponly=True, samesite="lax")
            return redirect
        bearer_token = request.headers.get("authorization", "").partition(" ")[2]
        cookie_token = request.cookies.get(self._cookie_name, "")
        if self._is_valid_token(bearer_token) or self._is_valid_token(cookie_token):
            return None
        message = "Send the token as a bearer token, or in the URL: /?token=..."
        return create_error_response(401, message, {"WWW-Authenticate": "Bearer"})

    def _is_valid_token(self, token: str) -> bool:
        return secrets.compare_digest(token.encode(errors="replace"), (self._address.token or "").encode())

    def _is_allowed_host(self, host_header: str) -> bool:
        try:
            hostname = urlsplit(f"//{host_header}").hostname or ""
        except ValueError:
            return False
        if is_loopback(self._address.host):
            return is_loopback(hostname)
        with suppress(ValueError):
            return bool(ipaddress.ip_address(hostname))
        return hostname in ("localhost", self._address.host.lower(), socket.gethostname().lower())


def _is_cross_site(request: HTTPConnection) -> bool:
    """Following a link from another site does not count."""
    headers = request.headers
    host = headers.get("host", "").lower()
    if headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}"):
        return True
    is_navigation = headers.get("sec-fetch-dest") == "document" and request.scope.get("method") == "GET"
    return headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_navigation


def create_error_response(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"detail": message}, status, headers)
