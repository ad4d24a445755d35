"""A Pi's or a Jetson's camera module, in a subprocess.

Their libraries print to stdout, leak resources when they fail, and do not survive a restart of their daemon.
"""

import math
import re
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import av

from earedge.errors import EarEdgeError
from earedge.media.cameras import pi_camera
from earedge.media.cameras.base import (
    BUSY_HINT,
    DEFAULT_FPS,
    DEFAULT_SIZE_WH,
    READ_TIMEOUT_S,
    STOPPED_MESSAGE,
    CameraSettings,
    Capture,
    CapturedFrame,
)
from earedge.media.decoding.decoder import Decoder

ARGUS_SOCKET = Path("/tmp/argus_socket")
START_TIMEOUT_S = 25  # importing Picamera2 takes seconds on a Pi


def capture_picamera2(camera_index: str, settings: CameraSettings) -> Capture:
    arguments = [camera_index, *(settings.size_wh or DEFAULT_SIZE_WH), settings.fps or DEFAULT_FPS]
    causes = {
        pi_camera.EXIT_NO_LIBRARY: "Picamera2 is missing; run `sudo apt install python3-picamera2`, "
        "and use a venv made with --system-site-packages",
        pi_camera.EXIT_ABSENT: f"Pi camera {camera_index} is absent; "
        "check its ribbon cable with `rpicam-hello --list-cameras`",
        pi_camera.EXIT_BUSY: f"Pi camera {camera_index} is busy. {BUSY_HINT}",
    }
    command = [sys.executable, "-c", Path(pi_camera.__file__).read_text("utf-8"), *map(str, arguments)]
    yield from _read_subprocess(
        lambda descriptor: [*command, str(descriptor)],
        causes,
        f"Pi camera {camera_index} gives no frame; try `rpicam-hello`, and another --size",
    )


def capture_csi(sensor: str, settings: CameraSettings) -> Capture:
    (width, height), rate = settings.size_wh or DEFAULT_SIZE_WH, math.ceil(settings.fps or DEFAULT_FPS)
    yield from capture_argus(
        f"nvarguscamerasrc sensor-id={sensor} "
        f"! video/x-raw(memory:NVMM),width={width},height={height},framerate={rate}/1 "
        "! nvvidconv ! video/x-raw,format=I420",
        settings,
    )


def capture_argus(pipeline: str, settings: CameraSettings) -> Capture:
    if not ARGUS_SOCKET.exists():  # the pipeline would hang, not fail
        raise EarEdgeError("the CSI camera service is not running. Run: sudo systemctl start nvargus-daemon")
    arguments = shlex.split(
        re.sub(r"!\s*appsink\b.*", "", pipeline) + " ! videoconvert ! video/x-raw,format=I420 ! y4menc"
    )
    yield from _read_subprocess(
        lambda descriptor: [
            "gst-launch-1.0",
            "-q",
            *arguments,
            "!",
            "fdsink",
            f"fd={descriptor}",
            "sync=false",
        ],
        {},
        f"the CSI camera is absent or busy. {BUSY_HINT}",
    )


def _read_subprocess(
    build_command: Callable[[int], list[str]], causes: Mapping[int, str], default_cause: str
) -> Capture:
    """Decode the YUV4MPEG that a subprocess writes to the file descriptor passed to `build_command`.

    If no frame arrives, the error is the entry of `causes` for its exit status, or else `default_cause`.
    """
    parent_socket, child_socket = socket.socketpair()
    with parent_socket, parent_socket.makefile("rb", buffering=0) as stream:
        with child_socket:
            arguments, devnull = build_command(child_socket.fileno()), subprocess.DEVNULL
            try:
                process = subprocess.Popen(
                    arguments,
                    stdin=devnull,
                    stdout=devnull,
                    stderr=devnull,
                    pass_fds=[child_socket.fileno()],
                    cwd="/",
                )
            except OSError:
                raise EarEdgeError(f"{arguments[0]} is missing; run the board's installer again") from None
        has_frames = False
        try:
            parent_socket.settimeout(START_TIMEOUT_S)
            with (
                suppress(OSError, av.FFmpegError),
                av.open(stream, "r", "yuv4mpegpipe", buffer_size=2**20) as container,
            ):
                decoder = Decoder.from_stream(container.streams.video[0], thread_count=1)
                for packet in container.demux():
                    for frame in decoder.decode_packet(packet):
                        has_frames = True
                        parent_socket.settimeout(READ_TIMEOUT_S)
                        yield CapturedFrame(frame.buffer, time.monotonic())
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
        finally:
            process.kill()
            process.wait()
    raise EarEdgeError(STOPPED_MESSAGE if has_frames else causes.get(process.returncode, default_cause))
