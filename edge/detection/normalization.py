"""Geometric normalization: warps every ear to an upright, grayscale left ear of fixed size."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import cv2
import numpy as np

from earedge.arrays import Floats, Image, l2_normalize
from earedge.detection.affine import build_affine, invert_affine, transform_points
from earedge.detection.aligner import Alignment
from earedge.detection.boxes import compute_bounding_box
from earedge.detection.frame_buffer import ImageLike, wrap_image
from earedge.detection.landmarks import build_affine_solver, compute_principal_axes

Method = Literal["affine", "pca"]
# Ear heights by which a landmark may lie outside the image, as those of a tight crop do. Not tunable: it
# defines `truncated_fraction`, which the bundle limits and which decides the samples that a gallery caches.
BORDER_TOLERANCE = 0.03


def compute_appearance_descriptor(crop_gray: Image) -> Floats:
    """Return a unit vector of the crop's high-pass detail, cheap enough to compare on every frame.

    Its constants are not tunable: the bundle's similarity thresholds are measured on it.
    """
    downscaled = cv2.resize(crop_gray, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA).astype(np.float32)
    detail = downscaled - cv2.blur(downscaled, (5, 5))
    # The signed square root keeps a single strong edge from dominating.
    return l2_normalize(np.sqrt(np.abs(detail.ravel())) * np.sign(detail.ravel()))


@dataclass(frozen=True, eq=False)
class NormalizedCrop:
    gray: Image
    matrix: Floats  # from the source image to the crop
    height_px: float  # in the source image
    width_px: float
    aspect: float  # width over height, relative to the mean ear's; small for an ear seen edge-on
    residual: float  # mean distance of the landmarks from the fitted mean shape, in ear heights
    truncated_fraction: float  # fraction of the landmarks that lie outside the image

    @cached_property
    def appearance_descriptor(self) -> Floats:
        return compute_appearance_descriptor(self.gray)


class Normalizer:
    """`affine` fits the landmarks to the mean shape; `pca` rotates and scales along their principal axes.

    `fill_wh` is the fraction of the crop that the landmarks span.
    """

    def __init__(
        self,
        mean_shape_xy: Floats,
        size_hw: tuple[int, int],
        fill_wh: tuple[float, float],
        method: Method = "affine",
    ) -> None:
        self.mean_shape_xy, self._method = mean_shape_xy, method
        self._size_wh, self._mean_width = np.array(size_hw[::-1]), np.ptp(mean_shape_xy[:, 0])
        self._span_wh = self._size_wh * fill_wh
        self._from_mean_shape = self._build_crop_transform(mean_shape_xy)
        self._solver = build_affine_solver(mean_shape_xy)

    @property
    def mean_shape_in_crop_xy(self) -> Floats:
        return transform_points(self.mean_shape_xy, self._from_mean_shape)

    def __call__(self, image_bgr: ImageLike, alignment: Alignment, margin: int = 0) -> NormalizedCrop:
        """Return the ear's crop, extended by `margin` crop pixels on each side."""
        points = alignment.landmarks_xy
        from_mean = points.T @ self._solver
        scale_x, scale_y = (np.hypot(*from_mean[:, :2]) + 1e-6).tolist()
        residual = (
            np.hypot(*(transform_points(self.mean_shape_xy, from_mean) - points).T).sum()
            / len(points)
            / scale_y
        )
        if self._method == "affine":
            to_upright, to_crop = invert_affine(from_mean), self._from_mean_shape
        else:
            to_upright = build_affine(compute_principal_axes(points, alignment.side), np.zeros(2), 0.0)
            to_crop = self._build_crop_transform(transform_points(points, to_upright))
        matrix = to_crop[:, :2] @ to_upright
        matrix[:, 2] += to_crop[:, 2] + margin
        width, height = (self._size_wh + 2 * margin).tolist()
        crop_gray = wrap_image(image_bgr).warp_gray(matrix, (width, height))
        is_outside = (
            np.maximum(-points, points - image_bgr.shape[1::-1]).max(axis=1) > BORDER_TOLERANCE * scale_y
        )
        truncated_fraction = np.count_nonzero(is_outside) / len(points)
        return NormalizedCrop(
            crop_gray,
            matrix,
            scale_y,
            float(scale_x * self._mean_width),
            scale_x / scale_y,
            float(residual),
            truncated_fraction,
        )

    def _build_crop_transform(self, upright_xy: Floats) -> Floats:
        """Return the transform that centers the landmarks `upright_xy` in the crop, and scales them to fill it."""
        box = compute_bounding_box(upright_xy)
        scale = np.diag(self._span_wh / (box[2:] - box[:2] + 1e-6))
        return build_affine(scale, (box[:2] + box[2:]) / 2, (self._size_wh - 1) / 2)
