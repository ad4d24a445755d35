import os
import platform
import subprocess
import sys

import numpy as np
import pytest

from earedge.backends import registry
from earedge.backends.model_cache import MAX_ENTRY_COUNT, CacheEntry
from earedge.backends.registry import list_precisions, load_network, load_networks
from earedge.bundle.reader import Bundle
from earedge.datasets.synthetic2d.samples import generate_portrait
from earedge.detection.boxes import compute_bounding_box, compute_pairwise_iou
from earedge.detection.detector import Detector
from earedge.errors import EarEdgeError

# OpenVINO's Arm build cannot compile the INT8 files, and `auto` skips them there.
OPENVINO_PRECISION = "fp32" if platform.machine() == "aarch64" else "int8"
BUILTIN_OPTIONS = [
    ("openvino", "fp32"),
    ("openvino", OPENVINO_PRECISION),
    ("onnxruntime", "fp32"),
    ("onnxruntime", "int8"),
    ("tflite", "int8"),
]
CROP = np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8)


@pytest.mark.parametrize(("backend", "precision"), BUILTIN_OPTIONS)
def test_builtin_networks_follow_the_backend_protocol(backend, precision):
    bundle, portrait = Bundle.open(), generate_portrait(1)
    assert precision in list_precisions(bundle, backend)
    networks = load_networks(bundle, backend, precision, 1)
    detector = Detector(networks.by_role["detector"], bundle.manifest.detector_spec)
    for input_hw in (detector.spec.coarse_hw, detector.spec.input_hw):
        boxes = detector.run_pass(portrait.image_bgr, input_hw, 0.3).boxes_xyxy
        assert compute_pairwise_iou(boxes[:1], compute_bounding_box(portrait.landmarks_xy)[None]).item() > 0.6

    maps = [values.copy() for values in networks.by_role["aligner"](CROP)]
    assert [(values.shape, values.dtype) for values in maps] == [
        ((12, 12, 55), np.float32),
        ((1, 1, 2), np.float32),
    ]
    assert not np.array_equal(networks.by_role["aligner"](255 - CROP)[0], maps[0])
    strided_view = CROP[..., ::-1].copy()[..., ::-1]
    np.testing.assert_array_equal(networks.by_role["aligner"](strided_view)[0], maps[0])


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime", "tflite"])
def test_load_imports_one_runtime_with_telemetry_disabled(backend):
    precision = OPENVINO_PRECISION if backend == "openvino" else "int8"
    script = f"""
import os, sys
from earedge.backends.registry import load_network, get_model_path
from earedge.bundle.reader import Bundle
load_network(get_model_path(Bundle.open(), "aligner", "{backend}", "{precision}"), "{backend}", "{precision}")
runtimes = {{"openvino", "onnxruntime", "ai_edge_litert", "tflite_runtime", "torch", "openvino_telemetry"}}
opt_outs = map(os.getenv, ["OPENVINO_TELEMETRY_OPTOUT", "ORT_DISABLE_TELEMETRY"])
print(len(runtimes & set(sys.modules)), *opt_outs)
"""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("OPENVINO_TELEMETRY_OPTOUT", raising=False)
        patch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
        output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert (
        output.strip()
        == {"openvino": "1 1 None", "onnxruntime": "1 None 1", "tflite": "1 None None"}[backend]
    )


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime", "tflite"])
def test_load_raises_a_one_line_error_for_an_invalid_model(backend, tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"no model")
    with pytest.raises(EarEdgeError, match=rf"\A{backend} cannot load model\.onnx: [^\n]+\Z"):
        load_network(tmp_path / "model.onnx", backend, "fp32")


def test_load_names_a_missing_backend_file_or_package(monkeypatch):
    with pytest.raises(EarEdgeError, match="choose from openvino"):
        load_networks(Bundle.open(), "opencl", "fp32")
    with pytest.raises(EarEdgeError, match="earedge export --format tflite --precision fp32"):
        load_networks(Bundle.open(), "tflite", "fp32")
    monkeypatch.setattr(registry, "find_spec", lambda _: None)
    with pytest.raises(EarEdgeError, match=r'pip install "\.\[openvino\]"'):
        load_networks(Bundle.open(), "openvino", "int8")


class TestCompileCache:
    @pytest.fixture
    def compute_heatmaps(self, tmp_path, monkeypatch):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        path = registry.get_model_path(Bundle.open(), "aligner", "openvino", OPENVINO_PRECISION)
        return lambda: load_network(path, "openvino", OPENVINO_PRECISION, 1)(CROP)[0].tolist()

    def test_second_load_does_not_compile(self, compute_heatmaps, monkeypatch):
        expected = compute_heatmaps()
        monkeypatch.setattr("openvino.Core.compile_model", None)
        assert compute_heatmaps() == expected

    @pytest.mark.parametrize("kept_fraction", [0, 0.5])
    def test_corrupt_entry_is_rebuilt(self, compute_heatmaps, tmp_path, kept_fraction):
        expected = compute_heatmaps()
        (entry,) = tmp_path.rglob("*.blob")
        content = entry.read_bytes()
        corrupt = content[: int(kept_fraction * len(content))].ljust(len(content), b"\x01")
        entry.write_bytes(corrupt)
        assert compute_heatmaps() == expected
        assert entry.read_bytes() != corrupt

    def test_load_works_with_an_unwritable_cache(self, compute_heatmaps, tmp_path):
        (tmp_path / "cache").write_text("a file in place of the directory")
        assert np.shape(compute_heatmaps()) == (12, 12, 55)


def test_cache_evicts_the_oldest_entries_but_never_the_new_one(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    entries = [CacheEntry("runtime", index) for index in range(MAX_ENTRY_COUNT + 2)]
    for index, entry in enumerate(entries):
        entry.write(b"model")
        os.utime(entry.path, (4e9 + index, 4e9 + index))  # later than the clock, as after a clock reset
    assert [entry.read() for entry in entries] == [None, None, *[b"model"] * MAX_ENTRY_COUNT]
