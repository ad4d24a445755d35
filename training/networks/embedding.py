"""The embedding network. Like the aligner, it has only convolutions and ReLUs."""

from torch import Tensor, nn
from torch.nn.functional import normalize

from earedge.recognition.embedding_network import EAR_COLUMNS, WEIGHT_NORM_OFFSET
from earedge.recognition.occlusion import OcclusionType
from earedge.training.networks.blocks import Conv, build_relu_stage

CELL_FEATURE_COUNT = 16
WIDTHS = (48, 96, 128)  # channels at strides 4, 8 and 16


class EmbeddingNet(nn.Module):
    """Maps `build_embedding_input` in 0..1, N×3×96×64, to the maps that `decode_cells` reads.

    Attribute names are the keys of stored weights. Weights from release 0.2 have no `pose` head.
    """

    def __init__(self, *, has_pose: bool = True) -> None:
        super().__init__()
        width4, width8, width16 = WIDTHS
        self.down8 = nn.Sequential(
            Conv(3, 32, 3, 2, act="relu"),
            build_relu_stage(32, width4, 2),
            build_relu_stage(width4, width8, 2),
        )
        self.down16 = build_relu_stage(width8, width16, 2)
        self.up16 = nn.Sequential(Conv(width16, width8, act="relu"), nn.Upsample(scale_factor=2))
        self.merge = Conv(width8, width8, 3, act="relu")
        self.features = Conv(width8, CELL_FEATURE_COUNT, act="none")
        self.verdicts = nn.Sequential(Conv(width8, 32, act="relu"), nn.Conv2d(32, 2 + len(OcclusionType), 1))
        self.pose = nn.Sequential(Conv(width16, 32, 3, act="relu"), nn.Conv2d(32, 2, 1)) if has_pose else None

    def forward(self, x: Tensor) -> list[Tensor]:
        at8 = self.down8(x)
        at16 = self.down16(at8)
        at8 = self.merge(at8 + self.up16(at16))
        return [self.features(at8), self.verdicts(at8), *([self.pose(at16)] if self.pose else [])]


def compute_embeddings(features: Tensor, quality: Tensor) -> Tensor:
    """Return `decode_cells`' embedding, for a batch and with gradients."""
    weights = (quality[:, 1].sigmoid() * quality[:, 2:].softmax(1)[:, 0].detach())[..., EAR_COLUMNS]
    weights = weights / (weights.square().sum((1, 2), keepdim=True) + WEIGHT_NORM_OFFSET).sqrt()
    return (normalize(features[..., EAR_COLUMNS]) * weights[:, None]).permute(0, 2, 3, 1).flatten(1)
