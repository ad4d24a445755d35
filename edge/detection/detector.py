"""The detection stage: letterbox, infer, decode."""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import cv2
import numpy as np

from earedge.arrays import Floats, Image, Ints
from earedge.backends.base import Backend
from earedge.bundle.parameters import DetectorSpec
from earedge.detection.boxes import compute_areas, compute_intersections
from earedge.detection.frame_buffer import ImageLike, wrap_image

PADDING_GRAY = 114  # not tunable: the detector was trained and calibrated with it
# Size limits, which bound the time of NMS.
MAX_CANDIDATES = 3000
MAX_DETECTIONS = 300
# The defaults of NmsConfig are part of the bundle format: model metadata and test vectors record them.
MAX_IOU, MAX_CONTAINMENT, MIN_NESTED_IOU = 0.45, 0.8, 0.1


@dataclass(frozen=True)
class NmsConfig:
    """Non-maximum suppression."""

    # IoU with a more confident box above which a box is merged into it.
    max_iou: float = MAX_IOU
    # Fraction of the smaller box's area inside the other above which it is suppressed. Ears do not nest.
    max_containment: float = MAX_CONTAINMENT
    # IoU below which a nested box is kept anyway: it is too small to be a part of the same ear.
    min_nested_iou: float = MIN_NESTED_IOU


DEFAULT_NMS_CONFIG = NmsConfig()


@dataclass(frozen=True)
class Detections:
    boxes_xyxy: Floats
    confidences: Floats
    class_ids: Ints

    def select_rows(self, mask: Any) -> "Detections":
        return Detections(self.boxes_xyxy[mask], self.confidences[mask], self.class_ids[mask])

    def replace_boxes(self, boxes_xyxy: Floats, image_shape: tuple[int, ...]) -> "Detections":
        """Return the detections with `boxes_xyxy`, clipped to the image. A box outside the image is dropped."""
        clipped = boxes_xyxy.clip(0, image_shape[1::-1] * 2)
        return Detections(clipped, self.confidences, self.class_ids).select_rows(compute_areas(clipped) > 0)


def letterbox_image(image_bgr: ImageLike, input_hw: tuple[int, int]) -> tuple[Image, Floats]:
    """Return the padded RGB network input, with the image at the top left, and the x and y scale applied."""
    height, width = image_bgr.shape[:2]
    scale = min(input_hw[0] / height, input_hw[1] / width)
    new_width, new_height = max(1, round(width * scale)), max(1, round(height * scale))
    resized_rgb = cv2.cvtColor(wrap_image(image_bgr).resize((new_width, new_height)), cv2.COLOR_BGR2RGB)
    bottom, right = input_hw[0] - new_height, input_hw[1] - new_width
    padded = cv2.copyMakeBorder(
        resized_rgb, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=(PADDING_GRAY,) * 3
    )
    return padded, np.array([new_width / width, new_height / height])


def sigmoid(logits: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * logits))


