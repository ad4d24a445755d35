"""A decoded frame in its native planes. Only the pixels that a stage requests are scaled, rotated and converted."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache

import cv2
import numpy as np

from earedge.arrays import Floats, Image
from earedge.detection.affine import build_affine, warp_image
from earedge.errors import EarEdgeError

Planes = tuple[Image, ...]  # BGR; or Y, U and V, each at its own size
Orientation = tuple[int, int, int, int]  # a 2×2 matrix, from the stored x and y to the upright ones
UPRIGHT: Orientation = (1, 0, 0, 1)
MIRROR: Orientation = (-1, 0, 0, 1)
CLOCKWISE: dict[int, Orientation] = {0: UPRIGHT, 90: (0, -1, 1, 0), 180: (-1, 0, 0, -1), 270: (0, 1, -1, 0)}


@dataclass(frozen=True)
class Yuv:
    """A YUV format. The weights are the luma coefficients Kr and Kb."""

    red_weight: float
    blue_weight: float
    is_full_range: bool
    bits: int = 8


@dataclass(frozen=True, eq=False)
class FrameBuffer:
    planes: Planes = field(repr=False)
    shape: tuple[int, int, int]  # upright and with square pixels, whatever the planes' sizes
    yuv: Yuv | None = None
    orientation: Orientation = UPRIGHT
    # For a source that was decoded at reduced size: returns planes with at least this many pixels per frame pixel.
    load_planes: Callable[[float], Planes] | None = None

    def to_bgr(self) -> Image:
        """Return the whole frame as an upright BGR image."""
        return self.resize((self.shape[1], self.shape[0]))

    def resize(self, size_wh: tuple[int, int]) -> Image:
        planes, stored_wh = self._get_planes(size_wh[0] / self.shape[1]), self._to_stored_size(size_wh)
        return self._orient_image(self._convert_to_bgr([_resize_plane(plane, stored_wh) for plane in planes]))

    def resize_gray(self, size_wh: tuple[int, int]) -> Image:
        """Return a grayscale thumbnail, in which each pixel is the mean of only 16 source pixels."""
        width, height = self._to_stored_size(size_wh)
        samples = self._convert_to_gray(cv2.resize(self.planes[0], (2 * width, 2 * height)))
        return self._orient_image(cv2.resize(samples, (width, height), interpolation=cv2.INTER_AREA))

    def warp(self, matrix: Floats, size_wh: tuple[int, int]) -> Image:
        return self._convert_to_bgr(
            [self._warp_plane(plane, matrix, size_wh) for plane in self._get_planes_for_warp(matrix)]
        )

    def warp_gray(self, matrix: Floats, size_wh: tuple[int, int]) -> Image:
        return self._convert_to_gray(self._warp_plane(self._get_planes_for_warp(matrix)[0], matrix, size_wh))

    def crop_window(self, left: int, top: int, right: int, bottom: int) -> "FrameBuffer":
        """Return a view of the window, whose bounds are in upright pixels. No pixels are copied."""
        height, width, _ = self.shape
        right, bottom = min(right, width), min(bottom, height)
        corners = (np.array([[left, top], [right, bottom]]) / (width, height) - 0.5) @ _to_matrix(
            self.orientation
        ) + 0.5
        low, high = np.sort(corners, axis=0)

        def crop_planes(planes: Planes) -> Planes:
            spans = (
                np.rint(np.array([low, high]) * plane.shape[1::-1]).astype(int).ravel() for plane in planes
            )
            return tuple(
                plane[
                    min(y0, len(plane) - 1) : max(y1, y0 + 1), min(x0, plane.shape[1] - 1) : max(x1, x0 + 1)
                ]
                for plane, (x0, y0, x1, y1) in zip(planes, spans, strict=True)
            )

        load_planes = self.load_planes
        return FrameBuffer(
            crop_planes(self.planes),
            (bottom - top, right - left, 3),
            self.yuv,
            self.orientation,
            load_planes and (lambda scale: crop_planes(load_planes(scale))),
        )

    def apply_orientation(self, orientation: Orientation) -> "FrameBuffer":
        if orientation == UPRIGHT:
            return self
        a, b, c, d = map(int, (_to_matrix(orientation) @ _to_matrix(self.orientation)).ravel())
        height, width, _ = self.shape
        return replace(
            self, shape=self.shape if orientation[0] else (width, height, 3), orientation=(a, b, c, d)
        )

    def apply_scale(self, scale: float) -> "FrameBuffer":
        """Return the same planes with `shape` multiplied by `scale`. Nothing is resampled yet."""
        height, width = (max(1, round(side * scale)) for side in self.shape[:2])
        return FrameBuffer(self.planes, (height, width, 3), self.yuv, self.orientation)

    def _to_stored_size(self, size_wh: tuple[int, int]) -> tuple[int, int]:
        return size_wh if self.orientation[0] else (size_wh[1], size_wh[0])

    def _get_planes(self, scale: float) -> Planes:
        return self.load_planes(scale) if self.load_planes else self.planes

    def _get_planes_for_warp(self, matrix: Floats) -> Planes:
        return (
            self.load_planes(math.sqrt(abs(np.linalg.det(matrix[:, :2]))))
            if self.load_planes
            else self.planes
        )

    def _warp_plane(self, plane: Image, matrix: Floats, size_wh: tuple[int, int]) -> Image:
        if plane.shape[:2] != self.shape[:2] or self.orientation != UPRIGHT:
            matrix = matrix @ _build_plane_transform(plane.shape[:2], self.shape[:2], self.orientation)
        return warp_image(plane, matrix, size_wh)

    def _convert_to_bgr(self, planes: list[Image]) -> Image:
        if self.yuv is None:
            return planes[0]
        merged = cv2.merge(planes)
        if self.yuv.bits > 8:
            merged = cv2.convertScaleAbs(merged, alpha=2 ** (8 - self.yuv.bits))
        return cv2.transform(merged, _build_color_matrix(self.yuv))

    def _convert_to_gray(self, plane: Image) -> Image:
        if self.yuv is None:
            return cv2.cvtColor(plane, cv2.COLOR_BGR2GRAY)
        gain, black = _get_luma_scale(self.yuv)
        return cv2.addWeighted(
            plane, gain * 2 ** (8 - self.yuv.bits), plane, 0, -gain * black, dtype=cv2.CV_8U
        )

    def _orient_image(self, image: Image) -> Image:
        a, b, c, d = self.orientation
        image = image if a else cv2.transpose(image)
        flips_x, flips_y = a + b < 0, c + d < 0
        return cv2.flip(image, int(flips_x) - 2 * (flips_x and flips_y)) if flips_x or flips_y else image


ImageLike = Image | FrameBuffer  # an array is BGR


def wrap_image(image_bgr: ImageLike) -> FrameBuffer:
    if isinstance(image_bgr, FrameBuffer):
        return image_bgr
    # OpenCV 4.5 treats an array of one pixel as a scalar.
    plane = image_bgr if image_bgr.size > 3 else np.tile(image_bgr, (2, 2, 1))
    return FrameBuffer((plane,), (len(image_bgr), image_bgr.shape[1], 3))


def validate_image(image: ImageLike) -> FrameBuffer:
    """Wrap a uint8 BGR, BGRA or grayscale `image`. Raise EarEdgeError for anything else."""
    if isinstance(image, FrameBuffer):
        return image
    is_image = isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.size and image.ndim >= 2
    if not is_image or image.shape[2:] not in ((), (1,), (3,), (4,)):
        actual = f"{image.dtype} {image.shape}" if isinstance(image, np.ndarray) else type(image).__name__
        raise EarEdgeError(f"expected a uint8 image array, height × width × 3 in BGR order, not {actual}")
    if image.shape[2:] == (3,):
        return wrap_image(np.ascontiguousarray(image))
    return wrap_image(
        cv2.cvtColor(image, cv2.COLOR_BGRA2BGR if image.shape[2:] == (4,) else cv2.COLOR_GRAY2BGR)
    )


def _resize_plane(plane: Image, size_wh: tuple[int, int]) -> Image:
    if plane.shape[1::-1] == size_wh:
        return plane
    # Two bilinear steps average four times as many pixels as one, at a cost independent of the plane's size.
    if plane.shape[1] > 3.01 * size_wh[0]:
        plane = cv2.resize(plane, (2 * size_wh[0], 2 * size_wh[1]))
    return cv2.resize(plane, size_wh)


def _to_matrix(orientation: Orientation) -> Floats:
    return np.array(orientation).reshape(2, 2)


@lru_cache(maxsize=256)
def _build_plane_transform(
    plane_hw: tuple[int, ...], frame_hw: tuple[int, ...], orientation: Orientation
) -> Floats:
    """Return the 3×3 transform from a plane's pixels to the upright frame's."""
    plane_wh, frame_wh = np.array(plane_hw[::-1]), np.array(frame_hw[::-1])
    linear = frame_wh[:, None] * _to_matrix(orientation) / plane_wh
    return np.vstack([build_affine(linear, (plane_wh - 1) / 2, (frame_wh - 1) / 2), (0, 0, 1)])


def _get_luma_scale(yuv: Yuv) -> tuple[float, int]:
    """Return the gain and the black level that expand luma to the full range."""
    return (1, 0) if yuv.is_full_range else (255 / 219, 16)


@lru_cache
def _build_color_matrix(yuv: Yuv) -> Floats:
    """Return the 3×4 matrix that converts 8-bit `yuv` values to BGR."""
    red, blue, (gain, black) = yuv.red_weight, yuv.blue_weight, _get_luma_scale(yuv)
    to_yuv = np.array([[blue, 1 - red - blue, red]] * 3) * [[1], [-1], [-1]] + [
        [0, 0, 0],
        [1, 0, 0],
        [0, 0, 1],
    ]
    chroma = 1 if yuv.is_full_range else 255 / 224
    linear = np.linalg.inv(to_yuv / [[1], [2 - 2 * blue], [2 - 2 * red]]) * (gain, chroma, chroma)
    return np.column_stack([linear, -linear @ (black, 128, 128)]).astype(np.float32)
