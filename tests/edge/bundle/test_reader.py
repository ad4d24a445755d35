import shutil
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from earedge import Recognizer
from earedge.bundle import reader
from earedge.bundle.reader import BUILTIN_BUNDLE, Bundle
from earedge.errors import EarEdgeError
from tests.archives import write_uncompressed_zip
from tests.edge.bundle.manifests import edit_manifest
from tests.synthetic import draw_image

SPEC = {"input_hw": [384, 640], "class_names": ["ear"], "anchors_wh": []}


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(BUILTIN_BUNDLE, tmp_path / "my bündle [1]")


def create_zip(directory, nested=False):
    root = (directory.parent, directory.name) if nested else (directory, ".")
    return shutil.make_archive(str(directory), "zip", *root)


def test_builtin_bundle_has_valid_hashes_and_a_license():
    bundle = Bundle.open()
    assert {bundle.get_file_path(name) for name in bundle.manifest.sha256} == set(
        BUILTIN_BUNDLE.iterdir()
    ) - {BUILTIN_BUNDLE / "manifest.json"}
    for role in ("detector", "aligner", "describer", "rotation"):
        assert "non-commercial" in bundle.manifest.networks[role].origin["licence"]


@pytest.mark.parametrize("nested", [False, True])
def test_zip_equals_its_directory(directory, nested):
    zipped, plain = Bundle.open(create_zip(directory, nested)), Bundle.open(directory)
    assert zipped.manifest == plain.manifest
    xml = zipped.get_model_path("aligner", "openvino", "int8")
    assert xml.read_bytes() == plain.get_model_path("aligner", "openvino", "int8").read_bytes()
    assert xml.with_suffix(".bin").is_file()


@pytest.mark.parametrize(
    ("name", "format"), [("detector-int8.onnx", "onnx"), ("detector-int8.bin", "openvino")]
)
def test_get_model_path_detects_one_flipped_bit(directory, name, format):
    content = bytearray((directory / name).read_bytes())
    content[len(content) // 2] ^= 1
    (directory / name).write_bytes(content)
    with pytest.raises(EarEdgeError, match=f"{name} does not match its hash"):
        Bundle.open(directory).get_model_path("detector", format, "int8")


def test_get_model_path_verifies_only_the_files_that_its_runtime_reads(directory):
    (directory / "aligner-int8.bin").write_bytes(b"corrupt")
    assert Bundle.open(directory).get_model_path("aligner", "tflite", "int8").is_file()
    edit_manifest(directory, lambda manifest: manifest["sha256"].pop("aligner-int8.bin"))
    with pytest.raises(EarEdgeError, match=r"aligner-int8\.bin has no hash"):
        Bundle.open(directory).get_model_path("aligner", "openvino", "int8")


def test_open_rejects_a_missing_file(directory):
    (directory / "features.npz").unlink()
    with pytest.raises(EarEdgeError, match=r"features\.npz is missing"):
        Bundle.open(directory)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 4, "networks": "another layout"}, "newer.*upgrade earedge"),
        ({"detector_spec": SPEC | {"min_confidence": 40}}, "between 0 and 1"),
        ({"networks": {}}, "corrupt bundle.*no detector"),
        ({"fitted": None}, "corrupt bundle.*fitted"),
        ({"sha256": {"../manifest.json": "0", "features.npz": "0"}}, "outside"),
    ],
)
def test_open_names_the_cause_of_an_invalid_manifest(directory, changes, message):
    edit_manifest(directory, lambda manifest: manifest.update(changes))
    with pytest.raises(EarEdgeError, match=message):
        Bundle.open(directory)


def test_open_ignores_unknown_formats_and_roles(directory):
    (directory / "npu.package").mkdir()
    (directory / "npu.package" / "weights").write_bytes(b"")

    def add_unknown_entries(manifest):
        manifest["sha256"]["npu.package/weights"] = "0"
        manifest["networks"]["depth"] = manifest["networks"]["aligner"] | {"files": []}
        manifest["networks"]["detector"]["files"] += [
            {"format": "npu", "precision": "int8", "path": "npu.package"},
            {"format": "onnx", "precision": "int4", "path": "npu.package"},
        ]

    edit_manifest(directory, add_unknown_entries)
    assert len(Recognizer(directory, directory / "none.db").recognize(draw_image(1))) == 1


def test_edited_crop_rebuilds_templates_and_edited_limit_applies(directory, recognizer):
    edit_manifest(directory, lambda manifest: manifest["fitted"]["crop"].update(fill_wh=[0.66, 0.78]))
    changed = Recognizer(directory, recognizer.gallery.path)
    assert changed.gallery.extractor.id != recognizer.gallery.extractor.id
    assert changed.recognize(draw_image(1))[0].name == "Amber"
    edit_manifest(directory, lambda manifest: manifest["fitted"]["recognition"].update(min_height_px=500))
    assert Recognizer(directory, recognizer.gallery.path).recognize(draw_image(1))[0].reason == "too_small"


def test_open_accepts_a_bom_and_crlf(directory):
    path = directory / "manifest.json"
    path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert Bundle.open(directory).manifest == Bundle.open().manifest


@given(content=st.binary(max_size=40) | st.integers(0, 1000))
def test_open_raises_a_clear_error_for_any_malformed_manifest(tmp_path_factory, content):
    if isinstance(content, int):
        content = (BUILTIN_BUNDLE / "manifest.json").read_bytes()[:content]
    directory = tmp_path_factory.mktemp("bundle")
    (directory / "manifest.json").write_bytes(content)
    with pytest.raises(EarEdgeError, match="corrupt bundle"):
        Bundle.open(directory)


def test_open_rejects_paths_that_are_not_bundles(tmp_path):
    with pytest.raises(EarEdgeError, match="no such bundle"):
        Bundle.open(tmp_path / "missing")
    with pytest.raises(EarEdgeError, match=r"has no manifest\.json"):
        Bundle.open(tmp_path)
    (tmp_path / "cut.zip").write_bytes(b"PK\x03\x04 cut short")
    with pytest.raises(EarEdgeError, match="cannot unpack"):
        Bundle.open(tmp_path / "cut.zip")


def test_open_checks_size_limits_before_extraction(directory, monkeypatch):
    archive = write_uncompressed_zip(directory, directory.with_suffix(".zip"))
    monkeypatch.setattr(reader, "MAX_UNPACKED_BYTES", 2**20)
    monkeypatch.delattr(zipfile.ZipFile, "extractall")
    for path in (archive, directory):
        with pytest.raises(EarEdgeError, match=r"over the limit .* unpacked"):
            Bundle.open(path)
    monkeypatch.setattr(reader, "MAX_ZIP_ENTRIES", 3)
    with pytest.raises(EarEdgeError, match="limit of 3 files"):
        Bundle.open(archive)


def test_get_model_path_suggests_the_export_command_for_a_missing_variant():
    with pytest.raises(EarEdgeError, match="earedge export --format tflite --precision fp16"):
        Bundle.open().get_model_path("detector", "tflite", "fp16")
