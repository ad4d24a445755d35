"""Writing a Graph as an ncnn model: a text .param file with the layers, and a .bin file with their weights.

The numeric parameter keys are those of ncnn's docs/developer-guide/operators.md.
"""

import struct
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from earedge.calibration.int8.graph import INPUT, Filters, Graph, Op
from earedge.export.kernels import round_kernel

PARAM_MAGIC = 7767517
_FLOAT32_TAG, _FLOAT16_TAG = 0, 0x01306B47  # precedes each kernel in the .bin file
_HARD_ALPHA_BETA = f"{1 / 6:.8e}", f"{0.5:.8e}"  # ncnn parses a number as float only with a point or exponent
# Winograd kernels are four times larger, and on a map of a few tiles reading them costs more than they save.
MIN_WINOGRAD_PIXEL_COUNT = 64
_DISABLE_WINOGRAD = "31=64"  # a bit of the layer's feature mask
_FUSED_RELU = "9=1"
_FUSED_HARDSWISH = "9=6 -23310=2,{},{}".format(*_HARD_ALPHA_BETA)

# Operations that are one layer with fixed parameters.
_SIMPLE_LAYERS = {
    "hardswish": ("HardSwish", "0={} 1={}".format(*_HARD_ALPHA_BETA)),
    "hardsigmoid": ("HardSigmoid", "0={} 1={}".format(*_HARD_ALPHA_BETA)),
    "silu": ("Swish", ""),
    "add": ("BinaryOp", "0=0"),
    "mul": ("BinaryOp", "0=2"),
    "concat": ("Concat", "0=0"),
    "join": ("Concat", "0=0"),
    "shuffle": ("ShuffleChannel", "0=2"),
    "upsample": ("Interp", "0=1 1=2.0 2=2.0"),
}


def write_ncnn(graph: Graph, param_path: Path, half: bool = False) -> None:
    """Write `param_path` and the .bin file beside it. With `half`, kernels are stored as fp16.

    The input is 3×H×W RGB in 0..255, as `Mat::from_pixels` returns it. Each output is h×w×C.
    """
    writer = _NcnnWriter(graph, half)
    param_path.write_text(_format_layers(_insert_splits(writer.layers)), "ascii", newline="\n")
    param_path.with_suffix(".bin").write_bytes(writer.weights)


@dataclass(frozen=True)
class _Layer:
    type: str
    inputs: list[str]
    outputs: list[str]
    parameters: str = ""


