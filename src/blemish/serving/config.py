"""The output options that `serve` and `watch` share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os.path import realpath

from blemish.errors import BlemishError
from blemish.io.images import PathLike
from blemish.outputs.registry import get_sink_factory


@dataclass(frozen=True, kw_only=True)
class OutputConfig:
    """Where a station sends its results.

    Parameters
    ----------
    log : path, optional
        JSON Lines file. A result is written to it, with fsync, before any other output receives it.
    keep : path, optional
        Directory that retains `ng` and `review` images.
    keep_mb : float
        Size limit of the retained images, in MB.
    project : path, optional
        Project that imports the retained images. Requires `keep`.
    mqtt : str, optional
        Broker URL, `mqtt[s]://[USER@]HOST[:PORT][/TOPIC]`. Requires `log`.
    modbus : str, optional
        `ADDRESS[:PORT]` on which the Modbus TCP server listens.
    modbus_clients : sequence of str
        IP addresses or networks that may connect.
    modbus_timeout : float
        Maximum seconds from a trigger to its result.
    opcua : str, optional
        `ADDRESS[:PORT]` on which the OPC UA server listens, in place of `modbus`.
    opcua_clients : sequence of path
        Certificate files of the clients that may connect.
    opcua_identity : path, optional
        Directory of the server's certificate and key, which are created if they are missing.
    opcua_timeout : float
        As `modbus_timeout`.
    sinks : mapping of str to path
        Target of each additional sink, by its name in `RESULT_SINKS`.
    """

    log: PathLike | None = None
    keep: PathLike | None = None
    keep_mb: float = 1000
    project: PathLike | None = None
    mqtt: str | None = None
    modbus: str | None = None
    modbus_clients: Sequence[str] = ()
    modbus_timeout: float = 5
    opcua: str | None = None
    opcua_clients: Sequence[PathLike] = ()
    opcua_identity: PathLike | None = None
    opcua_timeout: float = 5
    sinks: Mapping[str, PathLike] = field(default_factory=dict)

    @property
    def has_plc(self) -> bool:
        return bool(self.modbus or self.opcua)

    def __post_init__(self) -> None:
        if self.mqtt and not self.log:
            raise BlemishError("`mqtt` requires `log`, which stores results while the broker is unreachable.")
        if self.project and not self.keep:
            raise BlemishError("`project` requires `keep`, the directory from which it imports images.")
        if self.modbus_clients and not self.modbus:
            raise BlemishError("`modbus_clients` requires `modbus`, the address to listen on.")
        if (self.opcua_clients or self.opcua_identity) and not self.opcua:
            raise BlemishError(
                "`opcua_clients` and `opcua_identity` require `opcua`, the address to listen on."
            )
        if self.modbus and self.opcua:
            raise BlemishError("Pass `modbus` or `opcua`, not both: a station answers one PLC.")
        for name in ("keep_mb", "modbus_timeout", "opcua_timeout"):
            if not 0 < (value := getattr(self, name)) < 1e12:
                raise BlemishError(f"`{name}` must be a number above 0, not {value}.")
        for name, target in self.sinks.items():
            get_sink_factory(name)
            if self.log and realpath(target) == realpath(self.log):
                raise BlemishError(
                    f"The sink {name!r} must not write to `log`, which would duplicate results."
                )
