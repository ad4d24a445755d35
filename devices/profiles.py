"""Defaults for each kind of board. `--backend auto` benchmarks a profile's backends on the device."""

from dataclasses import dataclass
from typing import Literal

CameraKind = Literal["usb", "picamera2", "csi"]

_ONNX = (("onnx", "fp32"), ("onnx", "int8"))
_TFLITE = (("tflite", "fp32"), ("tflite", "int8"))
_OPENVINO = (("openvino", "fp32"), ("openvino", "int8"))
_NCNN = (("ncnn", "fp32"), ("ncnn", "fp16"))
_NVIDIA = (("onnx", "fp16"), ("tensorrt", "int8"), ("torch", "fp32"), ("tflite", "int8"))


@dataclass(frozen=True)
class Profile:
    backends: tuple[str, ...]  # candidates for `--backend auto`, in order of expected speed
    max_threads: int  # networks this small gain little from more
    input_hw: tuple[int, int] | None  # detector input size for `export --device`; None selects the default
    exports: tuple[tuple[str, str], ...]  # (format, precision) pairs for `export --device`
    camera: CameraKind  # tried first by `run --camera`; a USB camera works on every board
    h264_decoder: str | None = None  # FFmpeg's name for the hardware decoder


_ARM_BACKENDS = ("tflite", "ncnn", "openvino", "onnxruntime")
_ARM_EXPORTS = _TFLITE + _NCNN + _ONNX
_X86_BACKENDS = ("openvino", "onnxruntime", "tflite", "ncnn", "tensorrt", "cuda")
_PI_5 = Profile(_ARM_BACKENDS, 4, None, _ARM_EXPORTS, "picamera2")

PROFILES = {
    "jetson": Profile(("tensorrt", "cuda", "tflite", "onnxruntime"), 4, (384, 640), _ONNX + _NVIDIA, "csi"),
    "x86": Profile(_X86_BACKENDS, 4, None, _OPENVINO + _ONNX + _TFLITE + _NCNN, "usb"),
    "raspberry-pi-5": _PI_5,
    "raspberry-pi-4": Profile(_ARM_BACKENDS, 4, (256, 448), _ARM_EXPORTS, "picamera2", "h264_v4l2m2m"),
    "raspberry-pi": _PI_5,
    "rockchip": Profile(("rknn", *_ARM_BACKENDS), 4, None, (("rknn", "int8"), *_ARM_EXPORTS), "usb"),
    "arm": Profile(_ARM_BACKENDS, 4, None, _ARM_EXPORTS, "usb"),
}
