"""Other tools for the same tasks, each used as its own documentation shows."""

import os

import blemish.runtime.backend  # noqa: F401  (switches OpenVINO telemetry off for the peers too)

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
