"""Lowering a torch network to a Graph, by recording the calls of one forward pass."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from earedge.arrays import Floats, Image
from earedge.calibration.int8.graph import INPUT, Filters, Graph, Kind, Op, Ranges, Shape
from earedge.errors import EarEdgeError

_KINDS_NAMED_AS_IN_TORCH = ("hardswish", "hardsigmoid", "silu", "add", "mul", "attention", "expect", "join")


def trace_network(network: nn.Module, image_rgb: Image) -> tuple[Graph, Ranges]:
    """Return the graph, with batch norm and ReLU folded into convolutions, and its ranges on `image_rgb`."""
    pixels = torch.tensor(image_rgb[None]).permute(0, 3, 1, 2).float()
    recorder, batch = _Recorder(), pixels / 255
    recorder.bind_tensor(batch, INPUT)
    with torch.no_grad(), recorder:
        outputs = network(batch)
    graph = Graph(list(recorder.ops.values()), recorder.shapes, [recorder.get_name(one) for one in outputs])
    return graph, recorder.ranges | {INPUT: recorder.ranges[INPUT] * 255}


def _to_array(tensor: Tensor) -> Floats:
    return tensor.detach().double().numpy()


def _get_square_side(value: int | tuple[int, int]) -> int:
    sides = set(np.ravel(value).tolist())
    if len(sides) > 1:
        raise _build_unsupported_error("a window that is not square")
    return int(sides.pop())


def _build_unsupported_error(operation: str) -> EarEdgeError:
    return EarEdgeError(f"the network uses {operation}, which export cannot convert")


class _Recorder(TorchFunctionMode):
    """Each `_on_<torch function>` takes the call's result, then its arguments."""

    def __init__(self) -> None:
        super().__init__()
        self.ops: dict[str, Op] = {}
        self.shapes: dict[str, Shape] = {}
        self.ranges: Ranges = {}
        self._names: dict[Tensor, str] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        first = result[0] if isinstance(result, tuple | list) and result else result
        if isinstance(first, Tensor):
            if func.__name__ in _KINDS_NAMED_AS_IN_TORCH:
                self._add_op(cast(Kind, func.__name__), args, result)
            elif handler := getattr(self, f"_on_{func.__name__}", None):
                handler(result, *args, **(kwargs or {}))
            else:
                raise _build_unsupported_error(f"`{func.__name__}`")
        return result

    def get_name(self, tensor: Tensor) -> str:
        if tensor not in self._names:
            raise _build_unsupported_error("arithmetic with a constant")
        return self._names[tensor]

    def bind_tensor(self, tensor: Tensor, name: str) -> None:
        _, channels, height, width = tensor.shape
        self._names[tensor], self.shapes[name] = name, (channels, height, width)
        self.ranges[name] = _to_array(
            torch.stack([reduce(tensor, (0, 2, 3)) for reduce in (torch.amin, torch.amax, torch.mean)])
        )

    def _add_op(self, kind: Kind, inputs: Any, result: Tensor, **attributes: Any) -> None:
        name = f"{kind}{len(self.ops)}"
        self.ops[name] = Op(kind, tuple(map(self.get_name, inputs)), name, **attributes)
        self.bind_tensor(result, name)

    def _fold_into_conv(self, x: Tensor, result: Tensor, change: Callable[[Op, Filters], Op]) -> None:
        conv = self.ops.get(self.get_name(x))
        if not conv or not conv.filters or conv.relu:
            raise _build_unsupported_error("a batch norm or ReLU that does not follow a convolution")
        self.ops[conv.output] = change(conv, conv.filters)
        self.bind_tensor(result, conv.output)

    def _on_conv2d(
        self, result: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any
    ) -> None:
        stride, padding, dilation, groups = settings
        if _get_square_side(dilation) != 1 or not (groups == 1 or groups == x.shape[1] == len(weight)):
            raise _build_unsupported_error("a dilated or grouped convolution")
        filters = Filters(
            _to_array(weight) / (255 if self.get_name(x) == INPUT else 1),
            np.zeros(len(weight)) if bias is None else _to_array(bias),
            groups,
        )
        window = {"kernel": weight.shape[2:], "stride": stride, "padding": padding}
        self._add_op(
            "conv", [x], result, filters=filters, **{key: _get_square_side(v) for key, v in window.items()}
        )

    def _on_batch_norm(self, result: Tensor, x: Tensor, mean: Tensor, variance: Tensor, **norm: Any) -> None:
        gain = _to_array(norm["weight"]) / np.sqrt(_to_array(variance) + norm["eps"])

        def fold_norm(conv: Op, filters: Filters) -> Op:
            bias = (filters.bias - _to_array(mean)) * gain + _to_array(norm["bias"])
            return replace(
                conv, filters=Filters(filters.weight * gain[:, None, None, None], bias, filters.groups)
            )

        self._fold_into_conv(x, result, fold_norm)

    def _on_relu(self, result: Tensor, x: Tensor, inplace: bool = False) -> None:
        self._fold_into_conv(x, result, lambda conv, _: replace(conv, relu=True))

    def _on_cat(self, result: Tensor, parts: list[Tensor], dim: int = 0) -> None:
        if dim != 1:
            raise _build_unsupported_error("a concatenation that is not along channels")
        self._add_op("concat", parts, result)

    def _on_split(self, parts: list[Tensor], x: Tensor, sizes: Any, dim: int = 0) -> None:
        if dim != 1:
            raise _build_unsupported_error("a split that is not along channels")
        start = 0
        for part in parts:
            self._add_op("slice", [x], part, start=start)
            start += part.shape[1]

    _on_chunk = _on_split

    def _on_channel_shuffle(self, result: Tensor, x: Tensor, groups: int) -> None:
        if groups != 2:
            raise _build_unsupported_error("a shuffle of more than two groups")
        self._add_op("shuffle", [x], result)

    def _on_mean(self, result: Tensor, x: Tensor, *_: Any, **__: Any) -> None:
        if result.shape != (*x.shape[:2], 1, 1):
            raise _build_unsupported_error("a mean that is not over the map")
        self._add_op("mean", [x], result)

    def _on_interpolate(self, result: Tensor, x: Tensor, mode: str, **_: Any) -> None:
        if mode != "nearest" or result.shape[2:] != (2 * x.shape[2], 2 * x.shape[3]):
            raise _build_unsupported_error("a resize other than nearest ×2")
        self._add_op("upsample", [x], result)

    def _on_max_pool2d(
        self, result: Tensor, x: Tensor, kernel: int, stride: int, padding: int, **_: Any
    ) -> None:
        self._add_op(
            "maxpool",
            [x],
            result,
            kernel=_get_square_side(kernel),
            stride=_get_square_side(stride),
            padding=_get_square_side(padding),
        )
