"""The output paths of `--save`, and writing images."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timezone
from itertools import count
from pathlib import Path

import cv2

from earedge.arrays import Image
from earedge.errors import EarEdgeError
from earedge.media.files import VIDEO_SUFFIXES, MediaFile
from earedge.media.images import IMAGE_SUFFIXES
from earedge.media.video_writer import FORMATS
from earedge.system.files import write_atomically

WRITABLE_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")


def plan_files(save: Path, files: Sequence[MediaFile]) -> list[Path]:
    """Return the output path of each of `files`. Raises, before anything is written, if one is also an input."""
    if _is_single_output_file(save, [file.is_video for file in files]):
        targets = [save]
    else:
        targets, used_paths = [], set[str]()
        for file in files:
            target, suffixes = save / file.relative_path, _get_writable_suffixes(file.is_video)
            if target.suffix.lower() not in suffixes:
                target = target.with_name(target.name + suffixes[0])
            targets.append(_make_unique_path(target, lambda path: str(path).casefold() in used_paths))
            used_paths.add(str(targets[-1]).casefold())
    inputs = {_get_file_identity(file.path) for file in files}
    for target in targets:
        if _get_file_identity(target) in inputs:
            raise EarEdgeError(f"--save would overwrite the input {target}; give another path")
    return targets


def plan_recordings(save: Path, cameras: Sequence[str]) -> list[Path]:
    """Return an unused output path for each camera, so that a restart never overwrites a recording."""
    if _is_single_output_file(save, [True] * len(cameras)):
        return [_make_unique_path(save, Path.exists)]
    start = datetime.now(timezone.utc).strftime("%Y%m%dT%H%M%SZ")
    stems = [re.sub(r"\W+", "-", camera).strip("-")[-50:] for camera in cameras]
    return [
        _make_unique_path(save / f"{start}-{n}-{stem}.mp4", Path.exists) for n, stem in enumerate(stems, 1)
    ]


def save_image(path: Path, image_bgr: Image) -> None:
    try:
        is_encoded, content = cv2.imencode(path.suffix, image_bgr)
    except cv2.error:
        is_encoded = False
    if not is_encoded:
        raise EarEdgeError(f"{path}: the image is too large for this format")
    try:
        write_atomically(path, content.tobytes())
    except OSError as error:
        raise EarEdgeError(f"{path}: {error.strerror}") from None


def _get_writable_suffixes(is_video: bool) -> Sequence[str]:
    return list(FORMATS) if is_video else WRITABLE_IMAGE_SUFFIXES


def _is_single_output_file(save: Path, are_videos: Sequence[bool]) -> bool:
    if save.is_dir():
        return False
    if save.suffix.lower() not in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
        if save.exists():
            raise EarEdgeError(f"--save {save}: this is neither a directory nor an image or a video")
        return False
    if len(are_videos) != 1:
        raise EarEdgeError(f"--save {save}: give a directory for {len(are_videos)} inputs")
    if save.suffix.lower() not in _get_writable_suffixes(are_videos[0]):
        raise EarEdgeError(
            f"--save {save}: give a directory, or end in {', '.join(_get_writable_suffixes(are_videos[0]))}"
        )
    return True


def _make_unique_path(path: Path, is_taken: Callable[[Path], bool]) -> Path:
    candidates: Iterable[Path] = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(candidate for candidate in candidates if not is_taken(candidate)) if is_taken(path) else path


def _get_file_identity(path: Path) -> object:
    """Return a value that is equal for all links to one file."""
    real_path = os.path.realpath(path)  # also through `new/..`, which exists only once it is written
    try:
        stat = Path(real_path).stat()
    except OSError:
        return real_path
    return stat.st_dev, stat.st_ino
