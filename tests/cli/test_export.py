import json
import logging
import shutil
from importlib.util import find_spec

import cv2
import pytest
import typer
from typer.testing import CliRunner

from earedge.bundle.reader import Bundle
from earedge.cli.export import export
from earedge.datasets.synthetic2d.samples import generate_portrait
from earedge.devices.profiles import PROFILES
from earedge.errors import EarEdgeError
from earedge.export.parity.metrics import LIMITS
from earedge.gallery.storage.gallery_file import GalleryFile
from earedge.training.weights import (
    BUILTIN,
    BUILTIN_WEIGHTS,
    load_detector,
    load_rotation_network,
    save_network,
)
from tests.commands import run_earedge
from tests.synthetic import PEOPLE

SMALL_INPUT = ("--imgsz", "192x256")


def invoke_export(*arguments):
    app = typer.Typer()
    app.command()(export)
    return CliRunner().invoke(app, list(map(str, arguments)))


def read_variants(bundle):
    return {(file.format, file.precision) for file in Bundle.open(bundle).manifest.networks["detector"].files}


@pytest.fixture
def image_path(tmp_path):
    cv2.imwrite(str(tmp_path / "ada.png"), generate_portrait(1).image_bgr)
    return tmp_path / "ada.png"


def test_export_writes_three_runnable_formats_by_default(tmp_path, image_path):
    output = run_earedge("export", cwd=tmp_path).stdout
    assert output.count(" ok") == 24 and "rendered scenes, not real photos" in output
    manifest = Bundle.open(tmp_path / "bundle").manifest
    assert all(
        file.parity["agreement"] >= 0.9
        for file in manifest.networks["detector"].files + manifest.networks["aligner"].files
    )
    for backend in ("onnxruntime", "openvino", "tflite"):
        options = "--bundle", tmp_path / "bundle", "--backend", backend, "--precision", "int8"
        assert len(json.loads(run_earedge("run", image_path, "--json", *options).stdout)["ears"]) == 1


def test_export_calibrates_custom_weights_on_images(tmp_path):
    network, _ = load_detector(BUILTIN_WEIGHTS / "yolov5s-mg-slim.safetensors")
    save_network(network, tmp_path / "mine.safetensors", {})
    save_network(load_rotation_network(BUILTIN["rotation"])[0], tmp_path / "rotation.safetensors", {})
    (tmp_path / "photos").mkdir()
    for person in range(18):
        cv2.imwrite(
            str(tmp_path / "photos" / f"{person}.jpg"),
            generate_portrait(person, size_wh=(320, 240)).image_bgr,
        )
    own = "--detector", tmp_path / "mine.safetensors", "--calibration", tmp_path / "photos"
    own += "--rotation", tmp_path / "rotation.safetensors"
    result = invoke_export(
        *own, *SMALL_INPUT, "--format", "tflite", "--precision", "int8", "--out", tmp_path / "pi.zip"
    )
    assert result.exit_code == 0, result.exception
    assert "6 images kept out of calibration" in result.stdout
    assert read_variants(tmp_path / "pi.zip") == {("tflite", "int8")}
    assert Bundle.open(tmp_path / "pi.zip").manifest.networks["rotation"].origin["licence"] == "not stated"


@pytest.mark.parametrize("size", ["160x224", "320X192"])
def test_imgsz_accepts_any_multiple_of_32(tmp_path, few_check_frames, size):
    result = invoke_export("--imgsz", size, "--format", "onnx", "--out", tmp_path / "bundle")
    assert result.exit_code == 0, result.exception
    assert "{}x{}".format(*Bundle.open(tmp_path / "bundle").manifest.detector_spec.input_hw) == size.lower()


def test_device_selects_the_variants_of_its_profile(tmp_path):
    result = invoke_export("--device", "jetson", *SMALL_INPUT, "--out", tmp_path / "bundle")
    assert result.exit_code == 0, result.exception
    assert read_variants(tmp_path / "bundle") == set(PROFILES["jetson"].exports)


def test_detector_accepts_a_builtin_name(tmp_path):
    result = invoke_export(
        "--detector", "yolov5s-mg", "--format", "tflite", "--precision", "int8", "--out", tmp_path / "b"
    )
    assert result.exit_code == 0, result.exception
    assert Bundle.open(tmp_path / "b").manifest.networks["detector"].architecture == "yolov5s-mg"
    assert (tmp_path / "b" / "detector-int8.tflite").stat().st_size <= 2.9e6


def test_export_reports_a_failed_file_in_the_table_and_exit_code(tmp_path, monkeypatch):
    monkeypatch.setitem(LIMITS, "int8", LIMITS["fp32"])
    result = invoke_export("--format", "onnx", *SMALL_INPUT, "--out", tmp_path / "bundle")
    assert isinstance(result.exception, EarEdgeError) and "FAILED" in result.stdout
    assert read_variants(tmp_path / "bundle") == {("onnx", "fp32")}


def test_export_includes_a_gallery_only_on_request(
    tmp_path, enrolled_gallery, few_check_frames, monkeypatch, caplog
):
    gallery_path = shutil.copy(enrolled_gallery, tmp_path)
    monkeypatch.setenv("EAREDGE_GALLERY", gallery_path)
    options = "--format", "onnx", "--precision", "fp32", *SMALL_INPUT, "--out", tmp_path / "bundle"
    assert invoke_export(*options).exit_code == 0
    assert Bundle.open(tmp_path / "bundle").manifest.gallery is None
    monkeypatch.setattr(logging.getLogger("earedge"), "propagate", True)  # `main` turns it off
    assert invoke_export(*options, "--gallery", gallery_path).exit_code == 0
    assert any(one.levelname == "WARNING" and "biometric data" in one.message for one in caplog.records)
    bundle = Bundle.open(tmp_path / "bundle")
    copy = shutil.copy(bundle.get_file_path(bundle.manifest.gallery), tmp_path / "copy.db")
    with GalleryFile(copy) as gallery:
        assert [person.name for person in gallery.list_people()] == list(PEOPLE)


@pytest.mark.parametrize(
    "arguments",
    [
        "--imgsz 100x100",
        "--imgsz 0",
        "--imgsz big",
        "--imgsz 8192x8192",
        "--format torch --precision int8",
        "--device raspberry-pi --format openvino",
        "--device toaster",
        "--device rockchip --chip rk9999",
    ],
)
def test_export_exits_2_on_a_usage_error(arguments):
    assert invoke_export(*arguments.split()).exit_code == 2


@pytest.mark.parametrize(
    "option",
    [
        "--detector",
        "--aligner",
        "--describer",
        "--rotation",
        "--features",
        "--strangers",
        "--gallery",
        "--calibration",
    ],
)
def test_export_names_a_missing_input_and_writes_nothing(tmp_path, option):
    result = invoke_export(option, tmp_path / "nowhere", "--out", tmp_path / "bundle")
    assert isinstance(result.exception, EarEdgeError) and "nowhere" in str(result.exception)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(bool(find_spec("ultralytics")), reason="needs ultralytics to be missing")
def test_pt_file_requires_the_ultralytics_extra(tmp_path):
    (tmp_path / "best.pt").touch()
    assert '".[ultralytics]"' in str(invoke_export("--detector", tmp_path / "best.pt").exception)
