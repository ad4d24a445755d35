import json
import shutil
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch

from earedge import Recognizer, enrol
from earedge.backends.registry import load_networks
from earedge.bundle.reader import BUILTIN_BUNDLE, Bundle, compute_sha256
from earedge.calibration.int8.ranges import find_ranges
from earedge.datasets.synthetic2d.samples import generate_portrait
from earedge.detection.detector import Detector
from earedge.errors import EarEdgeError
from earedge.export import staging
from earedge.export.exporter import Exporter, ExportRequest
from earedge.export.formats import CONVERTERS
from earedge.training.defaults import DEFAULT_PARAMETERS
from earedge.training.identity.features import BUILTIN_FEATURES, TrainedFeatures
from earedge.training.networks.detector import DetectorNet
from earedge.training.weights import (
    BUILTIN,
    BUILTIN_WEIGHTS,
    DEFAULT_DETECTOR,
    load_detector,
    load_embedding_network,
    save_network,
)
from tests.edge.bundle.manifests import set_manifest_value
from tests.synthetic import draw_image

pytestmark = pytest.mark.usefixtures("few_check_frames")

SMALL_INPUT_HW = (192, 256)
ONNX_FP32 = ("onnx", "fp32")


def run_export(out, *variants, **options):
    return Exporter(ExportRequest(out, list(variants or [ONNX_FP32]), SMALL_INPUT_HW, **options)).run()


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def inject_fault(monkeypatch, format, change):
    converter = CONVERTERS[format]
    write = lambda network, variant, path: converter.write(change(network), variant, path)  # noqa: E731
    monkeypatch.setitem(CONVERTERS, format, replace(converter, write=write))


def swap_red_and_blue(network):
    stem, *rest = network.graph.ops
    stem = replace(stem, filters=replace(stem.filters, weight=stem.filters.weight[:, ::-1]))
    return replace(
        network, graph=type(network.graph)([stem, *rest], network.graph.shapes, network.graph.outputs)
    )


def scale_ranges(factor):
    return lambda network: replace(
        network,
        ranges={name: one * (1 if name == "image" else factor) for name, one in network.ranges.items()},
    )


@pytest.mark.parametrize(
    ("precision", "change"),
    [
        ("fp32", swap_red_and_blue),
        ("int8", swap_red_and_blue),
        ("int8", scale_ranges(0.1)),
        ("int8", scale_ranges(30)),
    ],
    ids=["swapped-fp32", "swapped-int8", "narrow-ranges", "wide-ranges"],
)
def test_export_omits_a_file_that_fails_parity(tmp_path, monkeypatch, precision, change):
    inject_fault(monkeypatch, "tflite", change)
    report = run_export(tmp_path / "bundle", ONNX_FP32, ("tflite", precision))
    assert {(one.role, one.variant[0]) for one in report.outcomes if one.parity.failures} == {
        ("detector", "tflite"),
        ("aligner", "tflite"),
        ("describer", "tflite"),
        ("rotation", "tflite"),
    }
    assert not list((tmp_path / "bundle").glob("*.tflite"))
    assert [file.format for file in Bundle.open(tmp_path / "bundle").manifest.networks["detector"].files] == [
        "onnx"
    ]


class TestExistingBundle:
    @pytest.fixture
    def old_files(self, tmp_path):
        shutil.copytree(BUILTIN_BUNDLE, tmp_path / "bundle")
        return read_files(tmp_path / "bundle")

    def test_export_keeps_it_after_an_interrupt_or_a_total_failure(self, tmp_path, monkeypatch, old_files):
        def interrupt(_):
            raise KeyboardInterrupt

        inject_fault(monkeypatch, "tflite", interrupt)
        with pytest.raises(KeyboardInterrupt):
            run_export(tmp_path / "bundle", ("onnx", "fp16"), ("tflite", "fp32"))
        inject_fault(monkeypatch, "onnx", swap_red_and_blue)
        with pytest.raises(EarEdgeError, match="no format passed"):
            run_export(tmp_path / "bundle")
        assert read_files(tmp_path / "bundle") == old_files
        assert [path.name for path in tmp_path.iterdir()] == ["bundle"]

    def test_stage_bundle_replaces_it(self, tmp_path, old_files):
        with staging.stage_bundle(tmp_path / "bundle") as directory:
            (directory / "new").write_bytes(b"new")
        assert read_files(tmp_path / "bundle") == {"new": b"new"}
        assert [path.name for path in tmp_path.iterdir()] == ["bundle"]

    def test_stage_bundle_restores_its_backup_after_a_power_cut(self, tmp_path, old_files):
        (tmp_path / "bundle").rename(tmp_path / ".bundle.replaced")
        with pytest.raises(KeyboardInterrupt), staging.stage_bundle(tmp_path / "bundle"):
            raise KeyboardInterrupt
        assert read_files(tmp_path / "bundle") == old_files


