import os
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from earedge.backends.registry import load_network
from earedge.datasets.synthetic2d.samples import generate_portrait
from earedge.detection.detector import Detector, letterbox_image
from earedge.errors import EarEdgeError
from earedge.export.formats import CONVERTERS, TracedNetwork
from earedge.export.sources import load_detector_source
from earedge.export.tracing import trace_network

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
if not find_spec("ultralytics"):
    pytest.skip("needs the ultralytics extra", allow_module_level=True)
tasks = import_module("ultralytics.nn.tasks")
INPUT_HW = (96, 128)


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def generate_inputs(input_hw):
    return np.stack(
        [letterbox_image(generate_portrait(person).image_bgr, input_hw)[0] for person in range(4)]
    )


def run_ultralytics(model, images):
    """Fit the batch-norm statistics to `images`, and return the first one's decoded output."""
    batch = torch.tensor(images).permute(0, 3, 1, 2).float() / 255
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    model.train()(batch)
    model.model[-1].end2end = False
    with torch.no_grad():
        return model.eval()(batch[:1])[0][0].T.numpy()


def assert_exported_outputs_match(source, spec, image_rgb, expected, format, directory):
    """`expected` is ultralytics' output: each cell's center, size and class scores."""
    converter = CONVERTERS[format]
    path = directory / f"model{converter.suffix}"
    converter.write(
        TracedNetwork(source, trace_network(source.network, image_rgb)[0], None), (format, "fp32"), path
    )
    backend = load_network(path, converter.check_backend, "fp32", 1)
    boxes, scores = Detector(backend, spec)._decode_anchor_free(backend(image_rgb), -np.inf, len(image_rgb))
    np.testing.assert_allclose(boxes[:, 2:] - boxes[:, :2], expected[:, 2:4], atol=0.5)
    np.testing.assert_allclose((boxes[:, 2:] + boxes[:, :2]) / 2, expected[:, :2], atol=0.5)
    np.testing.assert_allclose(scores, expected[:, 4:], rtol=0.02)


def save_untrained(model, path):
    model.names = {0: "left ear", 1: "right ear"}
    torch.save({"model": model, "version": "8", "license": "AGPL-3.0"}, path)
    return path


@pytest.mark.parametrize("name", ["yolov5n", "yolov8n", "yolo11n", "yolo26n"])
def test_exported_model_matches_ultralytics_boxes_and_scores(name, tmp_path):
    model = tasks.DetectionModel(f"{name}.yaml", nc=2, verbose=False)
    images = generate_inputs(INPUT_HW)
    expected = run_ultralytics(model, images)
    source, spec = load_detector_source(save_untrained(model, tmp_path / "best.pt"), INPUT_HW)
    assert (source.origin["licence"], spec.class_names) == ("AGPL-3.0", ["left ear", "right ear"])
    for format in ("onnx", "tflite", "torch"):
        assert_exported_outputs_match(source, spec, images[0], expected, format, tmp_path)


def test_load_rejects_files_that_are_not_detectors(tmp_path):
    pose = save_untrained(tasks.PoseModel("yolo11n-pose.yaml", verbose=False), tmp_path / "pose.pt")
    with pytest.raises(EarEdgeError, match="has a Pose head"):
        load_detector_source(pose, INPUT_HW)
    (tmp_path / "text.pt").write_text("no checkpoint")
    with pytest.raises(EarEdgeError, match="not an ultralytics checkpoint"):
        load_detector_source(tmp_path / "text.pt", INPUT_HW)


def test_one_channel_model_takes_rgb_and_matches_its_grayscale_outputs(tmp_path):
    model, images = tasks.DetectionModel("yolov8n.yaml", ch=1, nc=2, verbose=False), generate_inputs(INPUT_HW)
    expected = run_ultralytics(model, (images @ (0.299, 0.587, 0.114))[..., None])
    source, spec = load_detector_source(save_untrained(model, tmp_path / "gray.pt"), INPUT_HW)
    assert_exported_outputs_match(source, spec, images[0], expected, "onnx", tmp_path)


def test_load_rejects_other_channel_counts(tmp_path):
    model = tasks.DetectionModel("yolov8n.yaml", ch=4, nc=2, verbose=False)
    with pytest.raises(EarEdgeError, match="takes 4 input channels"):
        load_detector_source(save_untrained(model, tmp_path / "rgbd.pt"), INPUT_HW)


def test_stride_64_model_needs_multiples_of_64_and_then_matches_ultralytics(tmp_path):
    model, images = tasks.DetectionModel("yolov8n-p6.yaml", nc=2, verbose=False), generate_inputs((192, 256))
    expected = run_ultralytics(model, images)
    path = save_untrained(model, tmp_path / "p6.pt")
    with pytest.raises(EarEdgeError, match="multiples of 64, such as 448x448"):
        load_detector_source(path, (416, 416))
    source, spec = load_detector_source(path, (192, 256))
    assert_exported_outputs_match(source, spec, images[0], expected, "onnx", tmp_path)
