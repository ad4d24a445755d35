"""Backbones: three stages that end at strides 8, 16 and 32."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from earedge.training.networks.blocks import (
    C3,
    Activation,
    Conv,
    GhostConv,
    build_inverted_residual,
    round_channels,
)


@dataclass(frozen=True)
class Backbone:
    stages: list[nn.Sequential]
    channels: tuple[int, int, int]


# hidden and output channels, kernel size, stride, squeeze-excite, activation (MobileNetV3-Small, Howard 2019)
MOBILENET_BLOCKS: list[tuple[int, int, int, int, bool, Activation]] = [
    (16, 16, 3, 2, True, "relu"),
    (72, 24, 3, 2, False, "relu"),
    (88, 24, 3, 1, False, "relu"),
    (96, 40, 5, 2, True, "hardswish"),
    (240, 40, 5, 1, True, "hardswish"),
    (240, 40, 5, 1, True, "hardswish"),
    (120, 48, 5, 1, True, "hardswish"),
    (144, 48, 5, 1, True, "hardswish"),
    (288, 96, 5, 2, True, "hardswish"),
    (576, 96, 5, 1, True, "hardswish"),
    (576, 96, 5, 1, True, "hardswish"),
]


def build_mobilenet() -> Backbone:
    """Return MobileNetV3-Small's first twelve layers, with outputs at the 4th, 9th and 12th."""
    layers: list[nn.Module] = [Conv(3, 16, 3, 2, act="hardswish")]
    in_channels = 16
    for block in MOBILENET_BLOCKS:
        layers.append(build_inverted_residual(in_channels, *block))
        in_channels = block[1]
    return Backbone([nn.Sequential(*part) for part in (layers[:4], layers[4:9], layers[9:])], (24, 48, 96))


def build_csp(width: float, depth: float, *, ghost: bool) -> Backbone:
    """Return the backbone of YOLOv5 release 5, which the paper uses. A 6×6 convolution equals its Focus layer."""
    stem_channels, *widths = (
        round_channels(base_channels * width) for base_channels in (64, 128, 256, 512, 1024)
    )
    stem_conv = Conv(3, stem_channels, 6, 2, act="silu")
    stem_conv.conv.padding = (2, 2)
    conv = GhostConv if ghost else Conv
    blocks: list[list[nn.Module]] = []
    for in_channels, out_channels, repeats in zip(
        [stem_channels, *widths], widths, (3, 9, 9, 3), strict=False
    ):
        is_last = out_channels == widths[-1]
        block = C3(
            out_channels,
            out_channels,
            max(round(repeats * depth), 1),
            ghost=ghost,
            shortcut=not is_last,
            act="silu",
        )
        blocks.append(
            [
                conv(in_channels, out_channels, 3, 2, act="silu"),
                *([PyramidPool(out_channels)] if is_last else []),
                block,
            ]
        )
    stages = [stem_conv, *blocks[0], *blocks[1]], blocks[2], blocks[3]
    return Backbone([nn.Sequential(*stage) for stage in stages], (widths[1], widths[2], widths[3]))


def build_shufflenet() -> Backbone:
    """Return ShuffleNetV2's stages (Ma et al. 2018) at YOLOv5s's widths, which match the paper's counts."""
    stages: list[list[nn.Module]] = [[Conv(3, 32, 3, 2, act="relu"), nn.MaxPool2d(3, 2, 1)], [], []]
    layout = (32, 128, 3), (128, 256, 7), (256, 512, 3)
    for stage, (in_channels, out_channels, repeats) in zip(stages, layout, strict=True):
        stage.append(ShuffleUnit(in_channels, out_channels, 2))
        stage += [ShuffleUnit(out_channels, out_channels, 1) for _ in range(repeats)]
    return Backbone([nn.Sequential(*stage) for stage in stages], (128, 256, 512))


class PyramidPool(nn.Module):
    """Spatial pyramid pooling: concatenates the input with cascaded max pools of size 5, 9 and 13."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce = Conv(channels, channels // 2, act="silu")
        self.pool = nn.MaxPool2d(5, 1, 2)
        self.merge = Conv(2 * channels, channels, act="silu")

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.reduce(x)]
        for _ in range(3):
            maps.append(self.pool(maps[-1]))
        merged: Tensor = self.merge(torch.cat(maps, 1))
        return merged


class ShuffleUnit(nn.Module):
    """Filters half the channels and shuffles them with the rest. At stride 2, both branches take all channels."""

    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        half = out_channels // 2

        def build_separable_conv(channels: int) -> list[nn.Module]:
            return [
                Conv(channels, channels, 3, stride, act="none", groups=channels),
                Conv(channels, half, act="relu"),
            ]

        self.around = nn.Sequential(*build_separable_conv(in_channels)) if stride == 2 else None
        self.through = nn.Sequential(
            Conv(in_channels if stride == 2 else half, half, act="relu"), *build_separable_conv(half)
        )

    def forward(self, x: Tensor) -> Tensor:
        shortcut, filtered = (self.around(x), x) if self.around else x.chunk(2, 1)
        return torch.channel_shuffle(torch.cat([shortcut, self.through(filtered)], 1), 2)
