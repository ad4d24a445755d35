"""From a stream's packets to frames."""

import logging
from collections.abc import Iterator
from typing import Any

import av
from av.container import InputContainer
from av.video.codeccontext import VideoCodecContext
from av.video.stream import VideoStream

from earedge.devices.board import probe_board
from earedge.errors import EarEdgeError
from earedge.media.decoding.conversion import DecodedFrame, FrameConverter, validate_frame_size
from earedge.media.decoding.corruption import CorruptionTracker
from earedge.media.decoding.h264 import HeaderParser, PacketHeader
from earedge.media.decoding.hardware import HardwareDecodingError, HardwareSession

logger = logging.getLogger(__name__)


class Decoder:
    """Decodes one stream. A packet that cannot be decoded is counted in `error_count`, and decoding continues.

    `waits_for_references` is as in CorruptionTracker. `hardware_decoder` is FFmpeg's name for one.
    """

    def __init__(
        self,
        codec: VideoCodecContext,
        stream: VideoStream | None = None,
        *,
        waits_for_references: bool = False,
        hardware_decoder: str | None = None,
    ) -> None:
        self.error_count = 0
        self._codec, self._converter = codec, FrameConverter(codec, stream)
        self._corruption = CorruptionTracker(
            is_intra_only=codec.codec.intra_only, waits_for_references=waits_for_references
        )
        self._parser = HeaderParser(codec.extradata) if codec.name == "h264" else None
        self._hardware = HardwareSession(hardware_decoder) if hardware_decoder else None

    @classmethod
    def from_stream(
        cls,
        stream: VideoStream,
        thread_count: int = 0,
        *,
        waits_for_references: bool = False,
        allows_hardware: bool = True,
    ) -> "Decoder":
        """With a `thread_count` of 0, FFmpeg chooses."""
        if (codec := stream.codec_context) is None:
            raise EarEdgeError("its codec is unknown")
        validate_frame_size(codec.width, codec.height)
        codec.thread_type, codec.thread_count = "AUTO", thread_count
        name = probe_board().profile.h264_decoder if allows_hardware and codec.name == "h264" else None
        return cls(codec, stream, waits_for_references=waits_for_references, hardware_decoder=name)

    def decode_packet(self, packet: Any) -> Iterator[DecodedFrame]:
        """Yield the frames that are ready, and overwrite `packet.pts`. An empty packet flushes the decoder."""
        if packet.size:
            header = self._parser.parse_packet(memoryview(packet)) if self._parser else PacketHeader()
            self._corruption.register_packet(packet, follows_gap=header.follows_gap)
            if self._hardware:
                self._hardware.store_packet(packet, is_idr=header.is_idr)
        if self._hardware and self._hardware.is_active:
            yield from self._decode_in_hardware(self._hardware, packet)
        else:
            yield from self._decode_in_software(packet)
            if self._hardware and packet.size:
                yield from self._start_hardware_if_ready(self._hardware)
        if not packet.size:
            yield from self._converter.flush()

    def _decode_in_software(self, packet: Any) -> Iterator[DecodedFrame]:
        try:
            frames = self._codec.decode(packet)
        except av.FFmpegError:
            frames = []
            if self._converter.layout:  # a recording may start between two keyframes
                self.error_count += 1
                self._corruption.record_error()
        for frame, is_corrupt in self._corruption.label_frames(frames, is_final=not packet.size):
            yield from self._converter.convert_frame(frame, is_corrupt)

    def _start_hardware_if_ready(self, hardware: HardwareSession) -> Iterator[DecodedFrame]:
        """The software decoder goes first, since a hardware decoder reports no rotation, fields or color."""
        if self._corruption.is_group_corrupt:  # two decoders conceal a loss differently
            hardware.packets.clear()
        elif self._converter.is_interlaced:
            self._hardware = None
        elif hardware.can_verify and self._converter.layout:
            yield from self._decode_in_hardware(hardware, None)

    def _decode_in_hardware(self, hardware: HardwareSession, packet: Any | None) -> Iterator[DecodedFrame]:
        """Decode `packet`, or start the session if it is None. On a failure, fall back to software."""
        assert self._parser and self._converter.layout
        try:
            if packet is None:
                frames = hardware.start(self._converter.layout, self._codec.extradata, self._parser.sps)
            else:
                frames = hardware.decode_packet(packet, self._parser.sps)
        except (HardwareDecodingError, av.FFmpegError) as error:
            logger.info("Decoding on the CPU, not with %s: %s", hardware.name, error)
            self._hardware = None
            if packet is not None:
                self._codec.flush_buffers()
                for stored in (*hardware.packets, *([] if packet.size else [packet])):
                    yield from self._decode_in_software(stored)
            return
        hardware.release_packets(frames)
        for frame, is_corrupt in self._corruption.label_frames(frames, is_final=True):
            yield from self._converter.convert_hardware_frame(frame, is_corrupt)


def open_container(source: Any, **options: Any) -> InputContainer:
    """Open `source` for reading. Before PyAV 19, metadata that is not UTF-8 raises by default."""
    if int(av.__version__.partition(".")[0]) < 19:
        options["metadata_errors"] = "ignore"
    container: InputContainer = av.open(source, "r", **options)
    return container


def create_jpeg_codec() -> VideoCodecContext:
    """Unlike libjpeg, FFmpeg's decoder prints nothing about the stray bytes that many cameras send."""
    return av.CodecContext.create("mjpeg", "r")
