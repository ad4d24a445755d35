"""Synthetic camera frames. They are generated one at a time, so that they do not add to peak memory."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np

from earedge.arrays import Image

NOISE_SIGMA = 3  # gray levels, typical of an indoor webcam
_NOISE_OFFSET_COUNT = 2**16


def add_sensor_noise(frames_bgr: Iterable[Image]) -> Iterator[Image]:
    """Yield each frame with Gaussian noise. All frames must have the same size.

    For speed, each frame's noise is a window at a random offset into one buffer.
    """
    rng = np.random.default_rng(0)
    noise = None
    for frame in frames_bgr:
        if noise is None:
            noise = np.empty(frame.size + _NOISE_OFFSET_COUNT, np.int8)
            cv2.setRNGSeed(0)
            cv2.randn(noise, np.zeros(1), np.full(1, NOISE_SIGMA, float))
        offset = rng.integers(_NOISE_OFFSET_COUNT)
        yield cv2.add(frame, noise[offset : offset + frame.size].reshape(frame.shape), dtype=cv2.CV_8U)


def write_jpeg(path: Path, frame_bgr: Image) -> None:
    path.write_bytes(cv2.imencode(".jpg", frame_bgr, [cv2.IMWRITE_JPEG_QUALITY, 95])[1].tobytes())
