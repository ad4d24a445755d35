"""The anchor-based detection loss: box overlap, objectness and class."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot

from earedge.training.networks.detector import ANCHORS_PER_LEVEL, STRIDES

IGNORED = -1  # the class of a box that is neither an ear nor background


@dataclass(frozen=True)
class DetectionLossConfig:
    max_anchor_ratio: float = 3.7  # size ratio at which a box matches an anchor; decoding is bounded by 4
    box_weight: float = 3.0  # of the Distance-IoU term
    focal_gamma: float = 0.7  # exponent that down-weights easy background


DEFAULT_LOSS_CONFIG = DetectionLossConfig()


def compute_detection_loss(
    heads: list[Tensor],
    anchors_wh: Tensor,
    targets: Tensor,
    config: DetectionLossConfig = DEFAULT_LOSS_CONFIG,
) -> Tensor:
    """Return the loss per positive. `targets` has one row per box: image index, class, and xyxy in pixels."""
    centers, sizes = (targets[:, 2:4] + targets[:, 4:6]) / 2, targets[:, 4:6] - targets[:, 2:4]
    size_ratios = (sizes[:, None, None] / anchors_wh).log().abs().amax(-1).exp()  # boxes × levels × anchors
    matches = (size_ratios < config.max_anchor_ratio) | (
        size_ratios == size_ratios.amin((1, 2), keepdim=True)
    )
    total, positive_count = heads[0].new_zeros((), dtype=torch.float32), 0
    for level, (head, stride) in enumerate(zip(heads, STRIDES, strict=True)):
        logits = torch.unflatten(head.float().permute(0, 2, 3, 1), 3, (ANCHORS_PER_LEVEL, -1))
        box, anchor, cell_xy = _assign_positives(centers / stride, matches[:, level], head.shape[:1:-1])
        indices: tuple[Tensor, ...] = targets[box, 0].long(), cell_xy[:, 1], cell_xy[:, 0], anchor
        is_target = targets[box, 1] != IGNORED
        objectness_mask = torch.ones_like(logits[..., 4]).index_put(indices, is_target.float())
        box, anchor, cell_xy, indices = (
            box[is_target],
            anchor[is_target],
            cell_xy[is_target],
            tuple(index[is_target] for index in indices),
        )
        positive_logits = logits[indices]
        doubled = positive_logits[:, :4].sigmoid() * 2
        predicted_centers = (cell_xy + doubled[:, :2] - 0.5) * stride
        iou, offset = _compute_diou_terms(
            predicted_centers, doubled[:, 2:] ** 2 * anchors_wh[level, anchor], centers[box], sizes[box]
        )
        total = total + config.box_weight * (1 - iou + offset).sum()

        # The objectness target grows with IoU, so that the most accurate box survives NMS.
        target_objectness = torch.zeros_like(logits[..., 4]).index_put(indices, 0.3 + 0.7 * iou.detach())
        weight = (
            torch.where(
                target_objectness > 0, 1.0, logits[..., 4].detach().sigmoid() ** config.focal_gamma + 0.01
            )
            * objectness_mask
        )
        total = total + binary_cross_entropy_with_logits(
            logits[..., 4], target_objectness, weight, reduction="sum"
        )

        classes = one_hot(targets[box, 1].long(), positive_logits.shape[1] - 5).float()
        total = total + binary_cross_entropy_with_logits(positive_logits[:, 5:], classes, reduction="sum")
        positive_count += len(box)
    return total / max(positive_count, len(heads[0]))


def _assign_positives(
    centers_xy: Tensor, matches: Tensor, grid_wh: torch.Size
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the box, anchor and cell of each positive: a box's cell, and its nearest neighbor on each axis."""
    box, anchor = matches.nonzero(as_tuple=True)
    center_cells = centers_xy[box].floor()
    directions = torch.where(centers_xy[box] - center_cells < 0.5, -1, 1)
    steps = center_cells.new_tensor([[0, 0], [1, 0], [0, 1]])
    cells = (center_cells + directions * steps[:, None]).flatten(0, 1).long()
    inside = ((cells >= 0) & (cells < cells.new_tensor(grid_wh))).all(1)
    return box.repeat(3)[inside], anchor.repeat(3)[inside], cells[inside]


def _compute_diou_terms(
    centers: Tensor, sizes: Tensor, true_centers: Tensor, true_sizes: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the IoU, and the squared center distance over the enclosing box's squared diagonal."""
    starts = torch.stack([centers - sizes / 2, true_centers - true_sizes / 2])
    ends = torch.stack([centers + sizes / 2, true_centers + true_sizes / 2])
    intersection = (ends.amin(0) - starts.amax(0)).clamp(min=0).prod(1)
    iou = intersection / (sizes.prod(1) + true_sizes.prod(1) - intersection)
    return iou, (centers - true_centers).square().sum(1) / (ends.amax(0) - starts.amin(0)).square().sum(1)
