"""Ear localization in one image: detection, alignment, normalization and the quality check."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from earedge.arrays import Floats
from earedge.bundle.parameters import ModelParameters
from earedge.detection.aligner import Aligner, Alignment
from earedge.detection.boxes import compute_bounding_box
from earedge.detection.config import DEFAULT_DETECTION_CONFIG, DetectionConfig
from earedge.detection.detector import Detections, Detector
from earedge.detection.frame_buffer import ImageLike
from earedge.detection.normalization import NormalizedCrop, Normalizer
from earedge.detection.quality import get_crop_rejection_reason
from earedge.detection.tiled_inference import detect_with_tiling
from earedge.results import Ear, Reason, RejectionReason


@dataclass(frozen=True)
class AlignedDetection:
    """A detected ear with its landmarks and normalized crop, before identification."""

    box_xyxy: Floats
    confidence: float
    class_id: int
    alignment: Alignment
    crop: NormalizedCrop
    rejection_reason: RejectionReason | None  # from the checks that precede template extraction

    def to_ear(
        self,
        name: str | None,
        score: float | None,
        reason: Reason | None,
        track: int | None = None,
        pose: Floats | None = None,
    ) -> Ear:
        """`pose` is a `Template.pose`, which may be empty."""
        yaw, pitch = pose.tolist() if pose is not None and len(pose) else (None, None)
        x0, y0, x1, y1 = self.box_xyxy.tolist()
        side, landmarks = self.alignment.side, self.alignment.landmarks_xy
        return Ear(
            (x0, y0, x1, y1), self.confidence, side, name, score, reason, landmarks, track, None, yaw, pitch
        )


def compute_landmark_box(landmarks_xy: Floats, image_bgr: ImageLike) -> Floats:
    """Return the landmarks' bounding box, clipped to the image."""
    box_xyxy: Floats = (compute_bounding_box(landmarks_xy) + 0.5).clip(0, image_bgr.shape[1::-1] * 2)
    return box_xyxy


class EarLocalizer:
    def __init__(
        self,
        detector: Detector,
        aligner: Aligner,
        normalizer: Normalizer,
        parameters: ModelParameters,
        config: DetectionConfig = DEFAULT_DETECTION_CONFIG,
    ) -> None:
        self.detector, self.aligner, self.normalizer = detector, aligner, normalizer
        self._thresholds, self._quality_limits = parameters.finder, parameters.recognition
        self._config = config

    def __call__(
        self,
        image_bgr: ImageLike,
        box_filter: Callable[[Floats], bool] = lambda _: True,
        boxes: Detections | None = None,
    ) -> list[AlignedDetection]:
        """Return the ears whose box passes `box_filter`, most confident first. The image may be a tight crop.

        `boxes` replaces the result of `detect_boxes` on the whole image.
        """
        boxes = boxes or self.detect_boxes(image_bgr)
        rows = zip(boxes.boxes_xyxy, boxes.confidences.tolist(), boxes.class_ids.tolist(), strict=True)
        candidates = [self.align_box(image_bgr, *row) for row in rows if box_filter(row[0])]
        detections = [detection for detection in candidates if self.is_ear(detection, image_bgr)]
        height, width = image_bgr.shape[:2]
        may_be_tight_crop = height >= self._config.min_tight_crop_aspect * width
        if may_be_tight_crop and all(detection.rejection_reason for detection in detections):
            whole_image = self.align_whole_image(image_bgr)
            fill_fraction = (whole_image.box_xyxy[2:] - whole_image.box_xyxy[:2]).max() / max(height, width)
            if (
                whole_image.confidence > self._thresholds.sure_alignment
                and fill_fraction > self._thresholds.close_up_fill
                and whole_image.rejection_reason != "badly_aligned"
                and box_filter(whole_image.box_xyxy)
            ):
                return [whole_image]
        return detections

    def detect_boxes(self, image_bgr: ImageLike, min_ear_px: float = 0) -> Detections:
        """Return the detector's boxes, without alignment."""
        return detect_with_tiling(self.detector, image_bgr, min_ear_px, self._config.tiling)

    def is_aligned(self, detection: AlignedDetection) -> bool:
        return detection.alignment.confidence >= self._thresholds.likely

    def is_ear(self, detection: AlignedDetection, image_bgr: ImageLike) -> bool:
        """Return whether the detector or the aligner has high confidence, or both have moderate confidence.

        A large box always needs the aligner's confidence: the detector's false positives are mostly faces.
        """
        thresholds, confidence = self._thresholds, detection.confidence
        if detection.alignment.confidence < self._quality_limits.min_confidence:
            size = (detection.box_xyxy[2:] - detection.box_xyxy[:2]).max() / min(image_bgr.shape[:2])
            if min(size, 1) > thresholds.max_doubted_size:
                return False
        is_certain = (
            confidence >= thresholds.sure_detection
            or detection.alignment.confidence >= thresholds.sure_alignment
        )
        return is_certain or (confidence >= thresholds.likely and self.is_aligned(detection))

    def find_best_ear(self, image_bgr: ImageLike, *, is_crop: bool = False) -> AlignedDetection:
        """Return the most confident usable ear of an image that is known to show one. `is_crop` skips detection."""
        detections = [] if is_crop else self(image_bgr)
        return (
            min(detections, key=lambda detection: detection.rejection_reason is not None)
            if detections
            else self.align_whole_image(image_bgr)
        )

    def align_box(
        self, image_bgr: ImageLike, box_xyxy: Floats, confidence: float, class_id: int = 0
    ) -> AlignedDetection:
        return self._build_detection(
            image_bgr, self.aligner(image_bgr, box_xyxy), confidence, class_id, box_xyxy
        )

    def align_whole_image(self, image_bgr: ImageLike) -> AlignedDetection:
        """Align the whole image as a tight crop of one ear."""
        alignment = self.aligner(image_bgr, np.array([0.0, 0, *image_bgr.shape[1::-1]]))
        return self._build_detection(image_bgr, alignment, alignment.confidence, 0)

    def realign_detection(self, image_bgr: ImageLike, previous: AlignedDetection) -> AlignedDetection:
        """Return the ear `previous` in the next frame, from one aligner pass and without the detector."""
        alignment = self.aligner.refine_alignment(image_bgr, previous.alignment)
        return self._build_detection(image_bgr, alignment, previous.confidence, previous.class_id)

    def _build_detection(
        self,
        image_bgr: ImageLike,
        alignment: Alignment,
        confidence: float,
        class_id: int,
        box_xyxy: Floats | None = None,
    ) -> AlignedDetection:
        if box_xyxy is None:
            box_xyxy = compute_landmark_box(alignment.landmarks_xy, image_bgr)
        crop = self.normalizer(image_bgr, alignment)
        return AlignedDetection(
            box_xyxy,
            confidence,
            class_id,
            alignment,
            crop,
            get_crop_rejection_reason(alignment, crop, self._quality_limits),
        )
