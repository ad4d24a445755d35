"""Selects a diverse calibration set, and separate parity check frames, from a user's images and videos."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from earedge.arrays import Floats, Image
from earedge.bundle.parameters import AlignerSpec
from earedge.detection.affine import build_affine, warp_image
from earedge.detection.aligner import (
    Aligner,
    build_aligner_input,
    compute_box_crop_matrix,
    compute_landmark_crop_matrix,
)
from earedge.detection.coarse_to_fine import crop_proposal_window
from earedge.detection.detector import PADDING_GRAY, Detector, letterbox_image
from earedge.detection.ear_localizer import EarLocalizer
from earedge.errors import EarEdgeError
from earedge.media.files import find_media
from earedge.media.images import downscale_image, read_image
from earedge.media.video import read_video
from earedge.recognition.embedding_network import build_embedding_input
from earedge.system.progress import Progress

logger = logging.getLogger(__name__)

# These two limits bound memory.
MAX_CANDIDATES = 256
MAX_FRAME_PX = 1280
_THUMBNAIL_CROP = AlignerSpec(crop_px=96, ear_share=0.76)


@dataclass(frozen=True)
class FootageConfig:
    min_ear_frames: int = 12  # distinct frames with an ear
    max_ear_frames: int = 96
    max_empty_frames: int = 8  # frames without an ear
    check_stride: int = 3  # every nth frame with an ear is held out for the parity check
    # Mean absolute difference between two distinct frames' thumbnails, in gray levels. Sensor noise is lower.
    min_difference: float = 1.0
    close_up_stride: int = 4  # every nth frame also gives the detector a close-up
    close_up_ear_fraction: float = 0.6  # ear size in a close-up, over the input's shorter side
    occlusion_stride: int = 3  # every nth crop also gives the embedding network an occluded copy


DEFAULT_CONFIG = FootageConfig()


@dataclass(frozen=True)
class DetectedFrame:
    image_bgr: Image
    boxes_xyxy: Floats


@dataclass(frozen=True)
class Footage:
    calibration: list[DetectedFrame]
    check: list[Image]


def read_footage(
    path: Path, detector: Detector, progress: Progress, config: FootageConfig = DEFAULT_CONFIG
) -> Footage:
    """Read the image directory or video at `path`. Raise EarEdgeError if too few distinct frames have an ear."""
    hint = (
        f"Bring at least {config.min_ear_frames} different photos, or a video, "
        "of people's ears as the camera sees them"
    )
    images = _subsample_images(progress(_read_frames(path), "Reading the footage"))
    if not images:
        raise EarEdgeError(f"{path}: no readable photo or video. {hint}")
    frames = [DetectedFrame(image, detector(image).boxes_xyxy) for image in progress(images, "Finding ears")]
    with_ears = select_diverse_frames(
        [one for one in frames if len(one.boxes_xyxy)], config.max_ear_frames, config
    )
    if not with_ears:
        raise EarEdgeError(f"{path}: the detector finds no ear in {len(images)} images. {hint}")
    if len(with_ears) < config.min_ear_frames:
        raise EarEdgeError(f"{path}: too few different images with an ear: {len(with_ears)}. {hint}")
    check = with_ears[config.check_stride - 1 :: config.check_stride]
    del with_ears[config.check_stride - 1 :: config.check_stride]
    empty = select_diverse_frames(
        [one for one in frames if not len(one.boxes_xyxy)], config.max_empty_frames, config
    )
    return Footage(with_ears + empty, [one.image_bgr for one in check])


def select_diverse_frames(
    frames: list[DetectedFrame], count: int, config: FootageConfig = DEFAULT_CONFIG
) -> list[DetectedFrame]:
    """Return up to `count` frames by farthest-point sampling of their thumbnails, without duplicates."""
    thumbnails = np.array([_compute_thumbnails(one) for one in frames], np.float32)
    distances = np.full(len(frames), np.inf)
    selected: list[DetectedFrame] = []
    while len(selected) < min(count, len(frames)) and distances.max() > config.min_difference:
        index = int(distances.argmax())
        selected.append(frames[index])
        distances = np.minimum(distances, np.abs(thumbnails - thumbnails[index]).mean(axis=1))
    return selected


def build_detector_inputs(
    frames: list[DetectedFrame], input_hw: tuple[int, int], config: FootageConfig = DEFAULT_CONFIG
) -> list[Image]:
    """Return the letterboxed frames, and close-ups of some, so that the ranges also cover larger ears."""
    images = [one.image_bgr for one in frames]
    size_wh = input_hw[1], input_hw[0]
    for one in frames[:: config.close_up_stride]:
        for box in one.boxes_xyxy[:1]:
            scale = config.close_up_ear_fraction * min(input_hw) / (box[2:] - box[:2]).max()
            matrix = build_affine(scale * np.eye(2), (box[:2] + box[2:]) / 2, np.array(size_wh) / 2)
            images.append(warp_image(one.image_bgr, matrix, size_wh, PADDING_GRAY))
    return [letterbox_image(view, input_hw)[0] for view in images]


def build_window_inputs(frames: list[DetectedFrame]) -> list[Image]:
    """Return the RGB windows in which coarse-to-fine detection would examine the frames' ears."""
    windows = (crop_proposal_window(one.image_bgr, box)[0] for one in frames for box in one.boxes_xyxy[:1])
    return [cv2.cvtColor(window, cv2.COLOR_BGR2RGB) for window in windows]


