"""The synthetic frames of the parity checks and of INT8 calibration."""

import numpy as np

from earedge.arrays import Image
from earedge.datasets.synthetic2d.samples import generate_portrait

SYNTHETIC_FRAME_COUNT = 16


def generate_check_frames(input_hw: tuple[int, int], first_person: int = 0) -> list[Image]:
    """Return synthetic frames with the aspect ratio of `input_hw`, and ears of the sizes used in training."""
    height, width = input_hw
    zoom = max(1, 192 // min(input_hw))  # the aligner needs detail even where the detector's input is tiny
    ears_px = np.linspace(0.3, 1, SYNTHETIC_FRAME_COUNT) * min(min(input_hw) / 2, 192)
    return [
        generate_portrait(
            person, 0, (zoom * width, zoom * height), "left" if person % 2 else "right", px / height
        ).image_bgr
        for person, px in enumerate(ears_px, first_person)
    ]
