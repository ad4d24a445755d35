"""A fake of a Pi's libcamera and DMA heap, below the real Picamera2.

PI_CAMERAS lists the connected cameras: `module`, `busy` or `webcam`. A module outputs the I420 image in
PI_DIRECTORY/scene.npy, and writes its configuration to PI_DIRECTORY/started.json.
"""

import enum
import fcntl
import json
import os
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np

# Picamera2 imports these for files, encoders and screens.
for name in (
    "videodev2",
    "prctl",
    "piexif",
    "pidng",
    "pidng.core",
    "pidng.camdefs",
    "simplejpeg",
    "kms",
    "pykms",
):
    sys.modules[name] = MagicMock()
sys.modules["videodev2"]._IOWR = lambda *_: "allocate"
os.write(1, b"libcamera writes to stdout")

_open = os.open
os.open = lambda path, *args, **kwargs: _open(
    os.devnull if "dma_heap" in str(path) else path, *args, **kwargs
)


def _ioctl(descriptor, request, argument):
    if request == "allocate":
        with tempfile.TemporaryFile() as file:
            argument.fd = os.dup(file.fileno())
        os.ftruncate(argument.fd, argument.len)
    return 0


fcntl.ioctl = _ioctl

# Camera Module 3's: the frame rate, and the part of the sensor that each sees.
MODES = {
    (1536, 864): (120, (768, 432, 3072, 1728)),
    (2304, 1296): (56, (0, 0, 4608, 2592)),
    (4608, 2592): (14, (0, 0, 4608, 2592)),
}
PixelFormat, _libcamera = str, sys.modules[__name__]
StreamRole = enum.Enum("StreamRole", "Raw StillCapture VideoRecording Viewfinder")
ControlType = enum.Enum("ControlType", "Other Rectangle Size")
Orientation = MagicMock()
controls = MagicMock()
CameraConfiguration = SimpleNamespace(Status=enum.Enum("Status", "Valid Adjusted Invalid"))
FrameMetadata = SimpleNamespace(Status=enum.Enum("Status", "Success Error"))
SensorConfiguration = SimpleNamespace


@dataclass
class Size:
    width: int
    height: int


@dataclass
class Rectangle:
    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True)
class Control:
    name: str
    type: object = ControlType.Other


class Transform:
    def __str__(self):
        return "transform"

    def __init__(self, other=None, hflip=0, vflip=0, transpose=0):
        vars(self).update(vars(other) if other else {"hflip": hflip, "vflip": vflip, "transpose": transpose})


class ColorSpace:
    YcbcrEncoding = Range = MagicMock()
    Sycc = Smpte170m = Rec709 = Raw = classmethod(lambda cls: cls())
    primaries = transferFunction = ycbcrEncoding = range = None

    def __init__(self, other=None):
        pass

    def __str__(self):
        return "colour space"


class FrameBuffer:
    Plane = SimpleNamespace

    def __init__(self, planes):
        self.planes, self.metadata = planes, SimpleNamespace(status=FrameMetadata.Status.Success)


class Request:
    Status = enum.Enum("Status", "Complete Cancelled")

    def __init__(self, cookie):
        self.cookie, self.buffers, self.status, self.metadata = cookie, {}, self.Status.Complete, {}
        self.add_buffer = self.buffers.__setitem__

    def reuse(self):
        pass


class Configuration(list):
    at, sensor_config = list.__getitem__, None

    def validate(self):
        for stream in self:
            stream.stride = -(-stream.size.width // 128) * 128
            stream.frame_size = (
                stream.stride * stream.size.height * (3 if stream.pixel_format == "YUV420" else 8) // 2
            )
        return CameraConfiguration.Status.Valid


class Camera:
    def __init__(self, kind, manager):
        self.kind, self._manager, self._mode = kind, manager, (4608, 2592)
        self.id = (
            "/base/axi/usb@200000-1:1.0-046d:0825" if kind == "webcam" else "/base/axi/i2c@88000/imx708@1a"
        )
        self.properties = {Control("Model"): kind} | (
            {} if kind == "webcam" else {Control("ColorFilterArrangement"): 0}
        )
        self.create_request, self._lock = Request, threading.Lock()

    @property
    def controls(self):
        fps, crop = MODES[self._mode]
        spans = {"ExposureTime": (9, 10**6), "ScalerCrop": (Rectangle(0, 0, 64, 64), Rectangle(*crop))}
        if self.kind != "webcam":
            spans |= {
                "FrameDurationLimits": (10**6 // fps, 10**8),
                "AfMode": (0, 2),
                "NoiseReductionMode": (0, 4),
            }
        return {
            Control(name): SimpleNamespace(min=low, max=high, default=high)
            for name, (low, high) in spans.items()
        }

    def acquire(self):
        if self.kind == "busy":
            raise RuntimeError("Failed to acquire camera: Device or resource busy")

    def generate_configuration(self, roles):
        formats = SimpleNamespace(
            pixel_formats=["SRGGB10_CSI2P"], sizes=lambda _: [Size(*size) for size in MODES]
        )
        return Configuration(SimpleNamespace(stream=object(), formats=formats) for _ in roles)

    def configure(self, configuration):
        size = configuration.sensor_config.output_size
        self._main, self._mode = configuration[0], (size.width, size.height)

    def start(self, requested_controls):
        directory, (width, height) = Path(os.environ["PI_DIRECTORY"]), vars(self._main.size).values()
        (directory / "started.json").write_text(
            json.dumps(
                {"mode": self._mode}
                | {
                    control.name: requested_controls[control]
                    for control in requested_controls
                    if control.name == "AfMode"
                }
            )
        )
        scene, padding = np.load(directory / "scene.npy"), self._main.stride - width
        luma, chroma = scene[:height], scene[height:].reshape(height, width // 2)
        self._frame = (
            np.pad(luma, ((0, 0), (0, padding))).tobytes()
            + np.pad(chroma, ((0, 0), (0, padding // 2))).tobytes()
        )

    def queue_request(self, request):
        def complete_request():
            with self._lock:
                time.sleep(0.03)
                os.pwrite(request.buffers[self._main.stream].planes[0].fd, self._frame, 0)
                self._manager.ready.append(request)
                os.eventfd_write(self._manager.event_fd, 1)

        threading.Thread(target=complete_request, daemon=True).start()

    def stop(self):
        pass

    release = stop


class CameraManager:
    _instance = None

    def __init__(self):
        self.cameras = [Camera(kind, self) for kind in os.environ["PI_CAMERAS"].split()]
        self.ready, self.event_fd = [], os.eventfd(0)

    @classmethod
    def singleton(cls):
        cls._instance = cls._instance or cls()
        return cls._instance

    def get_ready_requests(self):
        return [self.ready.pop(0) for _ in range(os.eventfd_read(self.event_fd))]
