"""USB cameras and GStreamer pipelines, through OpenCV."""

import os
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import cv2

from earedge.arrays import Image
from earedge.detection.frame_buffer import FrameBuffer, validate_image
from earedge.errors import EarEdgeError
from earedge.media.cameras.base import (
    BUSY_HINT,
    DEFAULT_FPS,
    DEFAULT_SIZE_WH,
    STOPPED_MESSAGE,
    CameraSettings,
    Capture,
    CapturedFrame,
)

MJPG = cv2.VideoWriter.fourcc(*"MJPG")


def capture_usb(target: str, settings: CameraSettings) -> Capture:
    device = Path(f"/dev/video{int(target)}" if target.isdigit() else target)
    is_linux = sys.platform == "linux"
    if (is_linux or not target.isdigit()) and not device.exists():
        raise EarEdgeError(f"{device} does not exist; plug the camera in")
    if is_linux and not os.access(device, os.R_OK | os.W_OK):
        raise EarEdgeError(f"no access to {device}; run `sudo usermod -aG video $USER` and log in again")
    _silence_opencv()
    capture = cv2.VideoCapture(str(device), cv2.CAP_V4L2) if is_linux else cv2.VideoCapture(int(target))
    width, height = settings.size_wh or DEFAULT_SIZE_WH
    capture.set(cv2.CAP_PROP_FOURCC, MJPG)  # raw 720p exceeds the bandwidth of USB 2
    capture.set(cv2.CAP_PROP_FRAME_WIDTH, width)
    capture.set(cv2.CAP_PROP_FRAME_HEIGHT, height)
    capture.set(cv2.CAP_PROP_FPS, settings.fps or DEFAULT_FPS)
    is_jpeg = (
        is_linux and capture.get(cv2.CAP_PROP_FOURCC) == MJPG and capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
    )
    yield from _read_frames(
        capture,
        f"{device} is busy or is no camera. {BUSY_HINT}",
        _create_jpeg_decoder() if is_jpeg else _wrap_raw_image,
    )


def capture_gstreamer(pipeline: str, settings: CameraSettings) -> Capture:
    _silence_opencv()
    if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        raise EarEdgeError(
            "this OpenCV lacks GStreamer; use the system's OpenCV, as the board's installer does"
        )
    if "appsink" not in pipeline:
        pipeline += " ! videoconvert ! video/x-raw,format=BGR ! appsink drop=true max-buffers=1 sync=false"
    failure = "the pipeline gives no frame; check it with gst-launch-1.0"
    yield from _read_frames(cv2.VideoCapture(pipeline, cv2.CAP_GSTREAMER), failure, _wrap_raw_image)


def _wrap_raw_image(image: Image) -> Iterable[FrameBuffer]:
    return [validate_image(image)]


def _create_jpeg_decoder() -> Callable[[Image], Iterable[FrameBuffer]]:
    import av

    from earedge.media.decoding.decoder import Decoder, create_jpeg_codec

    decoder = Decoder(create_jpeg_codec())
    return lambda content: [frame.buffer for frame in decoder.decode_packet(av.Packet(content.tobytes()))]


def _read_frames(
    capture: cv2.VideoCapture, default_cause: str, decode_image: Callable[[Image], Iterable[FrameBuffer]]
) -> Capture:
    cause = default_cause
    try:
        while capture.grab():
            capture_time = time.monotonic()
            if (image := capture.retrieve()[1]) is not None and image.size:
                cause = STOPPED_MESSAGE
                yield from (CapturedFrame(buffer, capture_time) for buffer in decode_image(image))
    finally:
        capture.release()
    raise EarEdgeError(cause)


def _silence_opencv() -> None:
    """OpenCV logs pipelines with their passwords, partly to stdout."""
    getattr(cv2.utils, "logging", cv2).setLogLevel(0)  # moved after OpenCV 4.6
