"""Writing video that browsers and phones play, and that is readable up to its last second after a kill."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2

from earedge.arrays import Image
from earedge.errors import EarEdgeError

FORMATS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".avi": "avi"}
TIME_BASE = Fraction(1, 90_000)
BT601_COLOR_SPACE = 6
# Fragmented while it is written, and a regular MP4 once it is closed.
_MP4_OPTIONS = {
    "movflags": "hybrid_fragmented+frag_keyframe+empty_moov+default_base_moof",
    "frag_duration": "1000000",
}
_CONTAINER_OPTIONS = {
    "mp4": _MP4_OPTIONS,
    "mov": _MP4_OPTIONS,
    "matroska": {"cluster_time_limit": "1000"},
    "avi": {},
}
_H264_OPTIONS = {"preset": "superfast", "tune": "zerolatency", "crf": "21"}


class VideoWriter:
    """A context manager. The first frame creates the file, and later frames are resized to match it."""

    def __init__(self, path: Path, fps: float) -> None:
        if path.suffix.lower() not in FORMATS:
            raise EarEdgeError(f"{path}: a video is saved as one of {', '.join(FORMATS)}")
        self.path, self.fps, self.count = path, fps, 0
        self._format, self._exit_stack, self._last_pts = FORMATS[path.suffix.lower()], ExitStack(), -1
        self._stream: Any = None

    def write(self, image_bgr: Image, time: float | None = None) -> None:
        """Append a frame at `time` seconds, or else at the constant rate. AVI supports only a constant rate."""
        import av

        with self._translate_errors():
            stream = self._stream = self._stream or self._open_stream(*image_bgr.shape[1::-1])
            width, height = stream.codec_context.width, stream.codec_context.height
            if (image_bgr.shape[1] // 2 * 2, len(image_bgr) // 2 * 2) != (width, height):
                image_bgr = cv2.resize(image_bgr, (width, height))
            planes: Any = cv2.cvtColor(image_bgr[:height, :width], cv2.COLOR_BGR2YUV_I420)
            frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
            seconds = self.count / self.fps if time is None or self._format == "avi" else time
            frame.time_base = stream.codec_context.time_base
            frame.pts = self._last_pts = max(self._last_pts + 1, round(seconds / frame.time_base))
            stream.container.mux(stream.encode(frame))
        self.count += 1

    def close(self) -> None:
        stream, self._stream = self._stream, None
        with self._translate_errors(), self._exit_stack:
            if stream:
                stream.container.mux(stream.encode(None))

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open_stream(self, width: int, height: int) -> Any:
        import av

        self.path.parent.mkdir(parents=True, exist_ok=True)
        options = {"flush_packets": "1", **_CONTAINER_OPTIONS[self._format]}
        # Absolute, or FFmpeg would take `12:30.mp4` for a protocol.
        container = av.open(str(self.path.absolute()), "w", self._format, container_options=options)
        rate = Fraction(self.fps).limit_denominator(1001)
        stream = self._exit_stack.enter_context(container).add_stream("libx264", rate, dict(_H264_OPTIONS))
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = (
            max(2, width // 2 * 2),
            max(2, height // 2 * 2),
            "yuv420p",
        )
        codec.colorspace, codec.gop_size = BT601_COLOR_SPACE, max(1, round(2 * self.fps))
        codec.time_base = stream.time_base = 1 / rate if self._format == "avi" else TIME_BASE
        return stream

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        import av

        try:
            yield
        except (av.FFmpegError, OSError) as error:
            raise EarEdgeError(f"{self.path}: the video could not be written: {error.strerror}") from None
