"""Calibrating the decision threshold on the non-mated scores of one site."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from earedge.arrays import Floats, Image
from earedge.bundle.parameters import ThresholdModel
from earedge.errors import EarEdgeError
from earedge.gallery.gallery import Gallery


@dataclass(frozen=True)
class SiteCalibrationConfig:
    min_probe_count: int = 50  # usable non-mated probes
    candidate_fpirs: tuple[float, ...] = (0.2, 0.1, 0.05, 0.02, 0.01)  # at which the tail is estimated
    min_tail_score_count: int = 3  # above a quantile; with fewer, one probe would set the threshold


DEFAULT_SITE_CALIBRATION_CONFIG = SiteCalibrationConfig()


class SiteCalibrationResult(NamedTuple):
    probe_count: int
    old_threshold: float
    new_threshold: float


def compute_site_tail_start(
    top_scores: Floats,
    person_count: int,
    model: ThresholdModel,
    config: SiteCalibrationConfig = DEFAULT_SITE_CALIBRATION_CONFIG,
) -> float:
    """Return the site's `tail_start`, given each non-mated probe's top score against `person_count` people.

    It is the highest estimate at any candidate FPIR. A site has too few probes to estimate `tail_scale`.
    """
    if len(top_scores) < config.min_probe_count:
        raise EarEdgeError(
            f"needs {config.min_probe_count} usable ears of people who are not enrolled, "
            f"and found {len(top_scores)}"
        )
    return max(
        float(np.quantile(top_scores, 1 - fpir))
        - model.tail_scale * math.log(model.tail_share * person_count / fpir)
        for fpir in config.candidate_fpirs
        if fpir * len(top_scores) >= config.min_tail_score_count
    )


def calibrate_site(
    gallery: Gallery,
    non_mated_images_bgr: Iterable[Image],
    config: SiteCalibrationConfig = DEFAULT_SITE_CALIBRATION_CONFIG,
) -> SiteCalibrationResult:
    """Score the ears of people who are not enrolled, and store the resulting calibration in `gallery`."""
    pipeline, matcher = gallery.pipeline, gallery.load_matcher()
    if not matcher.names:
        raise EarEdgeError(
            "the gallery has no usable sample to score the images against; enroll people first"
        )
    extractions = (
        pipeline.extractor(detection.crop.gray)
        for image_bgr in non_mated_images_bgr
        for detection in pipeline.localizer(image_bgr)
        if not detection.rejection_reason
    )
    limits, model = pipeline.parameters.recognition, pipeline.parameters.gate
    scores = [
        matcher.find_best_match(extraction.template).score
        for extraction in extractions
        if not extraction.visibility.get_rejection_reason(limits)
    ]
    tail_start = compute_site_tail_start(np.array(scores), len(matcher.names), model, config)
    gallery.set_site_calibration((tail_start, model.tail_scale))
    return SiteCalibrationResult(len(scores), matcher.threshold, gallery.load_matcher().threshold)
