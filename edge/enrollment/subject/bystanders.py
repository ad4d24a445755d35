"""Finding a second ear in an enrollment image, so that a bystander is not enrolled in place of the subject."""

from copy import copy

import numpy as np

from earedge.arrays import Floats, Image
from earedge.backends.base import Backend
from earedge.detection.boxes import compute_intersections
from earedge.detection.ear_localizer import AlignedDetection, EarLocalizer
from earedge.detection.frame_buffer import FrameBuffer
from earedge.enrollment.config import BystanderConfig
from earedge.tracking.zone import Zone


class _MemoizedBackend:
    """Runs the backend once for each distinct input. It serves one image, so it needs no bound."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._outputs: dict[tuple[tuple[int, ...], bytes], list[Floats]] = {}

    def __call__(self, image_rgb: Image) -> list[Floats]:
        if (key := (image_rgb.shape, image_rgb.tobytes())) not in self._outputs:
            self._outputs[key] = [output.copy() for output in self._backend(image_rgb)]  # it reuses buffers
        return self._outputs[key]


def memoize_detector(localizer: EarLocalizer) -> EarLocalizer:
    """Return a copy of `localizer` for one image, which decodes at several thresholds from the same inferences.

    One decoding cannot serve, since NMS averages the boxes above the threshold.
    """
    memoized = copy(localizer)
    memoized.detector = copy(localizer.detector)
    memoized.detector.backend = _MemoizedBackend(localizer.detector.backend)
    return memoized


def select_foreground_ears(
    detections: list[AlignedDetection], config: BystanderConfig
) -> list[AlignedDetection]:
    """Return the ears that may be the subject's. An occluded ear counts, unless it is in the background."""
    heights = [get_height(detection) for detection in detections]
    min_height = config.background_height_ratio * max(heights, default=0)
    return [
        detection
        for detection, height in zip(detections, heights, strict=True)
        if detection.rejection_reason != "covered" or height > min_height
    ]


def find_low_confidence_ears(
    localizer: EarLocalizer,
    image: FrameBuffer,
    detections: list[AlignedDetection],
    max_confidence: float,
    config: BystanderConfig,
) -> list[AlignedDetection]:
    """Return the boxes under `max_confidence` that the aligner confirms, and that overlap none of `detections`."""
    known_boxes = np.stack([detection.box_xyxy for detection in detections])
    detected = localizer.detector(image, config.low_confidence_threshold)
    boxes = detected.boxes_xyxy
    height_ratios = (boxes[:, 3] - boxes[:, 1]) / max(map(get_height, detections))
    is_candidate = (
        (compute_intersections(known_boxes, boxes) == 0).all(axis=0)
        & (detected.confidences < max_confidence)
        & (height_ratios > config.min_height_ratio)
    )
    candidates = (
        localizer.align_box(image, box, config.low_confidence_threshold) for box in boxes[is_candidate]
    )
    return [candidate for candidate in candidates if localizer.is_aligned(candidate)]


def is_centered(detection: AlignedDetection, image: FrameBuffer, zone: Zone, config: BystanderConfig) -> bool:
    """Return whether the ear's owner stands at the horizontal center of `zone`, where nobody nearer can be."""
    corners_x = [x for x, _ in zone.corners_xy] or [0, 1]
    center_x = (min(corners_x) + max(corners_x)) / 2 * image.shape[1]
    offset_px = abs(float(detection.box_xyxy[::2].mean()) - center_x)
    return offset_px <= config.max_center_offset * get_height(detection)


def get_height(detection: AlignedDetection) -> float:
    return float(detection.box_xyxy[3] - detection.box_xyxy[1])
