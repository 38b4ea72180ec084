"""Resolves the name of a device."""

import re

from blemish.errors import ModelError, require_extra
from blemish.runtime import DEFAULT_DEVICE
from blemish.runtime.backend import ov
from blemish.runtime.compiled_model import Device
from blemish.runtime.openvino_device import OpenVinoDevice

_ONNX_DEVICE_PATTERN = re.compile(r"onnxruntime|(?P<cuda>cuda)(:(?P<index>[0-9]{1,3}))?")


def get_device(name: str) -> Device:
    """Return the device `name`, or raise ModelError if this PC lacks it.

    OpenVINO's virtual devices, such as AUTO, are refused because they fall back silently.
    """
    name = str(name).lower()
    if match := _ONNX_DEVICE_PATTERN.fullmatch(name):
        with require_extra(match["cuda"] or name, f"`device` {name!r}"):
            from blemish.runtime.onnx_device import OnnxDevice
        return OnnxDevice(name, int(match["index"] or 0) if match["cuda"] else None)
    if name != DEFAULT_DEVICE:  # listing the devices loads every plugin
        available = [device.lower() for device in ov.Core().available_devices]
        if name not in available and f"{name}.0" not in available:
            raise ModelError(
                f"`device` {name!r} is not on this PC. OpenVINO finds {', '.join(available)}; ONNX Runtime "
                "provides cuda, cuda:N and onnxruntime."
            )
    return OpenVinoDevice(name)
