"""Images with iBUG `.pts` landmark files beside them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from earedge.arrays import Floats, Image
from earedge.datasets.text import read_numbered_rows
from earedge.detection.landmarks import LANDMARK_COUNT
from earedge.errors import EarEdgeError
from earedge.media.images import list_files, read_image


@dataclass(frozen=True)
class LandmarkSample:
    image_bgr: Image
    landmarks_xy: Floats


@dataclass(frozen=True)
class LandmarkFile:
    path: Path
    landmarks_xy: Floats

    def load(self) -> LandmarkSample:
        return LandmarkSample(read_image(self.path), self.landmarks_xy)


def read_points(path: Path) -> Floats:
    """Return the landmarks in 0-based pixel coordinates. The file's are 1-based."""
    points = []
    for line_number, tokens in read_numbered_rows(path):
        tokens = " ".join(tokens).strip("{}").split()
        if not tokens or tokens[0].lower().startswith(("version", "n_points")):
            continue
        try:
            x, y = map(float, tokens)
        except ValueError:
            raise EarEdgeError(
                f"{path}, line {line_number}: expected `x y`, found `{' '.join(tokens)}`"
            ) from None
        points.append((x, y))
    if len(points) != LANDMARK_COUNT or not np.isfinite(points).all():
        raise EarEdgeError(f"{path}: an ear needs {LANDMARK_COUNT} finite points, found {len(points)} rows")
    if np.ptp(points, axis=0).max() <= 1:
        raise EarEdgeError(f"{path}: the points must be in pixels, not fractions of the image")
    return np.array([(x - 1, y - 1) for x, y in points])


def list_landmark_files(directory: Path) -> list[LandmarkFile]:
    points_paths = {path.with_suffix(""): path for path in list_files(directory, frozenset({".pts"}))}
    image_paths = [path for path in list_files(directory) if path.with_suffix("") in points_paths]
    if not image_paths:
        raise EarEdgeError(f"{directory}: has no image with a .pts file of the same name")
    return [LandmarkFile(path, read_points(points_paths[path.with_suffix("")])) for path in image_paths]
