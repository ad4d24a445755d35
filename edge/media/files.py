"""Finding image and video files, and prefetching images for the pipeline."""

import io
import logging
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

import filetype

from earedge.errors import EarEdgeError
from earedge.media.images import IMAGE_SUFFIXES, UNSUPPORTED_SUFFIXES, is_animated, list_files
from earedge.media.video import contains_video
from earedge.system.threads import count_usable_cores, map_with_prefetch

Result = TypeVar("Result")

MAX_PREFETCH_THREADS = 4
# fmt: off
VIDEO_SUFFIXES = frozenset({
    ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".3gp", ".wmv", ".asf",
    ".flv", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg", ".dav", ".mxf", ".vob", ".ogv", ".dv",
})
TEXT_SUFFIXES = (".txt", ".json", ".jsonl", ".csv", ".xml", ".xmp", ".aae", ".pts", ".yaml", ".md", ".log", ".srt")
# fmt: on

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class MediaFile:
    path: Path
    relative_path: Path  # its path in an output directory
    is_video: bool


def find_media(source: Path, *, keep_directory_name: bool = False) -> list[MediaFile]:
    """Return `source` if it is a file, or else the images and videos below it.

    With `keep_directory_name`, each `relative` path starts with the name of `source`.
    """
    try:
        if not source.is_dir():
            source.stat()
            return [MediaFile(source, Path(source.name), classify_file(source) == "video")]
    except OSError as error:
        raise EarEdgeError(f"{source}: {error.strerror}") from None
    kinds = {path: classify_file(path) for path in list_files(source, None)}
    if skipped := [path.name for path, kind in kinds.items() if kind is None and not _is_system_file(path)]:
        examples = ", ".join(skipped[:3]) + ", …" * (len(skipped) > 3)
        logger.info(
            "%s: skipped %d files that are neither images nor videos: %s", source, len(skipped), examples
        )
    if not any(kinds.values()):
        raise EarEdgeError(f"{source}: no image or video in this directory")
    prefix = Path(source.resolve().name if keep_directory_name else "")
    return [
        MediaFile(path, prefix / path.relative_to(source), kind == "video")
        for path, kind in kinds.items()
        if kind
    ]


def classify_file(path: Path) -> Literal["image", "video"] | None:
    """Decide by the magic number, or else by the suffix, or else by whether FFmpeg finds a video stream."""
    suffix, mime = path.suffix.lower(), ""
    if _is_system_file(path):
        return None
    with suppress(OSError, EarEdgeError):  # reading the file reports the cause later
        mime = (filetype.guess_mime(path) or "") if path.is_file() else ""
        if mime == "image/gif" and is_animated(path):
            return "video"
    if suffix in (".mjpeg", ".mjpg") or mime.startswith("video/"):
        return "video"
    if mime.startswith("image/") or suffix in IMAGE_SUFFIXES | UNSUPPORTED_SUFFIXES:
        return "image"
    return (
        "video"
        if suffix in VIDEO_SUFFIXES or (suffix not in TEXT_SUFFIXES and contains_video(path))
        else None
    )


def _is_system_file(path: Path) -> bool:
    return path.name.lower() in ("thumbs.db", "desktop.ini") or path.name.endswith(":Zone.Identifier")


def is_video_content(content: bytes) -> bool:
    return not filetype.is_image(content) and (
        filetype.is_video(content) or contains_video(io.BytesIO(content))
    )


def prefetch_images(
    paths: Iterable[Path], read: Callable[[Path], Result]
) -> Generator[Result | EarEdgeError, None, None]:
    """Yield the result of `read`, or its error, for each path in order."""

    def try_read(path: Path) -> Result | EarEdgeError:
        try:
            return read(path)
        except EarEdgeError as error:
            return error

    thread_count = min(count_usable_cores(), MAX_PREFETCH_THREADS)
    return map_with_prefetch(try_read, paths, thread_count, thread_count)
