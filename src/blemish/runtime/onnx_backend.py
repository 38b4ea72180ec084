"""The only module that imports ONNX Runtime, so that its telemetry never starts.

Its official builds report to Microsoft by default. Only this variable, set before the library initializes,
also prevents the first event and the persistent device identifier.
"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort

__all__ = ["ort"]
