"""A camera's region of interest, and the minimum size of an ear in it."""

import math
import re
from dataclasses import dataclass

import cv2
import numpy as np

from earedge.arrays import Floats
from earedge.detection.frame_buffer import FrameBuffer, ImageLike
from earedge.errors import UsageError

MAX_CORNERS = 100
MIN_AREA = 1e-4  # fraction of the frame; a smaller polygon is degenerate


@dataclass(frozen=True)
class Zone:
    corners_xy: tuple[tuple[float, float], ...] = ()  # fractions of the frame; empty for the full frame
    min_ear_px: float = 0

    @classmethod
    def parse(cls, zone: str | None, min_ear_px: float | None) -> "Zone":
        """Parse the two options. `zone` is X0,Y0,X1,Y1 for a rectangle, or X,Y for each corner of a polygon."""
        if not 0 <= (min_ear_px or 0) < math.inf:
            raise UsageError(f"min_ear must be a finite number of pixels, 0 or more, not {min_ear_px}.")
        if zone is None:
            return cls((), min_ear_px or 0)
        try:
            numbers = [float(token) for token in re.split(r"[,;\s]+", zone.strip())]
        except ValueError:
            numbers = []
        if (
            not 4 <= len(numbers) <= 2 * MAX_CORNERS
            or len(numbers) % 2
            or not all(0 <= number <= 1 for number in numbers)
        ):
            raise UsageError(
                "a zone is X0,Y0,X1,Y1, or X,Y for each corner of a polygon, in fractions of the frame "
                "from 0 to 1, such as 0.25,0,0.75,1."
            )
        if len(numbers) == 4:
            x0, y0, x1, y1 = numbers
            numbers = [x0, y0, x1, y0, x1, y1, x0, y1]
        corners = tuple(zip(numbers[::2], numbers[1::2], strict=True))
        if cv2.contourArea(np.array(corners, np.float32)) < MIN_AREA:
            raise UsageError(f"the zone {zone} has no area; give a polygon's corners in order.")
        return cls(corners, min_ear_px or 0)

    def contains_box(self, box_xyxy: Floats | tuple[float, ...], frame: ImageLike) -> bool:
        """Return whether the box's center is in the zone, and its height at least `min_ear_px`."""
        x0, y0, x1, y1 = map(float, box_xyxy)
        center_xy = (x0 + x1) / 2 / frame.shape[1], (y0 + y1) / 2 / frame.shape[0]
        return y1 - y0 >= self.min_ear_px and (
            not self.corners_xy
            or cv2.pointPolygonTest(np.array(self.corners_xy, np.float32), center_xy, False) >= 0
        )

    def crop_search_window(self, frame: FrameBuffer, margin: float) -> tuple[FrameBuffer, Floats]:
        """Return the zone's bounding window, extended by `margin` frame heights, and its offset for xyxy boxes."""
        if not self.corners_xy:
            return frame, np.zeros(4)
        corners, margin_px = np.array(self.corners_xy) * frame.shape[1::-1], margin * frame.shape[0]
        left, top = (max(0, math.floor(low - margin_px)) for low in corners.min(axis=0))
        right, bottom = (math.ceil(high + margin_px) for high in corners.max(axis=0))
        return frame.crop_window(left, top, right, bottom), np.array([left, top, left, top], float)


FULL_FRAME = Zone()
