"""Exposes the handshake as holding registers of a Modbus TCP server with a client allowlist."""

import asyncio
import ipaddress
import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial

from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.server.requesthandler import ServerRequestHandler
from pymodbus.simulator import DataType, SimData, SimDevice

from blemish.errors import BlemishError
from blemish.serving.monitoring.alarms import Alarms
from blemish.serving.plc.address import parse_listen_address
from blemish.serving.plc.handshake import Handshake
from blemish.serving.plc.signals import PlcInputs, PlcSignals

logger = logging.getLogger(__name__)

INPUT_COUNT = 5  # the writable registers
FIRST_OUTPUT_REGISTER = 10
REGISTER_COUNT = 21
REGISTER_FUNCTION_CODES = (3, 4, 6, 16, 23)
DEFAULT_PORT = 502
IDLE_TIMEOUT_SECONDS = 600  # so that dead connections do not accumulate

IpNetwork = ipaddress.IPv4Network | ipaddress.IPv6Network


class RegisterMap:
    def __init__(self, handshake: Handshake, alarms: Alarms) -> None:
        self._signals = PlcSignals(handshake, alarms)

    async def handle_access(
        self,
        function_code: int,
        _start_address: int,
        address: int,
        count: int,
        registers: list[int],
        written_values: Sequence[int] | None,
    ) -> ExcCodes | None:
        """Update `registers` before each read or write."""
        if function_code not in REGISTER_FUNCTION_CODES:
            return ExcCodes.ILLEGAL_FUNCTION
        if written_values:
            registers[address : address + count] = written_values
            trigger, acknowledge, high_word, low_word, recipe = registers[:INPUT_COUNT]
            self._signals.write_inputs(
                PlcInputs(bool(trigger), bool(acknowledge), high_word << 16 | low_word, recipe)
            )
        registers[FIRST_OUTPUT_REGISTER:REGISTER_COUNT] = self._get_output_values()
        return None

    def _get_output_values(self) -> list[int]:
        outputs = self._signals.read_outputs()
        result = outputs.done, outputs.ok, outputs.code, *divmod(outputs.part_id, 2**16)
        status = outputs.heartbeat, outputs.fault, outputs.drift
        return [int(value) for value in (outputs.ready, outputs.busy, *result, *status, outputs.recipe)]


class _AllowlistHandler(ServerRequestHandler):
    allowed_networks: Sequence[IpNetwork] = ()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        peer = transport.get_extra_info("peername")
        if peer and any(ipaddress.ip_address(peer[0]) in network for network in self.allowed_networks):
            super().connection_made(transport)
        else:
            _warn_once(peer and peer[0])
            self.listener = None
            self.is_closing = True
            transport.close()


class _AllowlistServer(ModbusTcpServer):
    allowed_networks: Sequence[IpNetwork] = ()

    def callback_new_connection(self) -> ServerRequestHandler:
        handler = _AllowlistHandler(self, None, None, None)
        handler.allowed_networks = self.allowed_networks
        return handler


@contextmanager
def run_modbus_server(address: str, clients: Sequence[str], registers: RegisterMap) -> Iterator[None]:
    """Serve `registers` on `address` (`HOST[:PORT]`), in a thread, to the IP networks in `clients`."""
    host, port = parse_listen_address(address, "modbus", DEFAULT_PORT)
    allowed_networks = _parse_networks(clients)

    async def start() -> _AllowlistServer:
        inputs = SimData(0, count=INPUT_COUNT, datatype=DataType.REGISTERS)
        output_count = REGISTER_COUNT - inputs.count
        outputs = SimData(inputs.count, count=output_count, datatype=DataType.REGISTERS, readonly=True)
        device = SimDevice(0, [inputs, outputs], action=registers.handle_access)  # 0 matches any unit id
        server = _AllowlistServer(device, address=(host, port), max_silence=IDLE_TIMEOUT_SECONDS)
        server.allowed_networks = allowed_networks
        # pymodbus always sets SO_REUSEADDR, with which Windows lets two servers bind one port.
        # None selects asyncio's default, which sets it only on POSIX.
        server.call_create = partial(server.call_create, reuse_address=None)  # type: ignore[call-arg]
        if not await server.listen():
            raise BlemishError(f"Modbus cannot listen on {host}:{port}: pass another `modbus` address.")
        return server

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="modbus", daemon=True).start()
    try:
        server = asyncio.run_coroutine_threadsafe(start(), loop).result()
        try:
            yield
        finally:
            asyncio.run_coroutine_threadsafe(server.shutdown(), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)


def _parse_networks(clients: Sequence[str]) -> list[IpNetwork]:
    try:
        networks = [ipaddress.ip_network(item.strip()) for client in clients for item in client.split(",")]
    except ValueError as error:
        raise BlemishError(f"`modbus_clients` must be IP addresses or networks: {error}.") from None
    if not networks or not all(network.prefixlen for network in networks):
        raise BlemishError("Modbus has no passwords: list each PLC that may connect in `modbus_clients`.")
    return networks


@cache
def _warn_once(peer_address: str | None) -> None:
    logger.warning("Modbus refused %s, which is not in `modbus_clients`.", peer_address)