@pytest.mark.parametrize("name", ["photos/holiday.jpg", "photos.zip", "notes.txt"])
def test_export_never_replaces_files_that_are_not_a_bundle(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(EarEdgeError, match="--out"):
        run_export(tmp_path / name.split("/")[0])
    assert (tmp_path / name).read_text() == "mine"


def test_export_fails_when_the_detector_finds_no_ear(tmp_path):
    save_network(DetectorNet(DEFAULT_DETECTOR, ["ear"]), tmp_path / "untrained.safetensors", {})
    with pytest.raises(EarEdgeError, match="nothing to check the export against"):
        run_export(tmp_path / "bundle", detector=tmp_path / "untrained.safetensors")
    with pytest.raises(EarEdgeError, match="needs --calibration"):
        run_export(tmp_path / "bundle", ("onnx", "int8"), detector=tmp_path / "untrained.safetensors")
    assert not (tmp_path / "bundle").exists()


def test_export_keeps_the_classes_of_a_multiclass_detector(tmp_path):
    single_class, _ = load_detector(BUILTIN["detector"])
    multiclass = DetectorNet(DEFAULT_DETECTOR, ["Ada", "Grace", "Hedy"])
    state = single_class.state_dict()
    for name in [name for name in state if name.startswith("heads.")]:
        boxes = state[name].unflatten(0, (3, 6))[:, :5]
        classes = torch.zeros_like(boxes[:, :3])
        if name.endswith("bias"):
            classes += torch.tensor([-4.0, 4.0, -4.0])
        state[name] = torch.cat([boxes, classes], 1).flatten(0, 1)
    multiclass.load_state_dict(state)
    save_network(multiclass, tmp_path / "people.safetensors", {})

    run_export(tmp_path / "bundle", detector=tmp_path / "people.safetensors")
    bundle = Bundle.open(tmp_path / "bundle")
    detector = Detector(
        load_networks(bundle, "onnxruntime", "fp32").by_role["detector"], bundle.manifest.detector_spec
    )
    assert detector.spec.class_names[detector(generate_portrait(1).image_bgr).class_ids[0]] == "Grace"
    assert bundle.manifest.networks["detector"].origin["licence"] == "not stated"


def test_export_accepts_an_embedding_network_and_features_of_release_0_2(tmp_path, monkeypatch):
    monkeypatch.setattr(Exporter, "measure_fpir", lambda _: {})  # test_fpir_check.py covers it
    network, _ = load_embedding_network(BUILTIN["describer"])
    network.pose = None
    save_network(network, describer := tmp_path / "describer.safetensors", {})
    builtin = TrainedFeatures.load(BUILTIN_FEATURES)
    fitted = asdict(builtin.fitted) | {"depth": {"min_depth": 0.19}}
    del fitted["liveness"], fitted["gate"]["pose_gain"], fitted["gate"]["pose_span_degrees"]
    features = tmp_path / "features.npz"
    builtin.model.save(features, fitted=json.dumps(fitted), describer=compute_sha256(describer))

    manifest = run_export(tmp_path / "bundle", describer=describer, features=features).manifest
    assert manifest.sha256["features.npz"] == compute_sha256(features)  # so `templates_id` is unchanged
    assert (manifest.fitted.gate.pose_gain, manifest.fitted.liveness) == (0, DEFAULT_PARAMETERS.liveness)
    recognizer = Recognizer(tmp_path / "bundle", tmp_path / "gallery.db", backend="onnxruntime")
    enrol(recognizer, "Ada", [("first", draw_image(1))])
    assert [ear.name for ear in recognizer.recognize(draw_image(1, shot=1))] == ["Ada"]

    set_manifest_value(tmp_path / "bundle", "fitted.gate.pose_gain", 0.05)
    with pytest.raises(EarEdgeError, match="pose_gain"):
        Bundle.open(tmp_path / "bundle")


def test_builtin_bundle_matches_the_builtin_weights():
    manifest = Bundle.open().manifest
    for role, path in BUILTIN.items():
        assert manifest.networks[role].weights_sha256 == compute_sha256(path)
    assert manifest.fitted.liveness == DEFAULT_PARAMETERS.liveness
    for name in (DEFAULT_DETECTOR, "yolov5s-mg", "aligner", "describer", "rotation"):
        ranges = find_ranges(BUILTIN_WEIGHTS, compute_sha256(BUILTIN_WEIGHTS / f"{name}.safetensors"))
        assert all(np.isfinite(one).all() for one in ranges.values())
    for path in BUILTIN_BUNDLE.glob("detector-int8.*"):
        assert path.stat().st_size <= 2.9e6
