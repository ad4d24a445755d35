"""Detectors trained with ultralytics, modified to output the raw maps that the runtime decodes."""

import logging
import math
import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import handle_torch_function, has_torch_function

from earedge.errors import EarEdgeError, require_extra

logger = logging.getLogger(__name__)

DEFAULT_LICENSE = "AGPL-3.0 (https://ultralytics.com/license)"
LUMA_WEIGHTS_RGB = (0.299, 0.587, 0.114)  # as OpenCV reads the grayscale images that ultralytics trains on


def load_ultralytics(path: Path, input_hw: tuple[int, int]) -> tuple[nn.Module, list[str], dict[str, Any]]:
    """Return the network for RGB input of size `input_hw`, its class names, and its origin metadata."""
    if not path.is_file():
        raise EarEdgeError(f"{path}: no such file")
    os.environ.update(YOLO_AUTOINSTALL="false", YOLO_OFFLINE="true")  # read on import
    with require_extra("ultralytics"):
        from ultralytics.nn.modules.block import Attention  # type: ignore[import-not-found, unused-ignore]
        from ultralytics.nn.modules.head import Detect  # type: ignore[import-not-found, unused-ignore]
    logger.warning("%s is a pickle, which runs code as it loads: use only a file that you trust", path)
    try:
        # Not through ultralytics' loader, which downloads files with stock names and installs packages.
        checkpoint = torch.load(path, "cpu", weights_only=False)
        network = (checkpoint.get("ema") or checkpoint["model"]).float().eval()
        head = network.model[-1]
    except Exception as error:  # unpickling can raise anything
        raise EarEdgeError(
            f"{path}: not an ultralytics checkpoint ({' '.join(str(error).split())})"
        ) from None
    if type(head) is not Detect:
        raise EarEdgeError(
            f"{path}: has a {type(head).__name__} head; export takes v5u, v8, 11 and 26 detectors"
        )
    stride = int(head.stride.max())
    if any(side % stride for side in input_hw):
        suggestion = "x".join(str(math.ceil(side / stride) * stride) for side in input_hw)
        raise EarEdgeError(
            f"{path}: its largest stride is {stride}, so --imgsz must be multiples of {stride}, "
            f"such as {suggestion}, not {input_hw[0]}x{input_hw[1]}"
        )
    _adapt_stem_to_rgb(network, path)
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if type(child) is Attention:
                parent.add_module(name, _TraceableAttention(child))
        if type(parent).__name__ == "SPPF":
            parent.export = True  # otherwise it splits its square pooling into two passes on a CPU
    network.model[-1] = _RawHead(head)
    metadata = {
        "architecture": Path(network.yaml.get("yaml_file", "ultralytics")).stem,
        "trained_with": f"ultralytics {checkpoint.get('version', '')}".strip(),
        "licence": str(checkpoint.get("license") or DEFAULT_LICENSE),
    }
    return network, [str(network.names[index]) for index in range(head.nc)], metadata


def _adapt_stem_to_rgb(network: nn.Module, path: Path) -> None:
    """Fold the conversion to grayscale into the first convolution of a one-channel network."""
    stem = next(module for module in network.modules() if isinstance(module, nn.Conv2d))
    if stem.in_channels == 1:
        stem.weight = nn.Parameter(stem.weight.detach() * torch.tensor(LUMA_WEIGHTS_RGB).view(1, 3, 1, 1))
        stem.in_channels = 3
    if stem.in_channels != 3:
        raise EarEdgeError(f"{path}: takes {stem.in_channels} input channels; export supports 1 or 3")


def _trace_as_one_op(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Make tracing record a call to `function` as one operation, whose kind is the function's name."""

    @wraps(function)
    def call(*maps: Tensor) -> Tensor:
        result: Tensor = (
            handle_torch_function(call, maps, *maps) if has_torch_function(maps) else function(*maps)
        )
        return result

    return call


@_trace_as_one_op
def attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    scores = torch.einsum("ncp,ncq->npq", queries.flatten(2), keys.flatten(2)) * queries.shape[1] ** -0.5
    return torch.einsum("npq,ncq->ncp", scores.softmax(2), values.flatten(2)).reshape(values.shape)


@_trace_as_one_op
def expect(logits: Tensor) -> Tensor:
    probabilities = logits.unflatten(1, (4, -1)).softmax(2)  # type: ignore[no-untyped-call]
    bins = torch.ones_like(probabilities).cumsum(2) - 1  # made from the input, so that it follows its device
    means: Tensor = (probabilities * bins).sum(2)
    return means


@_trace_as_one_op
def join(distances: Tensor, logits: Tensor) -> Tensor:
    return torch.cat([distances, logits], 1)


class _TraceableAttention(nn.Module):
    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: Tensor) -> Tensor:
        block = self.block
        parts = block.qkv(x).split([block.key_dim, block.key_dim, block.head_dim] * block.num_heads, 1)
        heads = [attention(*parts[start : start + 3]) for start in range(0, len(parts), 3)]
        result: Tensor = block.proj(torch.cat(heads, 1) + block.pe(torch.cat(parts[2::3], 1)))
        return result


class _RawHead(nn.Module):
    """Uses the one-to-many branches where they are left, as the runtime merges overlapping boxes anyway."""

    def __init__(self, head: Any) -> None:
        super().__init__()
        self.f, self.i = head.f, head.i  # how ultralytics routes maps between layers
        self.boxes, self.classes = head.cv2 or head.one2one_cv2, head.cv3 or head.one2one_cv3
        self.binned = head.reg_max > 1

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        return [
            join(expect(boxes(x)) if self.binned else boxes(x), classes(x))
            for x, boxes, classes in zip(levels, self.boxes, self.classes, strict=True)
        ]
