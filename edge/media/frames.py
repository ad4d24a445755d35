"""The frame type that every source yields."""

from dataclasses import dataclass
from functools import cached_property

from earedge.arrays import Image
from earedge.detection.frame_buffer import FrameBuffer


@dataclass(frozen=True)
class Frame:
    buffer: FrameBuffer
    index: int
    time: float  # seconds: from the start of a file, or on `time.monotonic`'s clock for a camera
    # The frame, or one that it is predicted from, lost data. Its blocks may be displaced.
    is_corrupt: bool = False

    @cached_property
    def image_bgr(self) -> Image:
        """The upright image. Converting a whole frame costs more than detecting its ears."""
        return self.buffer.to_bgr()
