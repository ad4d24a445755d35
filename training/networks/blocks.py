"""Building blocks of the networks."""

from typing import Literal

import torch
from torch import Tensor, nn

Activation = Literal["relu", "silu", "hardswish", "none"]
ACTIVATIONS: dict[Activation, type[nn.Module]] = {
    "relu": nn.ReLU,
    "silu": nn.SiLU,
    "hardswish": nn.Hardswish,
    "none": nn.Identity,
}


def round_channels(channels: float) -> int:
    """Return the nearest multiple of 8 that is at least 90% of `channels`, as MobileNetV3 does."""
    rounded = max(8, int(channels + 4) // 8 * 8)
    return rounded + 8 if rounded < 0.9 * channels else rounded


class Conv(nn.Sequential):
    """Convolution, batch norm and activation."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 1,
        stride: int = 1,
        *,
        act: Activation,
        groups: int = 1,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(
            in_channels, out_channels, kernel_size, stride, kernel_size // 2, groups=groups, bias=False
        )
        self.norm = nn.BatchNorm2d(out_channels, momentum=0.05)
        self.act = ACTIVATIONS[act]()


class Residual(nn.Sequential):
    """A sequence of layers with an identity shortcut."""

    def forward(self, input: Tensor) -> Tensor:
        total: Tensor = input + super().forward(input)  # type: ignore[no-untyped-call]
        return total


def build_relu_stage(in_channels: int, out_channels: int, depth: int) -> nn.Sequential:
    """Return a stride-2 convolution and a residual block of `depth` convolutions."""
    refine = Residual(*(Conv(out_channels, out_channels, 3, act="relu") for _ in range(depth)))
    return nn.Sequential(Conv(in_channels, out_channels, 3, 2, act="relu"), refine)


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        squeezed = round_channels(channels / 4)
        self.reduce = nn.Conv2d(channels, squeezed, 1)
        self.act = nn.ReLU()
        self.expand = nn.Conv2d(squeezed, channels, 1)
        self.gate = nn.Hardsigmoid()

    def forward(self, x: Tensor) -> Tensor:
        weights: Tensor = self.gate(self.expand(self.act(self.reduce(x.mean((2, 3), keepdim=True)))))
        return x * weights


def build_inverted_residual(
    in_channels: int,
    hidden_channels: int,
    out_channels: int,
    kernel_size: int,
    stride: int,
    excite: bool,
    act: Activation,
) -> nn.Sequential:
    """Return MobileNetV3's block: expansion, depthwise convolution, squeeze-excite and projection."""
    block = Residual() if stride == 1 and in_channels == out_channels else nn.Sequential()
    if hidden_channels != in_channels:
        block.add_module("expand", Conv(in_channels, hidden_channels, act=act))
    block.add_module(
        "depthwise",
        Conv(hidden_channels, hidden_channels, kernel_size, stride, act=act, groups=hidden_channels),
    )
    if excite:
        block.add_module("excite", SqueezeExcite(hidden_channels))
    block.add_module("project", Conv(hidden_channels, out_channels, act="none"))
    return block


class GhostConv(nn.Module):
    """Computes half the channels by convolution, and the other half from those by depthwise convolution."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1, *, act: Activation
    ) -> None:
        super().__init__()
        half = out_channels // 2
        self.primary = Conv(in_channels, half, kernel_size, stride, act=act)
        self.cheap = Conv(half, half, 5, act=act, groups=half)

    def forward(self, x: Tensor) -> Tensor:
        primary = self.primary(x)
        return torch.cat([primary, self.cheap(primary)], 1)


def build_bottleneck(channels: int, *, ghost: bool, shortcut: bool, act: Activation) -> nn.Sequential:
    if ghost:  # GhostNet's bottleneck always has its shortcut
        half = channels // 2
        return Residual(GhostConv(channels, half, act=act), GhostConv(half, channels, act="none"))
    layers = Conv(channels, channels, act=act), Conv(channels, channels, 3, act=act)
    return Residual(*layers) if shortcut else nn.Sequential(*layers)


class C3(nn.Module):
    """A cross-stage partial block: half the channels pass through bottlenecks. C3Ghost if `ghost` is set."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        repeats: int,
        *,
        ghost: bool,
        shortcut: bool,
        act: Activation,
    ) -> None:
        super().__init__()
        half = out_channels // 2
        self.through = nn.Sequential(
            Conv(in_channels, half, act=act),
            *(build_bottleneck(half, ghost=ghost, shortcut=shortcut, act=act) for _ in range(repeats)),
        )
        self.around = Conv(in_channels, half, act=act)
        self.merge = Conv(out_channels, out_channels, act=act)

    def forward(self, x: Tensor) -> Tensor:
        merged: Tensor = self.merge(torch.cat([self.through(x), self.around(x)], 1))
        return merged
