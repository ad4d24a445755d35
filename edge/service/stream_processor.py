"""Processing the frames of one camera or video: tracking, visits and events."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from earedge.access.door import Door
from earedge.access.visits import VisitTracker
from earedge.events.types import Event
from earedge.media.frames import Frame
from earedge.monitoring.camera_placement import PlacementMonitor
from earedge.monitoring.camera_status import CameraStatus
from earedge.results import Ear
from earedge.tracking.zone import Zone

FrameTracker = Callable[[Frame], list[Ear]]
FrameObserver = Callable[[str, Frame, list[Ear]], None]  # receives the stream's name, a frame and its ears


@dataclass(frozen=True)
class StreamConfig:
    # A longer time between two live frames restarts tracking: another person may be in the same position.
    max_frame_gap_s: float = 2.0


DEFAULT_STREAM_CONFIG = StreamConfig()


class StreamProcessor:
    """Restarts tracking after each interruption of the stream, so that no identity persists across one."""

    def __init__(
        self,
        name: str,
        create_tracker: Callable[[], FrameTracker],
        emit: Callable[[Event], None],
        door: Door | None = None,
        *,
        live: bool = False,
        config: StreamConfig = DEFAULT_STREAM_CONFIG,
    ) -> None:
        self.name = name
        self._create_tracker, self._emit, self._is_live, self._config = create_tracker, emit, live, config
        self._tracker = create_tracker()
        self._door = door or Door()
        self._visits = VisitTracker(name, self._door, live=live)
        self._last_frame_time: float | None = None

    def process_frame(self, frame: Frame) -> list[Ear]:
        """Emit the frame's events and return its ears."""
        last_time, self._last_frame_time = self._last_frame_time, frame.time
        if self._is_live and last_time is not None and frame.time - last_time > self._config.max_frame_gap_s:
            self.restart_tracking()
        ears = self._tracker(frame)
        self._record_result(frame, ears)
        self._emit_events(self._visits.update(ears, frame.time))
        return ears

    def end_visits(self) -> None:
        self._emit_events(self._visits.end_visits())

    def restart_tracking(self) -> None:
        """Replace the tracker. Open visits continue, so `create_tracker` must not reuse a track id."""
        self._tracker = self._create_tracker()

    def _emit_events(self, events: list[Event]) -> None:
        for event in events:
            if not self._door.people.is_erased(event.person_id):  # a listener may block while they are erased
                self._emit(event)

    def _record_result(self, frame: Frame, ears: list[Ear]) -> None:
        """A hook that runs before the frame's events are emitted."""


class LiveStreamProcessor(StreamProcessor):
    """Also emits `camera_up` and `camera_down`, updates `status`, and passes each result to `observers`.

    `is_recording` marks a video file that is played as a camera; its events get a `video_time`.
    """

    def __init__(
        self,
        name: str,
        create_tracker: Callable[[], FrameTracker],
        emit: Callable[[Event], None],
        door: Door | None = None,
        *,
        is_recording: bool = False,
        status: CameraStatus | None = None,
        observers: Sequence[FrameObserver] = (),
    ) -> None:
        def emit_with_video_time(event: Event) -> None:
            emit(replace(event, video_time=max(0.0, event.taken - self._start_time)))

        super().__init__(
            name, create_tracker, emit_with_video_time if is_recording else emit, door, live=True
        )
        self._status, self._observers = status or CameraStatus(name), observers
        self._start_time = time.monotonic()  # a video file restarts after each outage
        self._is_up: bool | None = None  # None before the first frame or outage

    def process_frame(self, frame: Frame) -> list[Ear]:
        if not self._is_up:
            self._is_up, self._start_time = True, frame.time
            self._emit(Event("camera_up", self.name))
        return super().process_frame(frame)

    def handle_outage(self, cause: str) -> None:
        """Handle an outage: end the open visits, and emit `camera_down` unless the camera was down already."""
        self.end_visits()
        if self._is_up:
            self.restart_tracking()
            self._last_frame_time = None
        self._status.record_outage(cause)
        was_down, self._is_up = self._is_up is False, False
        if not was_down:
            self._emit(Event("camera_down", self.name, cause=cause))

    def change_zone(self, zone: Zone) -> None:
        """Restart tracking and discard the placement rating, after a change of the zone or the orientation."""
        self.restart_tracking()
        self._status.placement = PlacementMonitor(zone)

    def _record_result(self, frame: Frame, ears: list[Ear]) -> None:
        self._status.record_frame(frame, ears)
        for observer in self._observers:
            observer(self.name, frame, ears)
