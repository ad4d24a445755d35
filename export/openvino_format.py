"""Writing a Graph as OpenVINO's own files, by way of its ONNX reader."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto

from earedge.backends.adapters.open_vino import get_core, openvino
from earedge.calibration.int8.graph import Graph
from earedge.calibration.int8.quantize import QuantizedGraph
from earedge.export.onnx_format import OnnxWriter, serialize_float_onnx


def write_float_openvino(graph: Graph, xml_path: Path, half: bool = False) -> None:
    openvino.save_model(_convert_onnx(serialize_float_onnx(graph)), xml_path, compress_to_fp16=half)


def write_int8_openvino(quantized: QuantizedGraph, xml_path: Path) -> None:
    model = _convert_onnx(_CompactWriter(quantized.graph, np.float32, quantized).serialize())
    openvino.save_model(model, xml_path, compress_to_fp16=False)
    xml_path.write_bytes(re.sub(rb"\n\t*", b"", xml_path.read_bytes()))  # indentation is a fifth of it


def _convert_onnx(content: bytes) -> Any:
    """Return the OpenVINO model with numbered layers, so that the file and the bundle's identity are reproducible.

    OpenVINO's own layer names contain a process-wide counter.
    """
    model = get_core().read_model(content)
    for index, node in enumerate(model.get_ordered_ops()):
        if node.get_type_name() not in ("Parameter", "Result"):
            node.set_friendly_name(f"layer{index}")
    return model


class _CompactWriter(OnnxWriter):
    """Uses OpenVINO's own operators. Standard QDQ would expand to an XML file larger than the weights."""

    def _add_conv(self, x: str, weight: str, bias: str, **attributes: Any) -> str:
        self.constants[-1].dims[:] = [1, *self.constants[-1].dims, 1, 1]  # the bias, which was added last
        return self._add_node("Add", self._add_node("Conv", x, weight, **attributes), bias)

    def _add_dequantized_constant(self, integers: Any, scales: Any) -> str:
        floats = self._add_node("Cast", self._add_constant(integers, np.int8), to=TensorProto.FLOAT)
        return self._add_node("Mul", floats, self._add_constant(scales.reshape(-1, 1, 1, 1), np.float32))

    def _add_quantize_pair(self, value: str, name: str) -> str:
        assert self.quantized
        if not (params := self.quantized.quant_params.get(name)):
            return value
        limits = [
            self._add_constant(params.scale * (level - params.zero_point), np.float32)
            for level in (-128, 127)
        ]
        return self._add_node(
            "FakeQuantize", value, *limits, *limits, levels=256, domain="org.openvinotoolkit"
        )
