"""ONNX Runtime, on the CPU or on the execution provider that the caller names."""

import os
import re
from pathlib import Path

import numpy as np

from earedge.arrays import Floats, Image
from earedge.bundle.manifest import Precision

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
import onnxruntime

onnxruntime.disable_telemetry_events()

# ONNX Runtime cannot reshape a static input, and devices lack the `onnx` package. This matches the serialized
# ValueInfoProto of `image`, uint8 1×H×W×3. A named dimension is as long as a value from 128 to 16,383.
_STATIC_SIZE = re.compile(rb"(\n\x05image\x12.\n.\x08\x02\x12.\n\x02\x08\x01)(\n\x03\x08..){2}", re.DOTALL)
_NAMED_SIZE = b"\\1\n\x03\x12\x01H\n\x03\x12\x01W"


class OnnxRuntimeBackend:
    def __init__(
        self,
        path: Path,
        threads: int | None,
        provider: str = "CPUExecutionProvider",
        *,
        avoids_overflow: bool = False,
        input_hw: tuple[int, int] | None = None,
    ) -> None:
        """`avoids_overflow` selects slower INT8 kernels, which x86 without VNNI needs for 8-bit weights."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or 0
        options.log_severity_level = 3
        # Worker threads spin between layers, for speed, and sleep as soon as the inference ends.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry("session.x64quantprecision", str(int(avoids_overflow)))
        model: str | bytes = str(path)
        if input_hw:
            model = _STATIC_SIZE.sub(_NAMED_SIZE, path.read_bytes())
            for name, size in zip("HW", input_hw, strict=True):
                options.add_free_dimension_override_by_name(name, size)
        self.session = onnxruntime.InferenceSession(model, options, providers=[provider])
        self._input_name = self.session.get_inputs()[0].name
        self._output_names = [output.name for output in self.session.get_outputs()]

    def __call__(self, image_rgb: Image) -> list[Floats]:
        maps = self.session.run(self._output_names, {self._input_name: np.ascontiguousarray(image_rgb)[None]})
        return [batch[0] for batch in maps]


def load(
    path: Path, precision: Precision, threads: int | None, input_hw: tuple[int, int] | None = None
) -> OnnxRuntimeBackend:
    return OnnxRuntimeBackend(path, threads, input_hw=input_hw)
