"""Motion gating: decides on which frames the detector runs."""

import cv2
import numpy as np

from earedge.arrays import Image
from earedge.detection.frame_buffer import FrameBuffer
from earedge.tracking.config import DEFAULT_VIDEO_CONFIG, SchedulerConfig


class DetectionScheduler:
    """Motion is a difference from the frame of the last detector pass.

    It is known if that pass examined motion at about the same position, and changed no track. Otherwise it is new.
    """

    def __init__(self, config: SchedulerConfig = DEFAULT_VIDEO_CONFIG.tracker.scheduler) -> None:
        self._config = config
        self._drift_kernel = np.ones((2 * config.drift_cells + 1,) * 2, np.uint8)
        self._known_motion_mask = np.zeros(config.grid_wh[::-1], np.uint8)
        self._reference_grid: Image | None = None  # the downscaled frame of the last detector pass
        self._current_grid: Image | None = None  # computed on demand, at most once per frame
        self._time_s = self._detection_time_s = self._motion_check_time_s = 0.0

    def should_detect(
        self, window: FrameBuffer, time_s: float, *, has_tracks: bool, is_uncertain: bool
    ) -> bool:
        """Return whether the detector should run on `window`. Call exactly once per frame.

        `is_uncertain` means that a track is unconfirmed or unaligned, and needs the detector even without motion.
        """
        config, elapsed_s = self._config, time_s - self._detection_time_s
        self._time_s, self._current_grid = time_s, None
        if self._reference_grid is None or elapsed_s >= config.static_interval_s:
            return True
        if has_tracks and time_s - self._motion_check_time_s < config.new_motion_interval_s:
            return False
        self._motion_check_time_s = time_s
        motion_mask = self._compute_motion_mask(window)
        interval_s = config.known_motion_interval_s if has_tracks else config.search_interval_s
        if not is_uncertain and elapsed_s < interval_s:
            return bool((motion_mask > self._known_motion_mask).any())
        return is_uncertain or bool(motion_mask.any())

    def record_detection(self, window: FrameBuffer, *, tracks_changed: bool) -> None:
        """Record a detector pass on `window`. `tracks_changed` tells whether it started or lost any track."""
        motion_mask = self._compute_motion_mask(window)
        self._known_motion_mask = (
            np.zeros_like(motion_mask) if tracks_changed else cv2.dilate(motion_mask, self._drift_kernel)
        )
        self._reference_grid = self._current_grid
        self._detection_time_s = self._motion_check_time_s = self._time_s

    def _compute_motion_mask(self, window: FrameBuffer) -> Image:
        if self._current_grid is None:
            self._current_grid = window.resize_gray(self._config.grid_wh)
        reference = self._current_grid if self._reference_grid is None else self._reference_grid
        return (cv2.absdiff(reference, self._current_grid) > self._config.motion_threshold).view(np.uint8)
