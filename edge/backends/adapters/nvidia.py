"""CUDA through ONNX Runtime, which by default falls back to the CPU without raising an error."""

import contextlib
import io
import re
from pathlib import Path

import numpy as np

from earedge.backends.adapters.onnx_runtime import OnnxRuntimeBackend  # disables telemetry
from earedge.backends.gpu_setup import get_gpu_setup_hint
from earedge.bundle.manifest import Precision
from earedge.devices.board import probe_board
from earedge.errors import EarEdgeError

# isort: split
import onnxruntime

CUDA_PROVIDER = "CUDAExecutionProvider"


def load_cuda(path: Path, precision: Precision, threads: int | None) -> OnnxRuntimeBackend:
    """Return a session that runs on the GPU. Raise EarEdgeError if it would run on the CPU."""
    hint = get_gpu_setup_hint(probe_board(), "cuda")
    if CUDA_PROVIDER not in onnxruntime.get_available_providers():
        raise EarEdgeError(f"this build of ONNX Runtime has no cuda. {hint}")
    with contextlib.redirect_stdout(io.StringIO()) as stdout:  # ONNX Runtime prints its failures there
        if hasattr(onnxruntime, "preload_dlls"):  # finds the CUDA libraries that pip installed; from 1.21
            onnxruntime.preload_dlls()
        network = OnnxRuntimeBackend(path, threads, CUDA_PROVIDER)
    active_provider = network.session.get_providers()[0]
    if active_provider != CUDA_PROVIDER:
        cause = re.search(r"^(Failed to load|EP Error) .*", stdout.getvalue(), re.MULTILINE)
        detail = f" ({cause[0].strip()})" if cause else ""
        raise EarEdgeError(
            f"cuda did not start, and ONNX Runtime fell back to {active_provider}{detail}. {hint}"
        )
    network.session.disable_fallback()
    # Some CUDA failures appear only at the first inference.
    network(np.zeros(network.session.get_inputs()[0].shape[1:], np.uint8))
    return network
