"""Geometry of axis-aligned boxes."""

import numpy as np

from earedge.arrays import Floats


def convert_cxcywh_to_xyxy(boxes_cxcywh: Floats) -> Floats:
    centers, half_sizes = boxes_cxcywh[..., :2], boxes_cxcywh[..., 2:] / 2
    return np.concatenate([centers - half_sizes, centers + half_sizes], axis=-1)


def compute_bounding_box(points_xy: Floats) -> Floats:
    return np.concatenate([points_xy.min(axis=0), points_xy.max(axis=0)])


def compute_areas(boxes_xyxy: Floats) -> Floats:
    sizes: Floats = np.maximum(boxes_xyxy[..., 2:] - boxes_xyxy[..., :2], 0)
    return sizes[..., 0] * sizes[..., 1]


def compute_intersections(first_xyxy: Floats, second_xyxy: Floats) -> Floats:
    """Return the intersection area of every pair of boxes, N×M."""
    starts = np.maximum(first_xyxy[:, None, :2], second_xyxy[None, :, :2])
    ends = np.minimum(first_xyxy[:, None, 2:], second_xyxy[None, :, 2:])
    return compute_areas(np.concatenate([starts, ends], axis=-1))


def compute_pairwise_iou(first_xyxy: Floats, second_xyxy: Floats) -> Floats:
    intersections = compute_intersections(first_xyxy, second_xyxy)
    return intersections / (
        compute_areas(first_xyxy)[:, None] + compute_areas(second_xyxy)[None] - intersections + 1e-9
    )
