"""Training scenes for the detector: images that are cropped, scaled, rotated and tiled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from earedge.arrays import Floats, Image
from earedge.datasets.yolo import DetectionSample
from earedge.detection.affine import build_affine, build_rotation_matrix, transform_points, warp_image
from earedge.detection.boxes import compute_areas, convert_cxcywh_to_xyxy
from earedge.detection.detector import PADDING_GRAY
from earedge.training.camera_augmentation import (
    degrade_image,
    jitter_color,
    reduce_contrast,
    sample_log_uniform,
)
from earedge.training.detector_loss import IGNORED


@dataclass(frozen=True)
class SceneConfig:
    min_ear_px: int = 5  # the coarse pass must propose ears this small, from the head around them
    negative_scene_probability: float = 0.25  # of a single-image scene being a negative image
    negative_tile_probability: float = 0.12  # of a mosaic's tile being a negative image
    min_visible_fraction: float = 0.45  # of a box's area inside the tile, for it to stay a target


DEFAULT_SCENE_CONFIG = SceneConfig()
SampleLoaders = Sequence[Callable[[], DetectionSample]]


def load_random_sample(loaders: SampleLoaders, rng: np.random.Generator) -> DetectionSample:
    return loaders[int(rng.integers(len(loaders)))]()


def compose_scene(
    loaders: SampleLoaders,
    clutter: SampleLoaders,
    negatives: SampleLoaders,
    size_px: int,
    rng: np.random.Generator,
    *,
    whole: bool,
    config: SceneConfig = DEFAULT_SCENE_CONFIG,
) -> DetectionSample:
    """Return a square scene: one image, often with a large ear, if `whole`; else a mosaic of up to four."""
    canvas = np.empty((size_px, size_px, 3), np.uint8)
    xs, ys = (_sample_tile_edges(size_px, rng, split=not whole and rng.random() < 0.65) for _ in range(2))
    negative_probability = config.negative_scene_probability if whole else config.negative_tile_probability
    boxes, class_ids = [], []
    for left, right in pairwise(xs):
        for top, bottom in pairwise(ys):
            background = _sample_background(clutter, (right - left, bottom - top), rng)
            # Edge-on ears are rare and the hardest to localize, so they are oversampled.
            candidates = [load_random_sample(loaders, rng) for _ in range(4 if rng.random() < 0.4 else 1)]
            if negatives and rng.random() < negative_probability:
                candidates = [load_random_sample(negatives, rng)]
            tile = _render_tile(
                min(candidates, key=_compute_min_aspect_ratio), background, rng, config, large=whole
            )
            canvas[top:bottom, left:right] = jitter_color(_maybe_reduce_contrast(tile, rng), rng)
            boxes.append(tile.boxes_xyxy + np.array([left, top] * 2))
            class_ids.append(tile.class_ids)
    return DetectionSample(
        degrade_image(canvas, rng, max_blur_px=1.2), np.concatenate(boxes), np.concatenate(class_ids)
    )


def _maybe_reduce_contrast(tile: DetectionSample, rng: np.random.Generator) -> Image:
    ears = tile.boxes_xyxy[tile.class_ids != IGNORED]
    if rng.random() > (0.15 if len(ears) else 0.5):  # a blurred face is the hardest negative
        return tile.image_bgr
    smallest_px = (ears[:, 3] - ears[:, 1]).min(initial=len(tile.image_bgr) / 2)
    return reduce_contrast(tile.image_bgr, rng, max_blur_px=smallest_px / 40)


def _compute_min_aspect_ratio(sample: DetectionSample) -> float:
    widths, heights = (sample.boxes_xyxy[:, 2:] - sample.boxes_xyxy[:, :2]).T
    return float((widths / heights).min(initial=np.inf))


def _sample_tile_edges(size_px: int, rng: np.random.Generator, *, split: bool) -> list[int]:
    return [0, int(size_px * rng.uniform(0.35, 0.65)), size_px] if split else [0, size_px]


def _sample_background(clutter: SampleLoaders, size_wh: tuple[int, int], rng: np.random.Generator) -> Image:
    """Return the fill outside an image's bounds: part of an ear-free image, or the letterbox gray."""
    if not clutter or rng.random() < 0.25:
        return np.full((*size_wh[::-1], 3), PADDING_GRAY, np.uint8)
    image = load_random_sample(clutter, rng).image_bgr
    linear = (
        build_rotation_matrix(rng.normal(0, 0.5))
        @ np.diag([rng.choice([-1, 1]), 1])
        * sample_log_uniform(rng, 0.35, 1.4)
    )
    return warp_image(
        image,
        build_affine(linear, image.shape[1::-1] * rng.uniform(0.2, 0.8, 2), np.array(size_wh) / 2),
        size_wh,
    )


