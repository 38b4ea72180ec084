"""The `blemish studio` command."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from blemish.cli import options
from blemish.runtime import DEFAULT_DEVICE

if TYPE_CHECKING:
    from blemish.web.hosting import HttpServer


def studio(
    project: Annotated[Path, Argument(metavar="PROJECT", help="Its folder. It is created if it is missing.")],
    port: options.Port = 8600,
    host: options.Host = "127.0.0.1",
    browser: Annotated[bool, Option(help="Open the page, when run from a terminal.")] = True,
    device: options.Device = DEFAULT_DEVICE,
) -> None:
    """Label, teach and test in a browser."""
    import threading
    import webbrowser

    from blemish.studio.app import run_studio
    from blemish.web.access import TOKEN_VARIABLE, ServerAddress

    def announce_url(server: HttpServer) -> None:
        print(f"Blemish studio: {server.get_url()}   (Ctrl+C ends it)")
        if browser and sys.stdout.isatty():
            threading.Thread(
                target=webbrowser.open, args=[server.get_url(with_token=True)], daemon=True
            ).start()

    run_studio(project, ServerAddress(host, port, os.environ.get(TOKEN_VARIABLE)), announce_url, device)
