"""Starts and stops a station with its outputs and periodic tasks."""

import os
import sqlite3
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from blemish.errors import require_extra
from blemish.outputs.registry import get_sink_factory
from blemish.outputs.sink import ResultSink
from blemish.runtime import DEFAULT_DEVICE
from blemish.runtime.parallel import limit_blas_threads
from blemish.serving.config import OutputConfig
from blemish.serving.history import History
from blemish.serving.monitoring.alarms import AlarmName, Alarms
from blemish.serving.plc.handshake import Handshake
from blemish.serving.plc.signals import PlcSignals
from blemish.serving.recipes import RecipeSpec, load_recipe
from blemish.serving.review import ReviewService
from blemish.serving.sinks.image_retention import ImageRetentionSink
from blemish.serving.sinks.result_log import ResultLog
from blemish.serving.station import Station

DISK_PROBE_BYTES = 2**22  # a disk that accepts a write of this size is no longer full


@contextmanager
def run_station(
    specs: Sequence[RecipeSpec], config: OutputConfig, is_polling: bool = False, device: str = DEFAULT_DEVICE
) -> Iterator[Station]:
    """Run a station for the duration of the context.

    `is_polling` is that of the `FrameSource`. Components stop in reverse order, so those that start before
    the station receive its last results.
    """
    alarms = Alarms()
    with limit_blas_threads(), ExitStack() as stack:
        log = _open_log(stack, Path(config.log), bool(config.mqtt), alarms) if config.log else None
        history = log.history if log else stack.enter_context(closing(History(None)))
        _record_alarms(stack, history, alarms)
        recipes = [load_recipe(spec, alarms, history, device) for spec in specs]
        names = [recipe.name for recipe in recipes]
        handshake = None
        if config.has_plc:
            timeout = config.opcua_timeout if config.opcua else config.modbus_timeout
            handshake = Handshake(timeout, alarms, is_polling, recipes=names)
        retention = _open_retention(stack, config, history, alarms)
        review = ReviewService(history, retention, has_project=bool(config.project))
        sinks = _open_sinks(stack, config, history, retention)
        station = Station(recipes, alarms, log, handshake, sinks, review)
        if log and config.mqtt:
            from blemish.serving.sinks.mqtt import MqttPublisher

            stack.enter_context(MqttPublisher(config.mqtt, log, alarms, station.get_health))
        stack.enter_context(station)
        for recipe in recipes:
            stack.enter_context(run_periodic_task(0.5, recipe.reload_changed_models, alarms))
        if handshake:
            stack.enter_context(run_periodic_task(0.1, partial(_log_failed_triggers, station), alarms))
            stack.callback(handshake.close)
            stack.enter_context(_run_plc_server(config, handshake, alarms))
        yield station


@contextmanager
def run_periodic_task(interval: float, task: Callable[[], object], alarms: Alarms) -> Iterator[None]:
    """Call `task` in a thread every `interval` seconds, and once more on exit."""
    stop = threading.Event()

    def run() -> None:
        is_stopping = False
        while not is_stopping:
            is_stopping = stop.wait(interval)
            try:
                task()
            except Exception as error:  # the thread would otherwise end silently
                alarms.set_alarm("station", f"A periodic task failed: {error!r}. Restart Blemish.")

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _open_log(stack: ExitStack, path: Path, has_outbox: bool, alarms: Alarms) -> ResultLog:
    log = stack.enter_context(closing(ResultLog(path, has_outbox)))
    stack.enter_context(run_periodic_task(1, log.recreate_if_rotated, alarms))
    stack.enter_context(run_periodic_task(5, partial(_probe_disk, alarms, "log", log.path.parent), alarms))
    return log


def _record_alarms(stack: ExitStack, history: History, alarms: Alarms) -> None:
    """Copy alarm changes to `history` in the background. On a full disk, they wait in memory."""

    def store_events() -> None:
        if events := alarms.events.copy():
            with suppress(sqlite3.Error):
                history.add_alarm_events(events)
                for _ in events:
                    alarms.events.popleft()

    def end_alarms() -> None:
        with suppress(sqlite3.Error):
            history.end_alarms()

    end_alarms()
    stack.callback(end_alarms)
    stack.enter_context(run_periodic_task(0.5, store_events, alarms))


def _open_retention(
    stack: ExitStack, config: OutputConfig, history: History, alarms: Alarms
) -> ImageRetentionSink | None:
    if not config.keep:
        return None
    retention = ImageRetentionSink(Path(config.keep), int(config.keep_mb * 1e6), alarms)
    stack.enter_context(
        run_periodic_task(5, partial(_probe_disk, alarms, "keep", retention.directory), alarms)
    )
    if config.project:
        from blemish.serving.sinks.project_importer import ProjectImporter

        importer = ProjectImporter(Path(config.project), retention, history, alarms)
        stack.enter_context(run_periodic_task(2, importer.update_project, alarms))
    return retention


def _open_sinks(
    stack: ExitStack, config: OutputConfig, history: History, retention: ImageRetentionSink | None
) -> dict[str, ResultSink]:
    sinks: dict[str, ResultSink] = {} if config.log else {"history": history}  # a log fills its own
    if retention:
        sinks["keep"] = retention
    for name, target in config.sinks.items():
        sinks[name] = stack.enter_context(get_sink_factory(name)(os.fspath(target)))
    return sinks


def _run_plc_server(
    config: OutputConfig, handshake: Handshake, alarms: Alarms
) -> AbstractContextManager[None]:
    if config.modbus:
        from blemish.serving.plc.modbus import RegisterMap, run_modbus_server

        return run_modbus_server(config.modbus, config.modbus_clients, RegisterMap(handshake, alarms))
    with require_extra("opcua", "OPC UA"):
        from blemish.serving.plc.opcua import run_opcua_server

    assert config.opcua is not None
    signals = PlcSignals(handshake, alarms)
    return run_opcua_server(config.opcua, config.opcua_clients, config.opcua_identity, signals)


def _log_failed_triggers(station: Station) -> None:
    assert station.handshake is not None
    for request in station.handshake.pop_failed_requests():
        station.submit_request(request)


def _probe_disk(alarms: Alarms, name: AlarmName, directory: Path) -> None:
    """Clear the alarm `name` once `directory` is writable: a stopped line sends no image to clear it."""
    if name in alarms.active:
        with suppress(OSError):
            with tempfile.TemporaryFile(prefix=".", dir=directory) as file:
                file.write(os.urandom(DISK_PROBE_BYTES))
                file.flush()
            alarms.set_alarm(name, None)
