"""Finding the frames that lost data, and the frames that are predicted from them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import av

MAX_PENDING_PACKETS = 512  # a packet that gives no frame is forgotten after this many more
MAX_REORDERED_FRAMES = 16  # the limit of H.264 and HEVC


@dataclass
class _GroupOfPictures:
    """A keyframe and the packets that follow it in decoding order, up to the next keyframe."""

    first_corrupt_number: float = math.inf
    max_pts: float = -math.inf


class _PacketRecord(NamedTuple):
    number: int  # in decoding order
    pts: int | None
    group: _GroupOfPictures
    is_keyframe: bool
    is_reordered: bool  # displayed before a frame that it may be predicted from


class CorruptionTracker:
    """Marks a frame as corrupt if it, or an earlier packet since the last keyframe, lost data.

    A decoder reports concealment only when it outputs a frame, which is after the B-frames that are predicted
    from that frame. With `waits_for_references`, those B-frames are withheld until then.
    """

    def __init__(self, *, is_intra_only: bool, waits_for_references: bool) -> None:
        self._is_intra_only, self._waits_for_references = is_intra_only, waits_for_references
        self._group = _GroupOfPictures()
        self._pending: dict[int | None, _PacketRecord] = {}
        self._withheld: list[tuple[av.VideoFrame, _PacketRecord]] = []
        self._packet_count = 0
        self._was_packet_flagged = self._was_output_corrupt = False

    @property
    def is_group_corrupt(self) -> bool:
        """Whether any loss is known since the last keyframe."""
        return self._group.first_corrupt_number < math.inf

    def register_packet(self, packet: Any, *, follows_gap: bool) -> None:
        """Replace `packet.pts` with its number, by which its frame is found again in any decoder's output."""
        is_keyframe, pts = self._is_intra_only or packet.is_keyframe, packet.pts
        if is_keyframe:
            self._group = _GroupOfPictures()
        group, number = self._group, self._packet_count
        is_reordered = pts is not None and pts < group.max_pts
        if pts is not None and not is_reordered:
            group.max_pts = pts
        record = self._pending[number] = _PacketRecord(number, pts, group, is_keyframe, is_reordered)
        self._pending.pop(number - MAX_PENDING_PACKETS, None)
        # FFmpeg's parser puts the flag of an incomplete MPEG-TS packet on the packet before it.
        if follows_gap or packet.is_corrupt or self._was_packet_flagged:
            _mark_corrupt(record)
        packet.pts, self._packet_count, self._was_packet_flagged = number, number + 1, packet.is_corrupt

    def record_error(self) -> None:
        """A threaded decoder raises some packets late, so any that has no frame yet may be the cause."""
        for record in self._pending.values():
            _mark_corrupt(record)

    def label_frames(
        self, frames: Iterable[av.VideoFrame], *, is_final: bool
    ) -> list[tuple[av.VideoFrame, bool]]:
        """Return each frame, with its own `pts` restored, and whether it is corrupt.

        A frame that is decoded again after a change of decoder is omitted. With `is_final`, none is withheld.
        """
        labeled = []
        for frame in frames:
            if record := self._pending.pop(frame.pts, None):
                frame.pts = record.pts
                if frame.is_corrupt:
                    _mark_corrupt(record)
                self._withheld.append((frame, record))
                must_wait = self._waits_for_references and record.is_reordered
                if not must_wait or len(self._withheld) > MAX_REORDERED_FRAMES:
                    labeled += self._release_frames()
        return labeled + self._release_frames() if is_final else labeled

    def _release_frames(self) -> list[tuple[av.VideoFrame, bool]]:
        labeled = []
        for frame, record in self._withheld:
            # In an open group, frames that are displayed before the keyframe also refer to the previous group.
            self._was_output_corrupt = record.number >= record.group.first_corrupt_number or (
                self._was_output_corrupt and not record.is_keyframe
            )
            labeled.append((frame, self._was_output_corrupt))
        self._withheld.clear()
        return labeled


def _mark_corrupt(record: _PacketRecord) -> None:
    record.group.first_corrupt_number = min(record.group.first_corrupt_number, record.number)
