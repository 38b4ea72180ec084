"""Loads a GenTL producer, and opens its devices with their GenApi node maps.

The `genicam` binding holds the GIL during every call, so no call here may block for long.
"""

import io
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any
from urllib.request import url2pathname

from genicam import genapi, gentl

from blemish.errors import ImageError

DISCOVERY_TIMEOUT_MILLISECONDS = 500
GENICAM_ERRORS = (gentl.GenericException, genapi.GenericException)

_lock = threading.Lock()


class _System:
    """The system module of a producer. GenTL allows a process to open it, and each interface, only once."""

    def __init__(self, path: Path) -> None:
        self._producer = gentl.GenTLProducer.create_producer()
        self._producer.open(str(path))
        self._system = self._producer.create_system()
        self._system.open()
        self._interfaces: dict[str, Any] = {}

    def find_device(self, serial_number: str) -> Any:
        """Return the unopened device with `serial_number`, or raise ImageError."""
        other_serial_numbers = []
        self._system.update_interface_info_list(DISCOVERY_TIMEOUT_MILLISECONDS)
        for interface_info in self._system.interface_info_list:
            with suppress(gentl.GenericException):  # a failed interface must not hide the others' devices
                if interface_info.id_ not in self._interfaces:
                    interface = interface_info.create_interface()
                    interface.open()
                    self._interfaces[interface_info.id_] = interface
                interface = self._interfaces[interface_info.id_]
                interface.update_device_info_list(DISCOVERY_TIMEOUT_MILLISECONDS)
                for device_info in interface.device_info_list:
                    if device_info.serial_number == serial_number:
                        return device_info.create_device()
                    other_serial_numbers.append(device_info.serial_number)
        raise ImageError(
            f"it is not connected (serial numbers found: {', '.join(other_serial_numbers) or 'none'})"
        )


class _RegisterPort(genapi.AbstractPort):
    """Gives GenApi access to the registers behind a GenTL port."""

    def __init__(self, port: Any) -> None:
        super().__init__()
        self._port = port

    def get_access_mode(self) -> int:
        return genapi.EAccessMode.RW

    def read(self, address: int, size: int) -> bytes:
        return self._port.read(address, size)[1]

    def write(self, address: int, content: bytes) -> None:
        self._port.write(address, content)


@contextmanager
def open_device(producer: Path, serial_number: str) -> Iterator[tuple[Any, Any]]:
    """Yield the device, opened for exclusive access, and its node map."""
    with _lock:
        device = _open_system(producer).find_device(serial_number)
        device.open(gentl.DEVICE_ACCESS_FLAGS_LIST.DEVICE_ACCESS_EXCLUSIVE)
    try:
        port = device.remote_port
        node_map = genapi.NodeMap()
        node_map.load_xml_from_string(_read_description(port))
        node_map.connect(_RegisterPort(port), port.name)
        try:
            yield device, node_map
        finally:
            node_map.disconnect()
    finally:
        with _lock:
            device.close()


@cache
def _open_system(producer: Path) -> _System:
    return _System(producer)


def _read_description(port: Any) -> str:
    """Return the device's GenApi XML, from its registers or a local file. It is never downloaded."""
    for url_info in port.url_info_list:
        scheme, _, location = url_info.url.partition("?")[0].partition(":")
        if scheme.lower() == "local":  # local:FILE;ADDRESS;SIZE, in hexadecimal
            _, address, size = location.split(";")
            content = port.read(int(address, 16), int(size, 16))[1]
        elif scheme.lower() == "file":
            content = Path(url2pathname(location)).read_bytes()
        else:
            continue
        if content.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                content = archive.read(archive.namelist()[0])
        return content.rstrip(b"\0").decode("utf-8-sig", "replace")
    raise ImageError("it has no local GenICam description file")
