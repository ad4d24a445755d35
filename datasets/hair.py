"""Procedural hair textures and opacity masks."""

from functools import cache

import cv2
import numpy as np

from earedge.arrays import Floats
from earedge.detection.affine import build_rotation_matrix

NOISE_PX = 256
WARM_BGR = np.array([-1, -0.15, 0.7], np.float32)  # from gray towards brown


@cache
def _generate_noise() -> Floats:
    """Return three octaves of vertically elongated noise."""
    rng = np.random.default_rng(0)
    size = NOISE_PX, NOISE_PX
    octaves = [
        weight * cv2.resize(rng.normal(size=(rows, columns)), size, interpolation=cv2.INTER_CUBIC)
        for rows, columns, weight in ((10, 256, 0.7), (7, 90, 0.6), (5, 24, 0.5))
    ]
    return np.asarray(sum(octaves), np.float32)


class Hair:
    """A hair texture over an image of `size_hw`, in which the ear is centered at `ear_xy` and `ear_px` tall."""

    def __init__(
        self, size_hw: tuple[int, ...], ear_xy: Floats, ear_px: float, rng: np.random.Generator
    ) -> None:
        self._rng = rng
        self._x = ((np.arange(size_hw[1]) - ear_xy[0]) / ear_px).astype(np.float32)[None]
        self._y = ((np.arange(size_hw[0]) - ear_xy[1]) / ear_px).astype(np.float32)[:, None]
        (a, b), (c, d) = build_rotation_matrix(rng.normal(0, 0.55)).tolist()
        self._along = c * self._x + d * self._y
        wave = np.sin(self._along * rng.uniform(3, 14) + rng.uniform(0, 7)) * rng.exponential(0.02)
        self._across = a * self._x + b * self._y + rng.normal(0, 0.35) * self._along**2 + wave
        self._frequency_scale = (
            1.0 if rng.random() < 0.75 else rng.uniform(4, 25)
        )  # short or curly hair is grainy

    def sample_strands(self) -> Floats:
        """Return noise with a standard deviation of about 1, oriented along the hair."""
        rng = self._rng
        width, (x0, y0) = rng.uniform(50, 110), rng.uniform(0, NOISE_PX, 2).tolist()
        across, along = self._across * width + x0, self._along * (70 * self._frequency_scale) + y0
        return np.asarray(
            cv2.remap(_generate_noise(), across, along, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)
        )

    def sample_brightness(self) -> Floats:
        rng = self._rng
        tone = rng.uniform(0.03, 0.25) if rng.random() < 0.6 else rng.uniform(0.25, 0.75)
        sheen = 1 + rng.uniform(0, 0.4) * np.sin(self._along * rng.uniform(2, 7) + rng.uniform(0, 7))
        values: Floats = tone * sheen * np.exp(rng.uniform(0.12, 0.45) * self.sample_strands())
        return values

    def sample_lock_opacity(self, coverage: float) -> Floats:
        """Return the opacity of a lock that covers about the fraction `coverage` of the ear, from above or
        one side.
        """
        rng = self._rng
        if rng.random() < 0.5:
            depth = coverage - 0.5 - self._along + rng.normal(0, 0.5) * self._across
        else:
            depth = 0.6 * (coverage - 0.5) + float(rng.choice([-1, 1])) * self._across
            depth = depth - rng.uniform(0, 0.5) * self._along
        noisy_depth = depth + rng.uniform(0.01, 0.09) * self.sample_strands()
        opacity: Floats = (noisy_depth / rng.uniform(0.02, 0.12) + 0.5).clip(0, 1)
        return opacity

    def sample_wisp_opacity(self) -> Floats:
        """Return the opacity of sparse strands."""
        rng = self._rng
        band = ((self._across - rng.normal(0, 0.2)) / rng.uniform(0.1, 0.5)) ** 2
        opacity: Floats = (self.sample_strands() - rng.uniform(0.1, 1.3) - band).clip(0, 0.9)
        return opacity
