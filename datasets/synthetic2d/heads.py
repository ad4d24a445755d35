"""Synthetic heads in profile, seeded by person, and their compositing into an image."""

from dataclasses import dataclass
from functools import cache, lru_cache

import cv2
import numpy as np

from earedge.arrays import Floats, Image
from earedge.datasets.synthetic2d.ears import EAR_PX, PATCH_PX, draw_ear, sample_ear_shape
from earedge.detection.affine import build_affine, build_rotation_matrix, transform_points, warp_image
from earedge.results import Side

SPRITE_WH = (560, 800)
EAR_CENTER_XY = np.array([330, 290])
PALE_BGR, DARK_BGR = np.array([178, 196, 236]), np.array([62, 84, 128])
# fmt: off
PROFILE_XY = np.array([  # from the crown down the face, then up the nape
    290, 30, 180, 45, 105, 110, 82, 190, 80, 230, 88, 250, 70, 285, 40, 330, 42, 345, 78, 358, 70, 385,
    84, 398, 74, 412, 88, 430, 84, 470, 110, 495, 200, 485, 235, 520, 235, 640, 440, 640, 425, 500,
    440, 410, 495, 330, 515, 220, 480, 110, 400, 45,
]).reshape(-1, 2)
HAIR_XY = np.array([
    290, 14, 170, 30, 92, 105, 130, 135, 215, 150, 235, 215, 262, 265, 280, 215, 335, 195, 390, 225,
    402, 310, 400, 390, 445, 425, 510, 335, 532, 215, 495, 98, 405, 28,
]).reshape(-1, 2)
SHIRT_XY = np.array([225, 590, 440, 545, 510, 660, 535, 798, 120, 798, 150, 680]).reshape(-1, 2)
# fmt: on


@dataclass(frozen=True)
class Head:
    sprite_bgra: Image
    landmarks_xy: Floats


@dataclass(frozen=True)
class Pose:
    ear_xy: tuple[float, float]
    ear_px: float
    tilt: float = 0.0
    side: Side = "left"
    light: float = 1.0


_CroppedMask = tuple[tuple[slice, slice], Floats]  # the bounding box of a mask, and its values there


@dataclass(frozen=True)
class _SharedLayers:
    """The parts of a sprite that do not depend on the person."""

    shading: Floats
    skin_shading: Floats
    hair: _CroppedMask
    shirt: _CroppedMask
    alpha: Image


@lru_cache(maxsize=16)
def draw_head(person: int) -> Head:
    rng = np.random.default_rng([person, 1])
    skin = DARK_BGR + (PALE_BGR - DARK_BGR) * rng.random()
    hair = np.array([28, 36, 48]) * rng.uniform(0.7, 2.6)
    strands = cv2.resize(rng.normal(1, 0.22, (40, 220)), SPRITE_WH)
    shirt = rng.uniform(40, 200, 3)
    shape = sample_ear_shape(rng)
    brightness, coverage = draw_ear(shape, rng)
    ear = brightness[..., None] ** np.array([1.15, 1.15, 0.85]) * skin  # shadows in skin are reddish
    left, top = EAR_CENTER_XY - PATCH_PX // 2

    layers, planes = _draw_shared_layers(), []
    for channel in range(3):  # numpy is several times slower on an innermost axis of length 3
        plane = layers.skin_shading * skin[channel]
        for (box, mask), color in (
            (layers.hair, strands[layers.hair[0]] * hair[channel]),
            (layers.shirt, shirt[channel : channel + 1]),
        ):
            plane[box] += (color * layers.shading[box] - plane[box]) * mask
        cv2.ellipse(plane, (122, 256), (17, 7), 0, 0, 360, (0.3 * skin[channel],), cv2.FILLED)
        cv2.line(plane, (92, 226), (150, 224), (hair[channel],), 7)
        cv2.line(plane, (84, 398), (120, 402), (0.55 * skin[channel],), 4)
        patch = plane[top : top + PATCH_PX, left : left + PATCH_PX]
        patch += (ear[..., channel] - patch) * coverage
        planes.append(plane.clip(0, 255, out=plane).astype(np.uint8))
    return Head(np.asarray(cv2.merge([*planes, layers.alpha]), np.uint8), shape + np.array([left, top]))


