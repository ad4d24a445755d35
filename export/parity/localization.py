"""The parity checks of the detector and the aligner."""

import numpy as np

from earedge.arrays import Floats, Image
from earedge.backends.base import Backend
from earedge.bundle.manifest import Precision
from earedge.detection.aligner import Aligner, Alignment, build_aligner_input, compute_landmark_crop_matrix
from earedge.detection.boxes import compute_bounding_box, compute_pairwise_iou
from earedge.detection.detector import Detections, Detector, letterbox_image
from earedge.detection.ear_localizer import EarLocalizer
from earedge.errors import EarEdgeError
from earedge.export.parity.channel_order import ChannelOrderCheck
from earedge.export.parity.metrics import (
    DEFAULT_CONFIG,
    Parity,
    ParityConfig,
    evaluate_metrics,
    measure_latency_ms,
)
from earedge.recognition.template import Template, compute_cosine_similarity
from earedge.recognition.template_extractor import TemplateExtractor


class DetectorCheck:
    def __init__(
        self, reference: Detector, frames_bgr: list[Image], config: ParityConfig = DEFAULT_CONFIG
    ) -> None:
        self._reference, self._config = reference, config
        self._inputs = [letterbox_image(frame, reference.spec.input_hw)[0] for frame in frames_bgr]
        self._expected = self._detect_boxes(reference.backend)
        self._channel_order = ChannelOrderCheck(reference.backend, self._inputs, config)

    def __call__(self, backend: Backend, precision: Precision) -> Parity:
        pairs = list(zip(self._expected, self._detect_boxes(backend), strict=True))
        # In both directions, since an extra box is as wrong as a missing one.
        errors = np.vstack(
            [self._measure_box_errors(*pair, precision) for pair in pairs + [pair[::-1] for pair in pairs]]
        )
        matched = errors[np.isfinite(errors[:, 0])]
        metrics = {
            "agreement": len(matched) / max(len(errors), 1),
            "ms": measure_latency_ms(backend, self._inputs[0]),
        }
        if len(matched):
            pixels, percent, score = matched.T
            metrics |= {"box_max_px": pixels.max(), "box_percent": percent.mean()}
            metrics |= {"score_max": score.max(), "score_mean": score.mean()}
        return evaluate_metrics(metrics, precision, self._channel_order.is_swapped(backend))

    def _detect_boxes(self, backend: Backend) -> list[Detections]:
        return [
            self._reference.decode(backend(image), self._config.min_match_confidence)
            for image in self._inputs
        ]

    def _measure_box_errors(self, first: Detections, second: Detections, precision: Precision) -> Floats:
        """Return a row for each reported box of `first`: its error against its match in `second`.

        The columns are pixels, percent of the box's diagonal, and confidence. They are infinite without a match.
        """
        reported = np.flatnonzero(first.confidences >= self._reference.spec.min_confidence)
        iou = compute_pairwise_iou(first.boxes_xyxy, second.boxes_xyxy) * (
            first.class_ids[:, None] == second.class_ids
        )
        errors = np.full((len(reported), 3), np.inf)
        for row, index in enumerate(reported):
            if iou[index].max(initial=0) >= self._config.min_match_iou:
                box, match = first.boxes_xyxy[index], iou[index].argmax()
                edges = np.abs(box - second.boxes_xyxy[match])
                score = abs(first.confidences[index] - second.confidences[match])
                errors[row] = edges.max(), 100 * edges.mean() / _compute_diagonal(box), score
        # Rounding decides which of two overlapping low-confidence boxes survives NMS.
        low_confidence = self._reference.spec.min_confidence + self._config.low_confidence_margin
        is_low_confidence = first.confidences[reported] < low_confidence
        return errors if precision == "fp32" else errors[np.isfinite(errors[:, 0]) | ~is_low_confidence]


class AlignerCheck:
    """Compares the pass that gives the final landmarks, on the ears that the reference detector finds."""

    def __init__(
        self,
        localizer: EarLocalizer,
        extractor: TemplateExtractor,
        frames_bgr: list[Image],
        config: ParityConfig = DEFAULT_CONFIG,
    ) -> None:
        self._config = config
        detector, reference, self._spec = localizer.detector, localizer.aligner, localizer.aligner.spec
        boxes = [(frame, box) for frame in frames_bgr for box in detector(frame).boxes_xyxy]
        located = [(frame, reference(frame, box)) for frame, box in boxes]
        self._ears = [
            (frame, start) for frame, start in located if start.confidence > config.min_aligner_confidence
        ]
        if not self._ears:
            raise EarEdgeError(
                f"nothing to check the export against: in PyTorch the networks find no ear in "
                f"{len(frames_bgr)} check images. Pass --calibration with images or video in which they do"
            )
        self._extractor = extractor
        self._expected = [reference.refine_alignment(frame, start) for frame, start in self._ears]
        self.crops_gray = [
            extractor.normalizer(frame, one).gray
            for (frame, _), one in zip(self._ears, self._expected, strict=True)
        ]
        self._templates = [extractor(ear).template for ear in self.crops_gray]
        self._inputs = [
            build_aligner_input(
                frame, compute_landmark_crop_matrix(start.landmarks_xy, start.side, self._spec), self._spec
            )
            for frame, start in self._ears
        ]
        self._channel_order = ChannelOrderCheck(reference.backend, self._inputs, config)

    def __call__(self, backend: Backend, precision: Precision) -> Parity:
        rows = []
        for (frame, start), expected, template in zip(
            self._ears, self._expected, self._templates, strict=True
        ):
            actual = Aligner(backend, self._spec).refine_alignment(frame, start)
            errors = np.linalg.norm(actual.landmarks_xy - expected.landmarks_xy, axis=1)
            percent = 100 * errors.mean() / _compute_diagonal(compute_bounding_box(expected.landmarks_xy))
            agrees = (
                actual.side == expected.side and percent < self._config.max_landmark_error_percent
            )  # false for NaN too
            cosine = (
                compute_cosine_similarity(self._extract_template(frame, actual), template) if agrees else 0
            )
            rows.append([agrees, errors.max(), percent, abs(actual.confidence - expected.confidence), cosine])
        agreement, pixels, percents, score, cosines = np.array(rows, np.float64).T
        metrics = {"agreement": agreement.mean(), "ms": measure_latency_ms(backend, self._inputs[0])}
        metrics |= {"landmark_max_px": pixels.max(), "landmark_percent": percents.mean()}
        metrics |= {"score_max": score.max(), "score_mean": score.mean(), "feature_cosine": cosines.mean()}
        return evaluate_metrics(metrics, precision, self._channel_order.is_swapped(backend))

    def _extract_template(self, frame_bgr: Image, alignment: Alignment) -> Template:
        return self._extractor(self._extractor.normalizer(frame_bgr, alignment).gray).template


def _compute_diagonal(box_xyxy: Floats) -> float:
    return float(np.linalg.norm(box_xyxy[2:] - box_xyxy[:2]))
