"""From a float graph and its ranges to the integers and scales that a format stores."""

from dataclasses import dataclass

import numpy as np

from earedge.arrays import Floats, Ints
from earedge.calibration.int8.graph import INPUT, MOVES_VALUES, Filters, Graph, Ranges
from earedge.calibration.int8.layout import densify_narrow_convs, pad_channels
from earedge.calibration.int8.recipe import (
    adjust_ranges,
    convert_scales_to_convs,
    equalize,
    rescale_gates,
    rescale_stem,
    split_activations,
)


@dataclass(frozen=True)
class QuantizationRules:
    """A runtime's requirements for an INT8 model."""

    fuses_activations: bool = False  # a convolution and its activation round once; biases are float
    symmetric: bool = False  # every zero point is 0
    concat_rescales: bool = False  # so its inputs keep their own quantization parameters
    fills_vectors: bool = False  # its kernels are slow on odd channel counts
    # 7-bit weights. x86 without VNNI sums pairs of products in 16 bits, which 8-bit weights overflow.
    reduces_weight_range: bool = False


RULES = {
    "onnx": QuantizationRules(concat_rescales=True, fills_vectors=True, reduces_weight_range=True),
    "openvino": QuantizationRules(fuses_activations=True, reduces_weight_range=True),
    "tensorrt": QuantizationRules(fuses_activations=True, symmetric=True),
    "tflite": QuantizationRules(),
}


@dataclass(frozen=True)
class QuantParams:
    """value = scale × (int8 − zero_point)"""

    scale: float
    zero_point: int


@dataclass(frozen=True)
class IntegerFilters:
    weight: Ints
    weight_scales: Floats  # one per output channel
    bias: Ints
    bias_scales: Floats


@dataclass(frozen=True)
class QuantizedGraph:
    graph: Graph
    rules: QuantizationRules
    quant_params: dict[str, QuantParams]  # tensors without one stay float
    filters: dict[str, IntegerFilters]  # by the convolution's output


def quantize(graph: Graph, ranges: Ranges, rules: QuantizationRules) -> QuantizedGraph:
    """Rewrite `graph` for a runtime's `rules`, and return it with its quantization parameters and weights."""
    rewrite = rescale_stem if rules.fuses_activations else split_activations
    graph, ranges = equalize(*rewrite(*rescale_gates(graph, adjust_ranges(graph, ranges))))
    if not rules.fuses_activations:
        graph = convert_scales_to_convs(graph)
    if rules.fills_vectors:
        graph, ranges = pad_channels(densify_narrow_convs(graph), ranges)
    quant_params = {
        name: _compute_quant_params(*span, rules.symmetric)
        for name, span in _compute_tensor_ranges(graph, ranges, rules).items()
    }
    filters = {}
    for op in graph.ops:
        if op.kind == "conv" and op.filters:
            limit = 63 if rules.reduces_weight_range and op.filters.groups == 1 else 127
            source, target = quant_params[op.inputs[0]], quant_params[op.output]
            filters[op.output] = _quantize_filters(op.filters, ranges[op.inputs[0]][2], source, target, limit)
    floats = _list_float_tensors(graph, rules)
    return QuantizedGraph(
        graph, rules, {name: quant_params[name] for name in quant_params if name not in floats}, filters
    )


def _list_float_tensors(graph: Graph, rules: QuantizationRules) -> set[str]:
    floats = {op.output for op in graph.ops if op.kind in ("expect", "join")}
    if rules.symmetric:  # the pixels would lose a bit
        floats.add(INPUT)
    if rules.fuses_activations:
        floats.update(graph.outputs)
        for op in graph.ops:
            if op.kind in ("hardswish", "hardsigmoid", "silu", "scale", "expect", "join"):
                floats.update(op.inputs)
    return floats


def _compute_tensor_ranges(
    graph: Graph, ranges: Ranges, rules: QuantizationRules
) -> dict[str, tuple[float, float]]:
    """Return each tensor's range, which includes zero. Operations that only move values share one range."""
    lows = {name: min(float(values.min()), 0) for name, values in ranges.items()} | {INPUT: 0}
    highs = {name: max(float(values.max()), 0) for name, values in ranges.items()} | {INPUT: 1}
    groups = {name: {name} for name in ranges}
    for op in graph.ops:
        if op.filters:  # a layer with constant output still needs a range: XNNPACK rejects a rescale of 256
            step = (highs[op.inputs[0]] - lows[op.inputs[0]]) * float(np.abs(op.filters.weight).max()) / 127
            highs[op.output] = max(highs[op.output], lows[op.output] + step / 8)
        if op.kind == "sigmoid":  # TFLite's own kernel requires this range
            highs[op.output] = 255 / 256
        if op.kind in MOVES_VALUES and not (op.kind == "concat" and rules.concat_rescales):
            group = groups[op.output].union(*(groups[name] for name in op.inputs))
            groups.update(dict.fromkeys(group, group))
    return {
        name: (min(lows[member] for member in group), max(highs[member] for member in group))
        for name, group in groups.items()
    }


def _compute_quant_params(low: float, high: float, symmetric: bool) -> QuantParams:
    if symmetric:
        return QuantParams(max(high, -low, 1e-4) / 127, 0)
    scale = max(high - low, 1e-4) / 255
    return QuantParams(scale, round(-low / scale) - 128)


def _quantize_filters(
    filters: Filters, means: Floats, source: QuantParams, target: QuantParams, limit: int
) -> IntegerFilters:
    # A dead filter's scale would be so small that its bias overflows int32, which LiteRT does silently.
    floor = np.maximum(np.abs(filters.bias) * 2**-24, target.scale * 2**-20) / source.scale
    scales = np.maximum(np.abs(filters.weight).max(axis=(1, 2, 3)) / limit, floor).astype(np.float32)
    weight = np.round(filters.weight / scales[:, None, None, None]).astype(np.int8)
    # Rounding the weights shifts each output's mean, and the bias corrects for it.
    rounding_error = (filters.weight - weight * scales[:, None, None, None]).sum(axis=(2, 3))
    bias = filters.bias + (rounding_error @ means if filters.groups == 1 else rounding_error[:, 0] * means)
    bias_scales = scales * np.float32(source.scale)
    return IntegerFilters(weight, scales, np.round(bias / bias_scales).astype(np.int32), bias_scales)
