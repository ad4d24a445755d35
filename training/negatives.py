"""Negative training images for the detector and the aligner."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from earedge.datasets.negatives import read_negative_images
from earedge.datasets.yolo import DetectionSample
from earedge.training.detector_loss import IGNORED
from earedge.training.stages import build_detector
from earedge.training.weights import BUILTIN, load_detector


@dataclass(frozen=True)
class EdgeOnEarConfig:
    min_confidence: float = 0.1  # of a detection
    max_aspect_ratio: float = 0.62  # box width over box height
    max_width_fraction: float = 0.2  # box width over image width


DEFAULT_EDGE_ON_CONFIG = EdgeOnEarConfig()


def load_negative_samples(
    sources: Iterable[Path], config: EdgeOnEarConfig = DEFAULT_EDGE_ON_CONFIG
) -> list[DetectionSample]:
    """Return the negative images that are not held out.

    A frontal face's own ears may show edge-on, so the built-in detector's small, narrow boxes are labeled
    `IGNORED`.
    """
    detector = build_detector(load_detector(BUILTIN["detector"])[0])
    samples = []
    for image in read_negative_images(sources, held_out=False):
        boxes = detector(image, config.min_confidence).boxes_xyxy
        widths, heights = (boxes[:, 2:] - boxes[:, :2]).T
        is_narrow = widths < config.max_aspect_ratio * heights
        boxes = boxes[is_narrow & (widths < config.max_width_fraction * image.shape[1])]
        samples.append(DetectionSample(image, boxes, np.full(len(boxes), IGNORED)))
    return samples
