"""Occlusion and blur of an ear, aggregated from the embedding network's cells, and the limits on them."""

from dataclasses import dataclass
from enum import IntEnum

import cv2
import numpy as np

from earedge.arrays import Floats
from earedge.bundle.parameters import QualityLimits
from earedge.detection.landmarks import CONCHA, OUTER_HELIX
from earedge.recognition.embedding_network import CELL_PX, CellOutputs
from earedge.results import RejectionReason


class OcclusionType(IntEnum):
    """What occludes a cell. The values index the network's output channels."""

    NOTHING = 0
    HAIR = 1
    OBJECT = 2
    GLARE = 3


@dataclass(frozen=True)
class OcclusionConfig:
    # Ratio of an object's fraction of the concha to its fraction of the ear above which it is called an earbud.
    min_earbud_ratio: float = 1.5


DEFAULT_OCCLUSION_CONFIG = OcclusionConfig()


@dataclass(frozen=True)
class Visibility:
    """The defaults apply to a bundle without an embedding network."""

    hair: float = 0.0  # this and the next two are fractions of the ear's area
    objects: float = 0.0
    glare: float = 0.0
    concha_objects: float = 0.0  # fraction of the concha that an object occludes
    blur_px: float = 0.0

    @property
    def occluded_fraction(self) -> float:
        return self.hair + self.objects + self.glare

    def get_rejection_reason(
        self, limits: QualityLimits, config: OcclusionConfig = DEFAULT_OCCLUSION_CONFIG
    ) -> RejectionReason | None:
        """Return the main cause if any of `limits` is exceeded, or None."""
        if self.glare > limits.max_glare:
            return "overexposed"
        if (
            self.concha_objects > limits.max_in_bowl
            and self.concha_objects > config.min_earbud_ratio * self.objects
        ):
            return "earbud"
        if self.occluded_fraction > limits.max_hidden or self.concha_objects > limits.max_in_bowl:
            causes: dict[RejectionReason, float] = {
                "hair": self.hair,
                "covered": self.objects,
                "overexposed": self.glare,
            }
            return max(causes, key=causes.__getitem__)
        return "blurred" if self.blur_px > limits.max_blur_px else None


class VisibilityEstimator:
    def __init__(self, landmarks_in_crop_xy: Floats, size_hw: tuple[int, int]) -> None:
        ear, concha = (
            _compute_cell_coverage(landmarks_in_crop_xy[part], size_hw) for part in (OUTER_HELIX, CONCHA)
        )
        # Squared, to reduce the weight of cells on the outline, which also show the head.
        self._ear_weights, self._concha_weights = ear**2 / np.sum(ear**2), concha / concha.sum()

    def __call__(self, cells: CellOutputs) -> Visibility:
        occlusion = cells.occlusion.reshape(-1, len(OcclusionType))
        _, hair, objects, glare = (self._ear_weights @ occlusion).tolist()
        visible_weights = self._ear_weights * occlusion[:, OcclusionType.NOTHING] + 1e-9
        blur_px = float(visible_weights @ cells.blur_px.ravel() / visible_weights.sum())
        return Visibility(
            hair, objects, glare, float(self._concha_weights @ occlusion[:, OcclusionType.OBJECT]), blur_px
        )


def _compute_cell_coverage(outline_xy: Floats, size_hw: tuple[int, int]) -> Floats:
    """Return the fraction of each cell that lies inside the polygon `outline_xy`, in row-major order."""
    mask = cv2.fillPoly(np.zeros(size_hw, np.float32), [outline_xy.round().astype(np.int32)], (1,))
    coverage = cv2.resize(mask, None, fx=1 / CELL_PX, fy=1 / CELL_PX, interpolation=cv2.INTER_AREA)
    return np.asarray(coverage, np.float32).ravel()
