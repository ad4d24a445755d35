"""The table of backends. A new backend is a module in adapters/ with a `load` function, and a row in RUNTIMES.

`earedge --help` reads this, so it imports only the standard library.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from earedge.bundle.manifest import Precision, Variant

    VariantsByPrecision = dict[Precision, list[Variant]]

PRECISIONS: "tuple[Precision, ...]" = ("fp32", "fp16", "int8")


@dataclass(frozen=True)
class Runtime:
    loader: str  # module:function in adapters/; takes a model path, precision and thread count
    packages: tuple[str, ...]  # import names; at least one must be installed
    extra: str  # the pip extra that installs the runtime
    variants: "VariantsByPrecision"  # for each precision, in order of preference
    is_automatic: bool = True  # whether `--backend auto` may select it
    unverified_precisions: "tuple[Precision, ...]" = ()  # precisions that `--precision auto` avoids
    small_network_threads: int | None = None  # overrides the thread count for all but a single-pass detector
    can_resize: bool = False  # whether `loader` takes an input size as a fourth argument


def map_to_same_precision(
    format: str, precisions: "tuple[Precision, ...]" = PRECISIONS
) -> "VariantsByPrecision":
    """Map each precision to the `format` file of the same precision."""
    return {precision: [(format, precision)] for precision in precisions}


def map_to_fp32_file(format: str, *precisions: "Precision") -> "VariantsByPrecision":
    """Map each precision to the fp32 `format` file, which the runtime casts when it loads."""
    return {precision: [(format, "fp32")] for precision in precisions}


_OPENVINO_VARIANTS: "VariantsByPrecision" = {
    **map_to_same_precision("openvino"),
    "fp32": [("openvino", "fp32"), ("onnx", "fp32")],
}
# TensorRT 11 has no FP16 builder flag, so it prefers an fp16 file.
_TENSORRT_VARIANTS: "VariantsByPrecision" = {
    "fp32": [("onnx", "fp32")],
    "fp16": [("onnx", "fp16"), ("onnx", "fp32")],
    "int8": [("tensorrt", "int8")],
}

RUNTIMES = {
    # On a small network, a second OpenVINO thread would spin after each call for longer than the call takes.
    "openvino": Runtime(
        "open_vino:load",
        ("openvino",),
        "openvino",
        _OPENVINO_VARIANTS,
        small_network_threads=1,
        can_resize=True,
    ),
    "onnxruntime": Runtime(
        "onnx_runtime:load", ("onnxruntime",), "onnxruntime", map_to_same_precision("onnx"), can_resize=True
    ),
    "tflite": Runtime(
        "litert:load",
        ("ai_edge_litert", "tflite_runtime"),
        "tflite",
        map_to_same_precision("tflite"),
        can_resize=True,
    ),
    "ncnn": Runtime(
        "ncnn_net:load", ("ncnn",), "ncnn", map_to_same_precision("ncnn", ("fp32", "fp16")), can_resize=True
    ),
    "rknn": Runtime("rknn_lite:load", ("rknnlite",), "rknn", map_to_same_precision("rknn", ("fp16", "int8"))),
    "tensorrt": Runtime(
        "tensorrt_engine:load", ("tensorrt",), "tensorrt", _TENSORRT_VARIANTS, unverified_precisions=("int8",)
    ),
    "cuda": Runtime(
        "nvidia:load_cuda", ("onnxruntime",), "onnxruntime", map_to_same_precision("onnx", ("fp32", "fp16"))
    ),
    "torch": Runtime(
        "torch_graph:load", ("torch",), "torch", map_to_fp32_file("torch", "fp32", "fp16"), is_automatic=False
    ),
}
