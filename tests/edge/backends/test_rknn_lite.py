"""rknnlite has wheels only for aarch64 and needs the NPU, so a fake with its interface and side effects is used.

The adapter changes process-wide state, so each test runs in a subprocess.
"""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Rockchip boards run Linux")

FAKE_API = """
import ctypes, logging, pathlib
import numpy as np

logging._levelToName = {50: "C", 40: "E", 30: "W", 20: "I", 10: "D"}
logging._nameToLevel = {name: level for level, name in logging._levelToName.items()}

class RKNNLite:
    def load_rknn(self, path, key_path=None):
        self.model = pathlib.Path(path).read_text()
        return 0

    def init_runtime(self, target=None, device_id=None, async_mode=False, core_mask=0):
        ctypes.CDLL(None).printf(b"I RKNN: RKNN Runtime Information\\n")
        if self.model == "other chip":
            logging.getLogger("acuityLogger").error("Traceback (most recent call last):\\n  File\\nException: INVALID")
            return -1
        return 0

    def inference(self, inputs, data_type=None, data_format=None, inputs_pass_through=None, get_frame_id=False,
                  reuse_outputs=False):
        (batch,) = inputs
        assert (batch.dtype, batch.ndim, data_format) == (np.uint8, 4, ["nhwc"]) and batch.flags.c_contiguous
        return None if self.model == "hangs" else [batch.transpose(0, 3, 1, 2).astype(np.float32, order="C")]

    def release(self):
        print("released")
"""
PROGRAM = """
import logging, pathlib
import numpy as np
from earedge.backends.registry import load_network
from earedge.errors import EarEdgeError

image = np.arange(72, dtype=np.uint8).reshape(4, 6, 3)[:, ::-1]
try:
    (output,) = load_network(pathlib.Path("model.rknn"), "rknn", "int8")(image)
    print(np.array_equal(output, image))
except EarEdgeError as error:
    print(error)
logging.getLogger().setLevel("INFO")
assert logging.getLevelName(logging.WARNING) == "WARNING"
"""


def run_with_fake_npu(directory, model):
    (directory / "rknnlite").mkdir()
    (directory / "rknnlite" / "api.py").write_text(FAKE_API)
    (directory / "model.rknn").write_text(model)
    result = subprocess.run([sys.executable, "-c", PROGRAM], cwd=directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def test_backend_returns_nhwc_maps_releases_the_npu_and_keeps_stdout_clean(tmp_path):
    result = run_with_fake_npu(tmp_path, "valid")
    assert result.stdout.split() == ["released", "True"]
    assert "RKNN Runtime Information" in result.stderr


def test_load_names_the_likely_causes_without_a_traceback(tmp_path):
    result = run_with_fake_npu(tmp_path, "other chip")
    assert "cannot load model.rknn" in result.stdout and "EAREDGE_RKNN_CHIP" in result.stdout
    assert "Exception: INVALID" in result.stderr and "Traceback" not in result.stderr


def test_backend_raises_when_inference_fails(tmp_path):
    assert "inference on the NPU failed" in run_with_fake_npu(tmp_path, "hangs").stdout
