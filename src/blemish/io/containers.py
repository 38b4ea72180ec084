"""Reads the framing of AVI, MP4 and Matroska files. OpenCV exposes neither truncation nor edit lists."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

EBML_SIGNATURE = b"\x1a\x45\xdf\xa3"
MATROSKA_SEGMENT_ID = 0x18538067
MP4_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"free", b"wide", b"skip")
MP4_MEDIA_BOXES = (b"moov", b"moof", b"mdat")
MAX_EDIT_COUNT = 10_000


@dataclass(frozen=True)
class ContainerInfo:
    """What a video file's framing declares.

    Attributes
    ----------
    is_truncated : bool
        Whether declared data is missing from the file.
    has_frame_count : bool
        Whether the header counts the frames. Otherwise OpenCV estimates the count from the longest track.
    has_fixed_rate : bool
        Whether each frame occupies a slot of fixed duration, so that the count includes dropped frames.
    edit_duration : float or None
        The seconds of video that an MP4 edit list presents.
    """

    is_truncated: bool = False
    has_frame_count: bool = False
    has_fixed_rate: bool = False
    edit_duration: float | None = None


def read_container_info(path: str) -> ContainerInfo:
    """Parse the top-level structure of the video at `path`. Media data is skipped."""
    with open(path, "rb") as file:
        header = file.read(8)
        file_size = file.seek(0, io.SEEK_END)
        if header.startswith(b"RIFF"):
            return ContainerInfo(
                _is_avi_truncated(file, file_size), has_frame_count=True, has_fixed_rate=True
            )
        if header.startswith(EBML_SIGNATURE):
            return ContainerInfo(_is_matroska_truncated(file, file_size))
        if header[4:] in MP4_FIRST_BOXES:
            return _read_mp4_info(file, file_size)
    return ContainerInfo()


def _read_bytes(file: BinaryIO, offset: int, length: int) -> bytes:
    file.seek(offset)
    return file.read(length)


def _read_integer(file: BinaryIO, offset: int, length: int) -> int:
    return int.from_bytes(_read_bytes(file, offset, length))


def _is_avi_truncated(file: BinaryIO, file_size: int) -> bool:
    offset = 0
    while _read_bytes(file, offset, 4) == b"RIFF":  # a file above 1 GiB has several
        size = int.from_bytes(file.read(4), "little")
        if size == 0 or offset + 8 + size > file_size:  # 0: the writer did not finalize the file
            return True
        offset += 8 + size + size % 2
    return False


def _is_matroska_truncated(file: BinaryIO, file_size: int) -> bool:
    offset = 0
    end = file_size
    while offset < end:
        # The ID and the size are variable-length integers: leading zero bits give the length (RFC 8794).
        id_length = 9 - _read_integer(file, offset, 1).bit_length()
        size_length = 9 - _read_integer(file, offset + id_length, 1).bit_length()
        if id_length > 4 or size_length > 8:
            return True
        element_id = _read_integer(file, offset, id_length)
        unknown_size = 2 ** (7 * size_length) - 1
        size = _read_integer(file, offset + id_length, size_length) & unknown_size
        offset += id_length + size_length
        if size == unknown_size:  # written by a live recorder; its children follow
            continue
        if offset + size > file_size:
            return True
        if element_id == MATROSKA_SEGMENT_ID:
            end = offset + size
        else:
            offset += size
    return offset > end


def _iterate_boxes(file: BinaryIO, offset: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    """Yield the type, payload offset and end offset of each ISO BMFF box in a byte range."""
    while offset + 8 <= end:
        size = _read_integer(file, offset, 4)
        box_type = file.read(4)
        header_size = 8
        if size == 1:
            size = int.from_bytes(file.read(8))
            header_size = 16
        box_end = offset + max(size, header_size) if size else end
        yield box_type, offset + header_size, box_end
        offset = box_end


def _find_boxes(file: BinaryIO, offset: int, end: int, *box_path: bytes) -> Iterator[tuple[int, int]]:
    """Yield the payload range of each box at the nested `box_path`."""
    for box_type, payload_offset, box_end in _iterate_boxes(file, offset, end):
        if box_type != box_path[0] or box_end > end:
            continue
        if len(box_path) == 1:
            yield payload_offset, box_end
        else:
            yield from _find_boxes(file, payload_offset, box_end, *box_path[1:])


def _read_mp4_info(file: BinaryIO, file_size: int) -> ContainerInfo:
    box_ends = {box_type: box_end for box_type, _, box_end in _iterate_boxes(file, 0, file_size)}
    # Other boxes are not checked, because some cameras append a trailer that is no box.
    is_truncated = any(box_ends.get(box_type, 0) > file_size for box_type in MP4_MEDIA_BOXES)
    if b"moof" in box_ends:  # fragmented
        return ContainerInfo(is_truncated)
    return ContainerInfo(
        is_truncated, has_frame_count=True, edit_duration=_read_edit_duration(file, file_size)
    )


def _read_edit_duration(file: BinaryIO, file_size: int) -> float | None:
    timescale = 0
    for offset, _ in _find_boxes(file, 0, file_size, b"moov", b"mvhd"):
        is_64_bit = _read_integer(file, offset, 1) == 1
        timescale = _read_integer(file, offset + (20 if is_64_bit else 12), 4)
    for track in _find_boxes(file, 0, file_size, b"moov", b"trak"):
        handlers = [
            _read_bytes(file, offset + 8, 4) for offset, _ in _find_boxes(file, *track, b"mdia", b"hdlr")
        ]
        if b"vide" not in handlers or not timescale:
            continue
        for offset, _ in _find_boxes(file, *track, b"edts", b"elst"):
            width = 8 if _read_integer(file, offset, 1) == 1 else 4
            duration = 0
            for index in range(min(_read_integer(file, offset + 4, 4), MAX_EDIT_COUNT)):
                entry_offset = offset + 8 + index * (2 * width + 4)  # duration, media time, rate
                is_empty_edit = _read_bytes(file, entry_offset + width, width) == b"\xff" * width
                if not is_empty_edit:
                    duration += _read_integer(file, entry_offset, width)
            return duration / timescale or None
        break
    return None
