"""Graph rewrites that let one 8-bit scale serve a whole tensor. They preserve the network's function."""

from dataclasses import replace

import numpy as np

from earedge.arrays import Floats, Ints
from earedge.bundle.test_vectors import LOGIT_LIMIT
from earedge.calibration.int8.graph import INPUT, Filters, Graph, Op, Ranges

MIN_CHANNEL_RANGE_FRACTION = (
    0.05  # floor of a channel's range, as a fraction of the tensor's widest channel's
)
UNCLIPPED_CHANNEL_FRACTION = 0.9  # fraction of a hard-swish's channels whose range is not clipped
ZERO_OUTPUT_BELOW = {"hardswish": -3.0, "silu": -7.0}  # below this input the activation is zero
GATE_HEADROOM = 1.5  # factor on a squeeze-and-excitation gate's calibrated maximum, for unseen scenes


def adjust_ranges(graph: Graph, ranges: Ranges) -> Ranges:
    """Return the ranges to quantize: `ranges` clipped at each activation, and widened at the outputs."""
    ranges = dict(ranges)
    for op in graph.ops:
        source = op.inputs[0]
        if op.kind in ZERO_OUTPUT_BELOW:
            ranges[source] = np.maximum(ranges[source], ZERO_OUTPUT_BELOW[op.kind])
        if op.kind == "hardswish" and not _is_stem(graph, source):
            # A few channels spike to ten times the rest. Clipping them costs less than a coarse scale does.
            _, highs, means = ranges[op.output]
            ceiling = max(np.quantile(highs, UNCLIPPED_CHANNEL_FRACTION), 2 * means.max(), 3)
            ranges |= {name: np.minimum(ranges[name], ceiling) for name in (source, op.output)}
    for output in graph.outputs:  # each output must cover both signs, whatever the calibration data
        head = graph.producers[output]
        logits = head.inputs[-1] if head.kind == "join" else output
        lows, highs, means = ranges[logits]
        ranges[logits] = np.stack([np.minimum(lows, -LOGIT_LIMIT), np.maximum(highs, LOGIT_LIMIT), means])
    return ranges


def saturate_logits(graph: Graph, ranges: Ranges) -> Ranges:
    """Clip the output ranges. Confidence logits scales ±40, which would leave box logits few quantization steps."""
    return ranges | {output: ranges[output].clip(-LOGIT_LIMIT, LOGIT_LIMIT) for output in graph.outputs}


def rescale_gates(graph: Graph, ranges: Ranges) -> tuple[Graph, Ranges]:
    """Add a per-channel scale after each squeeze-and-excitation gate. A gate that stays at 5% would lose 4 bits."""
    ops, shapes, ranges = [], dict(graph.shapes), dict(ranges)
    for op in graph.ops:
        if op.kind == "mul" and graph.producers[gate := op.inputs[1]].kind == "hardsigmoid":
            scaled, (_, highs, means) = f"{op.output}_scale", ranges[gate]
            shapes[scaled] = shapes[gate]
            ranges[scaled] = np.stack(
                [0 * highs, np.minimum(GATE_HEADROOM * highs + MIN_CHANNEL_RANGE_FRACTION, 1), means]
            )
            ops.append(Op("scale", (gate,), scaled, _build_identity_filters(len(highs))))
            op = replace(op, inputs=(op.inputs[0], scaled))
        ops.append(op)
    return replace(graph, ops=ops, shapes=shapes), ranges


def convert_scales_to_convs(graph: Graph) -> Graph:
    """Rewrite each per-channel scale as a depthwise convolution, for runtimes that round after every operation."""
    ops = [replace(op, kind="conv") if op.kind == "scale" else op for op in graph.ops]
    return replace(graph, ops=ops)


def split_activations(graph: Graph, ranges: Ranges) -> tuple[Graph, Ranges]:
    """For runtimes that round after every operation: write each smooth activation as value × gate.

    That needs no INT8 hard-swish, which XNNPACK lacks. A hard gate is clipped by its own range.
    """
    ops: dict[str, Op] = {}
    shapes, ranges = dict(graph.shapes), dict(ranges)
    for op in graph.ops:
        value = op.inputs[0]
        unit_range = np.outer([0, 1, 0.5], np.ones(shapes[value][0]))
        if op.kind == "hardsigmoid":
            conv = ops.pop(value)
            assert conv.filters
            ops[op.output] = replace(conv, output=op.output, filters=_fold_hard_sigmoid(conv.filters))
            ranges[op.output] = unit_range
        elif op.kind in ZERO_OUTPUT_BELOW:
            gate, identity = f"{op.output}_gate", _build_identity_filters(shapes[value][0])
            shapes[gate], ranges[gate] = shapes[value], unit_range
            if not _is_stem(graph, value):
                ops[gate] = Op("gate" if op.kind == "hardswish" else "sigmoid", (value,), gate)
            elif op.kind == "hardswish":  # a filter in between frees the value's channels to be equalized
                ops[gate] = Op("conv", (value,), gate, _fold_hard_sigmoid(identity))
            else:
                logit = f"{op.output}_logit"
                shapes[logit], ranges[logit] = shapes[value], (2 * unit_range - 1) * LOGIT_LIMIT
                ops[logit], ops[gate] = Op("conv", (value,), logit, identity), Op("sigmoid", (logit,), gate)
            ops[op.output] = Op("mul", (value, gate), op.output)
        else:
            ops[op.output] = op
    return replace(graph, ops=list(ops.values()), shapes=shapes), ranges


