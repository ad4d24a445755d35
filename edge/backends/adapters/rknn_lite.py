"""A Rockchip NPU, through rknn-toolkit-lite2."""

import ctypes
import logging
import weakref
from pathlib import Path

import numpy as np

from earedge.arrays import Floats, Image
from earedge.bundle.manifest import Precision
from earedge.errors import EarEdgeError

# Importing rknnlite replaces the logging module's level names with initials, after which `setLevel("INFO")`
# raises ValueError in the whole process.
_level_names = dict(logging._levelToName), dict(logging._nameToLevel)
try:
    from rknnlite.api import RKNNLite  # type: ignore[import-not-found]
finally:
    logging._levelToName.update(_level_names[0])
    logging._nameToLevel.update(_level_names[1])


def _shorten_traceback(record: logging.LogRecord) -> bool:
    """rknnlite logs each failure as a traceback. Keep its last line, which is the exception."""
    if (message := record.getMessage()).startswith("Traceback"):
        record.msg, record.args = message.strip().rpartition("\n")[2], ()
    return True


logging.getLogger("acuityLogger").addFilter(_shorten_traceback)


def _redirect_c_stdout() -> None:
    """Send C's `printf` to stderr: librknnrt logs to stdout, where `--json` results go. Python's is unchanged."""
    libc = ctypes.CDLL(None)
    ctypes.c_void_p.in_dll(libc, "stdout").value = ctypes.c_void_p.in_dll(libc, "stderr").value


class RknnBackend:
    def __init__(self, path: Path) -> None:
        self._runtime = RKNNLite()
        weakref.finalize(self, self._runtime.release)  # frees the NPU's memory when a bundle is replaced
        if self._runtime.load_rknn(str(path)) or self._runtime.init_runtime():
            raise EarEdgeError(
                f"the NPU cannot load {path.name}. It needs the RKNPU driver, /usr/lib/librknnrt.so from "
                "Rockchip's rknn-toolkit2 repository, and a bundle exported with EAREDGE_RKNN_CHIP set to this "
                "board's chip"
            )

    def __call__(self, image_rgb: Image) -> list[Floats]:
        batch = np.ascontiguousarray(image_rgb)[None]
        outputs = self._runtime.inference([batch], data_format=["nhwc"], reuse_outputs=True)
        if outputs is None:
            raise EarEdgeError("inference on the NPU failed")
        return [output[0].transpose(1, 2, 0) for output in outputs]


def load(path: Path, precision: Precision, threads: int | None) -> RknnBackend:
    _redirect_c_stdout()
    return RknnBackend(path)
