"""The settings of the parity checks, and the limits of their metrics at each precision."""

import timeit
from dataclasses import dataclass

from earedge.arrays import Image
from earedge.backends.base import Backend
from earedge.bundle.manifest import Precision

TIMED_CALL_COUNT = 9


@dataclass(frozen=True)
class ParityConfig:
    min_match_confidence: float = 0.1  # a box near the threshold may have its match just below the threshold
    min_match_iou: float = 0.5
    # In fp16 and INT8, a box within this margin above the confidence threshold needs no match.
    low_confidence_margin: float = 0.15
    min_aligner_confidence: float = 0.5  # of the reference, for an ear to be compared
    max_landmark_error_percent: float = 3.0  # mean, of the ear's diagonal, for two alignments to agree
    min_embedding_cosine: float = 0.95  # for two embeddings to agree
    # Two rotations agree if they differ by less than this angle plus this fraction of the reference's.
    max_rotation_error_degrees: float = 1.5
    max_rotation_error_fraction: float = 0.1
    max_parallax_px: float = 3.0  # of the rotation check's copies; see `simulate_parallax`
    channel_check_input_count: int = 6


DEFAULT_CONFIG = ParityConfig()

# Lower limits for `agreement` and the cosines, and upper limits for the other metrics.
_FP32_LIMITS = {
    "agreement": 1.0,
    "box_max_px": 1.0,
    "score_max": 0.02,
    "landmark_max_px": 1.0,
    "feature_cosine": 0.99,
    "embedding_cosine": 0.999,
    "cover_mean": 0.002,
    "pose_degrees": 0.1,
    "rotation_degrees": 0.05,
}
_REDUCED_PRECISION_LIMITS = {
    "agreement": 0.9,
    "box_percent": 4.0,
    "score_mean": 0.08,
    "landmark_percent": 1.0,
    "feature_cosine": 0.9,
    "embedding_cosine": 0.97,
    "cover_mean": 0.03,
    "pose_degrees": 2.0,
    "rotation_degrees": 1.0,
}
LIMITS: dict[Precision, dict[str, float]] = {
    "fp32": _FP32_LIMITS,
    "fp16": _REDUCED_PRECISION_LIMITS,
    "int8": _REDUCED_PRECISION_LIMITS,
}
_HIGHER_IS_BETTER = ("agreement", "feature_cosine", "embedding_cosine")


@dataclass(frozen=True)
class Parity:
    metrics: dict[str, float]
    failures: list[str]  # empty if the file passed


def measure_latency_ms(backend: Backend, image_rgb: Image) -> float:
    return 1000 * min(timeit.repeat(lambda: backend(image_rgb), number=1, repeat=TIMED_CALL_COUNT))


def evaluate_metrics(metrics: dict[str, float], precision: Precision, is_swapped: bool) -> Parity:
    failures = ["its red and blue channels are swapped"] if is_swapped else []
    for name, limit in LIMITS[precision].items():
        value = metrics.get(name, limit)
        if not (value >= limit if name in _HIGHER_IS_BETTER else value <= limit):
            failures.append(f"{name} is {value:.3g}, beyond the limit of {limit:g}")
    return Parity({name: round(float(value), 4) for name, value in metrics.items()}, failures)
