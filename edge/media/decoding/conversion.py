"""From FFmpeg's frames to frame buffers, with the geometry and the color that the stream declares."""

import struct
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple, cast

import av
import numpy as np
from av.filter.graph import Graph
from av.video.codeccontext import VideoCodecContext
from av.video.stream import VideoStream

from earedge.arrays import Image
from earedge.detection.frame_buffer import UPRIGHT, FrameBuffer, Orientation, Yuv, wrap_image
from earedge.errors import EarEdgeError

MAX_FRAME_PIXELS = 8192 * 4320
MAX_SAMPLE_ASPECT_RATIO = 4
FULL_RANGE = 2
BT601, BT709, BT2020 = (0.299, 0.114), (0.2126, 0.0722), (0.2627, 0.0593)
LUMA_WEIGHTS = {1: BT709, 5: BT601, 6: BT601, 9: BT2020, 10: BT2020}  # by FFmpeg's AVColorSpace
FORMATS_420 = ("yuv420p", "yuvj420p")  # 8-bit, in limited and in full range


class DecodedFrame(NamedTuple):
    buffer: FrameBuffer
    timestamp: float | None  # in seconds, on the stream's clock
    is_corrupt: bool


class FrameConverter:
    """Deinterlaces, crops, scales to square pixels and rotates the frames of one stream."""

    def __init__(self, codec: VideoCodecContext, stream: VideoStream | None) -> None:
        self._codec, self._stream = codec, stream
        self._time_base = (stream and stream.time_base) or None
        self.layout: tuple[int, int, str] | None = None  # width, height and pixel format of the last frame
        self._yuv: Yuv | None = None
        self._sample_aspect_ratio, self._orientation, self._margins = 1.0, UPRIGHT, (0, 0, 0, 0)
        self._deinterlacer: Graph | None = None
        self._corruption_window: deque[bool] = deque(maxlen=3)  # the deinterlacer blends three frames

    @property
    def is_interlaced(self) -> bool:
        return self._deinterlacer is not None

    def convert_frame(self, frame: av.VideoFrame, is_corrupt: bool) -> Iterator[DecodedFrame]:
        """Yield the output for a software decoder's `frame`. Deinterlacing delays it by one frame."""
        if (layout := (frame.width, frame.height, frame.format.name)) != self.layout:
            yield from self.flush()
            self.layout = layout
            self._read_geometry(frame)
        # The two fields of a frame were captured at different times, which puts a comb on a moving ear.
        if self._deinterlacer is None and frame.interlaced_frame:
            self._deinterlacer = _build_deinterlacer(frame, self._time_base or Fraction(1, 1000))
        if self._deinterlacer is None:
            buffer = _wrap_frame(frame)
            self._yuv = buffer.yuv
            yield self._apply_geometry(buffer, frame, is_corrupt)
        else:
            self._corruption_window.append(is_corrupt)
            yield from self._deinterlace_frame(self._deinterlacer, frame)

    def convert_hardware_frame(self, frame: av.VideoFrame, is_corrupt: bool) -> Iterator[DecodedFrame]:
        """Yield the output for `frame`, with the size, color and rotation that the software decoder reported."""
        assert self.layout
        width, height, _ = self.layout
        buffer = FrameBuffer(crop_420_planes(frame, (width, height)), (height, width, 3), self._yuv)
        yield self._apply_geometry(buffer, frame, is_corrupt)

    def flush(self) -> Iterator[DecodedFrame]:
        """Yield the frame that the deinterlacer holds."""
        graph, self._deinterlacer = self._deinterlacer, None
        if graph:
            yield from self._deinterlace_frame(graph, None)

    def _read_geometry(self, frame: av.VideoFrame) -> None:
        validate_frame_size(frame.width, frame.height)
        ratio = (self._stream and self._stream.sample_aspect_ratio) or self._codec.sample_aspect_ratio or 1
        is_plausible = 1 / MAX_SAMPLE_ASPECT_RATIO <= ratio <= MAX_SAMPLE_ASPECT_RATIO
        self._sample_aspect_ratio = float(ratio) if is_plausible else 1.0
        cropping = getattr(self._codec, "coded_side_data", {}).get("frame_cropping")  # since PyAV 19
        top, bottom, left, right = struct.unpack_from("<4I", cropping) if cropping else (0, 0, 0, 0)
        is_valid = top + bottom < frame.height and left + right < frame.width
        self._margins = (left, top, right, bottom) if is_valid else (0, 0, 0, 0)
        matrix = frame.side_data.get("DISPLAYMATRIX")
        self._orientation = _parse_display_matrix(bytes(matrix)) if matrix else UPRIGHT

    def _deinterlace_frame(self, graph: Graph, frame: av.VideoFrame | None) -> list[DecodedFrame]:
        graph.vpush(frame)
        outputs = []
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                output = graph.vpull()
                outputs.append(
                    self._apply_geometry(_wrap_frame(output), output, any(self._corruption_window))
                )
        return outputs

    def _apply_geometry(self, buffer: FrameBuffer, frame: av.VideoFrame, is_corrupt: bool) -> DecodedFrame:
        left, top, right, bottom = self._margins
        if left or top or right or bottom:
            buffer = buffer.crop_window(left, top, buffer.shape[1] - right, buffer.shape[0] - bottom)
        if self._sample_aspect_ratio != 1:
            height, width, _ = buffer.shape
            buffer = replace(buffer, shape=(height, round(width * self._sample_aspect_ratio), 3))
        time_base = frame.time_base or self._time_base
        timestamp = None if frame.pts is None or not time_base else frame.pts * float(time_base)
        return DecodedFrame(buffer.apply_orientation(self._orientation), timestamp, is_corrupt)


