"""Build the peer, YOLO26n, as an OpenVINO model that ultralytics loads. Runs in the peer's environment.

ultralytics' own OpenVINO export needs TorchScript, which torch no longer has, so the model goes through ONNX.
"""

import json
import os
from pathlib import Path
from typing import Any

import cv2
import nncf
import numpy as np
import onnx
import openvino
import torch
from ultralytics import YOLO, settings
from ultralytics.nn.tasks import DetectionModel

ARCHITECTURE = "yolo26n.yaml"


def export_peer(
    model_directory: Path, input_hw: tuple[int, int], options: dict[str, Any], calibration_paths: list[str]
) -> None:
    """Write the model to `model_directory`, as INT8 if there are `calibration_paths`.

    `options` are arguments of ultralytics' `export`.
    """
    os.chdir(model_directory.parent)
    settings.update(sync=False)
    onnx_path = _build_untrained_model(input_hw).export(
        format="onnx", imgsz=input_hw, simplify=False, **options
    )
    model = openvino.convert_model(onnx_path)
    if calibration_paths:
        model = _quantize_model(model, [_read_input(path, input_hw) for path in calibration_paths])
    model_directory.mkdir(exist_ok=True)
    openvino.save_model(model, model_directory / "model.xml", compress_to_fp16=False)
    metadata = {entry.key: entry.value for entry in onnx.load(onnx_path).metadata_props}
    (model_directory / "metadata.yaml").write_text(
        json.dumps(metadata)
    )  # written last: marks a complete export


def _build_untrained_model(input_hw: tuple[int, int]) -> YOLO:
    """Return the architecture with one class. Weight values do not affect latency, so none are downloaded."""
    torch.manual_seed(0)
    model = YOLO(ARCHITECTURE)
    network = DetectionModel(ARCHITECTURE, nc=1, verbose=False)
    network.args, network.task = model.model.args, model.model.task
    # Untrained activations decay towards denormal numbers, which are slow. Batch statistics prevent that.
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            module.weight.data.fill_(0.3)
    with torch.no_grad():
        network.train()(torch.rand(2, 3, *input_hw))
    model.model = network.eval()
    return model


def _read_input(path: str, input_hw: tuple[int, int]) -> np.ndarray:
    return cv2.dnn.blobFromImage(cv2.imread(path), 1 / 255, input_hw[::-1], swapRB=True)


def _quantize_model(model: openvino.Model, inputs: list[np.ndarray]) -> openvino.Model:
    """Quantize with NNCF's mixed preset. The box decoding after the last convolutions stays in float."""
    decoding_names: set[str] = set()
    for operation in reversed(model.get_ordered_ops()):
        consumers = {
            port.get_node().friendly_name for out in operation.outputs() for port in out.get_target_inputs()
        }
        if operation.get_type_name() != "Convolution" and consumers <= decoding_names:
            decoding_names.add(operation.friendly_name)
    return nncf.quantize(
        model,
        nncf.Dataset(inputs),
        preset=nncf.QuantizationPreset.MIXED,
        subset_size=len(inputs),
        ignored_scope=nncf.IgnoredScope(names=sorted(decoding_names), validate=False),
    )
