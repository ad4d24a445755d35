"""Tiled inference: runs the detector again on tiles if it finds many ears that are small in its input."""

import math
from itertools import product

import numpy as np

from earedge.detection.config import DEFAULT_DETECTION_CONFIG, TilingConfig
from earedge.detection.detector import Detections, Detector, merge_detections
from earedge.detection.frame_buffer import ImageLike, wrap_image


def detect_with_tiling(
    detector: Detector,
    image_bgr: ImageLike,
    min_ear_px: float = 0,
    config: TilingConfig = DEFAULT_DETECTION_CONFIG.tiling,
) -> Detections:
    """Return the detections of the whole image, merged with those of overlapping tiles where `config` says so."""
    detections = detector(image_bgr, None, min_ear_px)
    if len(detections.confidences) < config.min_detection_count:
        return detections
    frame, size_wh = wrap_image(image_bgr), np.array(image_bgr.shape[1::-1])
    ear_px = float(np.median(detections.boxes_xyxy[:, 3] - detections.boxes_xyxy[:, 1]))
    scale = float((detector.spec.input_hw[::-1] / size_wh).min())
    tiles_per_axis = min(config.max_tiles_per_axis, math.ceil(config.target_ear_px / (ear_px * scale)))
    if tiles_per_axis == 1:
        return detections
    results, tolerance_px = [detections], config.center_tolerance * ear_px
    for tile_xy in product(range(tiles_per_axis), repeat=2):
        low, high = (size_wh * (np.array(tile_xy) + end) / tiles_per_axis for end in (0, 1))
        (left, top), (right, bottom) = (low - ear_px).clip(0).astype(int), (high + ear_px).astype(int)
        window = frame.crop_window(left, top, right, bottom)
        tile = detector.run_pass(window, detector.spec.input_hw, detector.spec.min_confidence)
        boxes = tile.boxes_xyxy + np.array([left, top] * 2)
        centers = (boxes[:, :2] + boxes[:, 2:]) / 2
        is_inside = ((centers >= low - tolerance_px) & (centers < high + tolerance_px)).all(axis=1)
        results.append(tile.select_rows(is_inside).replace_boxes(boxes[is_inside], frame.shape))
    return merge_detections(results, detector.nms_config)
