"""The TensorRT backend on a fake GPU that computes through ONNX Runtime. test_nvidia.py uses a real one."""

import gc
import logging
import shutil
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("cuda.bindings.driver")
pytest.importorskip("onnx")

import onnx.parser

from earedge.backends import adapters, benchmark, registry
from earedge.backends.adapters import cuda_graph
from earedge.backends.availability import get_unavailability_reason, list_board_backends
from earedge.backends.registry import load_network, load_networks
from earedge.backends.selection import select_networks
from earedge.bundle import test_vectors
from earedge.bundle.reader import Bundle
from earedge.devices.board import probe_board
from earedge.errors import EarEdgeError
from tests.edge.backends.fake_gpu import FakeDriver, FakeTensorRt

BUILTIN = Bundle.open()
ALIGNER = BUILTIN.get_model_path("aligner", "onnx", "fp32")
CROP = np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8)


def open_without_vectors():
    bundle = Bundle.open()
    bundle.manifest = replace(bundle.manifest, test_vectors=None)
    return bundle


@pytest.fixture
def fp16_model(tmp_path):
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 17]>
        half (uint8[1, 96, 96, 3] image) => (float[1, 96, 96, 3] map) {
            pixels = Cast<to = 10>(image)
            map = Cast<to = 1>(pixels)
        }"""
    )
    onnx.save(model, tmp_path / "half.onnx")
    return tmp_path / "half.onnx"


@pytest.fixture(autouse=True)
def tensorrt(tmp_path, monkeypatch):
    gpu = FakeDriver()
    gpu.install(monkeypatch)
    monkeypatch.setitem(sys.modules, "tensorrt", module := FakeTensorRt(gpu))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    finalizers = []

    def record_finalizer(*arguments):
        finalizers.append(weakref.finalize(*arguments))
        return finalizers[-1]

    monkeypatch.setattr(cuda_graph, "weakref", SimpleNamespace(finalize=record_finalizer))
    cuda_graph.get_device.cache_clear()
    yield module
    for finalizer in finalizers:  # or they would run later, against the real driver
        finalizer()
    sys.modules.pop("earedge.backends.adapters.tensorrt_engine", None)
    vars(adapters).pop("tensorrt_engine", None)
    cuda_graph.get_device.cache_clear()


@pytest.fixture
def list_engines(tmp_path):
    return lambda: sorted((tmp_path / "cache/earedge/tensorrt").glob("*"))


def load_engine(precision="fp32", path=ALIGNER):
    network = load_network(path, "tensorrt", precision)
    network.verify_engine(lambda network: None)
    return network


def test_backend_matches_onnxruntime_for_each_new_input_on_any_thread():
    network, reference = load_engine(), load_network(ALIGNER, "onnxruntime", "fp32", 1)
    with ThreadPoolExecutor(1) as executor:
        for image in (CROP, 255 - CROP, CROP[::-1]):
            maps = executor.submit(network, image).result()
            for actual, expected in zip(maps, reference(image), strict=True):
                np.testing.assert_array_equal(actual, expected, strict=True)


def test_backend_frees_gpu_resources_but_not_the_memory_of_live_outputs(tensorrt):
    heatmaps = load_engine()(CROP)[0]
    gc.collect()
    gpu = tensorrt.gpu
    assert (len(gpu.host_memory), gpu.device_memory, gpu.streams, gpu.graphs) == (1, {}, {}, {})
    del heatmaps
    assert not gpu.host_memory


@pytest.mark.parametrize(
    ("version", "precision", "flags"),
    [
        ("10.3.0", "fp32", set()),
        ("10.3.0", "fp16", {"TF32", "FP16"}),
        ("10.3.0", "int8", {"TF32", "FP16", "INT8"}),
        ("11.5.0.63", "fp32", set()),
        ("11.5.0.63", "fp16", {"TF32"}),
        ("11.5.0.63", "int8", {"TF32"}),
    ],
)
def test_engine_is_built_once_with_the_flags_of_its_precision(
    tensorrt, fp16_model, version, precision, flags
):
    tensorrt.set_version(version)
    for _ in range(2):
        np.testing.assert_array_equal(load_engine(precision, fp16_model)(CROP)[0], CROP)
    assert tensorrt.builds == [flags]


def test_engines_are_cached_after_they_pass_the_test_vectors(tensorrt, monkeypatch):
    load_networks(BUILTIN, "tensorrt", "fp32")
    monkeypatch.delattr(test_vectors, "check_network")
    load_networks(BUILTIN, "tensorrt", "fp32")
    assert len(tensorrt.builds) == 3


def test_fp16_from_an_fp32_model_needs_tensorrt_10(tensorrt):
    load_engine("fp16")
    tensorrt.set_version("11.5.0.63")
    with pytest.raises(EarEdgeError, match=r"needs fp16 ONNX .* `earedge export --device jetson"):
        load_engine("fp16")


def test_load_rejects_tensorrt_8(tensorrt):
    tensorrt.set_version("8.6.2")
    with pytest.raises(EarEdgeError, match=r"TensorRT 8\.6\.2 is too old"):
        load_engine()


DISTORTIONS = {
    "zeros": np.zeros_like,
    "nan": lambda values: values * np.nan,
    "reversed channels": lambda values: values[..., ::-1],
}


@pytest.mark.parametrize("distortion", DISTORTIONS)
@pytest.mark.parametrize("has_vectors", [True, False])
def test_wrong_engine_is_neither_used_nor_cached(tensorrt, list_engines, distortion, has_vectors):
    bundle = BUILTIN if has_vectors else open_without_vectors()
    tensorrt.distort_output = DISTORTIONS[distortion]
    with pytest.raises(EarEdgeError, match="match the bundle's" if has_vectors else "match the CPU's"):
        load_networks(bundle, "tensorrt", "fp32")
    assert not list_engines()


@pytest.mark.parametrize("cpu_backend", ["onnxruntime", "tflite", None])
def test_bundle_without_test_vectors_is_checked_against_a_cpu_backend(monkeypatch, list_engines, cpu_backend):
    monkeypatch.setattr(registry, "is_installed", lambda backend: backend in ("tensorrt", cpu_backend))
    if cpu_backend:
        load_networks(open_without_vectors(), "tensorrt", "fp16")
    else:
        with pytest.raises(EarEdgeError, match=r"no test vectors.*`earedge export --device jetson"):
            load_networks(open_without_vectors(), "tensorrt", "fp16")
    assert len(list_engines()) == (3 if cpu_backend else 0)


def test_unverified_engine_is_not_cached(list_engines):
    load_network(ALIGNER, "tensorrt", "fp32")
    assert not list_engines()


def test_cache_key_covers_model_precision_versions_and_gpu(tensorrt, tmp_path):
    path = Path(shutil.copy(ALIGNER, tmp_path))
    load_engine("fp32")
    load_engine("fp32", path)
    assert len(tensorrt.builds) == 1
    changes = [
        lambda: None,  # only the precision differs
        lambda: shutil.copy(BUILTIN.get_model_path("describer", "onnx", "fp32"), path),
        lambda: tensorrt.set_version("10.16.1.11"),
        lambda: setattr(tensorrt.gpu, "version", 13000),
        lambda: setattr(tensorrt.gpu, "device_name", b"NVIDIA Thor"),
        lambda: setattr(tensorrt.gpu, "multiprocessor_count", 16),
    ]
    for build_count, change in enumerate(changes, 2):
        change()
        cuda_graph.get_device.cache_clear()
        load_engine("fp16", path)
        assert len(tensorrt.builds) == build_count


@pytest.mark.parametrize(
    "corrupt", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"\xff"]
)
def test_corrupt_cache_entry_is_rebuilt(tensorrt, list_engines, corrupt):
    load_engine()
    (path,) = list_engines()
    content = path.read_bytes()
    path.write_bytes(corrupt(content))
    load_engine()
    assert len(tensorrt.builds) == 2 and path.read_bytes() == content


def test_cached_engine_is_rebuilt_when_tensorrt_rejects_it(tensorrt):
    load_engine()
    tensorrt.accepts_cached_plans = False
    load_engine()
    assert len(tensorrt.builds) == 2


def test_unwritable_cache_only_logs_a_warning(tmp_path, caplog):
    (tmp_path / "cache").write_text("a file in place of the directory")
    assert load_engine()(CROP)[0].shape == (12, 12, 55)
    assert "built at every start" in caplog.text


def test_parser_and_builder_errors_give_tensorrts_cause(tensorrt):
    with pytest.raises(EarEdgeError, match=r"failed to parse aligner-int8\.onnx: .*UINT8"):
        load_engine("int8", BUILTIN.get_model_path("aligner", "onnx", "int8"))
    tensorrt.build_error = "Error Code 2:\n OutOfMemory"
    with pytest.raises(EarEdgeError, match=r"from aligner-fp32\.onnx: Error Code 2: OutOfMemory$"):
        load_engine()


@pytest.mark.parametrize(("version", "precisions"), [("10.3.0", ["fp32", "fp16"]), ("11.5.0.63", ["fp32"])])
def test_auto_selects_tensorrt_on_a_jetson_with_the_builtin_bundle(
    tensorrt, monkeypatch, caplog, version, precisions
):
    def time_networks(bundle, options, fastest_ms, config):
        return {option.precision: 1.0 if option.backend == "tensorrt" else 9.0 for option in options}

    tensorrt.set_version(version)
    monkeypatch.setenv("EAREDGE_BOARD", "jetson")
    monkeypatch.setattr(benchmark, "call_in_subprocess", lambda _, *rest: benchmark.time_in_process(*rest))
    monkeypatch.setattr(benchmark, "time_networks", time_networks)
    assert select_networks(BUILTIN).backend == "tensorrt"
    assert len(tensorrt.builds) == 3 * len(precisions)  # loading the winner reuses the timed engines
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert list_board_backends(probe_board()) == ["tensorrt", "tflite", "onnxruntime"]


def test_missing_cuda_bindings_gives_the_installer_command(monkeypatch):
    monkeypatch.setenv("EAREDGE_BOARD", "jetson")
    monkeypatch.setitem(sys.modules, "cuda", None)
    reason = get_unavailability_reason(BUILTIN, probe_board(), "tensorrt")
    assert reason.startswith("cuda-bindings is not installed") and reason.endswith("jetson.sh")
