"""Runs in RKNN-Toolkit2's environment, without earedge: `python rknn_worker.py MODEL.onnx CHIP [OUT.rknn]`.

With OUT, it compiles the model to that file. Without, it serves the simulator: it reads each uint8 H×W×3
image from stdin, and writes the float32 C×h×w outputs to stdout, until stdin closes.
"""

import os
import sys
from typing import Any, BinaryIO

import numpy as np
import onnx


def build_model(onnx_path: str, chip: str) -> Any:
    from rknn.api import RKNN  # type: ignore[import-not-found]

    toolkit = RKNN()
    check_status("config", toolkit.config([[0, 0, 0]], [[255, 255, 255]], target_platform=chip))
    check_status("load_onnx", toolkit.load_onnx(onnx_path))
    # An INT8 model brings its own scales, in QuantizeLinear nodes. Any other is compiled to fp16.
    check_status("build", toolkit.build(do_quantization=False))
    return toolkit


def check_status(function_name: str, status: int | None) -> None:
    if status:
        sys.exit(f"{function_name} returned {status}")


def serve_simulator(toolkit: Any, onnx_path: str, replies: BinaryIO) -> None:
    check_status("init_runtime", toolkit.init_runtime())
    dimensions = onnx.load(onnx_path).graph.input[0].type.tensor_type.shape.dim
    _, channels, height, width = (dimension.dim_value for dimension in dimensions)
    while pixels := sys.stdin.buffer.read(height * width * channels):
        batch = np.frombuffer(pixels, np.uint8).reshape(1, height, width, channels)
        for output in toolkit.inference([batch], data_format="nhwc"):
            replies.write(output.astype(np.float32).tobytes())
        replies.flush()


def main(onnx_path: str, chip: str, output_path: str | None = None) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the toolkit logs to stdout
    toolkit = build_model(onnx_path, chip)
    if output_path:
        check_status("export_rknn", toolkit.export_rknn(output_path))
    else:
        serve_simulator(toolkit, onnx_path, replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
