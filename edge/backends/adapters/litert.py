"""LiteRT, or the older tflite-runtime on boards that have only that."""

import os
import warnings
from pathlib import Path

import numpy as np

from earedge.arrays import Floats, Image
from earedge.bundle.manifest import Precision

try:
    with warnings.catch_warnings():
        # A JetPack 6 user cannot act on this warning, since that system's TensorRT needs Python 3.10.
        warnings.filterwarnings("ignore", "ai-edge-litert support for Python", FutureWarning)
        from ai_edge_litert.interpreter import Interpreter
except ImportError:
    from tflite_runtime.interpreter import Interpreter  # type: ignore[import-not-found]


class LiteRtBackend:
    def __init__(self, path: Path, threads: int | None, input_hw: tuple[int, int] | None = None) -> None:
        self.interpreter = Interpreter(model_path=str(path), num_threads=threads or os.cpu_count())
        input_details = self.interpreter.get_input_details()[0]
        if input_hw:
            self.interpreter.resize_tensor_input(input_details["index"], [1, *input_hw, 3])
        self.interpreter.allocate_tensors()
        self._input = self.interpreter.tensor(input_details["index"])
        # Flipping the sign bit subtracts 128, which converts uint8 pixels to an int8 input.
        self._sign_bit = np.uint8(128 if input_details["dtype"] == np.int8 else 0)
        self._outputs = [
            (output["index"], *output["quantization"]) for output in self.interpreter.get_output_details()
        ]

    def __call__(self, image_rgb: Image) -> list[Floats]:
        np.bitwise_xor(image_rgb, self._sign_bit, out=self._input().view(np.uint8)[0])
        self.interpreter.invoke()
        return [self._read_output(*output) for output in self._outputs]

    def _read_output(self, index: int, scale: float, zero_point: int) -> Floats:
        values: Floats = self.interpreter.get_tensor(index)[0].astype(np.float32, copy=False)
        return (values - zero_point) * scale if scale else values  # float tensors report scale 0


def load(
    path: Path, precision: Precision, threads: int | None, input_hw: tuple[int, int] | None = None
) -> LiteRtBackend:
    return LiteRtBackend(path, threads, input_hw)
