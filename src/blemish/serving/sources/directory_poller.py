"""Finds new files in a directory tree, and decides when each is stable enough to read."""

import math
import os
import sqlite3
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from blemish.io.file_signature import EMPTY_SIGNATURE, FileSignature, get_file_signature
from blemish.io.listing import INSPECTED_SUFFIXES, SUPPORTED_SUFFIXES, get_suffix, list_files
from blemish.serving.sinks.log_index import LogIndex
from blemish.serving.station import RecordFuture

# Decoding detects an incomplete file of these formats. Others can decode with old or missing pixels.
SELF_VALIDATING_SUFFIXES = frozenset(".jpg .jpeg .jpe .jfif .png".split())
# Seconds for which a file must be unchanged before it is read.
SELF_VALIDATING_SETTLE_SECONDS = 0.05
DEFAULT_SETTLE_SECONDS = 0.5
COARSE_CLOCK_SETTLE_SECONDS = 2.1  # FAT timestamps have a resolution of 2 s
PRUNE_INTERVAL_SECONDS = 86400


@dataclass
class PendingFile:
    """A file without a result. Times are on the `time.monotonic` clock."""

    path: str
    signature: FileSignature
    write_timeout: float
    detected_time: float = field(default_factory=time.monotonic)
    changed_time: float = field(default_factory=time.monotonic)
    retry_time: float = -math.inf
    unstable_seconds: float = 0  # for how long it has kept changing
    future: RecordFuture | None = None  # set while the station inspects it
    is_unstable: bool = False  # reported as unstable, so the other views of its part do not wait for it
    is_move_candidate: bool = False  # it has the identity of a completed file that disappeared

    def update_signature(self, signature: FileSignature) -> bool:
        """Return whether `signature` differs from the stored one. If so, restart the settle time."""
        if signature == self.signature:
            return False
        self.is_move_candidate &= signature.identity == self.signature.identity
        self.signature = signature
        now = time.monotonic()
        # A longer interval is a pause in polling (backpressure, a full disk), not continuous writing.
        self.unstable_seconds += min(now - self.changed_time, self.write_timeout)
        self.changed_time = now
        self.retry_time = -math.inf
        return True

    def is_unchanged(self) -> bool:
        signature = get_file_signature(self.path)
        return signature is not None and not self.update_signature(signature)


class PollResult(NamedTuple):
    lost_paths: list[str]  # images and videos that were deleted before they were read
    errors: list[str]  # directories that cannot be listed


class DirectoryPoller:
    """Polls, because network shares send no reliable change notifications.

    `write_timeout` is the `wait` argument of `watch`.
    """

    def __init__(self, directory: str, index: LogIndex, write_timeout: float) -> None:
        self.pending: dict[str, PendingFile] = {}
        self._directory = directory
        self._index = index
        self._write_timeout = write_timeout
        self._completed: dict[str, FileSignature] = {}
        self._was_mounted = os.path.ismount(directory)
        self._prune_time = time.monotonic()

    def poll_directory(self) -> PollResult:
        """List the directory and update `pending`."""
        errors = []
        if self._was_mounted and not os.path.ismount(self._directory):
            errors.append(f"The share at {self._directory} is no longer mounted.")
        paths = list_files(self._directory, bool, errors)
        signatures = {path: signature for path in paths if (signature := get_file_signature(path))}
        self._update_pending(signatures)
        if errors:
            return PollResult([], errors)
        if self._completed and time.monotonic() > self._prune_time + PRUNE_INTERVAL_SECONDS:
            self._prune_time = time.monotonic()
            self._index.prune_files(existing_paths=signatures)
        return PollResult(self._remove_lost_files(signatures), [])

    def is_settled(self, file: PendingFile) -> bool:
        due_time = max(file.changed_time + self._get_settle_seconds(file), file.retry_time)
        return time.monotonic() >= due_time and file.is_unchanged()

    def mark_completed(self, files: list[PendingFile]) -> None:
        signatures = {file.path: file.signature for file in files}
        for path in signatures:
            del self.pending[path]
        self._completed |= signatures
        if signatures:
            with suppress(sqlite3.Error):  # on a full disk, they are only read again after a restart
                self._index.mark_completed(signatures)

    def _update_pending(self, signatures: dict[str, FileSignature]) -> None:
        previous = self._completed
        unverified = {path: file.signature for path, file in self.pending.items() if file.is_move_candidate}
        vacated_identities = {
            signature.identity
            for path, signature in (previous | unverified).items()
            if signature.inode and signatures.get(path, EMPTY_SIGNATURE).identity != signature.identity
        }
        self._completed = {}
        for path, signature in signatures.items():
            if path not in self.pending:
                if previous.get(path) == signature or self._index.is_completed(path, signature):
                    self._completed[path] = signature
                    continue
                self.pending[path] = PendingFile(path, signature, self._write_timeout)
            file = self.pending[path]
            if not file.future:
                file.update_signature(signature)
                file.is_move_candidate |= signature.identity in vacated_identities

    def _remove_lost_files(self, signatures: dict[str, FileSignature]) -> list[str]:
        missing_paths = [path for path in self.pending.keys() - signatures if not self.pending[path].future]
        if not missing_paths:
            return []
        size_by_inode = {signature.inode: signature.size for signature in signatures.values()}
        lost_paths = []
        for file in map(self.pending.pop, missing_paths):
            # A file can grow between the last poll and its rename, but a smaller one has reused the inode.
            inode = file.signature.inode
            is_renamed = inode and size_by_inode.get(inode, -1) >= file.signature.size
            is_media = get_suffix(file.path) in INSPECTED_SUFFIXES
            if is_media and not is_renamed and not file.is_move_candidate:
                lost_paths.append(file.path)
        return lost_paths

    def _get_settle_seconds(self, file: PendingFile) -> float:
        file_suffix = get_suffix(file.path)
        if file_suffix not in SUPPORTED_SUFFIXES:  # a video can end at any frame; a temporary name may change
            return self._write_timeout
        if file.signature.modified_ns % 10**9 == file.signature.changed_ns % 10**9 == 0:
            return COARSE_CLOCK_SETTLE_SECONDS
        if file_suffix in SELF_VALIDATING_SUFFIXES:
            return SELF_VALIDATING_SETTLE_SECONDS
        return DEFAULT_SETTLE_SECONDS
