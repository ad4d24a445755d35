"""Graph rewrites that fit a graph to the vector width of INT8 kernels. They change no result."""

from dataclasses import replace

import numpy as np

from earedge.calibration.int8.graph import INPUT, Filters, Graph, Op, Ranges

SIMD_LANE_COUNT = 16
_PER_CHANNEL = ("gate", "sigmoid", "mul", "mean")


def densify_narrow_convs(graph: Graph) -> Graph:
    """Replace each depthwise convolution too narrow for a SIMD vector by a dense one, which is faster."""
    ops = []
    for op in graph.ops:
        if op.filters and _is_depthwise(op) and op.filters.groups * min(op.kernel, 2) <= SIMD_LANE_COUNT:
            weight = op.filters.weight * np.eye(op.filters.groups)[..., None, None]
            op = replace(op, filters=Filters(weight, op.filters.bias))
        ops.append(op)
    return replace(graph, ops=ops)


def pad_channels(graph: Graph, ranges: Ranges) -> tuple[Graph, Ranges]:
    """Pad the channels around each depthwise convolution with zeros, to a multiple of SIMD_LANE_COUNT."""
    shapes, ranges = dict(graph.shapes), dict(ranges)
    links = [{*op.inputs, op.output} for op in graph.ops if _is_depthwise(op) or op.kind in _PER_CHANNEL]
    paddable = {op.output for op in graph.ops if _is_depthwise(op)}
    fixed = {INPUT, *graph.outputs}
    for op in graph.ops:
        if op.kind not in ("conv", *_PER_CHANNEL):
            fixed.update([*op.inputs, op.output])
    for names in (paddable, fixed):
        while adjacent := [link for link in links if link & names and link - names]:
            names.update(*adjacent)
    padding = {
        name: -shape[0] % SIMD_LANE_COUNT if name in paddable - fixed else 0 for name, shape in shapes.items()
    }
    for name in ranges:
        shapes[name] = (shapes[name][0] + padding[name], *shapes[name][1:])
        ranges[name] = np.pad(ranges[name], [(0, 0), (0, padding[name])], "edge")
    ops = [
        replace(op, filters=_pad_filters(op, op.filters, padding)) if op.filters else op for op in graph.ops
    ]
    return replace(graph, ops=ops, shapes=shapes), ranges


def _is_depthwise(op: Op) -> bool:
    return op.kind == "conv" and op.filters is not None and op.filters.groups > 1


def _pad_filters(op: Op, filters: Filters, padding: dict[str, int]) -> Filters:
    rows, columns = padding[op.output], 0 if _is_depthwise(op) else padding[op.inputs[0]]
    weight = np.pad(filters.weight, [(0, rows), (0, columns), (0, 0), (0, 0)])
    return Filters(weight, np.pad(filters.bias, (0, rows)), len(weight) if _is_depthwise(op) else 1)
