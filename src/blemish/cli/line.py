"""The `serve` and `watch` commands."""

import os
import signal
import sys
import threading
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import blemish
from blemish.cli import options
from blemish.cli.exit_codes import EXIT_PARTIAL_FAILURE
from blemish.cli.results import print_counts
from blemish.cli.sinks import SinkOptions, parse_sinks
from blemish.runtime import DEFAULT_DEVICE
from blemish.structures.result import Verdict


def _build_station_options(
    views: Annotated[
        int | None, Option(metavar="N", help="The number of images that a part must have.")
    ] = None,
    keep: Annotated[Path | None, Option(metavar="DIR", help="Keep ng and review images there.")] = None,
    keep_mb: Annotated[float, Option(metavar="MB", help="Above this, delete the oldest kept images.")] = 1000,
    project: Annotated[
        Path | None, Option(metavar="DIR", help="With --keep: import the kept images into a project.")
    ] = None,
    mqtt: Annotated[
        str | None, Option(metavar="URL", help="Publish to mqtt[s]://[USER@]HOST[:PORT][/TOPIC].")
    ] = None,
    modbus: Annotated[str | None, Option(metavar="ADDRESS[:PORT]", help="Listen for a PLC there.")] = None,
    modbus_client: Annotated[
        list[str] | None,
        Option(metavar="ADDRESS", help="A PLC or network that may connect. Can be repeated."),
    ] = None,
    modbus_timeout: Annotated[float, Option(metavar="SECONDS", help="From a trigger to its result.")] = 5,
    opcua: Annotated[
        str | None, Option(metavar="ADDRESS[:PORT]", help="Listen for a PLC there, with OPC UA.")
    ] = None,
    opcua_clients: Annotated[
        list[Path] | None,
        Option(
            "--opcua-client", metavar="FILE", help="The certificate of a PLC that may connect. Repeatable."
        ),
    ] = None,
    opcua_identity: Annotated[
        Path | None, Option(metavar="DIR", help="Holds the OPC UA server's certificate and key.")
    ] = None,
    opcua_timeout: Annotated[float, Option(metavar="SECONDS", help="From a trigger to its result.")] = 5,
    sinks: SinkOptions = None,
    device: options.Device = DEFAULT_DEVICE,
) -> dict[str, Any]:
    from blemish.web.access import TOKEN_VARIABLE

    return {
        "views": views,
        "device": device,
        "keep": keep,
        "keep_mb": keep_mb,
        "project": project,
        "mqtt": mqtt,
        "modbus": modbus,
        "modbus_clients": modbus_client or (),
        "modbus_timeout": modbus_timeout,
        "opcua": opcua,
        "opcua_clients": opcua_clients or (),
        "opcua_identity": opcua_identity,
        "opcua_timeout": opcua_timeout,
        "sinks": parse_sinks(sinks),
        "token": os.environ.get(TOKEN_VARIABLE),
        "stop": _create_stop_event(),
    }


def _create_stop_event() -> threading.Event:
    """Return an event that SIGINT and SIGTERM set."""
    stop = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        # The handler can interrupt the main thread while that holds the event's lock.
        signal.signal(signal_number, lambda *_: threading.Thread(target=stop.set).start())
    return stop


@options.add_options(_build_station_options)
def serve(
    model: Annotated[
        list[Path],
        Argument(metavar="MODEL...", help="Recipes: model files, or directories with a model for each view."),
    ],
    port: options.Port = 8000,
    host: options.Host = "127.0.0.1",
    queue: Annotated[int, Option(metavar="N", help="Requests in flight; further ones get 503.")] = 64,
    log: Annotated[Path | None, Option(metavar="FILE", help="Append each result to it.")] = None,
    **station_options: Any,
) -> None:
    """Inspect images that are sent over HTTP."""

    def print_url(url: str | None) -> None:
        print(f"Blemish serves at {url}   (POST images to {url}inspect; Ctrl+C ends it)")

    blemish.serve(model, port=port, host=host, queue=queue, log=log, started=print_url, **station_options)


@options.add_options(_build_station_options)
def watch(
    model: options.ModelFile,
    source: Annotated[
        list[str],
        Argument(metavar="SOURCE...", help="A directory, a video file, or camera indexes and stream URLs."),
    ],
    log: Annotated[Path, Option(metavar="FILE", help="Each result is appended to it.")],
    recipes: Annotated[
        list[Path] | None, Option("--recipe", metavar="MODEL", help="A further recipe. Can be repeated.")
    ] = None,
    once: Annotated[bool, Option("--once", help="Exit when every existing file has a result.")] = False,
    wait: Annotated[
        float, Option(metavar="SECONDS", help="How long an incomplete file may stay unchanged.")
    ] = 10,
    part_pattern: Annotated[
        str | None, Option(metavar="REGEX", help="Extracts the part id, view and recipe from a file name.")
    ] = None,
    every: Annotated[int, Option(metavar="N", help="Inspect every Nth frame of a camera.")] = 1,
    port: Annotated[int | None, Option(metavar="N", help="Serve the live page, health and metrics.")] = None,
    host: options.Host = "127.0.0.1",
    **station_options: Any,
) -> None:
    """Inspect each file in a directory once, as it arrives; or a video or camera."""

    def print_url(url: str | None) -> None:
        print(f"Blemish is watching{f', live at {url}' if url else ''}   (Ctrl+C ends it)", file=sys.stderr)

    verdict_counts = blemish.watch(
        model,
        source,
        log=log,
        recipes=recipes or (),
        once=once,
        wait=wait,
        part_pattern=part_pattern,
        every=every,
        port=port,
        host=host,
        started=print_url,
        **station_options,
    )
    print_counts(verdict_counts, "part")
    if verdict_counts[Verdict.ERROR] and not station_options["stop"].is_set():
        raise Exit(EXIT_PARTIAL_FAILURE)
