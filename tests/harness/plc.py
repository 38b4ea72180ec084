"""A PLC that runs the documented handshake through a real Modbus client."""

from pymodbus.client import ModbusTcpClient

from tests.harness.processes import find_free_port, wait_until

OUTPUT_NAMES = ("ready", "busy", "done", "ok", "code", "high", "low", "heartbeat", "fault", "drift", "recipe")


class Plc:
    def __init__(self):
        self.port = find_free_port()
        self.client = ModbusTcpClient("127.0.0.1", port=self.port, retries=0)
        self.options = {"modbus": f"127.0.0.1:{self.port}", "modbus_clients": ["127.0.0.1"]}
        self.last_result = None

    def read(self):
        registers = self.client.read_holding_registers(10, count=len(OUTPUT_NAMES)).registers
        return dict(zip(OUTPUT_NAMES, registers, strict=True))

    def start_part(self, part_id, recipe=0):
        wait_until(lambda: self.read()["ready"])
        self.client.write_registers(0, [1, 0, *divmod(part_id, 2**16), recipe])
        wait_until(lambda: (outputs := self.read())["busy"] or outputs["done"])
        self.client.write_registers(0, [1, 0, *divmod(part_id, 2**16)])  # a PLC writes in every scan cycle

    def run_cycle(self, part_id, capture_image, recipe=0):
        """Run one handshake, and return the OK and code registers. `last_result` has all outputs."""
        self.start_part(part_id, recipe)
        capture_image()
        wait_until(lambda: self.read()["done"])
        outputs = self.last_result = self.read()
        self.client.write_registers(0, [0, 1])
        assert not any(self.read()[name] for name in ("done", "ok", "code", "busy", "recipe"))
        assert outputs["high"] * 2**16 + outputs["low"] == part_id
        return outputs["ok"], outputs["code"]
