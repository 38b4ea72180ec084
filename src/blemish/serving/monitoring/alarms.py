"""The active alarms of a station. Each change is logged once."""

import copy
import logging
import time
from collections import deque
from typing import Literal, NamedTuple, Self

from blemish.outputs.sink import format_timestamp

logger = logging.getLogger(__name__)

AlarmName = Literal["log", "keep", "source", "station", "drift", "model", "mqtt", "project", "queue", "sink"]
Status = Literal["ok", "warning", "fault"]
FAULT_ALARMS = frozenset({"log", "keep", "source", "station"})  # the others are warnings
MAX_EVENT_COUNT = 10_000


class AlarmEvent(NamedTuple):
    time: str
    name: str
    scope: str
    message: str | None  # None if the alarm was cleared


class Alarms:
    """An alarm is active while any scope, such as one camera or recipe, has raised it.

    Attributes
    ----------
    events : deque of AlarmEvent
        The changes that the history has not stored yet.
    """

    def __init__(self) -> None:
        self._messages: dict[tuple[AlarmName, str], str] = {}
        self._scope = ""
        self.events: deque[AlarmEvent] = deque(maxlen=MAX_EVENT_COUNT)

    def with_scope(self, scope: str) -> Self:
        """Return a view of the same alarms whose `set_alarm` affects only `scope`."""
        scoped = copy.copy(self)
        scoped._scope = scope
        return scoped

    def set_alarm(self, name: AlarmName, message: str | None) -> None:
        """Raise the alarm `name`, or clear it if `message` is None."""
        key = name, self._scope
        if self._messages.get(key) == message:
            return
        if message is None:
            self._messages.pop(key, None)
            logger.warning("The %s alarm is cleared.", name)
        else:
            self._messages[key] = message
            logger.error("%s (%s): %s", "FAULT" if name in FAULT_ALARMS else "Alarm", name, message)
        self.events.append(AlarmEvent(format_timestamp(time.time()), name, self._scope, message))

    @property
    def active(self) -> dict[AlarmName, str]:
        """A snapshot of the messages of each active alarm, one line for each scope."""
        active: dict[AlarmName, str] = {}
        for (name, _), message in self._messages.copy().items():
            active[name] = f"{active[name]}\n{message}" if name in active else message
        return active

    @property
    def status(self) -> Status:
        active = self.active
        if FAULT_ALARMS & active.keys():
            return "fault"
        return "warning" if active else "ok"
