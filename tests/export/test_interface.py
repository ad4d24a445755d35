"""The exported files as other programs see them: names, metadata, float input and the example."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from earedge import Recognizer
from earedge.bundle.reader import BUILTIN_BUNDLE, Bundle
from earedge.bundle.test_vectors import check_network, read_test_vectors
from earedge.detection.frame_buffer import wrap_image
from earedge.export.float_input import OpenCvBackend
from tests.commands import run_earedge
from tests.synthetic import draw_image, save_image

EXAMPLE = Path(__file__).parents[2] / "examples" / "detect_landmarks.py"
OUTPUT_NAMES = {
    "detector": ["stride8", "stride16", "stride32"],
    "aligner": ["heatmaps", "ear_logits"],
    "describer": ["features", "cell_logits", "pose_votes"],
    "rotation": ["cells"],
}
# Runs the example as __main__, with imports of earedge and OpenCV failing.
ISOLATED_RUNNER = (
    "import runpy, sys; sys.modules.update(earedge=None, cv2=None); "
    "runpy.run_path(sys.argv.pop(1), run_name='__main__')"
)


@pytest.fixture(scope="module")
def float_bundle(tmp_path_factory):
    directory = tmp_path_factory.mktemp("float") / "bundle"
    run_earedge("export", "--float-input", "--format", "onnx", "--precision", "fp32", "--out", directory)
    return directory


def read_onnx_metadata(model):
    return {entry.key: json.loads(entry.value) for entry in model.metadata_props}


@pytest.mark.parametrize("role", OUTPUT_NAMES)
@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_onnx_file_has_named_tensors_and_its_role(role, precision):
    model = onnx.load(BUILTIN_BUNDLE / f"{role}-{precision}.onnx")
    onnx.checker.check_model(model)
    assert [one.name for one in (*model.graph.input, *model.graph.output)] == ["image", *OUTPUT_NAMES[role]]
    assert read_onnx_metadata(model)["role"] == role


@pytest.mark.parametrize("role", OUTPUT_NAMES)
def test_tflite_signature_and_metadata_suffice_to_run_the_model(role):
    path, bundle = BUILTIN_BUNDLE / f"{role}-int8.tflite", Bundle.open()
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    metadata = {
        one.name.decode(): json.loads(bytes(model.buffers[one.buffer].data)) for one in model.metadata
    }
    assert metadata == read_onnx_metadata(onnx.load(path.with_suffix(".onnx"))) | {"input_offset": -128}
    runner = Interpreter(model_path=str(path)).get_signature_runner("serving_default")

    def run_signature(image_rgb):
        batch = image_rgb[None] * metadata["input_scale"] + metadata["input_offset"]
        outputs, details = runner(image=batch.astype(np.int8)), runner.get_output_details()
        quantization = {name: details[name]["quantization"] for name in OUTPUT_NAMES[role]}
        return [
            (outputs[name][0].astype(float) - zero) * scale for name, (scale, zero) in quantization.items()
        ]

    check_network(bundle, role, run_signature, "int8")


@pytest.mark.parametrize("role", OUTPUT_NAMES)
def test_opencv_dnn_runs_each_float_input_file(float_bundle, role):
    bundle = Bundle.open(float_bundle)
    path = bundle.get_model_path(role, "onnx-float", "fp32")
    check_network(bundle, role, OpenCvBackend(path, OUTPUT_NAMES[role]), "fp32")
    (image,) = onnx.load(path).graph.input
    shape = [dimension.dim_value for dimension in image.type.tensor_type.shape.dim]
    assert shape == [1, 3, *bundle.manifest.networks[role].input_hw]
    assert image.type.tensor_type.elem_type == onnx.TensorProto.FLOAT


def test_export_reproduces_the_builtin_test_vectors(float_bundle):
    actual, expected = (read_test_vectors(Bundle.open(path)).stages for path in (float_bundle, None))
    assert actual["matching"]["scores"] == pytest.approx(expected["matching"]["scores"], abs=0.02)


@pytest.mark.parametrize("suffix", ["fp32.onnx", "fp32.float.onnx"])
def test_example_matches_earedge_without_importing_it(float_bundle, suffix, tmp_path):
    image = np.hstack([draw_image(1), draw_image(2, side="right", ear_fraction=0.4)])
    arguments = [float_bundle / f"{role}-{suffix}" for role in ("detector", "aligner")]
    command = [
        sys.executable,
        "-c",
        ISOLATED_RUNNER,
        EXAMPLE,
        *arguments,
        save_image(tmp_path / "two.png", image),
    ]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    actual_ears = sorted(map(json.loads, lines), key=lambda ear: ear["box"])
    recognizer = Recognizer(float_bundle, tmp_path / "empty.db", backend="onnxruntime")
    detector = recognizer.pipeline.localizer.detector
    boxes = detector.run_pass(
        image, detector.spec.input_hw, detector.spec.min_confidence
    )  # as the example does
    expected_ears = recognizer.identify_boxes(wrap_image(image), boxes)
    assert [ear["side"] for ear in actual_ears] == ["left", "right"]
    for actual, expected in zip(actual_ears, sorted(expected_ears, key=lambda ear: ear.box), strict=True):
        assert actual["is_usable"] and actual["box"] == pytest.approx(expected.box, abs=2)
        assert np.linalg.norm(actual["landmarks"] - expected.landmarks, axis=1).mean() < 1
