"""The settings that every kind of camera takes, and the frames that it yields."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import NamedTuple

from earedge.detection.frame_buffer import FrameBuffer

OPEN_TIMEOUT_S = 8
READ_TIMEOUT_S = 4
DEFAULT_SIZE_WH = (1280, 720)
DEFAULT_FPS = 30
STOPPED_MESSAGE = "the frames stopped"
BUSY_HINT = (
    "If the earedge service holds it, enrol on its page, or from photos or a video, which it picks up as it runs; "
    "or run `sudo systemctl stop earedge` first and `sudo systemctl start earedge` after"
)


class CapturedFrame(NamedTuple):
    buffer: FrameBuffer
    capture_time: float  # on the monotonic clock
    is_corrupt: bool = False


Capture = Generator[CapturedFrame, None, None]


@dataclass(frozen=True)
class CameraSettings:
    size_wh: tuple[int, int] | None = None
    fps: float | None = None
    rotate: int = 0  # degrees clockwise
    mirror: bool = False
