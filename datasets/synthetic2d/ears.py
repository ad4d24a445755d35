"""A synthetic ear: a height map built along the landmark curves, then shaded."""

import cv2
import numpy as np

from earedge.arrays import Floats
from earedge.detection.landmarks import CONCHA, CRUS, INNER_HELIX, OUTER_HELIX

# The mean left ear of the training landmarks, in hundredths of its height.
# fmt: off
MEAN_EAR_XY = np.array([
    -22, -33, -16, -41, -9, -48, 0, -50, 9, -48, 15, -42, 19, -34, 22, -26, 22, -17, 22, -8,
    22, 1, 21, 10, 20, 18, 18, 25, 14, 33, 11, 40, 6, 45, 0, 49, -7, 50, -14, 48,
    -14, -6, -14, -15, -13, -24, -11, -31, -6, -38, 1, -41, 8, -39, 12, -33, 15, -26, 16, -17,
    17, -10, 17, -2, 17, 5, 15, 12, 11, 18,
    -16, -2, -13, 4, -11, 11, -13, 17, -13, 23, -8, 20, -4, 14, 2, 12, 7, 8, 8, 2,
    7, -4, 4, -9, -1, -12, -6, -14, -12, -15,
    14, -10, 11, -17, 8, -24, 5, -29, 2, -35,
]).reshape(-1, 2) / 100
# fmt: on
EAR_PX = 128
PATCH_PX = 176


def sample_ear_shape(rng: np.random.Generator) -> Floats:
    """Return one person's landmarks, in the pixel coordinates of the ear's patch."""
    shape = MEAN_EAR_XY.copy()
    for part, deviation in ((slice(None), 0.018), (INNER_HELIX, 0.012), (CONCHA, 0.02), (CRUS, 0.03)):
        for _ in range(3):
            wave = np.sin(shape[part] @ rng.normal(0, 6, 2) + rng.uniform(0, 7))
            shape[part] += wave[:, None] * rng.normal(0, deviation, 2)
    landmarks_xy: Floats = shape * np.array([rng.uniform(1.15, 1.4), 1]) * EAR_PX + PATCH_PX / 2
    return landmarks_xy


def draw_ear(shape_xy: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return the brightness relative to flat skin, and the coverage, both `PATCH_PX` square."""
    outline = _draw_mask(shape_xy[OUTER_HELIX], None, 0.8)
    inside_rim = _draw_mask(shape_xy[INNER_HELIX], None, rng.uniform(1.2, 2.2))
    concha = _draw_mask(shape_xy[CONCHA], None, rng.uniform(1.5, 2.5))
    antihelix = _draw_mask(shape_xy[41:50] + np.array([4, -3]), 7, 2.2)
    crus = _draw_mask(shape_xy[CRUS] - np.array([4, 0]), 7, 2.5)
    helix_root = _draw_mask(
        np.stack([shape_xy[21] - (4, 0), shape_xy[20], shape_xy[[20, 45]].mean(axis=0)]), 6, 2
    )
    canal = _draw_mask(shape_xy[35:38] + np.array([5, 0]), 10, 2.5)
    groove = _draw_mask(shape_xy[INNER_HELIX], 3, 1.3)
    folds = (
        sum(_sample_smooth_noise(rng, cell_px) for cell_px in (9, 16)) * outline
    )  # identity-specific detail
    front = np.clip((np.arange(PATCH_PX) - shape_xy[:, 0].min()) / 22, 0, 1)  # blends the ear into the cheek
    body = cv2.GaussianBlur(outline, (0, 0), 3) * front
    relief = 9 * body - 4 * inside_rim - 7 * concha + 3.5 * (antihelix + crus + helix_root) + 1.5 * folds
    slope_y, slope_x = np.gradient(relief)
    shading = (1 + 0.55 * slope_y + 0.25 * slope_x) / np.sqrt(1 + 0.25 * (slope_x**2 + slope_y**2))
    ambient_occlusion = (1 - 0.3 * concha) * (1 - 0.7 * canal) * (1 - 0.45 * groove) * (1 - 0.08 * inside_rim)
    shadow = 0.55 * _draw_mask(shape_xy[OUTER_HELIX] + np.array([5, 4]), None, 4) * front
    opaque = outline * np.sqrt(front)
    coverage = opaque + (1 - opaque) * shadow
    return (0.15 + 0.9 * shading.clip(0)) * ambient_occlusion * opaque / (coverage + 1e-6), coverage


def _draw_mask(points_xy: Floats, thickness: int | None, sigma: float) -> Floats:
    """Return a blurred mask of a curve, or of its interior if `thickness` is None."""
    for _ in range(2):  # Chaikin's corner cutting
        pairs = np.stack([3 * points_xy[:-1] + points_xy[1:], points_xy[:-1] + 3 * points_xy[1:]], axis=1) / 4
        points_xy = np.vstack([points_xy[:1], pairs.reshape(-1, 2), points_xy[-1:]])
    mask, curve = np.zeros((PATCH_PX, PATCH_PX), np.float32), [points_xy.round().astype(np.int32)]
    if thickness is None:
        cv2.fillPoly(mask, curve, (1,))
    else:
        cv2.polylines(mask, curve, False, (1,), thickness)
    return np.asarray(cv2.GaussianBlur(mask, (0, 0), sigma), np.float32)


def _sample_smooth_noise(rng: np.random.Generator, cell_px: int) -> Floats:
    coarse = rng.normal(0, cell_px / 16, (PATCH_PX // cell_px,) * 2)
    return np.asarray(cv2.resize(coarse, (PATCH_PX, PATCH_PX), interpolation=cv2.INTER_CUBIC), np.float32)