@cache
def _draw_shared_layers() -> _SharedLayers:
    y, x = np.mgrid[: SPRITE_WH[1], : SPRITE_WH[0]].astype(np.float32)
    shading = 1.03 - 0.3 * ((x - 250) / 280) ** 2 - 0.2 * ((y - 230) / 400) ** 2
    jaw = 1 - 0.22 * np.exp(-(((y - 560 + 0.45 * x - 20) / 28) ** 2)) * np.clip((360 - x) / 80, 0, 1)
    face, hair, shirt = map(_draw_mask, (PROFILE_XY, HAIR_XY, SHIRT_XY))
    alpha = (255 * np.maximum.reduce([face, hair, shirt])).astype(np.uint8)
    return _SharedLayers(
        shading, (shading * jaw).astype(np.float64), _crop_mask(hair), _crop_mask(shirt), alpha
    )


def _crop_mask(mask: Floats) -> _CroppedMask:
    x, y, width, height = cv2.boundingRect((mask > 0).astype(np.uint8))
    box = slice(y, y + height), slice(x, x + width)
    return box, mask[box].copy()


def composite_head(canvas_bgr: Image, person: int, pose: Pose) -> Floats:
    """Draw the person onto `canvas_bgr` in place, and return their landmarks in its coordinates."""
    head = draw_head(person)
    linear = (
        build_rotation_matrix(pose.tilt)
        @ np.diag([1 if pose.side == "left" else -1, 1])
        * pose.ear_px
        / EAR_PX
    )
    matrix = build_affine(linear, EAR_CENTER_XY.astype(float), np.array(pose.ear_xy))
    corners = transform_points(np.array([[0.0, 0], [1, 0], [0, 1], [1, 1]]) * SPRITE_WH, matrix)
    (x0, y0), (x1, y1) = np.clip(
        [corners.min(axis=0), corners.max(axis=0)], 0, canvas_bgr.shape[1::-1]
    ).astype(int)
    if x1 > x0 and y1 > y0:
        warped = warp_image(
            head.sprite_bgra, matrix - np.array([[0, 0, x0], [0, 0, y0]]), (x1 - x0, y1 - y0), fill=0
        )
        opacity = warped[..., 3].astype(np.float32) / 255
        scaled = cv2.convertScaleAbs(cv2.cvtColor(warped, cv2.COLOR_BGRA2BGR), alpha=pose.light)
        canvas_bgr[y0:y1, x0:x1] = cv2.blendLinear(scaled, canvas_bgr[y0:y1, x0:x1], opacity, 1 - opacity)
    return transform_points(head.landmarks_xy, matrix)


def draw_room(size_wh: tuple[int, int], seed: int) -> Image:
    """Return a background of a wall with random rectangles."""
    rng = np.random.default_rng([seed, 2])
    wall = rng.uniform(120, 200) + rng.normal(0, 10, 3) + rng.normal(0, 12, (2, 3, 1))
    room = cv2.resize(wall.clip(0, 255).astype(np.uint8), size_wh)
    for _ in range(6):
        corner, extent = rng.uniform(0, 0.9, 2) * size_wh, rng.uniform(0.05, 0.3, 2) * size_wh
        color = (rng.uniform(70, 210) + rng.normal(0, 14, 3)).tolist()
        cv2.rectangle(
            room, corner.astype(int).tolist(), (corner + extent).astype(int).tolist(), color, cv2.FILLED
        )
    return room


def _draw_mask(outline_xy: Image) -> Floats:
    mask = np.zeros(SPRITE_WH[::-1], np.float32)
    cv2.fillPoly(mask, [outline_xy.astype(np.int32)], (1,))
    smoothed: Floats = np.clip((np.asarray(cv2.blur(mask, (15, 15)), np.float32) - 0.5) * 6 + 0.5, 0, 1)
    return smoothed
