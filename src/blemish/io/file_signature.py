"""Detects changes to a file from its metadata, without reading it."""

import os
from typing import NamedTuple


class FileSignature(NamedTuple):
    size: int
    modified_ns: int
    changed_ns: int  # ctime: changes even if a new file is given the previous mtime
    inode: int

    @property
    def identity(self) -> tuple[int, int, int]:
        """The fields that a rename preserves. A new file can have the same values."""
        return self.size, self.modified_ns, self.inode


EMPTY_SIGNATURE = FileSignature(0, 0, 0, 0)


def get_file_signature(path: str | os.PathLike[str]) -> FileSignature | None:
    """Return the signature of `path`: None if it does not exist, `EMPTY_SIGNATURE` for a broken symlink."""
    try:
        status = os.stat(path)
    except OSError:
        return EMPTY_SIGNATURE if os.path.lexists(path) else None
    return FileSignature(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
