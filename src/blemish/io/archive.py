"""The container of model and backbone files: a ZIP archive with a manifest and checksummed members."""

import hashlib
import io
import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from blemish.errors import ModelError
from blemish.io.files import atomic_write

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
SUFFIXES = {"model": ".blemish", "backbone": ".backbone"}
MAX_ARCHIVE_BYTES = 2**33
MAX_COMPRESSION_RATIO = 20


class Archive:
    """The contents of a model or backbone file.

    Parameters
    ----------
    kind : {"model", "backbone"}
    contents : dict
        JSON-serializable metadata.
    members : mapping of str to bytes
        Networks and arrays, by file name.
    version : int
        The format version.

    Attributes
    ----------
    digest : str
        The SHA-256 of the manifest, which includes the checksum of each member.
    """

    def __init__(
        self, kind: str, contents: dict[str, Any], members: Mapping[str, bytes], version: int = FORMAT_VERSION
    ) -> None:
        self.kind = kind
        self.contents = contents
        self.members = members
        self.version = version
        self._manifest = {
            "format": f"blemish-{kind}",
            "version": version,
            "contents": contents,
            "sha256": {name: hashlib.sha256(data).hexdigest() for name, data in members.items()},
        }
        self.digest = hashlib.sha256(json.dumps(self._manifest, sort_keys=True).encode()).hexdigest()

    def read_array(self, name: str) -> np.ndarray:
        """Return the member `name`, which `serialize_array` produced."""
        array: np.ndarray = np.load(io.BytesIO(self.members[name]), allow_pickle=False)
        return array

    def save(self, path: Path) -> None:
        """Write the archive atomically. Members have no timestamps, so equal archives give equal bytes."""
        check_archive_output(path, self.kind)
        manifest = json.dumps({**self._manifest, "digest": self.digest}, indent=1).encode()
        with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
            for name, data in {MANIFEST: manifest, **self.members}.items():
                archive.writestr(zipfile.ZipInfo(name), data)


def serialize_array(array: np.ndarray) -> bytes:
    """Return `array` in NPY format."""
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def check_archive_output(path: Path, kind: str) -> None:
    """Raise ModelError unless `path` is writable, and is new or holds an archive of `kind`.

    A damaged file counts as an archive if its suffix says so.
    """
    if path.is_dir():
        raise ModelError(f"{path} is a directory: give a file name, such as parts{SUFFIXES[kind]}.")
    ancestor = next(parent for parent in path.resolve().parents if parent.exists())
    if ancestor.is_file() or not os.access(ancestor, os.W_OK):
        raise ModelError(f"{path} could not be written: {ancestor} is not a writable directory.")
    if not path.exists() or not path.stat().st_size:
        return
    try:
        with zipfile.ZipFile(path) as archive:
            is_same_kind = json.loads(archive.read(MANIFEST))["format"] == f"blemish-{kind}"
    except zipfile.BadZipFile, KeyError, TypeError, ValueError:
        is_same_kind = path.suffix.lower() == SUFFIXES[kind]
    if not is_same_kind:
        raise ModelError(f"{path} exists and is not a {kind} file: choose another name.")


@contextmanager
def open_archive(path: Path, *kinds: str) -> Iterator[Archive]:
    """Yield the verified archive at `path`, which must be of one of `kinds`.

    Raises
    ------
    ModelError
        If the file is missing, damaged, too new or of another kind. An exception in the caller's block,
        such as a missing key, is also reported as damage.
    """
    if path.is_dir():
        raise ModelError(f"{path} is a directory, not a {kinds[0]} file: check the order of the arguments.")
    if not path.is_file():
        raise ModelError(f"There is no {kinds[0]} file {path}.")
    try:
        yield _read_archive(path, kinds)
    except ModelError, PermissionError:
        raise
    except MemoryError as error:
        raise ModelError(f"There is not enough memory to load {path}.") from error
    except Exception as error:  # zipfile, json and NumPy have no common exception type
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        raise ModelError(f"{path} is damaged, or not a Blemish {kinds[0]} ({cause}).") from error


def _read_archive(path: Path, kinds: tuple[str, ...]) -> Archive:
    with zipfile.ZipFile(path) as file:
        uncompressed_size = sum(member.file_size for member in file.infolist())
        if uncompressed_size > min(MAX_ARCHIVE_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size):
            raise ValueError(f"the uncompressed size of {uncompressed_size} bytes exceeds the limit")
        manifest = json.loads(file.read(MANIFEST))
        kind = manifest["format"].removeprefix("blemish-")
        if manifest["version"] > FORMAT_VERSION:
            raise ModelError(
                f"{path} was saved by a newer Blemish (format {manifest['version']}; this one "
                f"reads up to {FORMAT_VERSION}): upgrade Blemish."
            )
        if kind not in kinds:
            raise ModelError(f"{path} is a {kind}, not a {kinds[0]}.")
        members = {name: file.read(name) for name in manifest["sha256"]}
        archive = Archive(kind, manifest["contents"], members, manifest["version"])
    if archive.digest != manifest["digest"]:
        raise ValueError("a checksum does not match")
    return archive
