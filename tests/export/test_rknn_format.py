"""The simulator tests need RKNN-Toolkit2's 5 GB environment, and skip without it."""

import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from earedge.errors import EarEdgeError, UsageError
from earedge.export import rknn_environment
from earedge.export.formats import CONVERTERS, require_converter
from earedge.export.rknn_environment import ensure_toolkit_python, find_toolkit_python
from earedge.export.rknn_format import build_int8_source_model, get_chip
from earedge.export.ultralytics_source import load_ultralytics
from earedge.export.variants import select_variants
from tests.export.test_formats import IMAGES, EveryLayer, compare_with_torch, lower_network

TOOLKIT_PYTHON = find_toolkit_python()  # at import, before fixtures redirect the cache directory
CONVERTER = CONVERTERS["rknn"]


@pytest.fixture(scope="module")
def network():
    return lower_network(lambda: EveryLayer("hardswish"))


@pytest.fixture
def toolkit(monkeypatch):
    if not TOOLKIT_PYTHON:
        pytest.skip(
            "needs RKNN-Toolkit2: run `earedge export --format rknn` once, or set EAREDGE_RKNN_PYTHON"
        )
    monkeypatch.setenv("EAREDGE_RKNN_PYTHON", str(TOOLKIT_PYTHON))


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.delenv("EAREDGE_RKNN_PYTHON", raising=False)
    monkeypatch.setattr(rknn_environment, "get_cache_directory", lambda: tmp_path)


def test_int8_source_model_matches_torch_with_float_nchw_input(network):
    model = build_int8_source_model(network.quantize_graph("tflite"))
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    # Fused INT8 kernels overflow on 8-bit weights where x86 lacks VNNI.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def run_model(image_rgb):
        outputs = session.run(None, {"image": image_rgb.transpose(2, 0, 1)[None] / np.float32(255)})
        return [output[0].transpose(1, 2, 0) for output in outputs]

    assert max(compare_with_torch(run_model, network)) < 0.3


@pytest.mark.parametrize(("precision", "max_error"), [("fp16", 0.02), ("int8", 0.3)])
def test_simulator_matches_torch_on_every_layer(toolkit, network, tmp_path, precision, max_error):
    backend = CONVERTER.load_check_backend(network, ("rknn", precision), tmp_path / "model.rknn")
    assert max(compare_with_torch(backend, network)) < max_error


def test_simulator_matches_torch_on_yolo11_attention_in_int8(toolkit, tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    monkeypatch.setenv("YOLO_AUTOINSTALL", "false")
    model = pytest.importorskip("ultralytics.nn.tasks").DetectionModel("yolo11n.yaml", nc=1, verbose=False)
    torch.save({"model": model}, tmp_path / "best.pt")
    network = lower_network(lambda: load_ultralytics(tmp_path / "best.pt", IMAGES[0].shape[:2])[0].train())
    backend = CONVERTER.load_check_backend(network, ("rknn", "int8"), tmp_path / "model.rknn")
    assert max(compare_with_torch(backend, network)) < 0.3


def test_write_compiles_for_the_selected_chip(toolkit, network, tmp_path, monkeypatch):
    monkeypatch.setenv("EAREDGE_RKNN_CHIP", "RK3576")
    CONVERTER.write(network, ("rknn", "int8"), tmp_path / "model.rknn")
    assert [path.name for path in tmp_path.iterdir()] == ["model.rknn"]
    content = (tmp_path / "model.rknn").read_bytes()
    assert content.startswith(b"RKNN") and b"rk3576" in content


def test_converter_reports_the_cause_when_the_interpreter_lacks_the_toolkit(network, tmp_path, monkeypatch):
    monkeypatch.setenv("EAREDGE_RKNN_PYTHON", sys.executable)
    arguments = network, ("rknn", "fp16"), tmp_path / "model.rknn"
    with pytest.raises(EarEdgeError, match=r"status 1: .*No module named 'rknn'"):
        CONVERTER.write(*arguments)
    with pytest.raises(EarEdgeError, match=r"status 1: .*No module named 'rknn'"):
        CONVERTER.load_check_backend(*arguments)(IMAGES[0])


def test_get_chip_defaults_to_rk3588(monkeypatch):
    monkeypatch.delenv("EAREDGE_RKNN_CHIP", raising=False)
    assert get_chip() == "rk3588"


@pytest.mark.parametrize(
    ("variable", "message"),
    [
        ("EAREDGE_RKNN_CHIP", "not a supported chip; choose"),
        ("EAREDGE_RKNN_PYTHON", "not an executable file"),
    ],
)
def test_require_converter_rejects_an_invalid_variable(monkeypatch, variable, message):
    monkeypatch.setenv(variable, "missing")
    with pytest.raises(EarEdgeError, match=f"{variable}=missing is {message}"):
        require_converter("rknn")


def test_environment_is_not_reused_after_a_failed_install(empty_cache, monkeypatch, tmp_path):
    pytest.importorskip("uv")
    monkeypatch.setattr(rknn_environment, "PYTHON_VERSION", sys.executable)
    monkeypatch.setattr(rknn_environment, "REQUIREMENTS", ("--no-index", "rknn-toolkit2"))
    with pytest.raises(
        EarEdgeError, match=r"cannot install RKNN-Toolkit2.*rknn-toolkit2.*EAREDGE_RKNN_PYTHON"
    ):
        ensure_toolkit_python()
    assert (tmp_path / "rknn-toolkit2" / "bin" / "python").exists() and find_toolkit_python() is None


def test_select_variants_lists_the_supported_precisions_for_rknn_fp32():
    with pytest.raises(UsageError, match="--precision fp16 or int8"):
        select_variants(["rknn"], ["fp32"], None)
