"""A board's hardware H.264 decoder, used only while it reproduces the software decoder on the stream itself."""

from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import av
import numpy as np
from av.video.codeccontext import VideoCodecContext

from earedge.errors import EarEdgeError
from earedge.media.decoding.conversion import FORMATS_420, crop_420_planes
from earedge.system.subprocess_call import call_in_subprocess

MAX_PIXELS = 1920 * 1088
# v4l2m2m converts each timestamp to microseconds and back through `pkt_timebase`. Unset, they are all lost.
CODEC_OPTIONS = {"pkt_timebase": "1/1000000"}

_verified_formats: dict[tuple[str, bytes], bool] = {}  # by decoder name and sequence parameter set


@dataclass(frozen=True)
class HardwareConfig:
    verification_packet_count: int = 16  # decoded by both decoders and compared
    verification_timeout_s: float = 10.0
    max_delay_packet_count: int = 24  # consecutive packets without a frame; H.264 may reorder 16
    max_replay_packet_count: int = 300  # kept since the last IDR frame, for the software decoder to catch up


DEFAULT_HARDWARE_CONFIG = HardwareConfig()


class HardwareDecodingError(Exception):
    """The software decoder must take over."""


class HardwareCodec:
    """FFmpeg's decoder `name`, for frames of `size_wh`."""

    def __init__(self, name: str, size_wh: tuple[int, int], extradata: bytes | None) -> None:
        self._size_wh, self._codec = size_wh, open_codec(name, size_wh, extradata)
        # v4l2m2m never passes extradata to the driver, and an RTSP camera may send its parameter sets only in
        # the SDP. For MP4's kind of extradata, FFmpeg's bitstream filter inserts them.
        self._parameter_sets = extradata if extradata and extradata[0] == 0 else b""

    def decode(self, packet: Any) -> list[av.VideoFrame]:
        if self._parameter_sets:
            packet = _build_packet(self._parameter_sets + bytes(packet), packet.pts)
            self._parameter_sets = b""
        frames = self._codec.decode(packet)
        if any(frame.width < self._size_wh[0] or frame.height < self._size_wh[1] for frame in frames):
            raise HardwareDecodingError("its frames are too small")
        return frames


class HardwareSession:
    """Moves one stream to the hardware decoder `name`, and keeps the packets that a change of decoder needs."""

    def __init__(self, name: str, config: HardwareConfig = DEFAULT_HARDWARE_CONFIG) -> None:
        self.name, self._config = name, config
        self.packets: deque[Any] = deque(maxlen=config.max_replay_packet_count)  # from an IDR frame on
        self._idr_numbers: deque[int] = deque(maxlen=config.max_replay_packet_count)
        self._codec: HardwareCodec | None = None
        self._sps = b""
        self._delay_packet_count = self._pending_count = 0

    @property
    def is_active(self) -> bool:
        return self._codec is not None

    @property
    def can_verify(self) -> bool:
        return not self.is_active and len(self.packets) >= self._config.verification_packet_count

    def store_packet(self, packet: Any, *, is_idr: bool) -> None:
        if is_idr:
            self._idr_numbers.append(packet.pts)
        if is_idr or self.packets:
            self.packets.append(packet)

    def start(self, layout: tuple[int, int, str], extradata: bytes | None, sps: bytes) -> list[av.VideoFrame]:
        """Verify the hardware decoder on the stored packets, and return its frames for them.

        `layout` is the software decoder's width, height and pixel format.
        """
        width, height, pixel_format = layout
        if width * height > MAX_PIXELS or pixel_format not in FORMATS_420:
            raise HardwareDecodingError("it takes only 8-bit 4:2:0 video up to 1080p")
        if (self.name, sps) not in _verified_formats:
            _verified_formats[self.name, sps] = self._verify_in_subprocess((width, height), extradata)
        if not _verified_formats[self.name, sps]:
            raise HardwareDecodingError("it does not reproduce the software decoder's frames")
        self._codec, self._sps = HardwareCodec(self.name, (width, height), extradata), sps
        return [frame for packet in list(self.packets) for frame in self.decode_packet(packet, sps)]

    def decode_packet(self, packet: Any, sps: bytes) -> list[av.VideoFrame]:
        """Return the frames that are ready. `sps` is the stream's current sequence parameter set."""
        assert self._codec
        if sps != self._sps:
            raise HardwareDecodingError("the stream's format changed")
        frames = self._codec.decode(packet)
        self._pending_count += bool(packet.size) - len(frames)
        self._delay_packet_count = 0 if frames else self._delay_packet_count + 1
        if self._delay_packet_count > self._config.max_delay_packet_count or (
            not packet.size and self._pending_count > 0
        ):
            raise HardwareDecodingError("its frames stopped")
        return frames

    def release_packets(self, frames: Sequence[av.VideoFrame]) -> None:
        """Discard the packets before any IDR frame among `frames`, which have been output."""
        for frame in frames:
            if frame.pts in self._idr_numbers:
                while self.packets[0].pts < frame.pts:
                    self.packets.popleft()

    def _verify_in_subprocess(self, size_wh: tuple[int, int], extradata: bytes | None) -> bool:
        """A driver may hang or crash, which must not affect this process."""
        contents = [b64encode(content).decode() for content in (extradata or b"", *self.packets)]
        timeout = self._config.verification_timeout_s
        try:
            function = f"{__name__}:compare_decoders"
            return bool(call_in_subprocess(function, self.name, size_wh, *contents, timeout=timeout))
        except EarEdgeError:
            return False


def compare_decoders(
    name: str, size_wh: tuple[int, int], extradata_base64: str, *packets_base64: str
) -> bool:
    """Return True if decoder `name` gives the software decoder's pixels and timestamps for these packets."""
    extradata = b64decode(extradata_base64) or None
    packets = [_build_packet(b64decode(content), number) for number, content in enumerate(packets_base64)]
    codecs = open_codec("h264", size_wh, extradata), HardwareCodec(name, size_wh, extradata)
    expected, actual = (
        [
            (frame.pts, np.concatenate(crop_420_planes(frame, size_wh), axis=None).tobytes())
            for packet in (*packets, None)
            for frame in codec.decode(packet)
        ]
        for codec in codecs
    )
    return bool(expected) and actual == expected


def open_codec(name: str, size_wh: tuple[int, int], extradata: bytes | None) -> VideoCodecContext:
    codec = cast(VideoCodecContext, av.CodecContext.create(name, "r"))
    (codec.width, codec.height), codec.extradata = size_wh, extradata
    codec.options = {**CODEC_OPTIONS}
    codec.open()
    return codec


def _build_packet(content: bytes, pts: int) -> Any:
    packet = av.Packet(len(content))  # allocated by FFmpeg, with the padding that its decoders need
    packet.update(content)
    packet.pts = pts
    return packet
