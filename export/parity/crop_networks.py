"""The parity checks of the networks that take a normalized crop: embedding and rotation."""

import numpy as np

from earedge.arrays import Floats, Image, l2_normalize
from earedge.backends.base import Backend
from earedge.bundle.manifest import Precision
from earedge.calibration.augmentation import simulate_parallax
from earedge.export.parity.channel_order import ChannelOrderCheck
from earedge.export.parity.metrics import (
    DEFAULT_CONFIG,
    Parity,
    ParityConfig,
    evaluate_metrics,
    measure_latency_ms,
)
from earedge.liveness.rotation import VOTES, compute_rotation, run_rotation_network
from earedge.recognition.embedding_network import (
    POSE_UNIT_DEGREES,
    build_embedding_input,
    run_embedding_network,
)
from earedge.recognition.template_extractor import TemplateExtractor


class EmbeddingCheck:
    """Also runs each crop with its top third occluded, to compare the occlusion estimates."""

    def __init__(
        self, reference: TemplateExtractor, crops_gray: list[Image], config: ParityConfig = DEFAULT_CONFIG
    ) -> None:
        assert reference.network
        self._config = config
        occluded = [
            np.where(np.arange(len(ear))[:, None] < len(ear) // 3, np.uint8(20), ear) for ear in crops_gray
        ]
        self._ears = crops_gray + occluded
        self._expected = [run_embedding_network(reference.network, ear) for ear in self._ears]
        self._channel_order = ChannelOrderCheck(
            reference.network, [build_embedding_input(ear) for ear in crops_gray], config
        )

    def __call__(self, backend: Backend, precision: Precision) -> Parity:
        pairs = [
            (run_embedding_network(backend, ear), one)
            for ear, one in zip(self._ears, self._expected, strict=True)
        ]
        cosines = np.array(
            [l2_normalize(actual.embedding) @ l2_normalize(expected.embedding) for actual, expected in pairs]
        )
        metrics = {
            "agreement": np.mean(cosines > self._config.min_embedding_cosine),
            "ms": measure_latency_ms(backend, build_embedding_input(self._ears[0])),
            "embedding_cosine": cosines.mean(),
            "cover_mean": np.mean(
                [np.abs(actual.occlusion - expected.occlusion).max(axis=2) for actual, expected in pairs]
            ),
        }
        if self._expected[0].pose.size:
            metrics["pose_degrees"] = np.mean(
                [np.linalg.norm(actual.pose - expected.pose) for actual, expected in pairs]
            )
        return evaluate_metrics(metrics, precision, self._channel_order.is_swapped(backend))


class RotationCheck:
    """Compares the rotation from each crop to a copy with parallax, and to the next crop.

    The crops of a video show one ear in several poses, and those of images show different ears.
    """

    def __init__(
        self, reference: Backend, crops_gray: list[Image], config: ParityConfig = DEFAULT_CONFIG
    ) -> None:
        self._config, count = config, len(crops_gray)
        parallaxes_xy = config.max_parallax_px * np.random.default_rng(0).uniform(-1, 1, (count, 2))
        self._crops = crops_gray + list(map(simulate_parallax, crops_gray, parallaxes_xy))
        self._pairs = [
            (index, other) for index in range(count) for other in (count + index, (index + 1) % count)
        ]
        self._expected_poses, self._expected_rotations = self._estimate_angles(reference)
        self._inputs = [build_embedding_input(crop) for crop in crops_gray]
        self._channel_order = ChannelOrderCheck(reference, self._inputs, config)

    def __call__(self, backend: Backend, precision: Precision) -> Parity:
        config, (poses, rotations) = self._config, self._estimate_angles(backend)
        errors = np.linalg.norm(rotations - self._expected_rotations, axis=1)
        tolerances = config.max_rotation_error_degrees + config.max_rotation_error_fraction * np.linalg.norm(
            self._expected_rotations, axis=1
        )
        metrics = {
            "agreement": np.mean(errors < tolerances),
            "ms": measure_latency_ms(backend, self._inputs[0]),
            "rotation_degrees": errors.mean(),
            # Noisy cells give a rotation near zero, as most pairs do, so the votes are also compared directly.
            "pose_degrees": np.linalg.norm(poses - self._expected_poses, axis=1).mean(),
        }
        return evaluate_metrics(metrics, precision, self._channel_order.is_swapped(backend))

    def _estimate_angles(self, backend: Backend) -> tuple[Floats, Floats]:
        """Return each crop's mean vote and each pair's rotation, as rows of yaw and pitch in degrees."""
        cells = np.array([run_rotation_network(backend, crop) for crop in self._crops])
        rotations = [compute_rotation(cells[first], cells[second]) for first, second in self._pairs]
        return POSE_UNIT_DEGREES * cells[..., VOTES].mean(axis=1), np.array(rotations)
