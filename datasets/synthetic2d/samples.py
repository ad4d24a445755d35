"""Synthetic labeled images."""

import numpy as np

from earedge.datasets.ibug import LandmarkSample
from earedge.datasets.synthetic2d.heads import Pose, composite_head, draw_room
from earedge.datasets.yolo import DetectionSample
from earedge.detection.boxes import compute_bounding_box
from earedge.results import Side

FIRST_TRAINING_PERSON = 1_000_000  # disjoint from the people of the demo and the tests


def generate_portrait(
    person: int,
    variant: int = 0,
    size_wh: tuple[int, int] = (640, 480),
    side: Side = "left",
    ear_fraction: float = 0.22,
) -> LandmarkSample:
    """Return an image of `person`, whose pose, light and background depend on `variant`.

    The ear's height is about the fraction `ear_fraction` of the image's.
    """
    rng = np.random.default_rng([person, variant, 3])
    image = draw_room(size_wh, int(rng.integers(2**31)))
    x, y = rng.uniform(0.42, 0.58, 2) * size_wh
    ear_px = size_wh[1] * ear_fraction * rng.uniform(0.85, 1.15)
    return LandmarkSample(
        image,
        composite_head(
            image, person, Pose((x, y), ear_px, rng.normal(0, 0.08), side, rng.uniform(0.85, 1.1))
        ),
    )


def generate_detection_sample(seed: int) -> DetectionSample:
    portrait = generate_portrait(
        FIRST_TRAINING_PERSON + seed, side="right" if seed % 2 else "left", ear_fraction=0.15
    )
    return DetectionSample(
        portrait.image_bgr, compute_bounding_box(portrait.landmarks_xy)[None] + 0.5, np.zeros(1, np.int64)
    )


def generate_landmark_sample(seed: int, variant: int = 0) -> LandmarkSample:
    return generate_portrait(FIRST_TRAINING_PERSON + seed, variant, size_wh=(256, 256), ear_fraction=0.45)