def rescale_stem(graph: Graph, ranges: Ranges) -> tuple[Graph, Ranges]:
    """For runtimes that fuse an activation into its convolution: add a per-channel scale after the stem's."""
    ops, shapes, ranges = [], dict(graph.shapes), dict(ranges)
    for op in graph.ops:
        if op.kind in ZERO_OUTPUT_BELOW and _is_stem(graph, op.inputs[0]):
            plain = f"{op.output}_plain"
            shapes[plain], ranges[plain] = shapes[op.output], ranges[op.output]
            ops += [
                replace(op, output=plain),
                Op("scale", (plain,), op.output, _build_identity_filters(shapes[plain][0])),
            ]
        else:
            ops.append(op)
    return replace(graph, ops=ops, shapes=shapes), ranges


def equalize(graph: Graph, ranges: Ranges) -> tuple[Graph, Ranges]:
    """Scale each tensor's channels to the same peak, and fold the inverse into the filters that read them."""
    ids, pinned = _assign_channel_ids(graph)
    scales = np.zeros(max(int(one.max()) for one in ids.values()) + 1)
    for name, channels in ids.items():
        peaks = np.abs(ranges[name]).max(axis=0)
        np.maximum.at(scales, channels, np.maximum(peaks, MIN_CHANNEL_RANGE_FRACTION * peaks.max() + 1e-6))
    scales[pinned], scales[ids[INPUT]] = 1, 255
    for op in graph.ops:
        channels = ids[op.output]
        if op.kind == "gate":  # it comes out six times too large, and so does its product
            scales[channels] = 1 / 6
        if _is_rescaled_product(graph, op):
            scales[channels] = scales[ids[op.inputs[0]]] * scales[ids[op.inputs[1]]]
        fixed = np.isin(channels, pinned)
        if op.kind == "concat" and fixed.any() and not fixed.all():  # one scale: match the pinned channels
            peaks = np.abs(ranges[op.output]).max(axis=0) / scales[channels]
            scales[channels[~fixed]] *= (peaks[~fixed].max() + 1e-6) / (peaks[fixed].max() + 1e-6)
    ops = [
        replace(op, filters=_rescale_filters(op.filters, scales[ids[op.inputs[0]]], scales[ids[op.output]]))
        if op.filters
        else op
        for op in graph.ops
    ]
    return replace(graph, ops=ops), {name: ranges[name] / scales[ids[name]] for name in ids}


def _assign_channel_ids(graph: Graph) -> tuple[dict[str, Ints], Ints]:
    """Return each tensor's channel ids, and the pinned ids. Equal ids share a scale, and pinned ones keep theirs."""
    ids: dict[str, Ints] = {INPUT: np.arange(3)}
    pinned = [INPUT, *graph.outputs]
    count = 3
    for op in graph.ops:
        first, channels = ids[op.inputs[0]], graph.shapes[op.output][0]
        if op.kind in ("concat", "join"):
            ids[op.output] = np.concatenate([ids[name] for name in op.inputs])
        elif op.kind == "slice":
            ids[op.output] = first[op.start : op.start + channels]
        elif op.kind == "shuffle":
            ids[op.output] = first.reshape(2, -1).T.ravel()
        elif op.kind == "mul" and graph.producers[op.inputs[1]].kind == "gate":
            ids[op.output] = ids[op.inputs[1]]
        elif op.kind in ("mean", "upsample", "maxpool", "mul") and not _is_rescaled_product(graph, op):
            ids[op.output] = first
            pinned += op.inputs[1:]
        elif op.kind == "add":
            merged = np.arange(count)
            for one, other in zip(first, ids[op.inputs[1]], strict=True):
                merged[merged == merged[other]] = merged[one]
            ids = {name: merged[old] for name, old in (ids | {op.output: first}).items()}
        else:
            ids[op.output] = np.arange(count, count + channels)
            count += channels
            if not (op.filters or op.kind == "mul"):
                pinned += [*op.inputs, op.output]
    return ids, np.concatenate([ids[name] for name in pinned])


def _rescale_filters(filters: Filters, input_scales: Floats, output_scales: Floats) -> Filters:
    columns = input_scales[None] if filters.groups == 1 else input_scales[:, None]
    weight = filters.weight * (columns / output_scales[:, None])[..., None, None]
    return replace(filters, weight=weight, bias=filters.bias / output_scales)


def _is_rescaled_product(graph: Graph, op: Op) -> bool:
    return op.kind == "mul" and graph.producers[op.inputs[1]].kind == "scale"


def _is_stem(graph: Graph, name: str) -> bool:
    """Return whether `name` is the first layer, whose widest channel spans tens of times its median one."""
    return graph.producers[name].inputs == (INPUT,)


def _build_identity_filters(channels: int) -> Filters:
    return Filters(np.ones((channels, 1, 1, 1)), np.zeros(channels), groups=channels)


def _fold_hard_sigmoid(filters: Filters) -> Filters:
    return replace(filters, weight=filters.weight / 6, bias=filters.bias / 6 + 0.5)
