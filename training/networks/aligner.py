"""The landmark network: plain convolutions and ReLUs, which every INT8 runtime handles well."""

from torch import Tensor, nn

from earedge.detection.landmarks import LANDMARK_COUNT
from earedge.training.networks.blocks import Conv, build_relu_stage


class AlignerNet(nn.Module):
    """RGB in 0..1, N×3×96×96, to heatmap logits N×55×12×12 and two logits N×2×1×1: usable ear, left ear."""

    mean_shape_xy: Tensor  # of an upright left ear, centered and one unit tall

    def __init__(self) -> None:
        super().__init__()
        self.down8 = nn.Sequential(
            Conv(3, 16, 3, 2, act="relu"), build_relu_stage(16, 32, 1), build_relu_stage(32, 64, 2)
        )
        self.down16 = build_relu_stage(64, 96, 2)
        self.down32 = build_relu_stage(96, 128, 1)
        self.upsample = nn.Upsample(scale_factor=2)
        self.up32 = Conv(128, 96, act="relu")
        self.up16 = Conv(96, 64, 3, act="relu")
        self.heatmaps = nn.Sequential(Conv(64, 64, 3, act="relu"), nn.Conv2d(64, LANDMARK_COUNT, 1))
        self.verdicts = nn.Conv2d(128, 2, 3)  # the two logits; weights files store this attribute's name
        self.register_buffer("mean_shape_xy", self.verdicts.weight.new_zeros(LANDMARK_COUNT, 2))

    def forward(self, x: Tensor) -> list[Tensor]:
        features8 = self.down8(x)
        features16 = self.down16(features8)
        features32 = self.down32(features16)
        features16 = self.up16(features16 + self.upsample(self.up32(features32)))
        return [self.heatmaps(features8 + self.upsample(features16)), self.verdicts(features32)]
