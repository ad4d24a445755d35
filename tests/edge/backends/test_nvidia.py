"""The GPU backends on their real packages. tests/platforms/gpu_wheel.sh installs those."""

import logging
from dataclasses import replace

import numpy as np
import pytest

from earedge.backends.gpu_setup import get_gpu_setup_hint, has_gpu_onnxruntime
from earedge.backends.registry import is_installed, load_networks
from earedge.backends.selection import select_networks
from earedge.bundle.reader import Bundle
from earedge.datasets.synthetic2d.samples import generate_portrait
from earedge.detection.detector import Detector
from earedge.devices.board import probe_board
from earedge.errors import EarEdgeError

BUNDLE = Bundle.open()
HAS_GPU = bool(probe_board().nvidia_gpu)
requires_no_gpu = pytest.mark.skipif(HAS_GPU, reason="needs a machine without a GPU")


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@requires_no_gpu
@pytest.mark.parametrize("backend", ["tensorrt", "cuda"])
def test_named_gpu_backend_raises_without_a_gpu(backend, capfd):
    cause = "fell back to CPU" if backend == "cuda" and has_gpu_onnxruntime() else "is not installed"
    with pytest.raises(EarEdgeError, match=f"{cause}.* No NVIDIA driver"):
        select_networks(BUNDLE, backend, "fp32")
    assert capfd.readouterr().out == ""


@requires_no_gpu
@pytest.mark.skipif(not has_gpu_onnxruntime(), reason="needs onnxruntime-gpu")
def test_auto_warns_with_the_fix_without_a_gpu(monkeypatch, caplog):
    monkeypatch.setenv("EAREDGE_BOARD", "jetson")
    assert select_networks(BUNDLE).backend in ("onnxruntime", "tflite")
    warnings = [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]
    assert [warning.split()[0] for warning in warnings] == ["cuda", "TensorRT"]
    assert all("nvidia-jetpack" in warning for warning in warnings)


@pytest.mark.parametrize(
    ("backend", "l4t_release", "needs_wheel"),
    [("tensorrt", 36, False), ("cuda", 36, True), ("cuda", 38, False)],
)
def test_setup_hint_asks_for_a_wheel_only_for_cuda_on_jetpack_6(backend, l4t_release, needs_wheel):
    hint = get_gpu_setup_hint(replace(probe_board(), kind="jetson", l4t_release=l4t_release), backend)
    assert "jetson.sh" in hint and ("--gpu-wheel" in hint) == needs_wheel


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
@pytest.mark.parametrize("backend", ["cuda", "tensorrt"])
def test_gpu_boxes_match_cpu_boxes(backend):
    if not is_installed(backend):
        pytest.skip(f"needs the packages of the {backend} backend")
    image_bgr = generate_portrait(0).image_bgr
    gpu_boxes, cpu_boxes = (
        Detector(load_networks(BUNDLE, name, "fp32").by_role["detector"], BUNDLE.manifest.detector_spec)(
            image_bgr
        ).boxes_xyxy
        for name in (backend, "onnxruntime")
    )
    assert len(cpu_boxes)
    np.testing.assert_allclose(gpu_boxes, cpu_boxes, atol=1)
