"""Geometry of the 55 iBUG ear landmarks."""

import math

import numpy as np

from earedge.arrays import Floats
from earedge.results import Side

LANDMARK_COUNT = 55
OUTER_HELIX, INNER_HELIX, CONCHA, CRUS = slice(0, 20), slice(20, 35), slice(35, 50), slice(50, 55)


def classify_side(landmarks_xy: Floats) -> Side:
    """Return the side by the winding of the outer helix: from the top to the lobe is clockwise on a left ear."""
    x, y = landmarks_xy[OUTER_HELIX].T
    return "left" if x @ np.roll(y, -1) > y @ np.roll(x, -1) else "right"


def build_affine_solver(source_xy: Floats) -> Floats:
    """Return S such that `target_xy.T @ S` is the least-squares affine transform from `source_xy` to a target."""
    design = np.column_stack([source_xy, np.ones(len(source_xy))])
    return np.linalg.solve(design.T @ design, design.T).T


def fit_affine(source_xy: Floats, target_xy: Floats) -> Floats:
    return target_xy.T @ build_affine_solver(source_xy)


def compute_principal_axes(landmarks_xy: Floats, side: Side) -> Floats:
    """Return the ear's horizontal and vertical axis as rows, from PCA of its landmarks. A right ear is mirrored."""
    centered = landmarks_xy - landmarks_xy.sum(axis=0) / LANDMARK_COUNT
    (xx, xy), (_, yy) = (centered.T @ centered).tolist()
    angle = math.atan2(2 * xy, xx - yy) / 2
    x, y = math.cos(angle), math.sin(angle)
    if (landmarks_xy[15:19] - landmarks_xy[2:6]).sum(axis=0) @ (x, y) <= 0:  # from the top to the lobe
        x, y = -x, -y
    return np.array([(y, -x) if side == "left" else (-y, x), (x, y)])


def compute_mean_shape(shapes_xy: list[Floats]) -> Floats:
    """Return the mean upright left ear, centered on its bounding box and one unit tall."""
    upright = [
        (shape - shape.mean(axis=0)) @ compute_principal_axes(shape, classify_side(shape)).T
        for shape in shapes_xy
    ]
    mean = np.mean([shape / np.ptp(shape[:, 1]) for shape in upright], axis=0)
    centered: Floats = (mean - (mean.min(axis=0) + mean.max(axis=0)) / 2) / np.ptp(mean[:, 1])
    return centered
