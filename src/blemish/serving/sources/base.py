"""The `FrameSource` interface and its configuration."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

from blemish.errors import BlemishError
from blemish.serving.config import OutputConfig
from blemish.serving.recipes import RecipeSpec
from blemish.serving.station import Station

MAX_WAIT_SECONDS = 86400


@dataclass(frozen=True)
class SourceConfig:
    """The arguments of `watch`. `location` is its `source`, as text."""

    location: str
    outputs: OutputConfig
    once: bool = False
    wait: float = 10
    part_pattern: str | None = None
    every: int = 1

    def __post_init__(self) -> None:
        if not 0 < self.wait <= MAX_WAIT_SECONDS:
            raise BlemishError(f"`wait` must be above 0 and at most {MAX_WAIT_SECONDS} s, not {self.wait}.")
        if self.every < 1:
            raise BlemishError(f"`every` must be at least 1, not {self.every}.")


class FrameSource(Protocol):
    """Supplies images to a station. A subclass defines the constructor, `accepts_location` and `run`."""

    # True if the source detects images by polling, and sets `Handshake.last_poll_time` after each poll.
    is_polling: ClassVar[bool] = False

    def __init__(self, config: SourceConfig) -> None:
        """Validate `config`, raising BlemishError. Called before the model is loaded."""

    @staticmethod
    def accepts_location(location: str) -> bool:
        """Return whether this class reads from `location`."""

    def check_recipes(self, specs: Sequence[RecipeSpec]) -> None:
        """Raise BlemishError if the source cannot supply the parts of `specs`."""
        return

    def start(self) -> None:
        """Connect to the device. Called once the model is loaded, so that no frames accumulate."""
        return

    def run(self, station: Station, stop: threading.Event) -> None:
        """Call `station.submit_request` for each image, until the source ends or `stop` is set.

        For a part of several images, call `station.submit_part`.
        Keep at most `station.max_in_flight` requests unfinished, and submit
        `InspectionRequest.from_error` for each image that is lost.
        """
