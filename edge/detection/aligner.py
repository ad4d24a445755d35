"""The aligner, which locates an ear's landmarks: crop, infer, decode."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from earedge.arrays import Floats, Image
from earedge.backends.base import Backend
from earedge.bundle.parameters import AlignerSpec
from earedge.detection.affine import build_affine, invert_affine, transform_points
from earedge.detection.boxes import compute_bounding_box
from earedge.detection.detector import sigmoid
from earedge.detection.frame_buffer import ImageLike, wrap_image
from earedge.detection.landmarks import LANDMARK_COUNT, compute_principal_axes
from earedge.results import Side


@dataclass(frozen=True)
class Alignment:
    landmarks_xy: Floats
    side: Side
    confidence: float  # probability that the crop contains a usable ear


def compute_box_crop_matrix(box_xyxy: Floats, spec: AlignerSpec) -> Floats:
    """Return the transform from the image to the aligner's input, centered on `box_xyxy`."""
    scale = spec.crop_px * spec.ear_share / max(float((box_xyxy[2:] - box_xyxy[:2]).max()), 1.0)
    return build_affine(scale * np.eye(2), (box_xyxy[:2] + box_xyxy[2:]) / 2 - 0.5, (spec.crop_px - 1) / 2)


def compute_landmark_crop_matrix(landmarks_xy: Floats, side: Side, spec: AlignerSpec) -> Floats:
    """Return the transform to an aligner input in the canonical pose: upright, and mirrored to a left ear."""
    axes = compute_principal_axes(landmarks_xy, side)
    matrix = compute_box_crop_matrix(compute_bounding_box(landmarks_xy @ axes.T) + 0.5, spec)
    matrix[:, :2] = matrix[:, :2] @ axes
    return matrix


def build_aligner_input(image_bgr: ImageLike, matrix: Floats, spec: AlignerSpec) -> Image:
    return cv2.cvtColor(wrap_image(image_bgr).warp(matrix, (spec.crop_px, spec.crop_px)), cv2.COLOR_BGR2RGB)


def compute_cell_centers(cells_per_axis: int, crop_px: int) -> Floats:
    """Return the x and y, in crop pixels, of each cell of a square heatmap, in row-major order."""
    axis = (np.arange(cells_per_axis) + 0.5) * crop_px / cells_per_axis - 0.5
    return np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2).astype(np.float32)


@cache
def _build_moment_weights(cells_per_axis: int, crop_px: int) -> Floats:
    return np.column_stack(
        [np.ones(cells_per_axis**2, np.float32), compute_cell_centers(cells_per_axis, crop_px)]
    ).T.copy()


def decode_landmarks(heatmaps: Floats, crop_px: int) -> Floats:
    """Return each landmark's position in crop pixels, as the soft-argmax of its heatmap."""
    logits = heatmaps.reshape(-1, LANDMARK_COUNT)
    moments = _build_moment_weights(len(heatmaps), crop_px) @ np.exp(logits - logits.max(axis=0))
    points: Floats = (moments[1:] / moments[0]).T
    return points


class Aligner:
    def __init__(self, backend: Backend, spec: AlignerSpec) -> None:
        self.backend, self.spec = backend, spec

    def __call__(self, image_bgr: ImageLike, box_xyxy: Floats) -> Alignment:
        """Return the landmarks of the ear in `box_xyxy`. One pass finds the pose, and a second sees it upright."""
        return self.refine_alignment(
            image_bgr, self.locate_landmarks(image_bgr, compute_box_crop_matrix(box_xyxy, self.spec))
        )

    def refine_alignment(self, image_bgr: ImageLike, previous: Alignment) -> Alignment:
        """Run one pass on the crop around `previous`, which is from the same image or the previous frame."""
        return self.locate_landmarks(
            image_bgr, compute_landmark_crop_matrix(previous.landmarks_xy, previous.side, self.spec)
        )

    def locate_landmarks(self, image_bgr: ImageLike, matrix: Floats) -> Alignment:
        """Run one pass on the crop that `matrix` defines. Return the landmarks in image pixels."""
        heatmaps, logits = self.backend(build_aligner_input(image_bgr, matrix, self.spec))
        confidence, left_probability = sigmoid(logits.ravel()).tolist()
        is_mirrored = matrix[0, 0] * matrix[1, 1] < matrix[0, 1] * matrix[1, 0]
        side: Side = "left" if (left_probability > 0.5) != is_mirrored else "right"
        return Alignment(
            transform_points(decode_landmarks(heatmaps, self.spec.crop_px), invert_affine(matrix)),
            side,
            confidence,
        )
