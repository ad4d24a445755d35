"""Tencent's ncnn, on the CPU."""

from pathlib import Path

import ncnn
import numpy as np

from earedge.arrays import Floats, Image
from earedge.bundle.manifest import Precision
from earedge.errors import EarEdgeError


class NcnnBackend:
    def __init__(self, param_path: Path, precision: Precision, threads: int | None) -> None:
        self.net = ncnn.Net()
        options = self.net.opt  # loading repacks the weights for these options, so they are set first
        if threads:
            options.num_threads = threads
        # By default ncnn computes in fp16 on every CPU that supports it, whatever the file holds.
        options.use_fp16_storage = options.use_fp16_packed = precision == "fp16"
        options.use_fp16_arithmetic = precision == "fp16"
        weights_path = param_path.with_suffix(".bin")
        if self.net.load_param(str(param_path)) or self.net.load_model(str(weights_path)):
            raise EarEdgeError(
                f"ncnn {ncnn.__version__} cannot load {param_path.name} and {weights_path.name}"
            )
        (self._input_index,) = self.net.input_indexes()
        self._output_indexes = self.net.output_indexes()

    def __call__(self, image_rgb: Image) -> list[Floats]:
        height, width = image_rgb.shape[:2]
        pixels = np.ascontiguousarray(image_rgb)  # from_pixels ignores strides
        outputs = [ncnn.Mat() for _ in self._output_indexes]
        with self.net.create_extractor() as extractor:
            extractor.input(
                self._input_index, ncnn.Mat.from_pixels(pixels, ncnn.Mat.PixelType.PIXEL_RGB, width, height)
            )
            for index, output in zip(self._output_indexes, outputs, strict=True):
                if status := extractor.extract(index, output):  # the overload that returns a Mat copies it
                    raise EarEdgeError(f"ncnn inference failed with status {status}")
        return [np.asarray(output) for output in outputs]


def load(
    path: Path, precision: Precision, threads: int | None, input_hw: tuple[int, int] | None = None
) -> NcnnBackend:
    """ncnn takes the input size from each image, so `input_hw` needs no preparation."""
    return NcnnBackend(path, precision, threads)
