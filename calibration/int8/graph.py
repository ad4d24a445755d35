"""A network as a short list of operations on C×H×W maps: quantized once, written in each format."""

from dataclasses import dataclass, field, replace
from typing import Literal

from earedge.arrays import Floats

INPUT = "image"  # RGB in 0..255; in an equalized graph, 0..1

Kind = Literal[
    "conv",
    "scale",  # each channel times its weight
    "gate",  # x + 3, which its quantization range clips to 0..6
    "hardswish",
    "hardsigmoid",
    "silu",
    "sigmoid",
    "add",
    "mul",
    "mean",  # over the map
    "concat",
    "slice",  # of channels
    "shuffle",  # interleave the two halves of the channels
    "upsample",  # nearest, twice the size
    "maxpool",
    "attention",  # one attention head over all positions: queries, keys, values
    "expect",  # the mean bin under each of four softmaxes
    "join",  # a concat in float, for outputs whose parts have different units
]
MOVES_VALUES: frozenset[Kind] = frozenset({"concat", "slice", "shuffle", "upsample", "maxpool"})
ALWAYS_FLOAT: frozenset[Kind] = frozenset({"attention", "expect", "join"})

Shape = tuple[int, int, int]
Ranges = dict[str, Floats]  # for each tensor, 3×C: the lowest, highest and mean value of each channel


@dataclass(frozen=True)
class Filters:
    weight: Floats  # outputs × inputs of a group × height × width
    bias: Floats
    groups: int = 1  # 1, or the channel count for a depthwise convolution


@dataclass(frozen=True)
class Op:
    kind: Kind
    inputs: tuple[str, ...]
    output: str
    filters: Filters | None = None
    relu: bool = False
    kernel: int = 1
    stride: int = 1
    padding: int = 0
    start: int = 0  # of a slice


@dataclass(frozen=True)
class Graph:
    ops: list[Op]
    shapes: dict[str, Shape]
    outputs: list[str]
    metadata: dict[str, str] = field(
        default_factory=dict
    )  # stored in the model file, where the format allows
    producers: dict[str, Op] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "producers", {op.output: op for op in self.ops})


def rename_tensors(graph: Graph, new_names: dict[str, str]) -> Graph:
    """Return `graph` with each tensor in `new_names` renamed."""

    def rename(name: str) -> str:
        return new_names.get(name, name)

    return replace(
        graph,
        ops=[replace(op, inputs=tuple(map(rename, op.inputs)), output=rename(op.output)) for op in graph.ops],
        shapes={rename(name): shape for name, shape in graph.shapes.items()},
        outputs=list(map(rename, graph.outputs)),
    )
