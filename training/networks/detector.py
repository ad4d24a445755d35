"""YOLOv5 as a choice of backbone and neck. YOLOv5s-MG is MobileNetV3 with a Ghost neck."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from earedge.errors import EarEdgeError
from earedge.training.networks import backbones
from earedge.training.networks.blocks import C3, Activation, Conv, GhostConv, round_channels

STRIDES = (8, 16, 32)
ANCHORS_PER_LEVEL = 3


@dataclass(frozen=True)
class Architecture:
    backbone: Literal["mobilenet", "shufflenet", "csp", "ghost"]
    ghost_neck: bool
    width: float = 0.5
    depth: float = 0.33
    act: Activation = "silu"  # of the neck

    def build_backbone(self) -> backbones.Backbone:
        if self.backbone == "mobilenet":
            return backbones.build_mobilenet()
        if self.backbone == "shufflenet":
            return backbones.build_shufflenet()
        return backbones.build_csp(self.width, self.depth, ghost=self.backbone == "ghost")


ARCHITECTURES = {
    "yolov5s-mg-slim": Architecture("mobilenet", ghost_neck=True, width=0.125, act="relu"),
    "yolov5s-mg": Architecture("mobilenet", ghost_neck=True),
    "yolov5s-v3": Architecture("mobilenet", ghost_neck=False),
    "yolov5s-v2": Architecture("shufflenet", ghost_neck=False),
    "yolov5s-g": Architecture("ghost", ghost_neck=True),
    "yolov5s": Architecture("csp", ghost_neck=False),
    "yolov5m": Architecture("csp", ghost_neck=False, width=0.75, depth=0.67),
    "yolov5l": Architecture("csp", ghost_neck=False, width=1.0, depth=1.0),
    "yolov5x": Architecture("csp", ghost_neck=False, width=1.25, depth=1.33),
}


class Neck(nn.Module):
    """Path aggregation network: a top-down path to stride 8, then a bottom-up path."""

    def __init__(self, backbone_channels: tuple[int, int, int], architecture: Architecture) -> None:
        super().__init__()
        fine, middle, coarse = (
            round_channels(base_channels * architecture.width) for base_channels in (256, 512, 1024)
        )
        self.channels = fine, middle, coarse
        act, ghost = architecture.act, architecture.ghost_neck
        conv = GhostConv if ghost else Conv
        repeats = max(round(3 * architecture.depth), 1)

        def build_fusion_block(in_channels: int, out_channels: int) -> C3:
            return C3(in_channels, out_channels, repeats, ghost=ghost, shortcut=False, act=act)

        self.upsample = nn.Upsample(scale_factor=2)
        self.reduce32 = conv(backbone_channels[2], middle, act=act)
        self.fuse16 = build_fusion_block(middle + backbone_channels[1], middle)
        self.reduce16 = conv(middle, fine, act=act)
        self.out8 = build_fusion_block(fine + backbone_channels[0], fine)
        self.shrink8 = conv(fine, fine, 3, 2, act=act)
        self.out16 = build_fusion_block(2 * fine, middle)
        self.shrink16 = conv(middle, middle, 3, 2, act=act)
        self.out32 = build_fusion_block(2 * middle, coarse)

    def forward(self, features8: Tensor, features16: Tensor, features32: Tensor) -> list[Tensor]:
        lateral32 = self.reduce32(features32)
        lateral16 = self.reduce16(self.fuse16(torch.cat([self.upsample(lateral32), features16], 1)))
        out8 = self.out8(torch.cat([self.upsample(lateral16), features8], 1))
        out16 = self.out16(torch.cat([self.shrink8(out8), lateral16], 1))
        return [out8, out16, self.out32(torch.cat([self.shrink16(out16), lateral32], 1))]


class DetectorNet(nn.Module):
    """RGB in 0..1, N×3×H×W, to one map of raw logits per stride, N×(anchors·(5 + classes))×h×w.

    Each anchor's channels are x, y, width, height, objectness and the classes.
    """

    anchors_wh: Tensor  # levels × anchors × 2, in input pixels

    def __init__(self, architecture: str, class_names: list[str]) -> None:
        super().__init__()
        if architecture not in ARCHITECTURES:
            raise EarEdgeError(f"no architecture {architecture!r}; choose from {', '.join(ARCHITECTURES)}")
        self.architecture, self.class_names = architecture, class_names
        backbone = ARCHITECTURES[architecture].build_backbone()
        self.backbone = nn.ModuleList(backbone.stages)
        self.neck = Neck(backbone.channels, ARCHITECTURES[architecture])
        values_per_anchor = 5 + len(class_names)
        self.heads = nn.ModuleList(
            nn.Conv2d(channels, ANCHORS_PER_LEVEL * values_per_anchor, 1) for channels in self.neck.channels
        )
        self.register_buffer("anchors_wh", torch.ones(len(STRIDES), ANCHORS_PER_LEVEL, 2))
        for head in self.heads:  # a low objectness prior, since nearly every cell is background
            bias = head.get_parameter("bias").data.view(ANCHORS_PER_LEVEL, values_per_anchor)
            bias[:, 4] = math.log(0.003)
            bias[:, 5:] -= math.log(max(len(class_names) - 1, 1))  # a uniform class prior

    def forward(self, x: Tensor) -> list[Tensor]:
        features = []
        for stage in self.backbone:
            x = stage(x)
            features.append(x)
        return [head(level) for head, level in zip(self.heads, self.neck(*features), strict=True)]
