"""An in-process GenTL producer with one camera, which opens no socket.

It replaces only the transport layer of `genicam.gentl`. Its features are behind a real GenApi node map.
"""

import io
import struct
import zipfile
from collections import deque
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from genicam import gentl

VIKY = Path(gentl.__file__).with_name("viky.cti")  # the binding's own in-process emulator, a real producer
SERIAL_NUMBER = "Sn-042"
DESCRIPTION_ADDRESS = 0x10000
PIXEL_FORMATS = ["Mono8", "Mono10", "Mono12", "Mono12p", "BayerRG8", "BayerGB12", "RGB8", "YUV422_8"]
ENUMERATIONS = {
    "PixelFormat": PIXEL_FORMATS,
    "AcquisitionMode": ["SingleFrame", "Continuous"],
    "ExposureAuto": ["Continuous", "Off"],
    "TriggerSelector": ["AcquisitionStart", "FrameStart"],
    "TriggerMode": ["On", "Off"],
    "TriggerSource": ["Line2", "Line1", "Software"],
}
COMMANDS = ["AcquisitionStart", "AcquisitionStop", "TriggerSoftware"]
FEATURES = [*ENUMERATIONS, *COMMANDS, "Width", "Height", "ExposureTime"]  # 8 bytes each, in this order
BAYER_CHANNELS = {"RG": (0, 1, 1, 2), "GR": (1, 0, 2, 1), "GB": (1, 2, 0, 1), "BG": (2, 1, 1, 0)}