def build_aligner_inputs(frames: list[DetectedFrame], aligner: Aligner) -> list[Image]:
    """Return each ear's crops for both passes, and a crop beside the ear, as when a track is lost."""
    crops = []
    for one in frames:
        for box in one.boxes_xyxy[:2]:
            first = compute_box_crop_matrix(box, aligner.spec)
            alignment = aligner.locate_landmarks(one.image_bgr, first)
            offset_matrix = compute_box_crop_matrix(box + np.tile(box[2:] - box[:2], 2), aligner.spec)
            matrices = (
                first,
                compute_landmark_crop_matrix(alignment.landmarks_xy, alignment.side, aligner.spec),
                offset_matrix,
            )
            crops += [build_aligner_input(one.image_bgr, matrix, aligner.spec) for matrix in matrices]
    return crops


def build_embedding_inputs(
    frames: list[DetectedFrame], localizer: EarLocalizer, config: FootageConfig = DEFAULT_CONFIG
) -> list[Image]:
    """Return an input for each ear, and occluded copies of some, since footage seldom has occlusion."""
    ears = [
        localizer.align_box(one.image_bgr, box, 1.0).crop.gray for one in frames for box in one.boxes_xyxy[:2]
    ]
    for index, ear in enumerate(ears[:: config.occlusion_stride]):
        center = ear.shape[1] // 2, ear.shape[0] * (index % 3) // 3
        ears.append(cv2.circle(ear.copy(), center, ear.shape[1] // 3, (255 * (index % 2),), cv2.FILLED))
    return [build_embedding_input(ear) for ear in ears]


def _compute_thumbnails(frame: DetectedFrame) -> Image:
    """Return thumbnails of the frame and of its ear as one vector. On a fixed camera only the ear changes."""
    images = [frame.image_bgr]
    images += [
        build_aligner_input(frame.image_bgr, compute_box_crop_matrix(box, _THUMBNAIL_CROP), _THUMBNAIL_CROP)
        for box in frame.boxes_xyxy[:1]
    ]
    return np.ravel([cv2.resize(view, (8, 8), interpolation=cv2.INTER_AREA) for view in images])


def _read_frames(path: Path) -> Iterator[Image]:
    if not path.exists():
        raise EarEdgeError(f"{path}: no such file or directory")
    try:
        files = find_media(path)
    except EarEdgeError:
        return  # the caller reports it, with a hint
    for file in files[:: len(files) // MAX_CANDIDATES + 1]:
        try:
            if file.is_video:
                yield from _subsample_images(frame.image_bgr for frame in read_video(file.path))
            else:
                yield read_image(file.path)
        except EarEdgeError as error:
            logger.warning("skipped %s", error)


def _subsample_images(images: Iterable[Image]) -> list[Image]:
    """Return at most MAX_CANDIDATES evenly spaced, downscaled images from a stream of unknown length."""
    kept: list[Image] = []
    step = 1
    for index, image in enumerate(images):
        if index % step == 0:
            kept.append(downscale_image(image, MAX_FRAME_PX)[0])
            if len(kept) > MAX_CANDIDATES:
                kept, step = kept[::2], 2 * step
    return kept