class _NcnnWriter:
    """Converts `graph` to `layers` and `weights`. Each `_add_*` method returns its output blob's name."""

    def __init__(self, graph: Graph, half: bool) -> None:
        self._graph, self._half = graph, half
        self.layers = [_Layer("Input", [], [INPUT], "0={2} 1={1} 2={0}".format(*graph.shapes[INPUT]))]
        self.weights = bytearray()
        self._fused_tensors = _find_fusable_hardswish_inputs(graph)
        blobs = {INPUT: INPUT}
        for op in graph.ops:
            blobs[op.output] = self._add_operation(op, [blobs[name] for name in op.inputs])
        self.layers += [_Layer("Permute", [blobs[name]], [name], "0=3") for name in graph.outputs]

    def _add_operation(self, op: Op, inputs: list[str]) -> str:
        blob, (channels, height, width) = inputs[0], self._graph.shapes[op.output]
        match op.kind:
            case "conv":
                assert op.filters
                fuses_hardswish = op.output in self._fused_tensors
                activation = _FUSED_RELU if op.relu else _FUSED_HARDSWISH if fuses_hardswish else ""
                is_small_map = op.kernel == 3 and height * width < MIN_WINOGRAD_PIXEL_COUNT
                parameters = f"3={op.stride} 4={op.padding} {activation} {_DISABLE_WINOGRAD * is_small_map}"
                return self._add_convolution(blob, op.filters, parameters)
            case "hardswish" if op.inputs[0] in self._fused_tensors:
                return blob
            case "maxpool":  # 5=1 rounds the output size down, as torch does
                return self._add_layer("Pooling", f"0=0 1={op.kernel} 2={op.stride} 3={op.padding} 5=1", blob)
            case "mean":
                return self._add_reshape(self._add_layer("Pooling", "0=1 4=1", blob), channels, 1, 1)
            case "slice":
                bounds = f"-23309=1,{op.start} -23310=1,{op.start + channels} -23311=1,0"
                return self._add_layer("Crop", bounds, blob)
            case "attention":
                queries, keys, values = (self._add_reshape(name, -1, height * width) for name in inputs)
                scale = self._graph.shapes[op.inputs[0]][0] ** -0.5
                queries = self._add_layer("BinaryOp", f"0=2 1=1 2={scale:.8e}", queries)
                scores = self._add_layer("MatMul", "", self._add_layer("Permute", "0=1", queries), keys)
                mixed = self._add_layer(
                    "MatMul", "0=1", values, self._add_layer("Softmax", "0=1 1=1", scores)
                )
                return self._add_reshape(mixed, channels, height, width)
            case "expect":
                bin_count = self._graph.shapes[op.inputs[0]][0] // channels
                logits = self._add_reshape(blob, channels, bin_count, height * width)
                weights = self._add_reshape(self._add_layer("Softmax", "0=1 1=1", logits), -1, height, width)
                bin_values = np.kron(np.eye(channels), np.arange(bin_count))[..., None, None]
                return self._add_convolution(weights, Filters(bin_values, np.zeros(channels)))
        return self._add_layer(*_SIMPLE_LAYERS[op.kind], *inputs)

    def _add_convolution(self, blob: str, filters: Filters, extra_parameters: str = "") -> str:
        kernel = round_kernel(filters.weight).astype("<f2" if self._half else "<f4").tobytes()
        self.weights += struct.pack("<I", _FLOAT16_TAG if self._half else _FLOAT32_TAG)
        self.weights += kernel + bytes(-len(kernel) % 4) + filters.bias.astype("<f4").tobytes()
        channels, _, kernel_size, _ = filters.weight.shape
        parameters = f"0={channels} 1={kernel_size} 5=1 6={filters.weight.size} {extra_parameters}"
        if filters.groups == 1:
            return self._add_layer("Convolution", parameters, blob)
        return self._add_layer("ConvolutionDepthWise", f"7={filters.groups} {parameters}", blob)

    def _add_reshape(self, blob: str, *shape: int) -> str:
        """`shape` is outermost axis first, as in numpy; ncnn's keys are innermost first."""
        parameters = " ".join(f"{key}={size}" for key, size in enumerate(reversed(shape)))
        return self._add_layer("Reshape", parameters, blob)

    def _add_layer(self, layer_type: str, parameters: str, *inputs: str) -> str:
        output = f"blob{len(self.layers)}"
        self.layers.append(_Layer(layer_type, list(inputs), [output], parameters))
        return output


def _find_fusable_hardswish_inputs(graph: Graph) -> set[str]:
    """Return the convolution outputs whose only consumer is a hard-swish."""
    use_counts = Counter([*graph.outputs, *(name for op in graph.ops for name in op.inputs)])
    linear_outputs = {op.output for op in graph.ops if op.kind == "conv" and not op.relu}
    hardswish_inputs = {op.inputs[0] for op in graph.ops if op.kind == "hardswish"}
    return {name for name in linear_outputs & hardswish_inputs if use_counts[name] == 1}


def _insert_splits(layers: list[_Layer]) -> list[_Layer]:
    """ncnn allows one consumer for each blob, so follow every shared blob with a Split layer."""
    use_counts = Counter(name for layer in layers for name in layer.inputs)
    unused_copies: dict[str, list[str]] = {}
    result = []
    for layer in layers:
        inputs = [unused_copies[name].pop() if name in unused_copies else name for name in layer.inputs]
        result.append(_Layer(layer.type, inputs, layer.outputs, layer.parameters))
        (output,) = layer.outputs
        if use_counts[output] > 1:
            unused_copies[output] = [f"{output}_{index}" for index in range(use_counts[output])]
            result.append(_Layer("Split", [output], list(unused_copies[output])))
    return result


def _format_layers(layers: list[_Layer]) -> str:
    lines = [str(PARAM_MAGIC), f"{len(layers)} {sum(len(layer.outputs) for layer in layers)}"]
    for index, layer in enumerate(layers):
        counts = f"{len(layer.inputs)} {len(layer.outputs)}"
        fields = layer.type, f"layer{index}", counts, *layer.inputs, *layer.outputs, *layer.parameters.split()
        lines.append(" ".join(fields))
    return "\n".join(lines) + "\n"
