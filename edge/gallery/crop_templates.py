"""The templates of stored crops, including those that newer models would refuse to enroll."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from earedge.detection.ear_localizer import AlignedDetection
from earedge.detection.quality import get_crop_rejection_reason
from earedge.gallery.crops import evaluate_stored_crop
from earedge.gallery.records import CropResult, DegradedTemplate
from earedge.pipeline import Pipeline
from earedge.recognition.matching import Matcher
from earedge.recognition.template_extractor import Extraction
from earedge.results import RejectionReason


@dataclass(frozen=True)
class DegradedSampleConfig:
    # Added to the threshold of a person who is matched through an occluded sample, in units of the scale of the
    # non-mated score tail. Each unit divides the FPIR by e. `benchmarks.degraded_samples` measures the result.
    occlusion_margin: float = 4.0


DEFAULT_DEGRADED_SAMPLE_CONFIG = DegradedSampleConfig()


def select_crop_result(
    pipeline: Pipeline, detection: AlignedDetection, result: Extraction | RejectionReason
) -> CropResult:
    """Return the template for a result of `evaluate_stored_crop`, or a degraded one for a crop that was rejected.

    Earlier models accepted that crop. It may have any blur, but no more occlusion or misalignment than a probe.
    """
    if not isinstance(result, str):
        return result.template
    limits = replace(pipeline.parameters.recognition, min_sharpness=0, min_steadiness=0, max_blur_px=math.inf)
    if get_crop_rejection_reason(detection.alignment, detection.crop, limits):
        return result
    extraction = pipeline.extractor(detection.crop.gray)
    return extraction.visibility.get_rejection_reason(limits) or DegradedTemplate(extraction.template, result)


def extract_crop_template(pipeline: Pipeline, crop_png: bytes) -> CropResult:
    return select_crop_result(pipeline, *evaluate_stored_crop(pipeline, crop_png))


def add_occlusion_margin(
    matcher: Matcher, names: Collection[str], config: DegradedSampleConfig = DEFAULT_DEGRADED_SAMPLE_CONFIG
) -> Matcher:
    """Lower the scores of `names`, whose samples resemble every non-mated probe that has the same occlusion."""
    if not names:
        return matcher
    margin = config.occlusion_margin * matcher.threshold_model.tail_scale
    increments = margin * np.array([name in names for name in matcher.names], np.float32)
    return replace(matcher, classifier=matcher.classifier.raise_offsets(increments))
