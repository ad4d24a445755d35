"""The formats and precisions that export writes. `earedge --help` imports this, so it must not import numpy."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from earedge.backends.runtimes import PRECISIONS
from earedge.devices.profiles import PROFILES
from earedge.errors import UsageError

if TYPE_CHECKING:
    from earedge.bundle.manifest import Precision, Variant

FORMAT_PRECISIONS: "dict[str, tuple[Precision, ...]]" = {
    "onnx": PRECISIONS,
    "openvino": PRECISIONS,
    "tflite": PRECISIONS,
    "ncnn": ("fp32", "fp16"),
    "rknn": ("fp16", "int8"),  # the NPU has no fp32
    "torch": ("fp32",),
    "tensorrt": ("int8",),  # ONNX, quantized by TensorRT's INT8 rules
}
DEFAULT_FORMATS, DEFAULT_PRECISIONS = ("onnx", "openvino", "tflite"), ("fp32", "int8")


def select_variants(formats: Sequence[str], precisions: Sequence[str], device: str | None) -> "list[Variant]":
    """Return the (format, precision) pairs to export.

    Empty `formats` or `precisions` selects all of the `device` profile's, or without a device the defaults.
    """
    if device:
        variants = [
            (format, precision)
            for format, precision in PROFILES[device].exports
            if format in (formats or [format]) and precision in (precisions or [precision])
        ]
        if missing := {*formats, *precisions}.difference(*variants):
            raise UsageError(f"--device {device} has no {' '.join(sorted(missing))}; leave it out")
        return cast("list[Variant]", variants)
    for format in formats:
        if precisions and not {*precisions} & {*FORMAT_PRECISIONS[format]}:
            supported = " or ".join(FORMAT_PRECISIONS[format])
            raise UsageError(f"the {format} format comes only as --precision {supported}")
    return [
        (format, precision)
        for format in dict.fromkeys(formats or DEFAULT_FORMATS)
        for precision in FORMAT_PRECISIONS[format]
        if precision in (precisions or DEFAULT_PRECISIONS)
    ]
