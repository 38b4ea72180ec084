"""The only module that imports OpenVINO, so that its telemetry never starts.

OpenVINO reports its own import over the network. It falls back to a silent stub if its telemetry
package cannot be imported, and has no other switch that leaves the home directory untouched.
"""

import sys
from functools import cache

sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino as ov
from openvino import passes

__all__ = ["ov", "passes", "supports_bf16"]

# The first read of any tensor's data releases the GIL inside a C++ static initializer. Two threads that
# reach it together deadlock, so it happens here.
_ = ov.Tensor(ov.Type.u8, [1]).data


@cache
def supports_bf16() -> bool:
    return "BF16" in ov.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
