"""Calibration on narrow footage must not cost accuracy on other scenes."""

from dataclasses import replace

import numpy as np
import pytest

from earedge.backends.registry import load_network
from earedge.bundle.reader import Bundle
from earedge.calibration.footage import read_footage
from earedge.datasets.synthetic2d.samples import generate_portrait
from earedge.datasets.yolo import YoloDataset
from earedge.detection.detector import Detector
from earedge.evaluation.detection import evaluate_detector
from earedge.export.activation_ranges import select_ranges
from earedge.export.exporter import Exporter, ExportRequest
from earedge.export.formats import CONVERTERS, TracedNetwork
from earedge.export.reference import Reference
from earedge.export.tracing import trace_network
from earedge.system.progress import ignore_progress
from tests.synthetic import save_image


def test_export_of_builtin_weights_is_identical_with_narrow_footage(tmp_path, few_check_frames):
    for shot in range(14):
        save_image(tmp_path / "clip" / f"{shot}.png", generate_portrait(1, shot, (320, 240)).image_bgr)
    plain, calibrated = (
        Exporter(ExportRequest(tmp_path / "bundle", [("tflite", "int8")], (192, 256), path)).run().manifest
        for path in (None, tmp_path / "clip")
    )
    assert calibrated.checked_on != plain.checked_on
    assert calibrated.id == plain.id != Bundle.open().manifest.id


def test_custom_weights_keep_their_ap50_when_calibrated_on_one_persons_clip(shared_data, tmp_path):
    """Ranges from this clip alone cost 10 points."""
    reference = Reference((384, 640))
    source = replace(reference.sources["detector"], sha256="has no shipped ranges")
    footage = read_footage(shared_data / "clips" / "milk.mkv", reference.localizer.detector, ignore_progress)
    ranges = select_ranges("detector", source, footage, reference.localizer, ignore_progress)
    graph, _ = trace_network(source.network, np.zeros((*source.input_hw, 3), np.uint8))
    CONVERTERS["tflite"].write(
        TracedNetwork(source, graph, ranges), ("tflite", "int8"), tmp_path / "clip.tflite"
    )
    samples = [file.load() for file in YoloDataset(shared_data / "boxes" / "data.yaml").list_split("val")]
    calibrated, shipped = (
        evaluate_detector(Detector(load_network(path, "tflite", "int8", 1), reference.spec), samples).ap50
        for path in (tmp_path / "clip.tflite", Bundle.open().get_model_path("detector", "tflite", "int8"))
    )
    assert calibrated == pytest.approx(shipped, abs=0.005)
