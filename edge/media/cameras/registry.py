"""The capture function for each kind of address. Each imports its library only when it is used."""

import time
from contextlib import closing
from pathlib import Path
from pkgutil import resolve_name

from earedge.devices.board import probe_board
from earedge.errors import EarEdgeError
from earedge.media.addresses import CameraKind
from earedge.media.cameras.base import CameraSettings, Capture, CapturedFrame
from earedge.media.video import read_video

CAPTURE_FUNCTIONS: dict[CameraKind, str] = {
    "default": "registry:capture_default",
    "usb": "opencv:capture_usb",
    "gstreamer": "opencv:capture_gstreamer",
    "stream": "streams:capture_stream",
    "web": "http_camera:capture_http",
    "picamera2": "board_cameras:capture_picamera2",
    "csi": "board_cameras:capture_csi",
    "argus": "board_cameras:capture_argus",
    "file": "registry:capture_file",
}


def open_capture(kind: CameraKind, target: str, settings: CameraSettings) -> Capture:
    frames: Capture = resolve_name(f"{__package__}.{CAPTURE_FUNCTIONS[kind]}")(target, settings)
    return frames


def capture_file(path: str, settings: CameraSettings) -> Capture:
    """Play a video file in real time, to test a setup without a camera."""
    start_time = time.monotonic()
    for frame in read_video(Path(path)):
        time.sleep(max(0, start_time + frame.time - time.monotonic()))
        yield CapturedFrame(frame.buffer, time.monotonic(), frame.is_corrupt)
    raise EarEdgeError("the video ended")


def capture_default(_: str, settings: CameraSettings) -> Capture:
    """Use the board's camera module if it gives a frame, or else the first USB camera."""
    # On a Pi, /dev/video0 can be a unit of the SoC that opens and never gives a frame.
    usb_device = str(min(Path("/dev/v4l/by-id").glob("*-video-index0"), default="0"))
    causes = []
    for kind, target in {probe_board().profile.camera: "0", "usb": usb_device}.items():
        with closing(open_capture(kind, target, settings)) as frames:
            try:
                first_frame = next(frames)
            except EarEdgeError as error:
                causes.append(str(error))
                continue
            yield first_frame
            yield from frames
    raise EarEdgeError(". And: ".join(causes))
