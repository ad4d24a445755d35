"""Writing a Graph as TFLite, in operators that XNNPACK runs and that tflite-runtime 2.14 supports."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType, Padding

from earedge.calibration.int8.graph import ALWAYS_FLOAT, INPUT, Graph, Op
from earedge.calibration.int8.quantize import QuantizedGraph
from earedge.export.interface import describe_tensors
from earedge.export.tflite_file import TfliteFile

_SINGLE_OPERATOR_KINDS = {
    "hardswish": ("HARD_SWISH", ""),
    "sigmoid": ("LOGISTIC", ""),
    "add": ("ADD", "Add"),
    "mul": ("MUL", "Mul"),
}


def serialize_float_tflite(graph: Graph, half: bool = False) -> bytes:
    return _TfliteWriter(graph, half, None).serialize()


def serialize_int8_tflite(quantized: QuantizedGraph) -> bytes:
    return _TfliteWriter(quantized.graph, False, quantized).serialize()


class _TfliteWriter:
    def __init__(self, graph: Graph, half: bool, quantized: QuantizedGraph | None) -> None:
        self.graph, self.half, self.quantized = graph, half, quantized
        self.quant_params = quantized.quant_params if quantized else {}
        self.file = TfliteFile()

    def serialize(self) -> bytes:
        image = (
            self._add_feature_map(INPUT)
            if self.quantized
            else self.file.add_tensor(self._get_nhwc_shape(INPUT), np.uint8, scale=1)
        )
        values = {INPUT: image if self.quantized else self._add_dequantize(image)}
        for op in self.graph.ops:
            inputs = [values[name] for name in op.inputs]
            if op.kind in ALWAYS_FLOAT:
                values[op.output] = self._add_float_op(op, inputs)
            else:
                values[op.output] = self._add_op(op, inputs, self._add_feature_map(op.output))
        metadata = self.graph.metadata | describe_tensors("NHWC", 1.0, -128 if self.quantized else 0)
        return self.file.to_bytes(
            {INPUT: image}, {name: values[name] for name in self.graph.outputs}, metadata
        )

    def _add_op(self, op: Op, inputs: list[int], out: int) -> int:
        file, x = self.file, inputs[0]
        _, height, width, channels = shape = self._get_nhwc_shape(op.output)
        match op.kind:
            case "conv":
                return self._add_conv(op, x, out)
            case "maxpool":
                # Zeros at the edge are only correct for the strided pools here, which follow a ReLU.
                x, window = self._add_padding(op, x)
                size = {"filterWidth": op.kernel, "filterHeight": op.kernel}
                return file.add_operator("MAX_POOL_2D", [x], out, "Pool2D", **window, **size)
            case "hardsigmoid":
                relu6 = {"fusedActivationFunction": ActivationFunctionType.RELU6}
                gate = file.add_operator(
                    "ADD",
                    [x, file.add_constant([3], np.float32)],
                    file.add_tensor_like(x, shape),
                    "Add",
                    **relu6,
                )
                return file.add_operator("MUL", [gate, file.add_constant([1 / 6], np.float32)], out, "Mul")
            case "gate":
                three = file.add_constant([1], np.int8, scale=3)
                return file.add_operator("ADD", [x, three], out, "Add")
            case "silu":
                return file.add_operator(
                    "MUL", [x, file.add_operator("LOGISTIC", [x], file.add_tensor_like(x, shape))], out, "Mul"
                )
            case "mean":
                return file.add_operator(
                    "MEAN", [x, self._add_int_constant(1, 2)], out, "Reducer", keepDims=True
                )
            case "concat":
                return self._add_concat(inputs, out, 3)
            case "slice":
                return file.add_operator(
                    "SLICE",
                    [
                        x,
                        self._add_int_constant(0, 0, 0, op.start),
                        self._add_int_constant(1, -1, -1, channels),
                    ],
                    out,
                )
            case "shuffle":
                halves = self._add_reshape(x, [height * width, 2, channels // 2])
                pairs = file.add_tensor_like(x, [height * width, channels // 2, 2])
                return self._add_reshape(
                    file.add_operator("TRANSPOSE", [halves, self._add_int_constant(0, 2, 1)], pairs), shape
                )
            case "upsample":  # XNNPACK has no nearest resize, and a reshape would fix the input size
                repeated = file.add_tensor_like(x, [1, height // 2, width // 2, 4 * channels])
                self._add_concat([x] * 4, repeated, 3)
                return file.add_operator("DEPTH_TO_SPACE", [repeated], out, "DepthToSpace", blockSize=2)
        name, options = _SINGLE_OPERATOR_KINDS[op.kind]
        return file.add_operator(name, inputs, out, options)

    def _add_float_op(self, op: Op, inputs: list[int]) -> int:
        file = self.file
        inputs = [self._add_dequantize(x) if file.tensors[x].quantization else x for x in inputs]
        _, height, width, channels = shape = self._get_nhwc_shape(op.output)
        cells, depth = height * width, self.graph.shapes[op.inputs[0]][0]
        if op.kind == "join":
            return self._add_concat(inputs, self._add_float_tensor(*shape), 3)
        if op.kind == "expect":
            bins = depth // channels
            probabilities = self._add_softmax(self._add_reshape(inputs[0], [1, cells, channels, bins]))
            mixed = self._add_matmul(
                probabilities, file.add_constant(np.arange(bins).reshape(1, 1, bins, 1), np.float32), 1
            )
        else:
            queries, keys, values = (
                self._add_reshape(x, [1, cells, file.tensors[x].shape[3]]) for x in inputs
            )
            scores = self._add_matmul(queries, keys, cells, adjY=True)
            scale = file.add_constant([depth**-0.5], np.float32)
            scaled = file.add_operator("MUL", [scores, scale], self._add_float_tensor(1, cells, cells), "Mul")
            mixed = self._add_matmul(self._add_softmax(scaled), values, channels)
        result = self._add_reshape(mixed, shape)
        return (
            file.add_operator("QUANTIZE", [result], self._add_feature_map(op.output))
            if op.output in self.quant_params
            else result
        )

    def _add_conv(self, op: Op, x: int, out: int) -> int:
        assert op.filters
        dense = op.filters.groups == 1
        order, axis = ((0, 2, 3, 1), 0) if dense else ((1, 2, 3, 0), 3)
        if self.quantized:
            integers = self.quantized.filters[op.output]
            weight = self.file.add_constant(
                integers.weight.transpose(order), np.int8, integers.weight_scales, axis
            )
            bias = self.file.add_constant(integers.bias, np.int32, integers.bias_scales)
        else:
            weight, bias = (
                self._add_weights(op.filters.weight.transpose(order)),
                self._add_weights(op.filters.bias),
            )
        x, fields = self._add_padding(op, x)
        fields["fusedActivationFunction"] = (
            ActivationFunctionType.RELU if op.relu else ActivationFunctionType.NONE
        )
        if dense:
            return self.file.add_operator("CONV_2D", [x, weight, bias], out, "Conv2D", **fields)
        return self.file.add_operator(
            "DEPTHWISE_CONV_2D", [x, weight, bias], out, "DepthwiseConv2D", depthMultiplier=1, **fields
        )

    def _add_padding(self, op: Op, x: int) -> tuple[int, dict[str, Any]]:
        """Return the padded tensor and the window options. TFLite's SAME matches torch only at stride 1."""
        same = op.stride == 1 and op.kernel == 2 * op.padding + 1
        if op.padding and not same:
            _, height, width, channels = self.file.tensors[x].shape
            padded = self.file.add_tensor_like(
                x, [1, height + 2 * op.padding, width + 2 * op.padding, channels]
            )
            amounts = self.file.add_constant(np.outer([0, 1, 1, 0], [op.padding] * 2), np.int32)
            x = self.file.add_operator("PAD", [x, amounts], padded)
        return x, {
            "padding": Padding.SAME if same else Padding.VALID,
            "strideW": op.stride,
            "strideH": op.stride,
        }

    def _add_weights(self, values: Any) -> int:
        if self.half:
            return self._add_dequantize(self.file.add_constant(values, np.float16))
        return self.file.add_constant(values, np.float32)

    def _add_concat(self, parts: list[int], out: int, axis: int) -> int:
        return self.file.add_operator("CONCATENATION", parts, out, "Concatenation", axis=axis)

    def _add_reshape(self, x: int, shape: Sequence[int]) -> int:
        return self.file.add_operator(
            "RESHAPE", [x, self._add_int_constant(*shape)], self.file.add_tensor_like(x, shape)
        )

    def _add_softmax(self, x: int) -> int:
        return self.file.add_operator(
            "SOFTMAX", [x], self._add_float_tensor(*self.file.tensors[x].shape), "Softmax", beta=1.0
        )

    def _add_matmul(self, left: int, right: int, columns: int, **fields: Any) -> int:
        out = self._add_float_tensor(*self.file.tensors[left].shape[:-1], columns)
        return self.file.add_operator("BATCH_MATMUL", [left, right], out, "BatchMatMul", **fields)

    def _add_dequantize(self, x: int) -> int:
        return self.file.add_operator("DEQUANTIZE", [x], self._add_float_tensor(*self.file.tensors[x].shape))

    def _add_feature_map(self, name: str) -> int:
        if params := self.quant_params.get(name):
            return self.file.add_tensor(self._get_nhwc_shape(name), np.int8, params.scale, params.zero_point)
        return self._add_float_tensor(*self._get_nhwc_shape(name))

    def _add_float_tensor(self, *shape: int) -> int:
        return self.file.add_tensor(shape, np.float32)

    def _add_int_constant(self, *values: int) -> int:
        return self.file.add_constant(values, np.int32)

    def _get_nhwc_shape(self, name: str) -> list[int]:
        channels, height, width = self.graph.shapes[name]
        return [1, height, width, channels]
