"""`--float-input`: plain fp32 NCHW ONNX files for other runtimes. OpenCV DNN runs their parity check."""

from pathlib import Path

import cv2
import numpy as np

from earedge.arrays import Floats, Image
from earedge.bundle.manifest import Variant
from earedge.calibration.int8.graph import Graph
from earedge.errors import EarEdgeError

# No backend reads this format, so a bundle holds it in addition to the files that it runs on.
FLOAT_INPUT_VARIANT: Variant = ("onnx-float", "fp32")
FLOAT_INPUT_SUFFIX = ".float.onnx"


def write_float_input_model(graph: Graph, path: Path) -> None:
    from earedge.export.onnx_format import build_float_input_model

    path.write_bytes(build_float_input_model(graph).SerializeToString())


class OpenCvBackend:
    """Runs a float-input model in OpenCV DNN, with the tensors of `Backend`."""

    def __init__(self, path: Path, output_names: list[str]) -> None:
        self._output_names = output_names
        try:
            self._net = cv2.dnn.readNetFromONNX(np.fromfile(path, np.uint8))
        except cv2.error as error:
            raise EarEdgeError(
                f"OpenCV DNN cannot load {path.name}: {' '.join(str(error).split())}"
            ) from None

    def __call__(self, image_rgb: Image) -> list[Floats]:
        self._net.setInput(cv2.dnn.blobFromImage(image_rgb, 1 / 255))
        try:
            batches = self._net.forward(self._output_names)
        except cv2.error as error:
            raise EarEdgeError(f"OpenCV DNN failed: {' '.join(str(error).split())}") from None
        return [np.array(batch[0].transpose(1, 2, 0), np.float32) for batch in batches]
