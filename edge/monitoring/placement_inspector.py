"""Finding the ears that a camera's pipeline misses or misreads: outside the zone, too small, or not upright.

An upside-down ear passes every quality check, so only the detector's confidence in each rotation reveals it.
"""

import logging
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass

import cv2

from earedge.arrays import Image
from earedge.detection.ear_localizer import AlignedDetection, EarLocalizer
from earedge.detection.frame_buffer import CLOCKWISE, FrameBuffer
from earedge.monitoring.camera_placement import THUMBNAIL_SIZE_WH, Inspection
from earedge.monitoring.camera_status import CameraStatus
from earedge.system.threads import limit_blas_threads

HELIX_TOP_INDEX, LOBE_INDEX = 4, 17  # of the landmarks

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class InspectorConfig:
    cpu_fraction: float = 0.1  # of one core, for all cameras together
    min_gray_change: float = 12  # of any thumbnail pixel, below which a frame has the previous one's result
    max_tilt_degrees: float = 60  # of an upright ear's axis from the vertical
    retry_interval_s: float = 60.0  # after a failure


DEFAULT_INSPECTOR_CONFIG = InspectorConfig()


def inspect_frame(
    localizer: EarLocalizer, frame: FrameBuffer, config: InspectorConfig = DEFAULT_INSPECTOR_CONFIG
) -> Inspection:
    """Detect ears in the whole of `frame`, in each of the four rotations."""
    with limit_blas_threads():
        detections = {
            degrees: localizer(frame.apply_orientation(turn)) for degrees, turn in CLOCKWISE.items()
        }
    scores = {
        degrees: max(
            (
                one.confidence * one.alignment.confidence
                for one in candidates
                if _compute_tilt_degrees(one) < config.max_tilt_degrees
            ),
            default=0.0,
        )
        for degrees, candidates in detections.items()
    }
    return Inspection(frame, [tuple(one.box_xyxy.tolist()) for one in detections[0]], scores)


def _compute_tilt_degrees(detection: AlignedDetection) -> float:
    landmarks_xy = detection.alignment.landmarks_xy
    return abs(math.degrees(math.atan2(*(landmarks_xy[LOBE_INDEX] - landmarks_xy[HELIX_TOP_INDEX]))))


class PlacementInspector:
    """Works only on request, so it costs nothing while nobody reads the status.

    `submit` runs a task on a background thread, on which `get_localizer` is called.
    """

    def __init__(
        self,
        cameras: Sequence[CameraStatus],
        submit: Callable[[Callable[[], None]], Future[None]],
        get_localizer: Callable[[], EarLocalizer],
        config: InspectorConfig = DEFAULT_INSPECTOR_CONFIG,
    ) -> None:
        self._cameras, self._submit, self._get_localizer, self._config = (
            cameras,
            submit,
            get_localizer,
            config,
        )
        self._task: Future[None] | None = None
        self._next_time = 0.0
        self._previous: dict[str, tuple[Image, Inspection]] = {}  # by camera name, with the frame's thumbnail

    def request_inspection(self) -> None:
        """Start an inspection of each camera, unless one is in progress or the CPU budget is spent. Never blocks."""
        if (
            self._cameras
            and (self._task is None or self._task.done())
            and time.monotonic() >= self._next_time
        ):
            self._task = self._submit(self._inspect_cameras)

    def _inspect_cameras(self) -> None:
        try:
            localizer, start_time, start_cpu_s = self._get_localizer(), time.monotonic(), time.thread_time()
            for camera in self._cameras:
                self._inspect_camera(camera, localizer)
            self._next_time = start_time + (time.thread_time() - start_cpu_s) / self._config.cpu_fraction
        except Exception as error:  # nobody reads the future
            self._next_time = time.monotonic() + self._config.retry_interval_s
            logger.error("Failed to check the cameras' placement: %s", str(error) or type(error).__name__)

    def _inspect_camera(self, camera: CameraStatus, localizer: EarLocalizer) -> None:
        placement, result = camera.placement, camera.latest_result
        if not result:
            return
        frame = placement.uninspected_frame or result[0]
        thumbnail = frame.buffer.resize_gray(THUMBNAIL_SIZE_WH)
        previous = self._previous.get(camera.name)
        if not (
            previous
            and previous[1].frame.shape == frame.buffer.shape
            and cv2.norm(thumbnail, previous[0], cv2.NORM_INF) < self._config.min_gray_change
        ):
            previous = self._previous[camera.name] = (
                thumbnail,
                inspect_frame(localizer, frame.buffer, self._config),
            )
        placement.record_inspection(previous[1], frame.time)