def encode_pixels(pixels, layout, bits, packing=""):
    """Return the (rows, bytes) buffer for RGB `pixels`. The bits below the high 8 are pseudo-random."""
    if layout.startswith("Bayer"):
        samples = np.empty(pixels.shape[:2], np.uint8)
        for index, channel in enumerate(BAYER_CHANNELS[layout[5:]]):
            samples[index // 2 :: 2, index % 2 :: 2] = pixels[index // 2 :: 2, index % 2 :: 2, channel]
    elif layout == "Mono":
        samples = pixels[..., 1]
    else:
        samples = np.dstack([pixels, pixels[..., 0]])[..., ["RGBa".index(channel) for channel in layout]]
    samples = samples.reshape(len(pixels), -1)
    if bits == 8:
        return samples
    low_bits = np.random.default_rng(0).integers(0, 2 ** (bits - 8), samples.shape)
    values = (samples.astype(int) << (bits - 8) | low_bits).astype("<u2")
    if packing == "p":
        bit_rows = (values[..., None] >> np.arange(bits) & 1).reshape(len(values), -1)
        return np.packbits(bit_rows, axis=1, bitorder="little")
    if packing == "Packed":
        middle = low_bits[:, ::2] | low_bits[:, 1::2] << 4
        return (
            np.dstack([samples[:, ::2], middle, samples[:, 1::2]]).astype(np.uint8).reshape(len(values), -1)
        )
    return values.view(np.uint8)


def build_description():
    """Return the camera's GenApi XML as a zip archive."""
    nodes = []
    for index, name in enumerate(FEATURES):
        value = f"<pValue>{name}Register</pValue>"
        register_type, sign = (
            ("FloatReg", "") if name == "ExposureTime" else ("IntReg", "<Sign>Unsigned</Sign>")
        )
        nodes.append(
            f'<{register_type} Name="{name}Register"><Address>{8 * index}</Address><Length>8</Length>'
            f"<AccessMode>RW</AccessMode><pPort>Device</pPort>{sign}<Endianess>LittleEndian</Endianess>"
            f"</{register_type}>"
        )
        if name in ENUMERATIONS:
            entries = "".join(
                f'<EnumEntry Name="{entry}"><Value>{number}</Value></EnumEntry>'
                for number, entry in enumerate(ENUMERATIONS[name])
            )
            nodes.append(f'<Enumeration Name="{name}">{entries}{value}</Enumeration>')
        elif name in COMMANDS:
            nodes.append(f'<Command Name="{name}">{value}<CommandValue>1</CommandValue></Command>')
        elif name == "ExposureTime":
            nodes.append(f'<Float Name="{name}">{value}<Min>20</Min><Max>100000</Max></Float>')
        else:
            nodes.append(f'<Integer Name="{name}">{value}</Integer>')
    guid = "00000000-0000-0000-0000-000000000001"
    document = (
        '<?xml version="1.0" encoding="utf-8"?>'
        '<RegisterDescription ModelName="Emulator" VendorName="Blemish" '
        'ToolTip="" StandardNameSpace="None" SchemaMajorVersion="1" SchemaMinorVersion="1" '
        'SchemaSubMinorVersion="0" MajorVersion="1" MinorVersion="0" SubMinorVersion="0" '
        f'ProductGuid="{guid}" VersionGuid="{guid}" xmlns="http://www.genicam.org/GenApi/Version_1_1">'
        f'<Category Name="Root"><pFeature>Width</pFeature></Category>{"".join(nodes)}<Port Name="Device"/>'
        "</RegisterDescription>"
    )
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("camera.xml", document)
    return content.getvalue()


class EmulatedCamera:
    """The device and its port. A trigger or `expose_frame` delivers the next item of `scenes`.

    An item is RGB pixels, or a pair of them and a fault: "lost", "incomplete" or "truncated".
    """

    name = "Device"
    data_stream_ids = ("stream",)

    def __init__(self):
        self.scenes = deque()
        self.is_open = False
        self.remote_port = self
        self._description = build_description()
        location = f"Local:camera.zip;{DESCRIPTION_ADDRESS:X};{len(self._description):X}?SchemaVersion=1.1.0"
        self.url_info_list = [SimpleNamespace(url=location)]
        self.restore_power()

    def restore_power(self):
        """Power the camera up, with its default settings."""
        self._registers = bytearray(8 * len(FEATURES))
        self._frame_id = 0
        self.is_acquiring = False
        self.is_connected = True

    def get_feature(self, name):
        (value,) = struct.unpack_from(
            "<d" if name == "ExposureTime" else "<Q", self._registers, 8 * FEATURES.index(name)
        )
        return ENUMERATIONS[name][value] if name in ENUMERATIONS else value

    def fire_trigger(self, source):
        if [self.get_feature(f"Trigger{name}") for name in ("Mode", "Selector", "Source")] == [
            "On",
            "FrameStart",
            source,
        ]:
            self.expose_frame()

    def expose_frame(self):
        assert self.is_acquiring
        scene = self.scenes.popleft()
        pixels, fault = scene if isinstance(scene, tuple) else (scene, None)
        self._frame_id += 1
        name = self.get_feature("PixelFormat")
        layout = name.rstrip("0128p")
        rows = encode_pixels(pixels, layout, int(name[len(layout) :].rstrip("p")), "p" * name.endswith("p"))
        if fault != "lost":
            self._stream.deliver_frame(rows, pixels.shape[1], self._frame_id, fault)

    def open(self, access):
        if self.is_open:
            raise gentl.ResourceInUseException("the device is already open")
        self.is_open = True

    def close(self):
        self.is_open = False

    def create_data_stream(self):
        self._stream = EmulatedStream(self)
        return self._stream

    def check_connection(self):
        if not self.is_connected:
            raise gentl.IoException("the device does not respond")

    def read(self, address, size):
        self.check_connection()
        return size, self._description if address == DESCRIPTION_ADDRESS else bytes(
            self._registers[address:][:size]
        )

    def write(self, address, content):
        self.check_connection()
        name = FEATURES[address // 8]
        if name == "TriggerSoftware":
            self.fire_trigger("Software")
        elif name in COMMANDS:
            self.is_acquiring = name == "AcquisitionStart"
        else:
            self._registers[address : address + 8] = content


class EmulatedStream:
    """The data stream and its event manager. Images have an offset and padded rows."""

    payload_size = 2**18
    IMAGE_OFFSET = 16
    ROW_PADDING = 4

    def __init__(self, camera):
        self._camera = camera
        self._free_buffers = deque()
        self._filled_buffers = deque()

    def deliver_frame(self, rows, width, frame_id, fault):
        """Without a free buffer, the frame is lost."""
        if self._free_buffers:
            buffer = self._free_buffers.popleft()
            content = bytes(self.IMAGE_OFFSET) + np.pad(rows, ((0, 0), (0, self.ROW_PADDING))).tobytes()
            buffer.raw_buffer = content.ljust(self.payload_size, b"\0")
            buffer.size_filled = len(content) // (2 if fault == "truncated" else 1)
            buffer.width, buffer.height, buffer.delivered_image_height = width, len(rows), 0
            buffer.frame_id = 0 if fault == "incomplete" else frame_id
            buffer.is_complete = lambda: fault != "incomplete"
            self._filled_buffers.append(buffer)

    def update_event_data(self, timeout):
        if not self._filled_buffers:
            raise gentl.TimeoutException("no event")
        self.buffer = self._filled_buffers.popleft()

    def announce_buffer(self, token):
        return SimpleNamespace(image_offset=self.IMAGE_OFFSET, padding_x=self.ROW_PADDING)

    def queue_buffer(self, buffer, clear_buffer=True):
        self._free_buffers.append(buffer)

    def register_event(self, event_type):
        return self

    def defines_payload_size(self):
        return True

    def _check_connection(self, *arguments):
        self._camera.check_connection()

    open = close = start_acquisition = stop_acquisition = _check_connection
    flush_buffer_queue = revoke_buffer = unregister_event = _check_connection


def install_emulator(monkeypatch):
    """Make every producer that is opened from now on hold one new `EmulatedCamera`, and return that."""
    camera = EmulatedCamera()
    device_info = SimpleNamespace(serial_number=SERIAL_NUMBER, create_device=lambda: camera)

    def update_devices(timeout):
        interface.device_info_list = [device_info] * camera.is_connected

    interface = SimpleNamespace(open=lambda: None, update_device_info_list=update_devices)
    system = SimpleNamespace(
        open=lambda: None,
        update_interface_info_list=lambda timeout: None,
        interface_info_list=[SimpleNamespace(id_="interface", create_interface=lambda: interface)],
    )
    producer = SimpleNamespace(open=lambda path: None, create_system=lambda: system)
    monkeypatch.setattr(gentl, "GenTLProducer", SimpleNamespace(create_producer=lambda: producer))
    monkeypatch.setattr(gentl, "EventManagerNewBuffer", lambda stream: stream)
    return camera
