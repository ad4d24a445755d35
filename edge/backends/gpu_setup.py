"""Whether the GPU backends' packages are installed, and how to install them. Imports no runtime."""

from importlib.util import find_spec
from pathlib import Path

from earedge.devices.board import Board

GPU_BACKENDS = ("tensorrt", "cuda")
JETPACK_7_L4T_RELEASE = 38


def has_gpu_onnxruntime() -> bool:
    """Both builds are imported as `onnxruntime`, and the one installed last overwrites the other."""
    spec = find_spec("onnxruntime")
    return bool(spec and spec.origin and any(Path(spec.origin).parent.glob("capi/*providers_cuda.*")))


def find_missing_gpu_package(backend: str) -> str | None:
    """Return the name of a package that `backend`, one of GPU_BACKENDS, needs and that is not installed."""
    if backend == "cuda":
        return None if has_gpu_onnxruntime() else "ONNX Runtime's GPU build"
    if not find_spec("tensorrt"):
        return "TensorRT"
    return None if find_spec("cuda") and find_spec("cuda.bindings") else "cuda-bindings"


def get_gpu_setup_hint(board: Board, backend: str) -> str:
    """Return the instruction that makes `backend`, one of GPU_BACKENDS, work on `board`."""
    if board.kind == "jetson":
        command = "Run: sudo apt install nvidia-jetpack && sudo devices/install/jetson.sh"
        if backend == "cuda" and (board.l4t_release or 0) < JETPACK_7_L4T_RELEASE:
            return f"{command} --gpu-wheel WHEEL, with the onnxruntime-gpu wheel for your JetPack"
        return command
    if not board.nvidia_gpu:
        return "No NVIDIA driver is loaded: install one so that `nvidia-smi` works, or use --backend openvino"
    if backend == "tensorrt":
        return "Run: pip install tensorrt cuda-bindings"
    return 'Run: pip uninstall -y onnxruntime onnxruntime-gpu && pip install "onnxruntime-gpu[cuda,cudnn]"'
