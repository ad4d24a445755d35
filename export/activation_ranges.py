"""The activation ranges with which a network is quantized: the shipped ones, or ones measured on footage."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from earedge.arrays import Image
from earedge.bundle.manifest import Role
from earedge.calibration.augmentation import generate_mosaics
from earedge.calibration.footage import (
    DetectedFrame,
    Footage,
    build_aligner_inputs,
    build_detector_inputs,
    build_embedding_inputs,
    build_window_inputs,
)
from earedge.calibration.int8.graph import Ranges
from earedge.calibration.int8.ranges import combine_ranges, compute_range_union, find_ranges
from earedge.datasets.synthetic2d.samples import generate_portrait
from earedge.detection.ear_localizer import EarLocalizer
from earedge.errors import EarEdgeError
from earedge.export.parity.frames import generate_check_frames
from earedge.export.sources import Source
from earedge.export.tracing import trace_network
from earedge.recognition.embedding_network import build_embedding_input
from earedge.system.progress import Progress
from earedge.training.weights import BUILTIN_WEIGHTS


@dataclass(frozen=True)
class CalibrationConfig:
    synthetic_ear_count: int = 48  # added to the inputs of the embedding and rotation networks
    first_synthetic_person: int = 3_000_000  # apart from the people of training and of the checks
    augmented_source_count: int = 16  # footage inputs that are augmented, along with the synthetic ones
    detector_tiles_per_side: int = 3  # the largest mosaic; its tiles give the detector small ears
    # Below this input size in pixels, global pooling sees other statistics than the shipped ranges cover.
    min_shipped_input_px: int = 160


DEFAULT_CONFIG = CalibrationConfig()


def select_ranges(
    role: Role,
    source: Source,
    footage: Footage | None,
    localizer: EarLocalizer,
    progress: Progress,
    config: CalibrationConfig = DEFAULT_CONFIG,
) -> Ranges:
    """Return the shipped ranges of built-in weights, and otherwise ranges measured on `footage`.

    The shipped ranges come from the training set, which is broader than any one camera's footage.
    """
    shipped = find_ranges(BUILTIN_WEIGHTS, source.sha256)
    is_small = role == "detector" and min(source.input_hw) < config.min_shipped_input_px
    if shipped and not (footage and is_small):
        return shipped
    if not footage:
        raise EarEdgeError(
            f"{source.origin['file']}: INT8 of your own weights needs --calibration, a directory of "
            "images or a video with ears in it. Or pass --precision fp32"
        )
    measured = measure_ranges(role, source, footage, localizer, progress, config)
    return compute_range_union(measured, shipped) if shipped else measured


def measure_ranges(
    role: Role,
    source: Source,
    footage: Footage,
    localizer: EarLocalizer,
    progress: Progress,
    config: CalibrationConfig = DEFAULT_CONFIG,
) -> Ranges:
    """Return the union of the ranges on `footage` and on synthetic and augmented inputs.

    Footage of one person or one room leaves many channels nearly inactive, and every other scene would
    saturate them.
    """

    def measure(inputs: Iterable[Image], kind: str) -> Ranges:
        images = progress(list(inputs), f"Calibrating the {role} on {kind}")
        return combine_ranges(trace_network(source.network, image)[1] for image in images)

    if role in ("describer", "rotation"):  # they share one input, which is already normalized for contrast
        synthetic = _generate_embedding_inputs(localizer, config.synthetic_ear_count)
        inputs = build_embedding_inputs(footage.calibration, localizer)
        return compute_range_union(measure(inputs, "footage"), measure(synthetic, "synthetic images"))
    frames = _generate_detected_frames(localizer, config.first_synthetic_person)
    inputs, synthetic = (
        build_detector_inputs(one, source.input_hw)
        if role == "detector"
        else build_aligner_inputs(one, localizer.aligner)
        for one in (footage.calibration, frames)
    )
    augmented = generate_mosaics(
        inputs[: config.augmented_source_count] + synthetic,
        config.detector_tiles_per_side if role == "detector" else 1,
    )
    ranges = compute_range_union(
        measure([*augmented, *synthetic], "augmented images"), measure(inputs, "footage")
    )
    if role == "detector" and (coarse_hw := localizer.detector.spec.coarse_hw):
        # Global pooling gives other statistics at each input size.
        frames = frames + footage.calibration  # a copy, since the first list is cached
        for resized in (build_detector_inputs(frames, coarse_hw), build_window_inputs(frames)):
            ranges = compute_range_union(ranges, measure(resized, "smaller inputs")) if resized else ranges
    return ranges


@lru_cache(maxsize=1)  # for the embedding and rotation networks
def _generate_embedding_inputs(localizer: EarLocalizer, count: int) -> list[Image]:
    portraits = (generate_portrait(person).image_bgr for person in range(count))
    return [build_embedding_input(localizer.find_best_ear(one).crop.gray) for one in portraits]


@lru_cache(maxsize=1)  # for the detector and the aligner
def _generate_detected_frames(localizer: EarLocalizer, first_person: int) -> list[DetectedFrame]:
    detector = localizer.detector
    return [
        DetectedFrame(image, detector(image).boxes_xyxy)
        for image in generate_check_frames(detector.spec.input_hw, first_person)
    ]