def validate_frame_size(width: int, height: int) -> None:
    if width * height > MAX_FRAME_PIXELS:
        raise EarEdgeError(f"over the limit of {MAX_FRAME_PIXELS // 10**6} megapixels a frame")


def crop_420_planes(frame: av.VideoFrame, size_wh: tuple[int, int]) -> tuple[Image, ...]:
    """Return the Y, U and V planes without the padding that a hardware decoder adds on the right and below."""
    luma, *chroma = _wrap_planes(
        frame if frame.format.name in FORMATS_420 else frame.reformat(format="yuv420p")
    )
    width, height = size_wh
    return luma[:height, :width], *(plane[: height // 2, : width // 2] for plane in chroma)


def _build_deinterlacer(frame: av.VideoFrame, time_base: Any) -> Graph:
    graph = Graph()
    source = graph.add_buffer(None, frame.width, frame.height, frame.format, time_base=time_base)
    deinterlace = graph.add("bwdif", "mode=send_frame:deint=interlaced")
    graph.link_nodes(source, deinterlace, graph.add("buffersink")).configure()
    return graph


def _parse_display_matrix(display_matrix: bytes) -> Orientation:
    """Return its mirroring and its rotation, rounded to a multiple of 90°."""
    a, c, _, b, d = struct.unpack_from("5i", display_matrix)
    if abs(a) + abs(d) >= abs(b) + abs(c):
        return -1 if a < 0 else 1, 0, 0, -1 if d < 0 else 1
    return 0, -1 if b < 0 else 1, -1 if c < 0 else 1, 0


def _wrap_planes(frame: av.VideoFrame) -> tuple[Image, ...]:
    dtype = np.dtype(np.uint8 if frame.format.components[0].bits == 8 else "<u2")
    return tuple(
        np.ndarray(
            (plane.height, plane.width), dtype, cast(bytes, plane), strides=(plane.line_size, dtype.itemsize)
        )
        for plane in frame.planes[:3]
    )


def _wrap_frame(frame: av.VideoFrame) -> FrameBuffer:
    """Color primaries and the transfer function are not converted: that is slow, and moves no edge."""
    pixel_format = frame.format
    if not (pixel_format.name.startswith("yuv") and pixel_format.is_planar) or pixel_format.is_big_endian:
        return wrap_image(frame.to_ndarray(format="bgr24"))
    planes, is_jpeg = _wrap_planes(frame), pixel_format.name.startswith("yuvj")
    weights = LUMA_WEIGHTS.get(frame.colorspace) or (BT709 if frame.height >= 720 and not is_jpeg else BT601)
    bit_depth = 8 if planes[0].itemsize == 1 else pixel_format.components[0].bits
    yuv = Yuv(*weights, is_jpeg or frame.color_range == FULL_RANGE, bit_depth)
    return FrameBuffer(planes, (frame.height, frame.width, 3), yuv)
