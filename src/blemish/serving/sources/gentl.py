"""An industrial camera as a frame source, through GenTL."""

import threading
from typing import TYPE_CHECKING

from blemish.errors import BlemishError, require_extra
from blemish.io.gentl.address import GENTL_PREFIX, GentlAddress
from blemish.serving.sources.base import SourceConfig
from blemish.serving.sources.camera import CameraSource
from blemish.serving.station import Station

if TYPE_CHECKING:
    from blemish.io.gentl.camera import GentlCamera


class GentlSource(CameraSource):
    """With a software trigger, each PLC trigger exposes one frame."""

    def __init__(self, config: SourceConfig) -> None:
        super().__init__(config)
        self._address = GentlAddress.from_url(config.location)
        if self._address.has_software_trigger and not config.outputs.has_plc:
            raise BlemishError("A software trigger follows the PLC's, so it requires `modbus` or `opcua`.")
        if self._address.trigger and config.every != 1:
            raise BlemishError("`every` would skip parts, because each frame of a triggered camera is one.")

    @staticmethod
    def accepts_location(location: str) -> bool:
        return location.lower().startswith(GENTL_PREFIX)

    def open_camera(self) -> GentlCamera:
        with require_extra("gentl", "A GenTL camera"):
            from blemish.io.gentl.camera import GentlCamera

        self._gentl_camera = GentlCamera(self._address)
        return self._gentl_camera

    def run(self, station: Station, stop: threading.Event) -> None:
        self._gentl_camera.on_reconnect = lambda: station.alarms.set_alarm("source", None)
        if station.handshake:
            self._gentl_camera.get_trigger = station.handshake.get_armed_trigger
        super().run(station, stop)
