"""Reads the frames of a video file, and reports dropped frames, truncation and damage."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from blemish.errors import ImageError
from blemish.io.containers import ContainerInfo, read_container_info
from blemish.io.images import Frame

VIDEO_SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".webm"})
MIN_GAP_INTERVALS = 1.75  # frame intervals; the jitter of a camera's clock stays below this
# The frame rate is constant if this fraction of the intervals is near the median, and gaps are isolated.
MIN_REGULAR_FRACTION = 0.75
INTERVAL_TOLERANCE = 0.3
MAX_CONSECUTIVE_GAPS = 2
RAW_PACKETS = (cv2.CAP_PROP_FORMAT, -1)  # demultiplex without decoding


def create_dropped_frames_error(count: int) -> ImageError:
    return ImageError("a frame was dropped" if count == 1 else f"{count} frames were dropped")


def read_video(path: str) -> Iterator[Frame]:
    """Yield the RGB frames of a video, named ``PATH#1``, ``PATH#2`` and so on.

    An error `Frame` replaces each run of dropped frames, and follows the last frame of an incomplete file.
    """
    unreadable = Frame(path, ImageError("the video is missing, empty or damaged"))
    if not Path(path).is_file():
        yield unreadable
        return
    try:
        container = read_container_info(path)
    except OSError as error:
        yield Frame(path, ImageError(f"the file cannot be read: {error.strerror}"))
        return
    timestamps = _read_packet_timestamps(path)
    intervals = np.diff(np.unique(timestamps))
    frame_interval = _estimate_frame_interval(intervals, container)
    decoded_count = 0
    frame_number = 0
    previous_timestamp = math.nan
    with _open_capture(path) as capture:
        declared_count = int(capture.get(cv2.CAP_PROP_FRAME_COUNT)) if container.has_frame_count else 0
        frame_rate = capture.get(cv2.CAP_PROP_FPS)
        while True:
            has_frame, pixels = capture.read()
            if not has_frame:
                break
            timestamp = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            elapsed_intervals = (timestamp - previous_timestamp) / frame_interval
            previous_timestamp = timestamp
            if elapsed_intervals >= MIN_GAP_INTERVALS:
                dropped_count = round(elapsed_intervals) - 1
                yield Frame(f"{path}#{frame_number + 1}", create_dropped_frames_error(dropped_count))
                frame_number += dropped_count
            decoded_count += 1
            frame_number += 1
            yield Frame(f"{path}#{frame_number}", pixels[..., ::-1])
    if decoded_count == 0:
        yield unreadable
        return

    expected_count = len(timestamps)
    if not container.has_fixed_rate:
        expected_count = max(expected_count, declared_count) - _count_trimmed_frames(intervals, container)
    elif intervals.size and frame_rate > 0:
        remaining_seconds = declared_count / frame_rate - max(timestamps) - frame_interval
        expected_count += max(round(remaining_seconds / frame_interval), 0)
    if container.is_truncated or decoded_count < expected_count:
        message = f"the video is cut off or damaged: only {decoded_count} frames could be read"
        yield Frame(f"{path}#{frame_number + 1}", ImageError(message))


@contextmanager
def _open_capture(path: str, *parameters: int) -> Iterator[cv2.VideoCapture]:
    # FFmpeg cannot mistake an absolute path for a URL.
    capture = cv2.VideoCapture(str(Path(path).absolute()), cv2.CAP_FFMPEG, parameters)
    try:
        yield capture
    finally:
        capture.release()


def _read_packet_timestamps(path: str) -> list[float]:
    """Return the presentation time of each stored frame, in seconds and in decoding order."""
    timestamps = []
    with _open_capture(path, *RAW_PACKETS) as capture:
        while capture.grab():
            timestamps.append(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
    return timestamps


def _estimate_frame_interval(intervals: np.ndarray, container: ContainerInfo) -> float:
    """Return the nominal frame interval, or infinity for a variable frame rate, where no gap is a drop."""
    if intervals.size == 0:
        return math.inf
    median = float(np.quantile(intervals, 0.5, method="lower"))
    regular_fraction = np.mean(np.abs(intervals / median - 1) <= INTERVAL_TOLERANCE)
    is_gap = intervals >= MIN_GAP_INTERVALS * median
    longest_gap_run = np.convolve(is_gap, np.ones(MAX_CONSECUTIVE_GAPS + 1)).max()
    is_constant = regular_fraction >= MIN_REGULAR_FRACTION and longest_gap_run <= MAX_CONSECUTIVE_GAPS
    return median if is_constant or container.has_fixed_rate else math.inf


def _count_trimmed_frames(intervals: np.ndarray, container: ContainerInfo) -> int:
    """Return an upper bound on the stored frames that an edit list hides."""
    if container.edit_duration is None or intervals.size == 0:
        return 0
    trimmed_seconds = intervals.sum() + intervals[-1] - container.edit_duration
    return max(math.ceil(round(trimmed_seconds / intervals.min(), 3)), 0)
