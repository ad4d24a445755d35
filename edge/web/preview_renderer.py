"""Annotated JPEG frames for the live view."""

from collections.abc import Sequence

import cv2

from earedge.media.drawing import annotate_image
from earedge.monitoring.camera_status import CameraStatus

MAX_PREVIEW_SIZE_PX = 1280
JPEG_QUALITY = 80


class PreviewRenderer:
    """Renders on request, and caches each camera's last JPEG so that all viewers share one encoding."""

    def __init__(self, cameras: Sequence[CameraStatus], *, draws_landmarks: bool) -> None:
        self._cameras, self._draws_landmarks = cameras, draws_landmarks
        self._cache: dict[int, tuple[tuple[int, int], bytes]] = {}  # by camera index: a cache key and a JPEG

    def render_jpeg(self, camera_index: int, max_size_px: int) -> bytes | None:
        """Return the latest frame, or None if the camera is down or does not exist."""
        result = self._cameras[camera_index].latest_result if 0 <= camera_index < len(self._cameras) else None
        if result is None:
            return None
        frame, ears = result
        cached_key, jpeg = self._cache.get(camera_index, (None, b""))
        if cached_key != (key := (frame.index, max_size_px)):
            scale = min(1, max_size_px / max(frame.buffer.shape))
            image_bgr = annotate_image(frame.buffer, ears, landmarks=self._draws_landmarks, scale=scale)
            jpeg = cv2.imencode(".jpg", image_bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()
            self._cache[camera_index] = key, jpeg
        return jpeg
