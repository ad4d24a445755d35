"""Affine transforms, as 2×3 matrices from source pixels to crop pixels. Pixel centers are at integers."""

import math

import cv2
import numpy as np

from earedge.arrays import Floats, Image


def transform_points(points_xy: Floats, matrix: Floats) -> Floats:
    transformed: Floats = points_xy @ matrix[:, :2].T + matrix[:, 2]
    return transformed


def invert_affine(matrix: Floats) -> Floats:
    return np.asarray(cv2.invertAffineTransform(matrix), np.float64)


def build_rotation_matrix(radians: float) -> Floats:
    cos, sin = math.cos(radians), math.sin(radians)
    return np.array([[cos, -sin], [sin, cos]])


def build_affine(linear: Floats, source_xy: Floats, target_xy: Floats | float) -> Floats:
    """Return the transform with the 2×2 part `linear` that maps `source_xy` to `target_xy`."""
    matrix = np.empty((2, 3))
    matrix[:, :2] = linear
    matrix[:, 2] = target_xy - linear @ source_xy
    return matrix


def warp_image(image: Image, matrix: Floats, size_wh: tuple[int, int], fill: int | None = None) -> Image:
    """Return an antialiased crop of `size_wh`. The cost depends on the crop's size, and not on the image's.

    Pixels outside the image are `fill`, or replicate the border if it is None.
    """
    (a, b, _), (c, d, _) = matrix.tolist()
    downscale = 1 / math.sqrt(abs(a * d - b * c) + 1e-12)
    oversample = 1 if downscale < 1.4 else 2 if downscale < 3 else 4
    oversampled = matrix * oversample
    oversampled[:, 2] += (oversample - 1) / 2
    crop = cv2.warpAffine(
        image,
        oversampled,
        (size_wh[0] * oversample, size_wh[1] * oversample),
        borderMode=cv2.BORDER_REPLICATE if fill is None else cv2.BORDER_CONSTANT,
        borderValue=(fill or 0,) * 3,
    )
    return crop if oversample == 1 else cv2.resize(crop, size_wh, interpolation=cv2.INTER_AREA)
