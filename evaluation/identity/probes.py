"""The template and quality decisions for an image that shows one ear."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from earedge.bundle.parameters import ModelParameters
from earedge.detection.ear_localizer import AlignedDetection, EarLocalizer
from earedge.detection.quality import get_crop_rejection_reason
from earedge.recognition.template import Template
from earedge.recognition.template_extractor import TemplateExtractor
from earedge.results import RejectionReason


class Stages(Protocol):
    """A `Pipeline`, or the same stages on weights that are not yet exported."""

    @property
    def localizer(self) -> EarLocalizer: ...
    @property
    def extractor(self) -> TemplateExtractor: ...
    @property
    def parameters(self) -> ModelParameters: ...


@dataclass(frozen=True)
class Probe:
    template: Template
    rejection_reason: RejectionReason | None  # for recognition
    enrollment_rejection_reason: RejectionReason | None


def extract_probe(stages: Stages, detection: AlignedDetection) -> Probe:
    extraction, parameters = stages.extractor(detection.crop.gray), stages.parameters
    reasons = (
        get_crop_rejection_reason(detection.alignment, detection.crop, thresholds)
        or extraction.visibility.get_rejection_reason(thresholds)
        for thresholds in (parameters.recognition, parameters.enrolment)
    )
    return Probe(extraction.template, *reasons)


@dataclass(frozen=True)
class ProbeSet:
    """One row per image."""

    templates: Template
    comparable: NDArray[Any]
    enrollable: NDArray[Any]

    @classmethod
    def from_probes(cls, probes: Sequence[Probe]) -> "ProbeSet":
        return cls(
            Template.stack([probe.template for probe in probes]),
            np.array([probe.rejection_reason is None for probe in probes]),
            np.array([probe.enrollment_rejection_reason is None for probe in probes]),
        )
