"""Writing a Graph as ONNX: float, or INT8 as quantize/dequantize pairs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from earedge.calibration.int8.graph import INPUT, Graph, Op
from earedge.calibration.int8.quantize import IntegerFilters, QuantizedGraph
from earedge.export.interface import describe_tensors
from earedge.export.kernels import round_kernel

OPSET = 17  # with IR version 8, what JetPack 6's ONNX Runtime and TensorRT read
TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)
_SINGLE_NODE_KINDS = {
    "hardswish": "HardSwish",
    "sigmoid": "Sigmoid",
    "add": "Add",
    "mul": "Mul",
    "mean": "GlobalAveragePool",
}


def serialize_float_onnx(graph: Graph, half: bool = False) -> bytes:
    return OnnxWriter(graph, np.float16 if half else np.float32, None).serialize()


def serialize_int8_onnx(quantized: QuantizedGraph) -> bytes:
    return OnnxWriter(quantized.graph, np.float32, quantized).serialize()


def build_float_input_model(graph: Graph) -> ModelProto:
    """Return a plain fp32 model: its input is 1×3×H×W RGB in 0..1, and its outputs are 1×C×h×w."""
    ops = [
        replace(op, filters=replace(op.filters, weight=op.filters.weight * 255))
        if op.filters and op.inputs == (INPUT,)
        else op
        for op in graph.ops
    ]
    return _FloatInputWriter(replace(graph, ops=ops), np.float32, None).build_model()


def _can_fold(stem: Op) -> bool:
    return (stem.kernel, stem.stride, stem.padding) == (3, 2, 1)


class OnnxWriter:
    layout = "NHWC"  # of the input and the outputs
    input_type: int = TensorProto.UINT8
    input_scale = 1.0  # from a pixel value to the input value

    def __init__(self, graph: Graph, dtype: type[np.floating[Any]], quantized: QuantizedGraph | None) -> None:
        self.graph, self.dtype, self.quantized = graph, dtype, quantized
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def serialize(self) -> bytes:
        return bytes(self.build_model().SerializeToString())

    def build_model(self) -> ModelProto:
        stem, *rest = ops = self.graph.ops
        if self.quantized and self.quantized.rules.fills_vectors and _can_fold(stem):
            values, ops = (
                {stem.output: self._add_folded_stem(stem, self.quantized.filters[stem.output])},
                rest,
            )
        else:
            values = {INPUT: self._add_input()}
        for op in ops:
            values[op.output] = self._add_quantize_pair(
                self._add_op(op, [values[name] for name in op.inputs]), op.output
            )
        self._rename_values({self._add_output(values[name]): name for name in self.graph.outputs})
        inputs = [self._build_value_info(INPUT, self.input_type)]
        outputs = [self._build_value_info(name, TensorProto.FLOAT) for name in self.graph.outputs]
        graph = helper.make_graph(self.nodes, "earedge", inputs, outputs, self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=8)
        helper.set_model_props(model, self.graph.metadata | describe_tensors(self.layout, self.input_scale))
        return model

    def _add_output(self, value: str) -> str:
        if self.dtype != np.float32:
            value = self._add_node("Cast", value, to=TensorProto.FLOAT)
        return self._add_node("Transpose", value, perm=TO_NHWC)

    def _rename_values(self, new_names: dict[str, str]) -> None:
        for node in self.nodes:
            for names in (node.input, node.output):
                names[:] = [new_names.get(name, name) for name in names]

    def _build_value_info(self, name: str, element_type: int) -> Any:
        sizes = dict(zip("NCHW", (1, *self.graph.shapes[name]), strict=True))
        return helper.make_tensor_value_info(name, element_type, [sizes[axis] for axis in self.layout])

    def _add_input(self) -> str:
        # TensorRT takes uint8 only into a Cast, and OpenVINO is fast only when the Transpose comes last.
        if self.quantized and INPUT in self.quantized.quant_params:
            pixels = self._add_node("DequantizeLinear", INPUT, *self._add_quant_params(INPUT))
        else:
            pixels = self._add_node("Cast", INPUT, to=helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype)))
            if self.quantized:
                pixels = self._add_node("Mul", pixels, self._add_constant(1 / 255, np.float32))
        return self._add_node("Transpose", pixels, perm=TO_NCHW)

    def _add_folded_stem(self, op: Op, integers: IntegerFilters) -> str:
        """Add an equivalent stem that reads four pixels as 12 channels, since ONNX Runtime is slow on 3."""
        channels = self.graph.shapes[op.output][0]
        weight = np.zeros((2, channels, 3, 8, 3), np.int8)  # two outputs side by side, over eight pixels
        weight[0, :, :, 3:6] = weight[1, :, :, 5:8] = integers.weight.transpose(0, 2, 3, 1)
        # 0 keeps a dimension, so the model also runs at other input sizes.
        folded = self._add_node("Transpose", self._add_reshape(INPUT, [1, 0, -1, 12]), perm=TO_NCHW)
        pairs = self._add_node(
            "Conv",
            self._add_node("DequantizeLinear", folded, *self._add_quant_params(INPUT)),
            self._add_dequantized_constant(
                weight.reshape(-1, 3, 2, 12).transpose(TO_NCHW), np.tile(integers.weight_scales, 2)
            ),
            self._add_dequantized_constant(np.tile(integers.bias, 2), np.tile(integers.bias_scales, 2)),
            strides=[2, 1],
            pads=[1, 1, 0, 0],
        )
        # A ReLU needs no node here, since its quantization range starts at zero.
        pairs = self._add_node(
            "Transpose",
            self._add_node("QuantizeLinear", pairs, *self._add_quant_params(op.output)),
            perm=TO_NHWC,
        )
        pixels = self._add_node("Transpose", self._add_reshape(pairs, [1, 0, -1, channels]), perm=TO_NCHW)
        return self._add_node("DequantizeLinear", pixels, *self._add_quant_params(op.output))

    def _add_op(self, op: Op, inputs: list[str]) -> str:
        x, (channels, height, width) = inputs[0], self.graph.shapes[op.output]
        window = {"kernel_shape": [op.kernel] * 2, "strides": [op.stride] * 2, "pads": [op.padding] * 4}
        match op.kind:
            case "conv":
                assert op.filters
                weight, bias = self._add_filters(op)
                result = self._add_conv(x, weight, bias, group=op.filters.groups, **window)
                return self._add_node("Relu", result) if op.relu else result
            case "scale":
                assert op.filters
                return self._add_node(
                    "Mul", x, self._add_constant(op.filters.weight.reshape(1, -1, 1, 1), self.dtype)
                )
            case "maxpool":
                return self._add_node("MaxPool", x, **window)
            case "hardsigmoid":
                return self._add_node("HardSigmoid", x, alpha=1 / 6, beta=0.5)
            case "gate":
                three = (
                    self._add_constant(1, np.uint8),
                    self._add_constant(3, np.float32),
                    self._add_constant(0, np.uint8),
                )
                return self._add_node("Add", x, self._add_node("DequantizeLinear", *three))
            case "silu":
                return self._add_node("Mul", x, self._add_node("Sigmoid", x))
            case "concat" | "join":
                return self._add_node("Concat", *inputs, axis=1)
            case "slice":
                bounds = (
                    self._add_constant([value], np.int64) for value in (op.start, op.start + channels, 1)
                )
                return self._add_node("Slice", x, *bounds)
            case "shuffle":
                halves = self._add_node(
                    "Transpose", self._add_reshape(x, [1, 2, channels // 2, -1]), perm=[0, 2, 1, 3]
                )
                return self._add_reshape(halves, [1, channels, height, width])
            case "upsample":
                scales = self._add_constant([1, 1, 2, 2], np.float32)
                nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
                return self._add_node("Resize", x, "", scales, mode="nearest", **nearest)
            case "attention":
                queries, keys, values = (self._add_reshape(one, [1, -1, height * width]) for one in inputs)
                scores = self._add_node("MatMul", self._add_node("Transpose", queries, perm=[0, 2, 1]), keys)
                scale = self._add_constant(self.graph.shapes[op.inputs[0]][0] ** -0.5, self.dtype)
                probabilities = self._add_node("Softmax", self._add_node("Mul", scores, scale), axis=2)
                mixed = self._add_node(
                    "MatMul", values, self._add_node("Transpose", probabilities, perm=[0, 2, 1])
                )
                return self._add_reshape(mixed, [1, channels, height, width])
            case "expect":
                bins = self.graph.shapes[op.inputs[0]][0] // channels
                probabilities = self._add_node(
                    "Softmax", self._add_reshape(x, [1, channels, bins, -1]), axis=2
                )
                means = self._add_node("MatMul", self._add_constant([range(bins)], self.dtype), probabilities)
                return self._add_reshape(means, [1, channels, height, width])
        return self._add_node(_SINGLE_NODE_KINDS[op.kind], *inputs)

    def _add_conv(self, x: str, weight: str, bias: str, **attributes: Any) -> str:
        return self._add_node("Conv", x, weight, bias, **attributes)

    def _add_filters(self, op: Op) -> tuple[str, str]:
        assert op.filters
        if not self.quantized:
            kernels = round_kernel(op.filters.weight)
            return self._add_constant(kernels, self.dtype), self._add_constant(op.filters.bias, self.dtype)
        integers = self.quantized.filters[op.output]
        weight = self._add_dequantized_constant(integers.weight, integers.weight_scales)
        if self.quantized.rules.fuses_activations:
            return weight, self._add_constant(integers.bias * integers.bias_scales, np.float32)
        return weight, self._add_dequantized_constant(integers.bias, integers.bias_scales)

    def _add_dequantized_constant(self, integers: Any, scales: Any) -> str:
        constants = integers, scales, np.zeros(len(scales), integers.dtype)
        return self._add_node(
            "DequantizeLinear", *(self._add_constant(one, one.dtype) for one in constants), axis=0
        )

    def _add_quantize_pair(self, value: str, name: str) -> str:
        if not self.quantized or name not in self.quantized.quant_params:
            return value
        params = self._add_quant_params(name)
        return self._add_node("DequantizeLinear", self._add_node("QuantizeLinear", value, *params), *params)

    def _add_quant_params(self, name: str) -> tuple[str, str]:
        assert self.quantized
        params = self.quantized.quant_params[name]
        # x86 multiplies unsigned activations by signed weights.
        zero = np.int8(0) if self.quantized.rules.symmetric else np.uint8(params.zero_point + 128)
        return self._add_constant(params.scale, np.float32), self._add_constant(zero, zero.dtype)

    def _add_reshape(self, value: str, shape: Sequence[int]) -> str:
        return self._add_node("Reshape", value, self._add_constant(shape, np.int64))

    def _add_constant(self, values: Any, dtype: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.array(values, dtype), f"c{len(self.constants)}"))
        return str(self.constants[-1].name)

    def _add_node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name


class _FloatInputWriter(OnnxWriter):
    layout = "NCHW"
    input_type = TensorProto.FLOAT
    input_scale = 1 / 255

    def _add_input(self) -> str:
        return INPUT

    def _add_output(self, value: str) -> str:
        return value

    def _add_op(self, op: Op, inputs: list[str]) -> str:
        if op.kind != "hardsigmoid":
            return super()._add_op(op, inputs)
        # OpenCV 5 fuses any HardSigmoid and Mul into a HardSwish, even a squeeze-and-excitation gate's.
        scaled = self._add_node("Mul", inputs[0], self._add_constant([1 / 6], np.float32))
        shifted = self._add_node("Add", scaled, self._add_constant([0.5], np.float32))
        return self._add_node(
            "Clip", shifted, self._add_constant(0, np.float32), self._add_constant(1, np.float32)
        )
