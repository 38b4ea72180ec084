"""Lists the images under a directory in a stable order, and expands paths to image sources."""

import os
from collections.abc import Callable, Iterable, Iterator

from blemish.errors import DataError, ImageError
from blemish.io.decoding import HEADER_BYTES, detect_image_suffix
from blemish.io.images import Frame, ImageSource, read_file, snapshot_source
from blemish.io.video import VIDEO_SUFFIXES, read_video

SUPPORTED_SUFFIXES = frozenset(".jpg .jpeg .jpe .jfif .png .bmp .dib .tif .tiff .webp".split())
# Unsupported formats are listed too, so that each such file gives an `error` result and is not skipped.
UNSUPPORTED_SUFFIXES = frozenset(
    ".heic .heif .hif .avif .gif .jp2 .j2k .jxl .jxr .pnm .pbm .pgm .ppm .pam .pfm .tga .pcx .qoi .exr "
    ".dcm .dng .cr2 .cr3 .nef .arw .orf .raf .rw2 .raw".split()
)
UNSUPPORTED_VIDEO_SUFFIXES = frozenset(".wmv .asf .flv .mpg .mpeg .mts .m2ts .h264 .h265".split())
IMAGE_SUFFIXES = SUPPORTED_SUFFIXES | UNSUPPORTED_SUFFIXES
INSPECTED_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES | UNSUPPORTED_VIDEO_SUFFIXES
OVERLAY_MARKER = ".overlay"  # precedes the extension of an overlay that Blemish wrote
SYSTEM_DIRECTORIES = frozenset(
    {"__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"}
)


def get_suffix(path: str | os.PathLike[str]) -> str:
    """Return the extension of `path` in lower case, with its dot."""
    return os.path.splitext(path)[1].lower()


def is_ignored_file(name: str) -> bool:
    """Return whether `name` is a hidden file, a system directory or an overlay."""
    return name.startswith(".") or name.lower() in SYSTEM_DIRECTORIES or name[:-4].endswith(OVERLAY_MARKER)


def is_image(path: str) -> bool:
    """Return whether `path` has an image extension, supported or not."""
    return get_suffix(path) in IMAGE_SUFFIXES


def should_inspect(path: str) -> bool:
    """Return whether `path` needs a result: by its extension or, for a misnamed image, its signature."""
    if get_suffix(path) in INSPECTED_SUFFIXES:
        return True
    try:
        return bool(detect_image_suffix(read_file(path, HEADER_BYTES)))
    except ImageError:
        return False


def list_files(
    directory: str,
    predicate: Callable[[str], bool] = is_image,
    errors: list[str] | None = None,
    _ancestors: frozenset[str] = frozenset(),
) -> Iterator[str]:
    """Yield the files of `directory` sorted by name, then those of each subdirectory.

    Only one directory's file names are in memory at a time.

    Parameters
    ----------
    directory : str
    predicate : callable
        Selects files by path.
    errors : list of str, optional
        Receives a message for each unreadable directory. Without it, the first one raises DataError.
    """
    real_path = os.path.realpath(directory)
    if real_path in _ancestors:  # a symbolic link cycle
        return
    file_names = []
    subdirectory_names = []
    try:
        with os.scandir(directory) as entries:
            for entry in entries:
                if is_ignored_file(entry.name):
                    continue
                if entry.is_dir():
                    subdirectory_names.append(entry.name)
                elif predicate(entry.path):
                    file_names.append(entry.name)
    except OSError as error:
        message = f"The directory {directory} cannot be read: {error.strerror}."
        if errors is None:
            raise DataError(message) from error
        errors.append(message)
    file_names.sort()
    for name in file_names:
        yield os.path.join(directory, name)
    for name in sorted(subdirectory_names):
        yield from list_files(os.path.join(directory, name), predicate, errors, _ancestors | {real_path})


def expand_sources(
    sources: Iterable[ImageSource] | ImageSource, split_videos: bool = True
) -> Iterator[ImageSource]:
    """Yield one source for each image.

    Parameters
    ----------
    sources : image source or iterable of them
        A directory expands to its files, or to an error `Frame` if it is empty or unreadable. In-memory
        images are copied, because a generator may refill its buffer before they are read.
    split_videos : bool
        Whether a video expands to its frames or stays one path.
    """
    for source in to_iterable(sources):
        if not isinstance(source, str | os.PathLike):
            yield snapshot_source(source)
            continue
        path = os.fspath(source)
        try:
            for file in _expand_path(path):
                if split_videos and get_suffix(file) in VIDEO_SUFFIXES:
                    yield from read_video(file)
                else:
                    yield file
        except DataError as error:
            yield Frame(path, ImageError(str(error)))


def to_iterable(sources: Iterable[ImageSource] | ImageSource) -> Iterable[ImageSource]:
    """Wrap a single source in a list. A 4-dimensional array is a batch of images."""
    is_single = isinstance(sources, str | bytes | bytearray | memoryview) or hasattr(sources, "shape")
    if (is_single and getattr(sources, "ndim", 0) != 4) or not isinstance(sources, Iterable):
        return [sources]  # type: ignore[list-item]
    return sources  # type: ignore[return-value]


def is_single_image_file(sources: Iterable[ImageSource] | ImageSource) -> bool:
    """Return whether `sources` is exactly one image file, without consuming an iterator."""
    match to_iterable(sources):
        case [str() | os.PathLike() as path]:
            return is_image(os.fspath(path)) and os.path.isfile(path)
    return False


def _expand_path(path: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
        return
    files = list_files(path, should_inspect)
    first_file = next(files, None)
    if first_file is None:
        raise DataError("the directory contains no images")
    yield first_file
    yield from files
