"""The address of a GenTL camera: ``gentl://SERIAL?producer=FILE&exposure=MICROSECONDS&trigger=SOURCE``."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import unquote

from blemish.errors import BlemishError

GENTL_PREFIX = "gentl://"
MAX_EXPOSURE_MICROSECONDS = 60e6
# The camera must deliver a frame per trigger, for as long as it is open.
RESERVED_FEATURES = ("AcquisitionMode", "TriggerMode", "TriggerSelector", "TriggerSource")


@dataclass(frozen=True)
class GentlAddress:
    """A camera and its settings.

    Attributes
    ----------
    serial_number : str
    producer : Path
        The ``.cti`` file. No other producer is loaded, because a GigE producer broadcasts on all networks.
    exposure : float or None
        In microseconds. None keeps the camera's setting.
    trigger : str or None
        A value of the feature TriggerSource, such as "Software" or "Line1". None means free-running.
    features : dict of str to str
        Values of other GenICam features, which are set in order.
    """

    serial_number: str
    producer: Path
    exposure: float | None = None
    trigger: str | None = None
    features: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_url(cls, address: str) -> Self:
        """Parse `address`, or raise BlemishError."""
        serial_number, _, query = address[len(GENTL_PREFIX) :].partition("?")
        if not serial_number:
            raise BlemishError(f"The camera address {address!r} has no serial number after {GENTL_PREFIX}.")
        parameters: dict[str, str] = {}
        for item in filter(None, query.split("&")):  # `parse_qsl` would replace each "+" in a path
            name, _, value = map(unquote, item.partition("="))
            if not value or name in parameters:
                raise BlemishError(f"The camera address needs one value for the parameter {name!r}.")
            parameters[name] = value
        producer = parameters.pop("producer", None)
        exposure = parameters.pop("exposure", None)
        trigger = parameters.pop("trigger", None)
        for name in parameters:
            if not name[:1].isupper() or name in RESERVED_FEATURES:
                raise BlemishError(
                    f"The camera address cannot set {name!r}. It takes producer, exposure, trigger, and "
                    f"GenICam features other than {', '.join(RESERVED_FEATURES)}."
                )
        if producer is None or not Path(producer).is_file():
            raise BlemishError(
                "The camera address needs producer=FILE, an existing .cti file of the camera's driver"
                + (f", not {producer}." if producer else ".")
            )
        return cls(
            unquote(serial_number),
            Path(producer).resolve(),
            None if exposure is None else _parse_exposure(exposure),
            trigger and trigger[0].upper() + trigger[1:],
            parameters,
        )

    @property
    def has_software_trigger(self) -> bool:
        return self.trigger == "Software"


def _parse_exposure(text: str) -> float:
    try:
        exposure = float(text)
    except ValueError:
        exposure = math.nan
    if not 0 < exposure <= MAX_EXPOSURE_MICROSECONDS:
        raise BlemishError(
            f"The exposure must be above 0 and at most {MAX_EXPOSURE_MICROSECONDS:.0f} microseconds, "
            f"not {text!r}."
        )
    return exposure
