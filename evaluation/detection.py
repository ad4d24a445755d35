"""Average precision of a detector."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from earedge.arrays import Floats
from earedge.datasets.yolo import DetectionSample
from earedge.detection.boxes import compute_pairwise_iou
from earedge.detection.detector import Detections, Detector
from earedge.errors import EarEdgeError

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
CURVE_MIN_CONFIDENCE = 0.02


@dataclass(frozen=True)
class DetectionScores:
    """AP is the mean over classes. The other fields are at IoU 0.5 and the detector's confidence threshold."""

    ap50: float
    ap50_95: float
    precision: float
    recall: float
    images: int
    ears: int
    ear_free_images: int
    ear_free_images_with_a_box: int


def evaluate_detector(detector: Detector, samples: Iterable[DetectionSample]) -> DetectionScores:
    results = [
        (
            detections := detector(sample.image_bgr, CURVE_MIN_CONFIDENCE),
            match_detections(detections, sample),
            sample.class_ids,
        )
        for sample in samples
    ]
    if not any(len(classes) for _, _, classes in results):
        raise EarEdgeError("the split has no labeled box to score against")
    true_classes = np.concatenate([classes for _, _, classes in results])
    confidences = np.concatenate([detections.confidences for detections, _, _ in results])
    order = np.argsort(-confidences, kind="stable")
    classes = np.concatenate([detections.class_ids for detections, _, _ in results])[order]
    hits = np.concatenate([hit for _, hit, _ in results])[order]
    ap = np.mean(
        [
            [compute_average_precision(column, int(count)) for column in hits[classes == class_id].T]
            for class_id, count in zip(*np.unique(true_classes, return_counts=True), strict=True)
        ],
        axis=0,
    )
    threshold = detector.spec.min_confidence
    reported = hits[confidences[order] >= threshold, 0]
    ear_free = [
        bool((detections.confidences >= threshold).any())
        for detections, _, ground_truth in results
        if not len(ground_truth)
    ]
    return DetectionScores(
        ap50=float(ap[0]),
        ap50_95=float(ap.mean()),
        precision=float(reported.sum() / max(len(reported), 1)),
        recall=float(reported.sum() / len(true_classes)),
        images=len(results),
        ears=len(true_classes),
        ear_free_images=len(ear_free),
        ear_free_images_with_a_box=sum(ear_free),
    )


def match_detections(detections: Detections, ground_truth: DetectionSample) -> Floats:
    """Return detections × IoU thresholds: 1 where a detection is the most confident match of a true box."""
    hits = np.zeros((len(detections.boxes_xyxy), len(IOU_THRESHOLDS)))
    if len(ground_truth.boxes_xyxy):
        iou = compute_pairwise_iou(detections.boxes_xyxy, ground_truth.boxes_xyxy) * (
            detections.class_ids[:, None] == ground_truth.class_ids
        )
        unmatched = np.ones((len(IOU_THRESHOLDS), len(ground_truth.boxes_xyxy)))
        for index, row in enumerate(iou):
            hit = (row * unmatched).max(axis=1) >= IOU_THRESHOLDS
            unmatched[hit, (row * unmatched).argmax(axis=1)[hit]] = 0
            hits[index] = hit
    return hits


def compute_average_precision(hits: Floats, true_count: int) -> float:
    """Return the area under the precision envelope at every recall step (PASCAL VOC from 2010)."""
    precision = hits.cumsum() / np.arange(1, len(hits) + 1)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return float(envelope @ hits / true_count)
