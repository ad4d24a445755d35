"""Why a backend cannot run a bundle on this machine, determined without importing the runtime."""

from earedge.backends import registry
from earedge.backends.gpu_setup import GPU_BACKENDS, get_gpu_setup_hint, has_gpu_onnxruntime
from earedge.bundle.manifest import Precision
from earedge.bundle.reader import Bundle
from earedge.devices.board import Board
from earedge.errors import EarEdgeError


def list_board_backends(board: Board) -> list[str]:
    """Return the backends that `doctor` and `bench` report on.

    A GPU backend that is not installed is listed only if the board has a GPU and lacks `tensorrt`.
    """
    names = registry.list_automatic_backends(board.profile)
    installed_gpu_backends = [name for name in GPU_BACKENDS if registry.is_installed(name)]
    has_gpu = board.kind == "jetson" or board.nvidia_gpu or has_gpu_onnxruntime()
    lists_missing = has_gpu and "tensorrt" not in installed_gpu_backends
    return [
        name for name in names if name not in GPU_BACKENDS or name in installed_gpu_backends or lists_missing
    ]


def get_unavailability_reason(
    bundle: Bundle, board: Board, backend: str, precision: Precision | None = None
) -> str | None:
    """Return the cause and its fix, or None if `backend` can run. A `precision` of None accepts any."""
    if not registry.is_installed(backend):
        if backend == "onnxruntime" and board.kind == "jetson":  # the CPU build would replace the GPU build
            return f"onnxruntime is not installed. {get_gpu_setup_hint(board, 'cuda')}"
        return str(registry.make_install_error(backend, board))
    default_precision = next(iter(registry.get_runtime(backend).variants))
    precision = precision or next(iter(registry.list_precisions(bundle, backend)), default_precision)
    try:
        for role in bundle.manifest.roles:
            registry.get_model_path(bundle, role, backend, precision)
    except EarEdgeError as error:
        return str(error)
    return None
