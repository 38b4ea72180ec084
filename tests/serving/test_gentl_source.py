import pytest
from support import generate_surfaces

import blemish
from tests.harness.gentl_emulator import SERIAL_NUMBER, VIKY, install_emulator
from tests.harness.plc import Plc
from tests.harness.processes import read_log, wait_until


@pytest.fixture
def emulator(monkeypatch):
    return install_emulator(monkeypatch)


@pytest.fixture
def address(tmp_path, emulator):
    (tmp_path / "emulator.cti").touch()
    return f"gentl://{SERIAL_NUMBER}?producer={tmp_path / 'emulator.cti'}"


def test_each_hardware_trigger_gets_a_result_across_a_disconnection(start_station, emulator, address, log):
    good, rust = generate_surfaces("good", 3, 5), generate_surfaces("rust", 2, 5)
    client = start_station(blemish.watch, f"{address}&trigger=Line1&PixelFormat=RGB8", log=log)

    def trigger_scenes(*scenes):
        expected_count = len(read_log(log)) + len(scenes)
        emulator.scenes += scenes
        for _ in scenes:
            emulator.fire_trigger("Line1")
        wait_until(lambda: len(read_log(log)) == expected_count)

    trigger_scenes(good[0], (good[1], "incomplete"))
    trigger_scenes((good[2], "lost"), rust[0])
    emulator.is_connected = False
    wait_until(lambda: client.get("health").status_code == 503 and len(read_log(log)) == 5)
    emulator.restore_power()
    wait_until(lambda: client.get("health").status_code == 200)  # although no frame has arrived
    trigger_scenes(rust[1])
    assert [record["verdict"] for record in read_log(log)] == ["ok", "error", "error", "ng", "error", "ng"]


def test_two_cameras_of_one_producer_give_the_views_of_a_part(start_station, log):
    plc = Plc()
    addresses = [
        f"gentl://{number}?producer={VIKY}&Width={width}&Height=100" for number, width in ((2, 120), (1, 100))
    ]
    start_station(blemish.watch, addresses, views=2, log=log, modbus_timeout=30, **plc.options)
    assert plc.run_cycle(7, lambda: None)[0] == 0  # the frames show no taught part
    (record,) = read_log(log)
    views = [(view["image"].partition("#")[0], view["size"]) for view in record["views"]]
    assert (record["part_id"], views) == ("7", [("camera 2", [120, 100]), ("camera 1", [100, 100])])


@pytest.mark.parametrize(
    ("query", "options", "message"),
    [("trigger=software", {}, "requires `modbus` or `opcua`"), ("trigger=Line1", {"every": 2}, "`every`")],
)
def test_trigger_that_would_miss_parts_is_refused(address, log, query, options, message):
    with pytest.raises(blemish.BlemishError, match=message):
        blemish.watch("unused.blemish", f"{address}&{query}", log=log, **options)
