"""The state machine of the PLC handshake, independent of the transport. See docs/plc.md."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

from blemish.serving.monitoring.alarms import Alarms
from blemish.serving.request import InspectionRequest
from blemish.structures.result import Verdict

VIEW_TIMEOUT_FRACTION = 0.8  # of the timeout; the remainder is for inspecting and logging the part
TRIGGER_FAILED = "trigger_failed"


class ResultCode(IntEnum):
    NONE = 0
    OK = 1
    NG = 2
    REVIEW = 3
    ERROR = 4
    TIMED_OUT = 5


class Response(NamedTuple):
    code: ResultCode
    part_id: int
    recipe_number: int


class HandshakeState(NamedTuple):
    is_ready: bool
    is_busy: bool
    code: ResultCode
    part_id: int
    recipe_number: int  # of the result; 0 if there is none, or its recipe is unknown


NO_RESPONSE = Response(ResultCode.NONE, 0, 0)


@dataclass(eq=False)
class Trigger:
    part_id: int
    recipe: str | None  # None if the PLC's recipe number is unknown
    start_time: float
    view_deadline: float  # a view that has not arrived by this time is missing
    armed_time: float = math.inf  # images received from this time on belong to the part
    is_claimed: bool = False
    timeout_detail: str = ""  # why an image was not accepted for this trigger

    def is_after_start(self, request: InspectionRequest) -> bool:
        return request.received_time >= (self.armed_time if request.part_id is None else self.start_time)

    def accepts_part_id(self, part_id: str | None) -> bool:
        return part_id is None or part_id.lstrip("0") == str(self.part_id).lstrip("0")


class Handshake:
    """Matches each PLC trigger with one part. Thread-safe.

    Parameters
    ----------
    timeout : float
        Maximum seconds from a trigger to its result, and the cooldown after an aborted trigger.
    alarms : Alarms
        Triggers fail during a fault.
    is_polling : bool
        If True, a trigger is armed only after the source has set `last_poll_time`, the start time of its
        last completed poll, to a later time. Files that existed before the trigger then cannot answer it.
    recipes : sequence of str
        The recipe names, which the PLC numbers from 1.
    """

    def __init__(
        self,
        timeout: float,
        alarms: Alarms,
        is_polling: bool,
        clock: Callable[[], float] = time.monotonic,
        recipes: Sequence[str] = ("default",),
    ) -> None:
        self._recipes = dict(enumerate(recipes, 1))
        self._recipe_numbers = {name: number for number, name in self._recipes.items()}
        if len(recipes) == 1:
            self._recipes[0] = recipes[0]
        self._timeout = timeout
        self._alarms = alarms
        self._clock = clock
        self._lock = threading.Lock()
        self._trigger: Trigger | None = None
        self._response = NO_RESPONSE
        self._cooldown_end = -math.inf
        self._failed_requests: list[InspectionRequest] = []
        self.last_poll_time = -math.inf if is_polling else math.inf

    def get_state(self) -> HandshakeState:
        with self._lock:
            self._update_timers()
            return HandshakeState(
                is_ready=self._can_accept_trigger() and self._response == NO_RESPONSE,
                is_busy=self._trigger is not None and self._trigger.armed_time < math.inf,
                code=self._response.code,
                part_id=self._response.part_id,
                recipe_number=self._response.recipe_number,
            )

    def start_trigger(self, part_id: int, recipe_number: int = 0) -> None:
        """Start a part. `recipe_number` 0 is valid only if there is one recipe."""
        with self._lock:
            self._update_timers()
            if self._trigger:
                self._abort_trigger(ResultCode.ERROR, "the next trigger came before the result")
            now = self._clock()
            view_deadline = now + VIEW_TIMEOUT_FRACTION * self._timeout
            trigger = Trigger(part_id, self._recipes.get(recipe_number), now, view_deadline)
            if trigger.recipe is None:
                reason = f"the recipe number {recipe_number} is not from 1 to {len(self._recipe_numbers)}"
                self._report_failure(trigger, ResultCode.ERROR, reason)
            elif self._can_accept_trigger():
                self._trigger = trigger
                self._response = NO_RESPONSE
                self._update_timers()
            else:
                reason = "the trigger came while the station was not ready"
                self._report_failure(trigger, ResultCode.ERROR, reason)

    def acknowledge_result(self) -> None:
        with self._lock:
            self._response = NO_RESPONSE

    def get_armed_trigger(self) -> Trigger | None:
        """Return the trigger that an image received now would answer."""
        return self._trigger if self.get_state().is_busy else None

    def find_trigger(self, request: InspectionRequest) -> Trigger | None:
        """Return the open trigger if `request` shows its part, without claiming it."""
        with self._lock:
            self._update_timers()
            trigger = self._trigger
            if trigger and trigger.is_after_start(request) and trigger.accepts_part_id(request.part_id):
                return trigger
            return None

    def claim_trigger(self, request: InspectionRequest, is_duplicate: bool = False) -> Trigger | None:
        """Assign the open trigger to `request` and return it, or return None if they do not match.

        They match if the image was received after the trigger, is not a duplicate of an earlier image, and
        has no part id or recipe other than those of the trigger.
        """
        with self._lock:
            self._update_timers()
            trigger = self._trigger
            if trigger is None or trigger.is_claimed or not trigger.is_after_start(request):
                return None
            if is_duplicate:
                trigger.timeout_detail = "; received a duplicate of an earlier image"
            elif not trigger.accepts_part_id(request.part_id):
                trigger.timeout_detail = f"; received an image for part {request.part_id}"
            elif request.recipe not in (None, trigger.recipe):
                trigger.timeout_detail = f"; received an image for the recipe {request.recipe}"
            else:
                trigger.is_claimed = True
            return trigger if trigger.is_claimed else None

    def answer_trigger(self, trigger: Trigger, verdict: Verdict) -> None:
        """Publish `verdict`, unless `trigger` has been aborted since it was claimed."""
        with self._lock:
            self._update_timers()
            if trigger is self._trigger:
                self._trigger = None
                self._set_response(trigger, ResultCode[verdict.name])

    def close(self) -> None:
        with self._lock:
            if self._trigger and not self._trigger.is_claimed:
                self._abort_trigger(ResultCode.ERROR, "the station was stopped before the result")

    def pop_failed_requests(self) -> list[InspectionRequest]:
        """Return an error request, for the log, for each trigger that failed since the last call."""
        with self._lock:
            self._update_timers()
            requests = self._failed_requests
            self._failed_requests = []
            return requests

    def _can_accept_trigger(self) -> bool:
        return not self._trigger and self._clock() >= self._cooldown_end and self._alarms.status != "fault"

    def _update_timers(self) -> None:
        trigger = self._trigger
        if trigger is None:
            return
        if trigger.armed_time == math.inf and self.last_poll_time >= trigger.start_time:
            trigger.armed_time = self._clock()
        if self._clock() > trigger.start_time + self._timeout:
            reason = f"no result within {self._timeout:g} s of the trigger{trigger.timeout_detail}"
            self._abort_trigger(ResultCode.TIMED_OUT, reason)

    def _abort_trigger(self, code: ResultCode, reason: str) -> None:
        """Fail the open trigger. The cooldown keeps its late image from answering the next trigger."""
        assert self._trigger is not None
        self._report_failure(self._trigger, code, reason)
        self._trigger = None
        self._cooldown_end = self._clock() + self._timeout

    def _report_failure(self, trigger: Trigger, code: ResultCode, reason: str) -> None:
        self._set_response(trigger, code)
        request = InspectionRequest.from_error(None, reason, str(trigger.part_id), trigger.recipe or "")
        self._failed_requests.append(replace(request, reason_code=TRIGGER_FAILED))

    def _set_response(self, trigger: Trigger, code: ResultCode) -> None:
        self._response = Response(code, trigger.part_id, self._recipe_numbers.get(trigger.recipe or "", 0))
