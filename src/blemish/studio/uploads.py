"""Upload routes. The files of a batch are staged in the project's cache previewed, and imported together."""

import os
import re
import shutil
import uuid
import zipfile
import zlib
from dataclasses import asdict
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Annotated

from fastapi import APIRouter, Request
from fastapi import Path as PathParameter
from starlette.concurrency import run_in_threadpool

from blemish.api.project import strip_annotations
from blemish.data.zip_names import open_zip
from blemish.errors import DataError
from blemish.io.listing import get_suffix
from blemish.progress import track_progress
from blemish.project.importing import ImportSummary, import_samples
from blemish.studio.jobs import Job
from blemish.studio.serializers import Json
from blemish.studio.upload_layout import SEPARATE_DIRECTORY_NAME, UploadReader
from blemish.studio.workspace import PendingImport, Workspace, WorkspaceDependency

router = APIRouter()

MAX_FILE_BYTES = 2**33
MAX_ZIP_MEMBERS = 200_000
MAX_EXTRACTED_BYTES = 2**35
MAX_COMPRESSION_RATIO = 200
MAX_PATH_DEPTH = 20
MIN_FREE_BYTES = 2**28
MAX_REPORTED_FILES = 100
MAX_SOURCE_NAMES = 3

Batch = Annotated[str, PathParameter(pattern="^[0-9a-z]{8,32}$")]


@router.put("/uploads/{batch}")
async def upload_file(workspace: WorkspaceDependency, batch: Batch, path: str, request: Request) -> None:
    target = _join_safely(get_upload_directory(workspace) / batch, path)
    _require_disk_space(workspace, int(request.headers.get("content-length", 0)))
    temporary_path = target.with_name(f".{uuid.uuid4().hex}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("wb") as file:
            async for chunk in request.stream():
                await run_in_threadpool(file.write, chunk)
        temporary_path.replace(_find_unused_path(target))
    except OSError as error:
        raise DataError(f"{path} could not be stored: {error.strerror}.") from error


@router.post("/uploads/{batch}")
def finish_upload(workspace: WorkspaceDependency, batch: Batch, labelled: bool = True) -> None:
    """Read the batch, and add its preview to the pending imports."""
    workspace.jobs.submit_job(
        Job("preview", lambda: preview_batch(workspace, get_upload_directory(workspace) / batch, labelled))
    )


@router.post("/uploads/{batch}/import")
def confirm_import(
    workspace: WorkspaceDependency, batch: Batch, labelled: bool = True, overwrite: bool = False
) -> None:
    pending = workspace.pending_imports.pop(batch, None)
    if pending is None:
        raise DataError("That upload was already imported or cancelled.")

    def import_batch() -> None:
        try:
            samples = pending.samples if labelled else strip_annotations(pending.samples)
            summary = import_samples(
                workspace.project, samples, pending.preview["source"], overwrite=overwrite
            )
            reported = {key: pending.preview[key] for key in ("skipped", "skipped_count")}
            workspace.last_import = asdict(summary) | reported
        finally:
            shutil.rmtree(get_upload_directory(workspace) / batch, ignore_errors=True)

    workspace.jobs.submit_job(Job("import", import_batch))


@router.delete("/uploads/{batch}")
def cancel_upload(workspace: WorkspaceDependency, batch: Batch) -> None:
    workspace.pending_imports.pop(batch, None)
    shutil.rmtree(get_upload_directory(workspace) / batch, ignore_errors=True)


def get_upload_directory(workspace: Workspace) -> Path:
    return workspace.project.folder / "cache" / "incoming"


def preview_batch(workspace: Workspace, batch: Path, labelled: bool) -> None:
    """Add the directory `batch` to `workspace.pending_imports`, or delete it if it is refused."""
    workspace.last_import = None
    try:
        source = ", ".join(sorted(path.name for path in batch.glob("*"))[:MAX_SOURCE_NAMES])
        archives = [file for file in batch.rglob("*") if get_suffix(file) == ".zip" and file.is_file()]
        directories = [_extract_zip(workspace, archive) for archive in archives]
        dataset = UploadReader(workspace.project, batch, directories).read_samples(labelled)
        summary = import_samples(workspace.project, dataset, source, dry_run=True)
        skipped = [(path.name, reason) for path, reason in dataset.skipped.items()]
        preview = _serialize_summary(summary, skipped) | {"batch": batch.name, "source": source}
        workspace.pending_imports[batch.name] = PendingImport(dataset, preview)
    except DataError as error:
        separator = re.escape(os.sep)
        moved = rf"{re.escape(SEPARATE_DIRECTORY_NAME)}{separator}\d+{separator}"
        message = re.sub(f"{re.escape(str(batch))}{separator}({moved})?", "", str(error))
        raise DataError(message.replace(str(batch), source)) from error
    finally:
        if batch.name not in workspace.pending_imports:
            shutil.rmtree(batch, ignore_errors=True)


def _serialize_summary(summary: ImportSummary, skipped: list[tuple[str, str]]) -> Json:
    skipped = [*skipped, *summary.skipped.items()]
    return asdict(summary) | {"skipped": skipped[:MAX_REPORTED_FILES], "skipped_count": len(skipped)}


def _extract_zip(workspace: Workspace, path: Path) -> Path:
    """Extract `path` into a directory of the same name, and return that. Nested zips are not extracted."""
    directory = _find_unused_path(path.with_suffix(""))
    try:
        archive, names = open_zip(path)
        with archive:
            members = [pair for pair in zip(archive.infolist(), names, strict=True) if not pair[0].is_dir()]
            size = sum(member.file_size for member, _ in members)
            if len(members) > MAX_ZIP_MEMBERS or size > min(
                MAX_EXTRACTED_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size
            ):
                raise DataError(
                    f"{path.name} holds too much: the limits are {MAX_ZIP_MEMBERS} files, "
                    f"{MAX_EXTRACTED_BYTES // 2**30} GiB and {MAX_COMPRESSION_RATIO} times its own size."
                )
            _require_disk_space(workspace, 2 * size)
            for member, name in track_progress(members, "Unpacking", len(members)):
                target = _join_safely(directory, name)
                target.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as source, _find_unused_path(target).open("wb") as file:
                    shutil.copyfileobj(source, file)
    except ValueError as error:
        raise DataError(
            f"The file names in {path.name} cannot be decoded: extract it, and upload the folder."
        ) from error
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise DataError(f"{path.name} is damaged, or has a password ({error}).") from error
    path.unlink()
    return directory


def _join_safely(directory: Path, name: str) -> Path:
    """Join an untrusted `name`. Windows treats a colon as a drive, and strips final dots and spaces."""
    parts = PurePosixPath(name.replace("\\", "/").lstrip("/").replace(":", "_")).parts
    if not 0 < len(parts) <= MAX_PATH_DEPTH or "\0" in name or not all(part.strip(". ") for part in parts):
        raise DataError(f"{name!r} is no name of a file within {MAX_PATH_DEPTH} folders.")
    return directory.joinpath(*parts)


def _find_unused_path(path: Path) -> Path:
    candidates = (path if number == 1 else path.with_stem(f"{path.stem} ({number})") for number in count(1))
    return next(candidate for candidate in candidates if not candidate.exists())


def _require_disk_space(workspace: Workspace, size: int) -> None:
    if shutil.disk_usage(workspace.project.folder).free < size + MIN_FREE_BYTES:
        raise DataError("The project's disk is too full for that.")
