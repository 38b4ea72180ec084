"""Decodes the member names of a zip file, also if its writer marked code page names as UTF-8."""

import mmap
import struct
import zipfile
from pathlib import Path

from blemish.data.text import ZIP_NAME_ENCODINGS, detect_encoding

# Offsets from the ZIP specification (APPNOTE.TXT, sections 4.3.7, 4.3.12 and 4.3.16).
UTF8_BIT = 0x08  # in the high byte of the general purpose flags
LOCAL_FLAGS_HIGH_BYTE = 7
CENTRAL_FLAGS_HIGH_BYTE = 9
CENTRAL_LENGTHS = 28
CENTRAL_HEADER_SIZE = 46
END_DIRECTORY_SIZE = 12
ZIP64_END_SIZE = 76  # the ZIP64 end record and its locator
RAW_ENCODING = "latin-1"


def open_zip(path: Path) -> tuple[zipfile.ZipFile, list[str]]:
    """Return the open archive and the name of each entry of its `infolist`.

    `path` is modified: `zipfile` gives the raw bytes of a name only if its UTF-8 flag is clear.
    """
    if not zipfile.is_zipfile(path):
        raise zipfile.BadZipFile("not a zip file")
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        was_flagged = _clear_central_flags(content)
        content.flush()
        with zipfile.ZipFile(path, metadata_encoding=RAW_ENCODING) as archive:
            members = archive.infolist()
        if len(members) != len(was_flagged) or any(
            not 0 <= m.header_offset < len(content) - 30 for m in members
        ):
            raise zipfile.BadZipFile("inconsistent central directory")
        for member in members:
            content[member.header_offset + LOCAL_FLAGS_HIGH_BYTE] &= ~UTF8_BIT

    raw_names = [
        (member.orig_filename.encode(RAW_ENCODING), flag)
        for member, flag in zip(members, was_flagged, strict=True)
    ]
    # Windows flags only the names that its code page cannot hold, so each group has its own encoding.
    encodings = {
        group: detect_encoding(
            b"\n".join(name for name, flag in raw_names if flag == group), ZIP_NAME_ENCODINGS
        )
        for group in set(was_flagged)
    }
    names = [name.decode(encodings[flag]) for name, flag in raw_names]
    return zipfile.ZipFile(path, metadata_encoding=RAW_ENCODING), names


def _clear_central_flags(content: mmap.mmap) -> list[bool]:
    """Clear the UTF-8 flag of each central directory entry, and return which were set."""
    end = content.rfind(b"PK\x05\x06", 0)
    (directory_size,) = struct.unpack_from("<I", content, end + END_DIRECTORY_SIZE)
    if content[end - ZIP64_END_SIZE : end - ZIP64_END_SIZE + 4] == b"PK\x06\x06":
        end -= ZIP64_END_SIZE
    offset = end - directory_size
    was_flagged = []
    while 0 <= offset <= end - CENTRAL_HEADER_SIZE and content[offset : offset + 4] == b"PK\x01\x02":
        was_flagged.append(bool(content[offset + CENTRAL_FLAGS_HIGH_BYTE] & UTF8_BIT))
        content[offset + CENTRAL_FLAGS_HIGH_BYTE] &= ~UTF8_BIT
        offset += CENTRAL_HEADER_SIZE + sum(struct.unpack_from("<3H", content, offset + CENTRAL_LENGTHS))
    return was_flagged
