"""Publishes the log's results to an MQTT broker. Each stays in the outbox until the broker accepts it.

Every connection uses a new client, so the outbox is the only retransmission queue.
"""

import hashlib
import json
import logging
import math
import os
import socket
import sqlite3
import ssl
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from blemish.errors import BlemishError
from blemish.serving.monitoring.alarms import Alarms
from blemish.serving.sinks.result_log import ResultLog

logger = logging.getLogger(__name__)

PASSWORD_VARIABLE = "BLEMISH_MQTT_PASSWORD"
DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
OFFLINE_STATUS = json.dumps({"status": "offline"})
MAX_IN_FLIGHT = 200
KEEPALIVE_SECONDS = 10
POLL_SECONDS = 0.02
RETRY_SECONDS = 1
DRAIN_SECONDS = 3  # at shutdown
PACKET_OVERHEAD_BYTES = 10  # of a QoS 1 PUBLISH, besides the topic and the payload
FAILURES_BEFORE_TRUNCATION = 2
MIN_SUSPECT_PACKET_BYTES = 2000  # a disconnect is never attributed to the size of a smaller packet
MAX_TRUNCATED_FIELD_LENGTH = 200  # characters of JSON


@dataclass(frozen=True)
class BrokerConfig:
    host: str
    port: int
    topic: str
    username: str | None
    uses_tls: bool

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class _Message(NamedTuple):
    message_id: int
    outbox_number: int | None  # None for a status message


@dataclass
class _Session:
    """The state of one connection."""

    client: Client
    connect_reason: ReasonCode | None = None
    max_packet_bytes: float = math.inf
    max_in_flight: int = MAX_IN_FLIGHT
    in_flight: deque[_Message] = field(default_factory=deque)
    acknowledgements: dict[int, ReasonCode] = field(default_factory=dict)  # by message id
    last_sent_number: int = 0
    last_status: str | None = None
    # After a refusal, later acknowledgements are ignored and publishing restarts at the refused result.
    is_rewinding: bool = False
    retry_time: float = -math.inf


