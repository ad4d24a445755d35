"""The rotation network, whose maps of two crops of one ear give the head's rotation between them."""

from torch import Tensor, nn

from earedge.liveness.rotation import (
    APPEARANCE,
    MIN_APPEARANCE_CHANGE,
    VOTES,
    WEIGHT_LOGIT,
    WEIGHT_SUM_OFFSET,
)
from earedge.recognition.embedding_network import POSE_UNIT_DEGREES
from earedge.training.networks.blocks import build_relu_stage
from earedge.training.networks.embedding import WIDTHS, EmbeddingNet

CHANNEL_COUNT = 16


class RotationNet(nn.Module):
    """Maps `build_embedding_input` in 0..1, N×3×96×64, to N×CHANNEL_COUNT×6×4.

    Its first stages are those of the embedding network, so that training can start from their weights.
    """

    def __init__(self) -> None:
        super().__init__()
        self.down8 = EmbeddingNet().down8
        self.down16 = build_relu_stage(WIDTHS[1], 64, 2)
        self.cells = nn.Conv2d(64, CHANNEL_COUNT, 1)

    def forward(self, x: Tensor) -> list[Tensor]:
        return [self.cells(self.down16(self.down8(x)))]


def compute_rotations(first_cells: Tensor, second_cells: Tensor) -> tuple[Tensor, Tensor]:
    """Return `compute_rotation` of …×cells×channels with gradients, and the same before its reduction."""
    weights = (first_cells[..., WEIGHT_LOGIT].sigmoid() * second_cells[..., WEIGHT_LOGIT].sigmoid())[
        ..., None
    ]
    weights = weights / (weights.sum(-2, keepdim=True) + WEIGHT_SUM_OFFSET)
    changes = second_cells - first_cells
    rotation = (weights * changes[..., VOTES]).sum(-2)
    appearance_change = (weights * changes[..., APPEARANCE].square().mean(-1, keepdim=True)).sum(-2)
    ratio = (appearance_change + MIN_APPEARANCE_CHANGE) / (rotation.square().sum(-1, keepdim=True) + 1e-9)
    return POSE_UNIT_DEGREES * rotation / (1 + ratio), POSE_UNIT_DEGREES * rotation
