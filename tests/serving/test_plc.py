import asyncio
import socket
import threading
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymodbus.client import ModbusTcpClient
from pymodbus.exceptions import ModbusException

import blemish
from blemish.io.images import Frame
from blemish.serving.monitoring.alarms import Alarms
from blemish.serving.plc.handshake import Handshake, ResultCode
from blemish.serving.plc.modbus import RegisterMap, run_modbus_server
from blemish.serving.request import InspectionRequest
from tests.harness.plc import Plc
from tests.harness.processes import find_free_port, read_log, wait_until


def test_each_trigger_gets_its_own_result(start_station, encode_image, directory, log):
    plc = Plc()
    path = directory / "last.png"
    start_station(blemish.watch, directory, log=log, wait=0.2, modbus_timeout=2, **plc.options)
    heartbeat = plc.read()["heartbeat"]
    assert plc.run_cycle(70_000, lambda: path.write_bytes(encode_image("good"))) == (1, 1)
    assert plc.run_cycle(2, lambda: path.write_bytes(encode_image("crack"))) == (0, 2)
    assert plc.run_cycle(3, lambda: path.write_bytes(b"corrupt")) == (0, 4)
    assert plc.run_cycle(4, lambda: None) == (0, 5)
    wait_until(lambda: len(read_log(log)) == 4)
    path.write_bytes(encode_image("good", ".jpg"))  # the late image of part 4

    def copy_previous_image_then_capture():
        (directory / "done.jpg").write_bytes(path.read_bytes())
        wait_until(lambda: len(read_log(log)) == 6)
        (directory / "next.png").write_bytes(encode_image("rust"))

    assert plc.run_cycle(5, copy_previous_image_then_capture) == (0, 2)
    assert [record["part_id"] for record in read_log(log)] == ["70000", "2", "3", "4", "last", "done", "5"]
    reason_codes = [record["reason_code"] for record in read_log(log)[2:6]]
    assert reason_codes == ["unreadable_image", "trigger_failed", "passed", "duplicate_image"]
    assert plc.read()["heartbeat"] > heartbeat
    assert plc.client.write_register(13, 1).isError()
    assert plc.client.write_coil(0, True).isError()
    unlisted_client = ModbusTcpClient("127.0.0.1", port=plc.port, source_address=("127.0.0.2", 0))
    with pytest.raises((ModbusException, ConnectionError)):
        unlisted_client.read_holding_registers(10)


def test_stale_image_is_detected_after_its_name_is_reused(start_station, encode_image, directory, log):
    plc = Plc()
    path = directory / "last.png"
    start_station(blemish.watch, directory, log=log, **plc.options)
    assert plc.run_cycle(1, lambda: path.write_bytes(encode_image("good"))) == (1, 1)
    assert plc.run_cycle(2, lambda: path.write_bytes(encode_image("crack"))) == (0, 2)

    def write_stale_image_then_capture():
        path.write_bytes(encode_image("good"))
        wait_until(lambda: len(read_log(log)) == 3)
        path.write_bytes(encode_image("rust"))

    assert plc.run_cycle(3, write_stale_image_then_capture) == (0, 2)


def test_trigger_open_at_shutdown_is_logged(model_file, log):
    plc = Plc()
    stop = threading.Event()

    def trigger_and_stop(_):
        plc.client.write_registers(0, [1, 0, 0, 13])
        stop.set()

    blemish.serve(model_file, port=0, log=log, stop=stop, started=trigger_and_stop, **plc.options)
    assert [(record["part_id"], record["verdict"]) for record in read_log(log)] == [("13", "error")]


def test_posted_image_answers_only_matching_trigger(start_station, encode_image):
    plc = Plc()
    client = start_station(blemish.serve, **plc.options)

    def post_images(**part_id_by_label):
        for label, part_id in part_id_by_label.items():
            client.post("inspect", content=encode_image(label), params={"part_id": part_id})

    assert plc.run_cycle(7, lambda: post_images(good="6", crack="007")) == (0, 2)
    assert plc.run_cycle(8, lambda: post_images(good="8")) == (1, 1)


def test_modbus_port_is_exclusive_with_windows_socket_semantics(monkeypatch):
    # On Windows, SO_REUSEADDR permits a second listener, as SO_REUSEPORT does on Linux.
    monkeypatch.setattr(socket, "SO_REUSEADDR", socket.SO_REUSEPORT)
    monkeypatch.setattr(asyncio.base_events, "os", SimpleNamespace(name="nt"))
    registers = RegisterMap(Handshake(1, Alarms(), is_polling=False), Alarms())
    arguments = f"127.0.0.1:{find_free_port()}", ["127.0.0.1"], registers
    with (
        run_modbus_server(*arguments),
        pytest.raises(blemish.BlemishError, match="cannot listen"),
        run_modbus_server(*arguments),
    ):
        pass


@given(st.lists(st.sampled_from(["trigger", "image", "verdict", "acknowledge", "wait"]), max_size=40))
def test_ok_requires_image_after_trigger_and_within_timeout(steps):
    now = 0.0
    trigger_times = {}
    queued = []
    timely_part_ids = set()
    handshake = Handshake(1, Alarms(), is_polling=False, clock=lambda: now)
    for number, step in enumerate(["trigger", "image", *steps], 1):
        now += 0.6 if step == "wait" else 0.01
        if step == "trigger":
            trigger_times[number] = now
            handshake.start_trigger(number)
        elif step == "image":
            queued.append((max(trigger_times), InspectionRequest(Frame(None, b""), received_time=now)))
        elif step == "verdict" and queued:
            part_id, request = queued.pop(0)
            if now <= trigger_times[part_id] + 1:
                timely_part_ids.add(part_id)
            if trigger := handshake.claim_trigger(request):
                handshake.answer_trigger(trigger, blemish.Verdict.OK)
        elif step == "acknowledge":
            handshake.acknowledge_result()
        state = handshake.get_state()
        assert state.code != ResultCode.OK or state.part_id in timely_part_ids & {max(trigger_times)}
