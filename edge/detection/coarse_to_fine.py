"""Coarse-to-fine detection: a small input for the whole image, and more resolution only where an ear may be."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from earedge.arrays import Floats, Image
from earedge.backends.base import Backend
from earedge.bundle.parameters import DetectorSpec
from earedge.detection.affine import build_affine
from earedge.detection.boxes import compute_areas
from earedge.detection.config import DEFAULT_DETECTION_CONFIG, CoarseToFineConfig, DetectionConfig
from earedge.detection.detector import Detections, Detector, merge_detections
from earedge.detection.frame_buffer import FrameBuffer, ImageLike, wrap_image


def select_input_size(
    image_hw: tuple[int, ...],
    spec: DetectorSpec,
    min_ear_px: float = 0,
    config: CoarseToFineConfig = DEFAULT_DETECTION_CONFIG.coarse_to_fine,
) -> tuple[int, int]:
    """Return the coarse pass's input size, which has the image's orientation and about its aspect ratio.

    `min_ear_px` is the height of the smallest ear that is needed, or 0 if it is unknown.
    """
    coarse_hw = spec.coarse_hw or spec.input_hw
    scale, max_scale = (
        min(limit / side for limit, side in zip(sorted(limit_hw), sorted(image_hw), strict=True))
        for limit_hw in (coarse_hw, spec.input_hw)
    )
    min_side_px = config.window_px if min_ear_px else min(coarse_hw)
    if min_ear_px:
        low, high = (ear_px / min_ear_px for ear_px in config.coarse_ear_px)
        scale = min(max(scale, low), high, max_scale)
    height, width = (
        max(math.ceil(round(side * scale) / config.size_step_px) * config.size_step_px, min_side_px)
        for side in image_hw
    )
    return height, width


def crop_proposal_window(
    image_bgr: ImageLike,
    box_xyxy: Floats,
    config: CoarseToFineConfig = DEFAULT_DETECTION_CONFIG.coarse_to_fine,
) -> tuple[Image, float]:
    """Return the square window that is centered on `box_xyxy`, and its scale."""
    scale = float(_compute_window_scales(box_xyxy, config))
    matrix = build_affine(
        scale * np.eye(2), (box_xyxy[:2] + box_xyxy[2:] - 1) / 2, (config.window_px - 1) / 2
    )
    return wrap_image(image_bgr).warp(matrix, (config.window_px, config.window_px)), scale


class CoarseToFineDetector(Detector):
    """`backend` must accept every input size that is a multiple of the detector's largest stride."""

    def __init__(
        self, backend: Backend, spec: DetectorSpec, config: DetectionConfig = DEFAULT_DETECTION_CONFIG
    ) -> None:
        super().__init__(backend, spec, config.nms)
        self.config = config.coarse_to_fine

    def __call__(
        self, image_bgr: ImageLike, min_confidence: float | None = None, min_ear_px: float = 0
    ) -> Detections:
        config, frame = self.config, wrap_image(image_bgr)
        min_confidence = min_confidence or self.spec.min_confidence
        input_hw = select_input_size(frame.shape[:2], self.spec, min_ear_px, config)
        proposals = self.run_pass(frame, input_hw, min(min_confidence, config.min_proposal_confidence))
        scale = min(input_hw[0] / frame.shape[0], input_hw[1] / frame.shape[1])
        is_uncertain = (
            (proposals.confidences >= config.min_proposal_confidence)
            & (proposals.confidences < config.max_proposal_confidence)
            & (_compute_window_scales(proposals.boxes_xyxy, config) > scale)
        )
        results = [proposals.select_rows(~is_uncertain & (proposals.confidences >= min_confidence))]
        if not is_uncertain.any():
            return results[0]
        uncertain = proposals.select_rows(is_uncertain & ~_find_duplicates(proposals.boxes_xyxy))
        if len(uncertain.confidences) > config.max_window_count:
            return self.run_pass(frame, self.spec.input_hw, min_confidence)
        for box_xyxy, confidence in zip(uncertain.boxes_xyxy, uncertain.confidences, strict=True):
            refined = self._detect_in_window(frame, box_xyxy, min_confidence)
            confidences = refined.confidences + config.proposal_weight * (confidence - refined.confidences)
            results.append(
                replace(refined, confidences=confidences).select_rows(confidences >= min_confidence)
            )
        return merge_detections(results, self.nms_config)

    def _detect_in_window(self, frame: FrameBuffer, box_xyxy: Floats, min_confidence: float) -> Detections:
        """Return the detections near the proposal `box_xyxy`, in image pixels."""
        config, center_xy = self.config, (box_xyxy[:2] + box_xyxy[2:]) / 2
        window_bgr, scale = crop_proposal_window(frame, box_xyxy, config)
        detections = self.run_pass(window_bgr, (config.window_px, config.window_px), min_confidence)
        offsets = detections.boxes_xyxy - config.window_px / 2
        # A box nearer to the window's edge may be truncated. If it is an ear, it has its own proposal.
        is_near = (np.abs(offsets[:, :2] + offsets[:, 2:]) / 2 < config.window_px / 3).all(axis=1)
        boxes_xyxy = offsets / scale + np.tile(center_xy, 2)
        return detections.select_rows(is_near).replace_boxes(boxes_xyxy[is_near], frame.shape)


def _find_duplicates(boxes_xyxy: Floats) -> NDArray[np.bool_]:
    """Return whether each box is centered within one box size of an earlier one.

    The proposals of a tiny ear are too inexact to overlap, so NMS keeps several.
    """
    centers, sizes = (boxes_xyxy[:, :2] + boxes_xyxy[:, 2:]) / 2, _compute_sizes(boxes_xyxy)
    is_near = np.abs(centers[:, None] - centers).max(axis=2) < np.minimum(sizes[:, None], sizes)
    return np.asarray(np.tril(is_near, -1).any(axis=1))


def _compute_window_scales(boxes_xyxy: Floats, config: CoarseToFineConfig) -> Floats:
    """Return the window pixels per image pixel for each proposal."""
    scales: Floats = np.minimum(
        config.window_ear_px / np.sqrt(compute_areas(boxes_xyxy) + 1e-9),
        config.max_window_ear_px / _compute_sizes(boxes_xyxy),
    )
    return scales


def _compute_sizes(boxes_xyxy: Floats) -> Floats:
    """Return each box's longer side."""
    sizes: Floats = (boxes_xyxy[..., 2:] - boxes_xyxy[..., :2]).max(axis=-1)
    return sizes
