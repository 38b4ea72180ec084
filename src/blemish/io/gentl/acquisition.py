"""Configures one open GenTL device, and streams its frames."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
from genicam import genapi, gentl

from blemish.errors import ImageError
from blemish.io.gentl.address import GentlAddress
from blemish.io.gentl.pixel_formats import PixelFormat
from blemish.io.gentl.transport import GENICAM_ERRORS, open_device

BUFFER_COUNT = 8
UNLIMITED_FRAME_COUNT = -1
MAX_SHORT_FRAME_ID = 2**16 - 1  # GigE Vision 1 continues with 1 after it
UNAVAILABLE_ERRORS = (gentl.NotAvailableException, gentl.NotImplementedException, gentl.NoDataException)


class AcquiredFrame(NamedTuple):
    content: np.ndarray | ImageError  # (H, W, 3) RGB
    dropped_count: int  # frames missing directly before this one


class Acquisition:
    """A streaming device. No method blocks; each raises one of `GENICAM_ERRORS` if the device fails."""

    def __init__(self, node_map: Any, stream: Any, events: Any, pixel_format: PixelFormat) -> None:
        self._node_map = node_map
        self._stream = stream
        self._events = events
        self._pixel_format = pixel_format
        self._frame_id: int | None = None

    def execute_trigger(self) -> None:
        self._node_map.TriggerSoftware.execute()

    def check_connection(self) -> None:
        """Read a register, because an idle camera and a disconnected one both send no frames."""
        self._node_map.Width.get_value(ignore_cache=True)

    def poll_frame(self) -> AcquiredFrame | None:
        """Return the oldest delivered frame, or None if there is none."""
        try:
            self._events.update_event_data(0)
        except gentl.TimeoutException:
            return None
        buffer = self._events.buffer
        try:
            content: np.ndarray | ImageError = self._decode_buffer(buffer)
        except ImageError as error:
            content = ImageError(str(error))  # without the traceback, which references the buffer
        dropped_count = 0
        if buffer.is_complete():
            if self._frame_id is not None:
                dropped_count = count_missing_frames(self._frame_id, buffer.frame_id)
            self._frame_id = buffer.frame_id
        elif self._frame_id is not None:  # its id can be missing, or left over from the buffer's last frame
            self._frame_id += 1
        self._stream.queue_buffer(buffer, False)
        return AcquiredFrame(content, dropped_count)

    def _decode_buffer(self, buffer: Any) -> np.ndarray:
        if not buffer.is_complete():
            raise ImageError("the frame is incomplete: data was lost in transmission")
        # Producers need not describe chunk payloads, whose geometry is then that of the node map.
        width = _get_buffer_info(buffer, "width") or self._node_map.Width.value
        height = _get_buffer_info(buffer, "height") or self._node_map.Height.value
        delivered_height = _get_buffer_info(buffer, "delivered_image_height") or height
        if delivered_height < height:
            raise ImageError(f"the frame is incomplete: {delivered_height} of {height} rows arrived")
        start = _get_buffer_info(buffer, "image_offset")
        content = memoryview(buffer.raw_buffer)[start : _get_buffer_info(buffer, "size_filled") or None]
        return self._pixel_format.decode_buffer(content, width, height, _get_buffer_info(buffer, "padding_x"))


@contextmanager
def open_acquisition(address: GentlAddress) -> Iterator[Acquisition]:
    """Open, configure and start the camera. Raises ImageError or one of `GENICAM_ERRORS`."""
    with _create_cleanup_stack() as stack:
        device, node_map = stack.enter_context(open_device(address.producer, address.serial_number))
        _configure_device(node_map, address)
        pixel_format = PixelFormat.from_name(node_map.PixelFormat.value)
        stream = device.create_data_stream()
        stream.open(device.data_stream_ids[0])
        stack.callback(stream.close)
        events = gentl.EventManagerNewBuffer(stream.register_event(gentl.EVENT_TYPE_LIST.EVENT_NEW_BUFFER))
        stack.callback(events.unregister_event)
        size = stream.payload_size if stream.defines_payload_size() else node_map.PayloadSize.value
        for index in range(BUFFER_COUNT):
            buffer = stream.announce_buffer(gentl.BufferToken(bytes(size), index))
            stack.callback(stream.revoke_buffer, buffer)
            stream.queue_buffer(buffer)
        stack.callback(stream.flush_buffer_queue, gentl.ACQ_QUEUE_TYPE_LIST.ACQ_QUEUE_ALL_DISCARD)
        _set_optional_feature(node_map, "TLParamsLocked", "1")
        stack.callback(_set_optional_feature, node_map, "TLParamsLocked", "0")
        stream.start_acquisition(gentl.ACQ_START_FLAGS_LIST.ACQ_START_FLAGS_DEFAULT, UNLIMITED_FRAME_COUNT)
        stack.callback(stream.stop_acquisition, gentl.ACQ_STOP_FLAGS_LIST.ACQ_STOP_FLAGS_KILL)
        node_map.AcquisitionStart.execute()
        stack.callback(node_map.AcquisitionStop.execute)
        yield Acquisition(node_map, stream, events, pixel_format)


@contextmanager
def _create_cleanup_stack() -> Iterator[ExitStack]:
    """Yield a stack whose callbacks all run, although each may fail on a disconnected device."""
    stack = ExitStack()
    try:
        yield stack
    finally:
        with suppress(*GENICAM_ERRORS, ImageError):
            stack.close()


def count_missing_frames(previous_id: int, frame_id: int) -> int:
    """Return the number of frame ids between two that were delivered consecutively."""
    if previous_id <= MAX_SHORT_FRAME_ID + 1 and previous_id - frame_id > MAX_SHORT_FRAME_ID // 2:
        frame_id += MAX_SHORT_FRAME_ID
    return max(frame_id - previous_id - 1, 0)


def _configure_device(node_map: Any, address: GentlAddress) -> None:
    _set_optional_feature(node_map, "AcquisitionMode", "Continuous")
    if _is_writable(node_map, "TriggerSelector") and "FrameStart" in node_map.TriggerSelector.symbolics:
        _set_feature(node_map, "TriggerSelector", "FrameStart")
    _set_optional_feature(node_map, "TriggerMode", "Off")  # some cameras lock TriggerSource while it is on
    if address.trigger:
        _set_feature(node_map, "TriggerSource", address.trigger)
    for name, value in address.features.items():
        _set_feature(node_map, name, value)
    if address.exposure is not None:
        _set_optional_feature(node_map, "ExposureMode", "Timed")
        _set_optional_feature(node_map, "ExposureAuto", "Off")
        name = "ExposureTimeAbs" if _is_writable(node_map, "ExposureTimeAbs") else "ExposureTime"  # SFNC 1, 2
        _set_feature(node_map, name, f"{address.exposure:.10g}")
    if address.trigger:
        _set_feature(node_map, "TriggerMode", "On")


def _is_writable(node_map: Any, name: str) -> bool:
    return node_map.has_node(name) and genapi.is_writable(node_map.get_node(name).get_access_mode())


def _set_optional_feature(node_map: Any, name: str, value: str) -> None:
    if _is_writable(node_map, name):
        _set_feature(node_map, name, value)


def _set_feature(node_map: Any, name: str, value: str) -> None:
    if not _is_writable(node_map, name):
        raise ImageError(f"it has no writable feature {name}")
    node = node_map.get_node(name)
    try:
        node.from_string(value)
    except genapi.GenericException as error:
        if isinstance(node, genapi.IEnumeration):
            cause = f"it takes {', '.join(node.symbolics)}"
        elif isinstance(node, genapi.IInteger | genapi.IFloat) and isinstance(
            error, genapi.OutOfRangeException
        ):
            step = f" in steps of {node.inc}" if isinstance(node, genapi.IInteger) else ""
            cause = f"it takes {node.min:g} to {node.max:g}{step}"
        else:
            cause = str(error)
        raise ImageError(f"{name} cannot be {value}: {cause}") from None


def _get_buffer_info(buffer: Any, name: str) -> int:
    """Return the attribute `name` of `buffer`, or 0 if the producer does not provide it."""
    try:
        return getattr(buffer, name)
    except UNAVAILABLE_ERRORS:
        return 0