class Detector:
    def __init__(
        self, backend: Backend, spec: DetectorSpec, nms_config: NmsConfig = DEFAULT_NMS_CONFIG
    ) -> None:
        self.backend, self.spec, self.nms_config = backend, spec, nms_config
        self._anchors_wh = [tuple(map(tuple, level)) for level in spec.anchors_wh]  # hashable
        self._lock = threading.Lock()  # `Recognizer.recognize_many` detects on a second thread

    def __call__(
        self, image_bgr: ImageLike, min_confidence: float | None = None, min_ear_px: float = 0
    ) -> Detections:
        """Return boxes in image pixels, most confident first. Ears under `min_ear_px` tall may be missed."""
        return self.run_pass(image_bgr, self.spec.input_hw, min_confidence or self.spec.min_confidence)

    def run_pass(self, image_bgr: ImageLike, input_hw: tuple[int, int], min_confidence: float) -> Detections:
        """Return the boxes of one inference at `input_hw`, in image pixels."""
        input_rgb, scale_xy = letterbox_image(image_bgr, input_hw)
        with self._lock:
            detections = self.decode(self.backend(input_rgb), min_confidence, input_hw[0])
        return detections.replace_boxes(detections.boxes_xyxy / (2 * scale_xy.tolist()), image_bgr.shape)

    def decode(
        self, heads: list[Floats], min_confidence: float, input_height: int | None = None
    ) -> Detections:
        """Return boxes in input pixels, after NMS. Only cells whose logit reaches `min_confidence` are decoded."""
        min_logit = math.log(min_confidence / (1 - min_confidence))
        decode_heads = self._decode_anchor_based if self.spec.anchors_wh else self._decode_anchor_free
        boxes, scores = decode_heads(heads, min_logit, input_height or self.spec.input_hw[0])
        confidences = scores.max(axis=1)
        order = np.argsort(-confidences)[: min(MAX_CANDIDATES, int((confidences >= min_confidence).sum()))]
        kept, merged = apply_nms(boxes[order], confidences[order], self.nms_config)
        return Detections(merged, confidences[order[kept]], scores[order[kept]].argmax(axis=1))

    def _decode_anchor_based(
        self, heads: list[Floats], min_logit: float, input_height: int
    ) -> tuple[Floats, Floats]:
        logits, priors = [], []
        for head, anchors_wh in zip(heads, self._anchors_wh, strict=True):
            head_priors = _build_priors(head.shape[:2], anchors_wh, input_height)
            rows = head.reshape(len(head_priors), -1)
            indices = (rows[:, 4] > min_logit).nonzero()[0]
            logits.append(rows[indices])
            priors.append(head_priors[indices])
        values, prior = sigmoid(np.concatenate(logits)), np.concatenate(priors)
        centers = (prior[:, :2] + 2 * values[:, :2]) * prior[:, 4:]
        half_sizes = 2 * values[:, 2:4] ** 2 * prior[:, 2:4]
        scores = values[:, 4:5] * values[:, 5:] if len(self.spec.class_names) > 1 else values[:, 4:5]
        return np.concatenate([centers - half_sizes, centers + half_sizes], axis=1), scores

    def _decode_anchor_free(
        self, heads: list[Floats], min_logit: float, input_height: int
    ) -> tuple[Floats, Floats]:
        boxes, logits = [], []
        for head in heads:
            row, column = np.nonzero(head[..., 4:].max(axis=2) > min_logit)
            values, centers = head[row, column], np.stack([column, row], axis=1) + 0.5
            corners = np.hstack([centers - values[:, :2], centers + values[:, 2:4]])
            boxes.append(corners * (input_height / len(head)))
            logits.append(values[:, 4:])
        return np.concatenate(boxes), sigmoid(np.concatenate(logits))


@cache
def _build_priors(
    grid_hw: tuple[int, ...], anchors_wh: tuple[tuple[float, ...], ...], input_height: int
) -> Floats:
    """Return a read-only row for each anchor of each cell of a head with `grid_hw` cells.

    A row holds the minimum x and y of a box's center in cells, the anchor's size in pixels, and the stride.
    """
    row, column, anchor = np.indices((*grid_hw, len(anchors_wh))).reshape(3, -1)
    strides = np.full(len(row), input_height / grid_hw[0])
    priors = np.column_stack([column - 0.5, row - 0.5, np.array(anchors_wh)[anchor], strides]).astype(
        np.float32
    )
    priors.flags.writeable = False
    return priors


def merge_detections(results: Sequence[Detections], config: NmsConfig) -> Detections:
    """Return the detections of several passes on one image, after NMS."""
    boxes, confidences, class_ids = map(
        np.concatenate, zip(*(vars(result).values() for result in results), strict=True)
    )
    order = np.argsort(-confidences)
    kept, merged = apply_nms(boxes[order], confidences[order], config)
    return Detections(merged, confidences[order[kept]], class_ids[order[kept]])


def apply_nms(
    boxes_xyxy: Floats, confidences: Floats, config: NmsConfig = DEFAULT_NMS_CONFIG
) -> tuple[Ints, Floats]:
    """Apply weighted non-maximum suppression to boxes that are sorted by descending confidence.

    Return the index of each cluster's best box, and the cluster's weighted mean box. It is class-agnostic,
    since an ear has one identity. Averaging reduces the effect of INT8 quantization noise.
    """
    areas = compute_areas(boxes_xyxy)
    remaining = np.arange(len(boxes_xyxy))
    kept: list[int] = []
    merged = []
    while len(remaining) and len(kept) < MAX_DETECTIONS:
        best = remaining[0]
        intersections = compute_intersections(boxes_xyxy[best, None], boxes_xyxy[remaining])[0]
        iou = intersections / (areas[best] + areas[remaining] - intersections + 1e-9)
        iou[0] = 1
        weights = np.maximum(iou - config.max_iou, 0) * confidences[remaining] ** 2
        kept.append(best)
        merged.append(weights @ boxes_xyxy[remaining] / weights.sum())
        smaller_areas = np.minimum(areas[best], areas[remaining])
        is_nested = (intersections > config.max_containment * smaller_areas) & (iou > config.min_nested_iou)
        remaining = remaining[(iou <= config.max_iou) & ~is_nested]
    return np.array(kept, np.int64), np.array(merged).reshape(-1, 4)
