"""OpenVINO on the CPU. It reads its own files and float ONNX."""

import logging
import os
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from earedge.arrays import Floats, Image
from earedge.backends.model_cache import CacheEntry
from earedge.bundle.manifest import Precision
from earedge.bundle.reader import compute_sha256

logger = logging.getLogger(__name__)

_CONVERTER = "openvino.tools.ovc"


def _import_runtime() -> Any:
    """Import `openvino` without its model converter, which is slow to load and sends telemetry."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    if "openvino" in sys.modules:
        return sys.modules["openvino"]
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]
    try:
        module: Any = import_module("openvino")
    finally:
        del sys.modules[_CONVERTER]
    # A program that embeds earedge still gets the converter, imported on first use.
    module.convert_model = lambda *args, **options: import_module(_CONVERTER).convert_model(*args, **options)
    return module


openvino = _import_runtime()
get_core = cache(openvino.Core)


class OpenVinoBackend:
    def __init__(
        self, path: Path, precision: Precision, threads: int | None, input_hw: tuple[int, int] | None = None
    ) -> None:
        # By default, or when asked for f16 on a CPU without it, OpenVINO computes in bf16.
        use_fp16 = precision == "fp16" and "FP16" in get_core().get_property(
            "CPU", "OPTIMIZATION_CAPABILITIES"
        )
        config = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads or 0,
            "INFERENCE_PRECISION_HINT": "f16" if use_fp16 else "f32",
            "ENABLE_CPU_PINNING": False,  # other programs share the board
            "SNIPPETS_MODE": "DISABLE",  # its JIT doubles a model's load time and memory, and gains no speed
        }
        self._request = _compile_model(path, precision, input_hw, config).create_infer_request()
        self._input = self._request.get_input_tensor().data[0]
        self._maps = [tensor.data[0] for tensor in self._request.output_tensors]

    def __call__(self, image_rgb: Image) -> list[Floats]:
        np.copyto(self._input, image_rgb)
        self._request.infer(share_outputs=True)
        return self._maps


def load(
    path: Path, precision: Precision, threads: int | None, input_hw: tuple[int, int] | None = None
) -> OpenVinoBackend:
    return OpenVinoBackend(path, precision, threads, input_hw)


def _compile_model(
    path: Path, precision: Precision, input_hw: tuple[int, int] | None, config: dict[str, Any]
) -> Any:
    """Return the compiled model, through our cache: OpenVINO's has no checksum, and would run corrupt weights."""
    files = [path, path.with_suffix(".bin")] if path.suffix == ".xml" else [path]
    cpu = [get_core().get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    entry = CacheEntry(
        "openvino",
        [
            *map(compute_sha256, files),
            precision,
            input_hw,
            config["SNIPPETS_MODE"],
            openvino.get_version(),
            *cpu,
        ],
    )
    if blob := entry.read():
        try:
            return get_core().import_model(blob, "CPU", config)
        except RuntimeError as error:
            logger.debug("Failed to import the cached model %s: %s", entry.path, error)
    model = get_core().read_model(str(path))
    if input_hw:
        model.reshape([1, *input_hw, 3])
    compiled = get_core().compile_model(model, "CPU", config)
    try:
        entry.write(compiled.export_model().getvalue())
    except (OSError, RuntimeError) as error:  # a read-only file system only slows start-up
        logger.debug("Failed to cache the compiled model at %s: %s", entry.path, error)
    return compiled
