"""The perturbations of the `worn` protocol, applied to whole images. Training never uses these occluders."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import cv2
import numpy as np

from earedge.arrays import Floats, Image
from earedge.datasets.synthetic2d.ears import MEAN_EAR_XY
from earedge.detection.affine import warp_image
from earedge.detection.landmarks import fit_affine

# Each occluder is drawn once, on a canvas centered on the mean left ear, in hundredths of the ear's height.
CANVAS_PX, UNIT_PX = 400, 1.6
Color = tuple[int, int, int]
Perturbation = Callable[[Image, Floats], Image]  # of an image and its ear's landmarks


class _Canvas:
    def __init__(self) -> None:
        self.bgra = np.zeros((CANVAS_PX, CANVAS_PX, 4), np.uint8)

    def draw_stroke(
        self, points: Sequence[tuple[float, float]] | Floats, width: float, color: Color
    ) -> "_Canvas":
        pixels = (np.array(points) * UNIT_PX + CANVAS_PX / 2).round().astype(np.int32)
        cv2.polylines(self.bgra, [pixels], False, (*color, 255), max(1, round(width * UNIT_PX)), cv2.LINE_AA)
        return self

    def draw_sphere(self, x: float, y: float, radius: float, color: Color) -> "_Canvas":
        for step in np.linspace(0, 0.9, 8):  # lit from above
            blue, green, red = (
                min(255, round(value * (0.75 + 0.3 * step) + 25 * step**3)) for value in color
            )
            self.draw_stroke([(x, y - 0.35 * radius * step)] * 2, 2 * radius * (1 - step), (blue, green, red))
        return self


def _draw_white_earbud() -> _Canvas:
    return (
        _Canvas()
        .draw_stroke([(-8, 10), (-17, 52)], 9, (225, 226, 226))
        .draw_sphere(-4, 5, 11, (240, 240, 240))
    )


def _draw_black_earbud() -> _Canvas:
    return _Canvas().draw_sphere(-2, 4, 17, (28, 27, 27)).draw_stroke([(-5, 5), (1, 5)], 1.2, (110, 110, 110))


def _draw_headset() -> _Canvas:
    canvas = (
        _Canvas().draw_stroke([(-4, -10), (-8, -120)], 11, (30, 30, 30)).draw_sphere(-2, 0, 23, (48, 45, 45))
    )
    return canvas.draw_stroke([(-6, 8), (-30, 42), (-100, 66)], 4, (20, 20, 20)).draw_sphere(
        -2, 0, 8, (150, 150, 150)
    )


def _draw_cap() -> _Canvas:
    canvas = _Canvas()
    for row in range(0, 100, 3):  # ribbed wool
        canvas.draw_stroke(
            [(-120, -42 - row), (0, -24 - row), (120, -14 - row)], 3.5, (95 - row % 6 * 7, 52, 40)
        )
    return canvas


def _draw_hair(front_x: float) -> _Canvas:
    """Draw strands that curve from the temple around the ear, starting `front_x` behind its center."""
    canvas, rng, y = _Canvas(), np.random.default_rng(0), np.linspace(-110, 110, 16)
    for _ in range(900):
        start = rng.uniform(front_x, 100) - 22 * (rng.random() < 0.04)
        x = start - 0.007 * (y.clip(None, 10) - 10) ** 2 + rng.normal(0, 0.04) * y
        shade = rng.uniform(0.5, 1.6)
        canvas.draw_stroke(
            np.column_stack([x, y]), 0.8, (round(24 * shade), round(36 * shade), round(54 * shade))
        )
    return canvas


def _draw_hand() -> _Canvas:
    canvas = _Canvas()
    for finger in range(4):
        points = [(-70 + 14 * finger, 115), (-26 + 16 * finger, 52), (-20 + 17 * finger, 16 + 4 * finger)]
        canvas.draw_stroke(points, 17, (95, 115, 160)).draw_stroke(points, 13, (125, 150, 200))
    return canvas


def _draw_glasses() -> _Canvas:
    return _Canvas().draw_stroke([(-120, -36), (-50, -39), (-16, -44)], 5.5, (25, 25, 35))


def _draw_mask_loops() -> _Canvas:
    white = (235, 235, 235)
    return (
        _Canvas()
        .draw_stroke([(-110, 0), (-18, -41)], 2.6, white)
        .draw_stroke([(-110, 80), (-13, 49)], 2.6, white)
    )


def _draw_earring() -> _Canvas:
    angles = np.linspace(0, 2 * np.pi, 24)
    hoop = np.column_stack([-4 + 7 * np.sin(angles), 56 - 15 * np.cos(angles)])
    return _Canvas().draw_stroke(hoop, 2, (70, 185, 220)).draw_sphere(-4, 40, 3.5, (230, 230, 235))


def _composite_occluder(draw: Callable[[], _Canvas], image_bgr: Image, landmarks_xy: Floats) -> Image:
    matrix = fit_affine(MEAN_EAR_XY * 100 * UNIT_PX + CANVAS_PX / 2, landmarks_xy)
    occluder = warp_image(draw().bgra, matrix, (image_bgr.shape[1], image_bgr.shape[0]), fill=0)
    transparency = cv2.cvtColor(255 - occluder[..., 3], cv2.COLOR_GRAY2BGR)
    return cv2.add(cv2.multiply(image_bgr, transparency, scale=1 / 255), occluder[..., :3])


def _compute_ear_height(landmarks_xy: Floats) -> float:
    return float(np.ptp(landmarks_xy[:, 1]))


def _add_motion_blur(image_bgr: Image, landmarks_xy: Floats) -> Image:
    return cv2.blur(image_bgr, (round(0.045 * _compute_ear_height(landmarks_xy)) * 2 + 1, 1))


def _add_glare(image_bgr: Image, landmarks_xy: Floats) -> Image:
    x, y = landmarks_xy[24:32].mean(axis=0)
    rows, columns = np.ogrid[: image_bgr.shape[0], : image_bgr.shape[1]]
    flare = 230 / (1 + (np.hypot(columns - x, rows - y) / (0.25 * _compute_ear_height(landmarks_xy))) ** 3)
    return cv2.add(image_bgr, cv2.cvtColor(flare.astype(np.uint8), cv2.COLOR_GRAY2BGR))


def _simulate_low_light(image_bgr: Image, landmarks_xy: Floats) -> Image:
    """Downscale and underexpose, then add noise, denoising and JPEG compression."""
    scale = min(1, 60 / _compute_ear_height(landmarks_xy))
    small = cv2.resize(image_bgr, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    noisy = 0.3 * small + np.random.default_rng(int(small.sum())).normal(0, 3, small.shape)
    smooth = cv2.bilateralFilter(noisy.clip(0, 255).astype(np.uint8), 5, 8, 2)
    jpeg = cv2.imencode(".jpg", smooth, [cv2.IMWRITE_JPEG_QUALITY, 60])[1]
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))


def _truncate_top(image_bgr: Image, landmarks_xy: Floats) -> Image:
    return image_bgr[max(0, round(landmarks_xy[:, 1].min() + 0.3 * _compute_ear_height(landmarks_xy))) :]


def _build_occlusion(draw: Callable[[], _Canvas]) -> Perturbation:
    return partial(_composite_occluder, cache(draw))


# The keys are stored in reports and in a bundle's manifest.
PERTURBATIONS: dict[str, Perturbation] = {
    "nothing": lambda image_bgr, _: image_bgr,
    "a white earbud": _build_occlusion(_draw_white_earbud),
    "a black earbud": _build_occlusion(_draw_black_earbud),
    "a headset": _build_occlusion(_draw_headset),
    "a cap": _build_occlusion(_draw_cap),
    "long hair": _build_occlusion(partial(_draw_hair, 27)),
    "hair over the ear": _build_occlusion(partial(_draw_hair, 14)),
    "a hand": _build_occlusion(_draw_hand),
    "motion blur": _add_motion_blur,
    "glare": _add_glare,
    "a dim camera": _simulate_low_light,
    "the frame's edge": _truncate_top,
    "glasses": _build_occlusion(_draw_glasses),
    "a mask's loops": _build_occlusion(_draw_mask_loops),
    "an earring": _build_occlusion(_draw_earring),
}