class MqttPublisher:
    """Publishes results and status in a thread, while it is open as a context manager."""

    def __init__(self, url: str, log: ResultLog, alarms: Alarms, get_health: Callable[[], object]) -> None:
        self._broker = parse_broker_url(url)
        self._index = log.index
        self._alarms = alarms
        self._get_health = get_health
        # With a stable id, a new connection replaces a stale one, whose will would overwrite the status.
        # Every broker accepts an id of 23 alphanumeric characters.
        identity = os.fsencode(f"{socket.gethostname()} {log.path} {self._broker.topic}")
        self._client_id = f"blemish{hashlib.sha256(identity).hexdigest()[:16]}"
        self._errors: dict[str, str] = {}  # by cause: "connection", "results" or "status"
        self._failure_counts = Counter[int]()  # by outbox number
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="mqtt", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def _run(self) -> None:
        while True:
            try:
                reason = self._run_session(MQTTProtocolVersion.MQTTv5)
                if reason == "Unsupported protocol version":
                    reason = self._run_session(MQTTProtocolVersion.MQTTv311)
                is_refused = reason is not None and reason.is_failure
                problem = f"refuses the connection: {reason}" if is_refused else "closed the connection"
            except ssl.SSLError as error:
                problem = f"failed the TLS handshake or certificate check: {error}"
            except OSError as error:
                problem = f"cannot be reached: {error.strerror or error}"
            except Exception as error:  # the thread would otherwise end silently
                problem = f"caused a client error: {error!r}"
            if not self._stop.is_set():
                self._set_error("connection", problem)
            if self._stop.wait(RETRY_SECONDS):
                return

    def _run_session(self, protocol: MQTTProtocolVersion) -> ReasonCode | None:
        """Publish until the connection ends or the publisher stops. Return the reason in the CONNACK."""
        session = self._create_session(protocol)
        client = session.client
        drain_deadline = math.inf
        try:
            client.connect(self._broker.host, self._broker.port, KEEPALIVE_SECONDS)
            while client.loop(POLL_SECONDS) == MQTTErrorCode.MQTT_ERR_SUCCESS:
                if client.is_connected():
                    self._set_error("connection", None)
                    with suppress(sqlite3.Error):  # a full disk, which the log reports
                        self._process_acknowledgements(session)
                        self._publish_pending(session)
                if self._stop.is_set():
                    drain_deadline = min(drain_deadline, time.monotonic() + DRAIN_SECONDS)
                    is_drained = client.is_connected() and not session.in_flight
                    if is_drained or time.monotonic() > drain_deadline:
                        self._publish_offline_status(session)
                        client.disconnect()
                        break
        finally:
            if connection := client.socket():
                connection.close()
            with suppress(sqlite3.Error):
                self._process_acknowledgements(session)
            # Some brokers disconnect without a reason when a packet is too large.
            numbers = [message.outbox_number for message in session.in_flight if message.outbox_number]
            self._failure_counts.update(numbers[:1])
        return session.connect_reason

    def _create_session(self, protocol: MQTTProtocolVersion) -> _Session:
        client = Client(
            CallbackAPIVersion.VERSION2, self._client_id, protocol=protocol, reconnect_on_failure=False
        )
        session = _Session(client)

        def on_connect(_client: Client, _data: Any, _flags: Any, reason: ReasonCode, limits: Any) -> None:
            session.connect_reason = reason
            session.max_packet_bytes = getattr(limits, "MaximumPacketSize", math.inf)
            session.max_in_flight = min(getattr(limits, "ReceiveMaximum", MAX_IN_FLIGHT), MAX_IN_FLIGHT)

        def on_publish(_client: Client, _data: Any, message_id: int, reason: ReasonCode, _: Any) -> None:
            session.acknowledgements[message_id] = reason

        client.on_connect = on_connect
        client.on_publish = on_publish
        client.max_inflight_messages_set(0)  # the session enforces the limit
        client.will_set(f"{self._broker.topic}/status", OFFLINE_STATUS, qos=1, retain=True)
        if self._broker.username:
            client.username_pw_set(self._broker.username, os.environ.get(PASSWORD_VARIABLE))
        if self._broker.uses_tls:
            client.tls_set()
        return session

    def _process_acknowledgements(self, session: _Session) -> None:
        last_accepted_number = 0
        while session.in_flight and session.in_flight[0].message_id in session.acknowledgements:
            message_id, number = session.in_flight.popleft()
            reason = session.acknowledgements.pop(message_id)
            if number and session.is_rewinding:
                continue
            subtopic = "results" if number else "status"
            refusal = f"refuses messages on {self._broker.topic}/{subtopic}: {reason}"
            self._set_error(subtopic, refusal if reason.is_failure else None)
            if number and reason.is_failure:
                session.is_rewinding = True
                session.last_sent_number = number - 1
                session.retry_time = time.monotonic() + RETRY_SECONDS
            elif number:
                last_accepted_number = number
                self._failure_counts.pop(number, None)
        if last_accepted_number:
            self._index.mark_published(last_accepted_number)
        if not session.in_flight:
            session.is_rewinding = False

    def _publish_pending(self, session: _Session) -> None:
        status = json.dumps(self._get_health())
        if status != session.last_status and len(session.in_flight) < session.max_in_flight:
            session.last_status = status
            self._publish_message(session, status, None)
        if session.is_rewinding or time.monotonic() < session.retry_time:
            return
        # After a failure, one result at a time identifies the cause and preserves the order.
        window = 1 if self._failure_counts or "results" in self._errors else session.max_in_flight
        limit = max(window - len(session.in_flight), 0)
        for number, line in self._index.read_outbox(session.last_sent_number, limit):
            self._publish_message(session, self._select_payload(session, number, line), number)
            session.last_sent_number = number

    def _select_payload(self, session: _Session, number: int, line: bytes) -> bytes:
        """Return `line`, or its truncated form if it is too large for the broker."""
        packet_bytes = len(line) + len(f"{self._broker.topic}/results".encode()) + PACKET_OVERHEAD_BYTES
        # If the truncated form fails too, size was not the cause, and the cycle restarts with the full form.
        attempt = self._failure_counts[number] % (FAILURES_BEFORE_TRUNCATION + 1)
        is_suspect = attempt == FAILURES_BEFORE_TRUNCATION and packet_bytes > MIN_SUSPECT_PACKET_BYTES
        return truncate_result(line) if is_suspect or packet_bytes > session.max_packet_bytes else line

    def _publish_message(self, session: _Session, payload: str | bytes, number: int | None) -> None:
        topic = f"{self._broker.topic}/{'results' if number else 'status'}"
        info = session.client.publish(topic, payload, qos=1, retain=number is None)
        session.in_flight.append(_Message(info.mid, number))

    def _publish_offline_status(self, session: _Session) -> None:
        """A clean disconnect discards the will, so the status is published explicitly."""
        if not session.client.is_connected():
            return
        self._publish_message(session, OFFLINE_STATUS, None)
        deadline = time.monotonic() + 1
        while session.in_flight[-1].message_id not in session.acknowledgements:
            if time.monotonic() > deadline or session.client.loop(POLL_SECONDS):
                return

    def _set_error(self, cause: str, problem: str | None) -> None:
        if problem is None:
            self._errors.pop(cause, None)
        else:
            self._errors[cause] = problem
        causes = [name for name in ("connection", "results", "status") if name in self._errors]
        message = None
        if causes:
            message = f"The broker {self._broker} {self._errors[causes[0]]}. Unsent results stay queued."
        self._alarms.set_alarm("mqtt", message)


def truncate_result(line: bytes) -> bytes:
    """Replace each long field of a log line with null, and add `"truncated": true` if there was one."""
    values = json.loads(line)
    long_keys = [key for key, value in values.items() if len(json.dumps(value)) > MAX_TRUNCATED_FIELD_LENGTH]
    if not long_keys:
        return line
    logger.warning("Result %s is too large for the broker: omitting %s.", values["id"], ", ".join(long_keys))
    return json.dumps(values | dict.fromkeys(long_keys) | {"truncated": True}).encode()


def parse_broker_url(url: str) -> BrokerConfig:
    try:
        parsed = urlsplit(url if "://" in url else f"mqtt://{url}")
        topic = unquote(parsed.path).strip("/") or "blemish"
        if parsed.scheme not in DEFAULT_PORTS or not parsed.hostname or {"#", "+"} & {*url, *topic}:
            raise ValueError
        port = parsed.port or DEFAULT_PORTS[parsed.scheme]
    except ValueError:
        raise BlemishError("`mqtt` must be mqtt://[USER@]HOST[:PORT][/TOPIC], or mqtts:// for TLS.") from None
    if parsed.password is not None:
        raise BlemishError(
            f"`mqtt` must not contain a password, which other local users can read: set {PASSWORD_VARIABLE}."
        )
    username = unquote(parsed.username) if parsed.username else None
    return BrokerConfig(parsed.hostname, port, topic, username, parsed.scheme == "mqtts")
