"""The inputs and outputs of the PLC handshake, which every transport exposes."""

import time
from typing import NamedTuple

from blemish.serving.monitoring.alarms import Alarms
from blemish.serving.plc.handshake import Handshake, ResultCode


class PlcInputs(NamedTuple):
    trigger: bool = False
    acknowledge: bool = False
    part_id: int = 0
    recipe: int = 0


class PlcOutputs(NamedTuple):
    ready: bool
    busy: bool
    done: bool
    ok: bool
    code: ResultCode
    part_id: int
    recipe: int
    heartbeat: int  # 16 bits
    fault: bool
    drift: bool


class PlcSignals:
    """Connects one transport to the handshake."""

    def __init__(self, handshake: Handshake, alarms: Alarms) -> None:
        self._handshake = handshake
        self._alarms = alarms
        self._start_time = time.monotonic()
        self._inputs = PlcInputs()

    def write_inputs(self, inputs: PlcInputs) -> None:
        """Act on rising edges only, because a PLC rewrites its outputs in every scan cycle."""
        previous, self._inputs = self._inputs, inputs
        if inputs.acknowledge and not previous.acknowledge:
            self._handshake.acknowledge_result()
        if inputs.trigger and not previous.trigger:
            self._handshake.start_trigger(inputs.part_id, inputs.recipe)

    def read_outputs(self) -> PlcOutputs:
        state = self._handshake.get_state()
        return PlcOutputs(
            ready=state.is_ready,
            busy=state.is_busy,
            done=state.code != ResultCode.NONE,
            ok=state.code == ResultCode.OK,
            code=state.code,
            part_id=state.part_id,
            recipe=state.recipe_number,
            heartbeat=int(2 * (time.monotonic() - self._start_time)) % 2**16,
            fault=self._alarms.status == "fault",
            drift="drift" in self._alarms.active,
        )
