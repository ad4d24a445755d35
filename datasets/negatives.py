"""Negative images and videos, which have no usable ear: frontal faces, hands, hair and rooms."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from earedge.arrays import Image
from earedge.datasets.holdout import is_held_out
from earedge.media.files import MediaFile, find_media
from earedge.media.images import downscale_image, load_readable, read_image
from earedge.media.video import read_video


@dataclass(frozen=True)
class NegativeSamplingConfig:
    frame_stride: int = 8  # frames between the images taken from a video
    max_frames_per_video: int = 12
    max_image_px: int = 1280  # longer side, after downscaling


DEFAULT_SAMPLING_CONFIG = NegativeSamplingConfig()


def read_negative_images(
    sources: Iterable[Path],
    *,
    held_out: bool | None,
    config: NegativeSamplingConfig = DEFAULT_SAMPLING_CONFIG,
) -> Iterator[Image]:
    """Yield the held-out images if `held_out` is True, the training images if False, and all if None."""
    files = [file for source in sources for file in find_media(source)]
    for images in load_readable(
        (file for file in files if held_out in (None, is_held_out(file.path.stem))),
        lambda file: _read_images(file, config),
    ):
        yield from images


def _read_images(file: MediaFile, config: NegativeSamplingConfig) -> list[Image]:
    if not file.is_video:
        return [downscale_image(read_image(file.path), config.max_image_px)[0]]
    frames = islice(
        read_video(file.path), 0, config.frame_stride * config.max_frames_per_video, config.frame_stride
    )
    return [downscale_image(frame.image_bgr, config.max_image_px)[0] for frame in frames]
