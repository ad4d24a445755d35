"""The few H.264 header fields that show a lost frame (ITU-T H.264, 7.3.2.1.1 and 7.3.3).

FFmpeg replaces a missing reference frame with a copy of the previous one, and sets no flag.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

NON_IDR_SLICE, IDR_SLICE, SPS = 1, 5, 7  # NAL unit types
PROFILES_WITH_CHROMA_FORMAT = frozenset({44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244})
SLICE_HEADER_BYTES, MAX_SPS_BYTES = 16, 1024
START_CODE = re.compile(b"\0\0\1")


class SequenceParameters(NamedTuple):
    frame_num_bit_count: int
    has_color_plane_id: bool
    allows_gaps: bool


class PacketHeader(NamedTuple):
    is_idr: bool = False  # decoding can start here, and no later frame refers to an earlier one
    follows_gap: bool = False  # a reference frame before this packet is missing


class BitReader:
    """Reads the payload of a NAL unit. Raises ValueError past its end."""

    def __init__(self, payload: bytes) -> None:
        payload = payload.replace(b"\0\0\3", b"\0\0")  # emulation prevention
        self._value, self._remaining_bits = int.from_bytes(payload, "big"), 8 * len(payload)

    def read_bits(self, count: int) -> int:
        self._remaining_bits -= count
        bits = self._value >> self._remaining_bits  # a negative shift raises ValueError
        self._value ^= bits << self._remaining_bits
        return bits

    def read_unsigned(self) -> int:
        """Read an Exp-Golomb code."""
        return self.read_bits(2 * (self._remaining_bits - self._value.bit_length()) + 1) - 1

    def read_signed(self) -> int:
        code = self.read_unsigned()
        return (code + 1) // 2 if code % 2 else -code // 2


class HeaderParser:
    """Parses each packet of one stream, in decoding order, up to its first slice header."""

    def __init__(self, extradata: bytes | None) -> None:
        self.sps = b""  # the latest sequence parameter set
        self._parameters: SequenceParameters | None = None
        self._reference_frame_num: int | None = None
        self._length_size = 0  # of the prefix of each NAL unit; 0 where start codes separate them
        if extradata and extradata[0] == 1 and len(extradata) > 8:  # an AVCDecoderConfigurationRecord
            self._length_size = (extradata[4] & 3) + 1
            self._store_sps(extradata[8 : 8 + int.from_bytes(extradata[6:8], "big")])
        elif extradata:
            self.parse_packet(memoryview(extradata))

    def parse_packet(self, content: memoryview) -> PacketHeader:
        """Return what the headers in `content` show. Invalid ones are left for the decoder to report."""
        for unit in self._iterate_units(content):
            unit_type = unit[0] & 0x1F
            if unit_type == SPS:
                self._store_sps(bytes(unit[:MAX_SPS_BYTES]))
            elif unit_type in (NON_IDR_SLICE, IDR_SLICE):
                with suppress(ValueError):
                    return PacketHeader(unit_type == IDR_SLICE, self._detect_gap(unit))
                break
        return PacketHeader()

    def _iterate_units(self, content: memoryview) -> Iterator[memoryview]:
        """Yield each NAL unit. After a start code it extends to the end of `content`, which saves a scan."""
        if not self._length_size:
            yield from (content[code.end() :] for code in START_CODE.finditer(content[:-1]))
            return
        end = 0
        while (start := end + self._length_size) < len(content):
            length = int.from_bytes(content[end:start], "big")
            end = start + length
            if length:
                yield content[start:end]

    def _store_sps(self, unit: bytes) -> None:
        sps = START_CODE.split(unit)[0].rstrip(b"\0")
        if sps != self.sps:
            self.sps, self._parameters = sps, None
            with suppress(ValueError):
                self._parameters = parse_sps(sps)

    def _detect_gap(self, unit: memoryview) -> bool:
        """`frame_num` is that of the last reference frame, or one more."""
        if not (parameters := self._parameters) or parameters.allows_gaps:
            return False
        reader = BitReader(bytes(unit[1:SLICE_HEADER_BYTES]))
        for _ in ("first_mb_in_slice", "slice_type", "pic_parameter_set_id"):
            reader.read_unsigned()
        reader.read_bits(2 * parameters.has_color_plane_id)
        frame_num, previous = reader.read_bits(parameters.frame_num_bit_count), self._reference_frame_num
        is_reference = unit[0] & 0x60
        self._reference_frame_num = frame_num if is_reference else frame_num - 1
        if previous is None or unit[0] & 0x1F == IDR_SLICE:
            return False
        return (frame_num - previous) % (1 << parameters.frame_num_bit_count) > 1


def parse_sps(unit: bytes) -> SequenceParameters:
    """Parse a sequence parameter set. Raises ValueError if it is truncated."""
    reader, has_color_plane_id = BitReader(unit[1:]), False
    profile = reader.read_bits(24) >> 16
    reader.read_unsigned()  # seq_parameter_set_id
    if profile in PROFILES_WITH_CHROMA_FORMAT:
        is_444 = reader.read_unsigned() == 3
        has_color_plane_id = is_444 and bool(reader.read_bits(1))
        for _ in ("bit_depth_luma", "bit_depth_chroma"):
            reader.read_unsigned()
        if reader.read_bits(2) & 1:  # seq_scaling_matrix_present_flag
            for list_index in range(12 if is_444 else 8):
                if reader.read_bits(1):
                    _skip_scaling_list(reader, 16 if list_index < 6 else 64)
    frame_num_bit_count, order_count_type = reader.read_unsigned() + 4, reader.read_unsigned()
    if order_count_type == 0:
        reader.read_unsigned()  # log2_max_pic_order_cnt_lsb
    elif order_count_type == 1:
        reader.read_bits(1)
        for _ in ("offset_for_non_ref_pic", "offset_for_top_to_bottom_field"):
            reader.read_signed()
        for _index in range(reader.read_unsigned()):
            reader.read_signed()  # offset_for_ref_frame
    reader.read_unsigned()  # max_num_ref_frames
    return SequenceParameters(frame_num_bit_count, has_color_plane_id, bool(reader.read_bits(1)))


def _skip_scaling_list(reader: BitReader, size: int) -> None:
    scale = 8
    for _ in range(size):
        if not (scale := (scale + reader.read_signed()) % 256):
            return