def _render_tile(
    sample: DetectionSample, background: Image, rng: np.random.Generator, config: SceneConfig, *, large: bool
) -> DetectionSample:
    """Return `sample` under a random affine transform on `background`, with its remaining boxes."""
    size_wh = background.shape[1], background.shape[0]
    image_wh, tile_wh = np.array(sample.image_bgr.shape[1::-1]), np.array(size_wh)
    fit_scale = float((tile_wh / image_wh).min())
    if large and rng.random() < 0.5:
        # The original framing, so that heads and arms appear at the scale of a close ear.
        scale = fit_scale * rng.uniform(0.9, 1.7)
        source, target = image_wh * rng.uniform(0.4, 0.6, 2), tile_wh / 2
    elif (sample.class_ids != IGNORED).any() and rng.random() < 0.93:
        box = sample.boxes_xyxy[rng.integers(len(sample.boxes_xyxy))]
        ear_px = float((box[2:] - box[:2]).max())
        largest = min(tile_wh.min() * (1.0 if large else 0.7) / ear_px, 3.0)
        smallest = max(config.min_ear_px / ear_px, fit_scale * (0.9 if large else 0.3))
        scale = sample_log_uniform(rng, min(smallest, largest), largest)
        scale = (
            min(scale, sample_log_uniform(rng, scale / 2, largest))
            if not large and scale > 2 * smallest
            else scale
        )
        max_offset = np.maximum(tile_wh - ear_px * scale * 0.7, 0) / 2
        source, target = (box[:2] + box[2:]) / 2, tile_wh / 2 + rng.uniform(-1, 1, 2) * max_offset
    else:
        scale = sample_log_uniform(rng, 0.7 * fit_scale, max(2.5, 2 * fit_scale))
        source, target = image_wh * rng.uniform(0.25, 0.75, 2), tile_wh / 2
    stretch = np.exp(rng.normal(0, 0.12))
    tilt = rng.uniform(-0.7, 0.7) if rng.random() < 0.2 else 0.0  # rarely, since it makes a box inexact
    linear = build_rotation_matrix(tilt) @ np.diag([rng.choice([-1, 1]) * scale * stretch, scale / stretch])
    matrix = build_affine(linear, source - 0.5, target - 0.5)

    moved = _transform_boxes(sample.boxes_xyxy, matrix)
    visible = moved.clip(0, np.tile(tile_wh, 2))
    visible_fraction = compute_areas(visible) / compute_areas(moved)
    kept = (visible_fraction > config.min_visible_fraction) & (
        (visible[:, 2:] - visible[:, :2]).max(axis=1) > config.min_ear_px / 2
    )
    outline = transform_points(np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (image_wh - 1.0), matrix)
    mask = cv2.fillConvexPoly(
        np.zeros(background.shape[:2], np.uint8), outline.round().astype(np.int32), (1,)
    )
    tile = cv2.copyTo(warp_image(sample.image_bgr, matrix, size_wh), mask, background)
    for x0, y0, x1, y1 in (
        visible[~kept & (visible_fraction > config.min_visible_fraction / 2)].round().astype(int).tolist()
    ):
        cv2.rectangle(tile, (x0, y0), (x1, y1), (PADDING_GRAY,) * 3, cv2.FILLED)  # neither ear nor background
    return DetectionSample(tile, visible[kept], sample.class_ids[kept])


def _transform_boxes(boxes_xyxy: Floats, matrix: Floats) -> Floats:
    """Transform each box as its inscribed ellipse. A rotated rectangle's bounds are too loose for an ear."""
    centers = transform_points((boxes_xyxy[:, :2] + boxes_xyxy[:, 2:]) / 2 - 0.5, matrix) + 0.5
    sizes = np.sqrt((boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]) ** 2 @ (matrix[:, :2] ** 2).T)
    return convert_cxcywh_to_xyxy(np.hstack([centers, sizes]))
