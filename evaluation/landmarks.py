"""Aligner error against labeled landmarks."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from earedge.datasets.ibug import LandmarkSample
from earedge.detection.aligner import Aligner
from earedge.detection.boxes import compute_bounding_box
from earedge.detection.ear_localizer import EarLocalizer
from earedge.detection.landmarks import classify_side
from earedge.errors import EarEdgeError
from earedge.media.images import read_image
from earedge.results import Side


@dataclass(frozen=True)
class LandmarkScores:
    """Errors are mean point distances, in percent of the diagonal of the labeled points' bounding box."""

    mean_error: float
    median_error: float
    side_right: float  # side classification accuracy in percent
    images: int


def evaluate_aligner(aligner: Aligner, samples: Iterable[LandmarkSample]) -> LandmarkScores:
    errors, side_matches = [], []
    for sample in samples:
        box = compute_bounding_box(sample.landmarks_xy)
        alignment = aligner(sample.image_bgr, box)
        distance = np.linalg.norm(alignment.landmarks_xy - sample.landmarks_xy, axis=1).mean()
        errors.append(100 * distance / np.linalg.norm(box[2:] - box[:2]))
        side_matches.append(alignment.side == classify_side(sample.landmarks_xy))
    if not errors:
        raise EarEdgeError("none of the images can be read")
    return LandmarkScores(
        float(np.mean(errors)), float(np.median(errors)), 100 * float(np.mean(side_matches)), len(errors)
    )


def evaluate_sides(localizer: EarLocalizer, crops: list[tuple[Path, Side]]) -> dict[str, float]:
    """Return the side classification accuracy in percent on labeled crops, and their count."""
    is_correct = [
        localizer.align_whole_image(read_image(path)).alignment.side == side for path, side in crops
    ]
    return {"side_right": 100 * float(np.mean(is_correct)), "images": len(is_correct)}
