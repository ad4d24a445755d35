"""The runtime's stages on torch networks, for validation and as the export's reference."""

import math
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from earedge.arrays import Floats, Image
from earedge.backends.base import Backend
from earedge.bundle.parameters import DetectorSpec
from earedge.detection.aligner import Aligner
from earedge.detection.coarse_to_fine import CoarseToFineDetector
from earedge.detection.config import DEFAULT_DETECTION_CONFIG
from earedge.detection.detector import Detector
from earedge.detection.ear_localizer import EarLocalizer
from earedge.detection.normalization import Normalizer
from earedge.training.defaults import ALIGNER, CROP, DEFAULT_PARAMETERS, MIN_DETECTION_CONFIDENCE
from earedge.training.networks.detector import DetectorNet
from earedge.training.weights import BUILTIN, load_aligner, load_detector

DEFAULT_INPUT_HW = (384, 640)
MIN_COARSE_TO_FINE_INPUT_PX = 256


def build_torch_backend(network: nn.Module) -> Backend:
    device = next(network.parameters()).device

    @torch.inference_mode()
    def infer(image_rgb: Image) -> list[Floats]:
        batch = torch.tensor(image_rgb[None], device=device).permute(0, 3, 1, 2) / 255
        return [output[0].permute(1, 2, 0).cpu().numpy() for output in network(batch)]

    return infer


def build_detector(network: DetectorNet, input_hw: tuple[int, int] = DEFAULT_INPUT_HW) -> Detector:
    spec = DetectorSpec(input_hw, network.class_names, network.anchors_wh.tolist(), MIN_DETECTION_CONFIDENCE)
    return Detector(build_torch_backend(network), spec)


def compute_coarse_size(input_hw: tuple[int, int]) -> tuple[int, int] | None:
    """Return half of `input_hw`, rounded up. Return None if `input_hw` is already as small as a coarse pass."""
    step_px = DEFAULT_DETECTION_CONFIG.coarse_to_fine.size_step_px
    height, width = (math.ceil(side / 2 / step_px) * step_px for side in input_hw)
    return (height, width) if min(input_hw) >= MIN_COARSE_TO_FINE_INPUT_PX else None


def build_coarse_to_fine_detector(network: DetectorNet) -> CoarseToFineDetector:
    detector = build_detector(network)
    return CoarseToFineDetector(
        detector.backend, replace(detector.spec, coarse_hw=compute_coarse_size(DEFAULT_INPUT_HW))
    )


def build_localizer(detector_path: Path | None, aligner_path: Path | None) -> EarLocalizer:
    """Load the localizer from weights files. A path of None selects the built-in weights."""
    detector, _ = load_detector(detector_path or BUILTIN["detector"])
    aligner, _ = load_aligner(aligner_path or BUILTIN["aligner"])
    normalizer = Normalizer(aligner.mean_shape_xy.numpy(), CROP.size_hw, CROP.fill_wh)
    return EarLocalizer(
        build_detector(detector),
        Aligner(build_torch_backend(aligner), ALIGNER),
        normalizer,
        DEFAULT_PARAMETERS,
    )
