"""The state of one live camera."""

from collections import deque

from earedge.media.frames import Frame
from earedge.monitoring.camera_placement import PlacementMonitor
from earedge.results import Ear

FPS_WINDOW_FRAMES = 30


class CameraStatus:
    """The video thread writes it, and the web server's threads read it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.latest_result: tuple[Frame, list[Ear]] | None = None  # None while the camera is down
        self.outage_cause = "connecting"
        self.placement = PlacementMonitor()
        self.frame_count = self.skipped_frame_count = 0
        self._frame_times: deque[float] = deque(maxlen=FPS_WINDOW_FRAMES)

    @property
    def is_up(self) -> bool:
        return self.latest_result is not None

    @property
    def fps(self) -> float:
        times = self._frame_times.copy()
        return (len(times) - 1) / (times[-1] - times[0]) if times and times[-1] > times[0] else 0.0

    def record_frame(self, frame: Frame, ears: list[Ear]) -> None:
        self.latest_result = frame, ears
        self.placement.record_ears(ears, frame.time, frame)
        self.frame_count += 1
        self.skipped_frame_count = frame.index + 1 - self.frame_count
        self._frame_times.append(frame.time)

    def record_outage(self, cause: str) -> None:
        self.outage_cause, self.latest_result, self.placement = (
            cause,
            None,
            PlacementMonitor(self.placement.zone),
        )
        self._frame_times.clear()
