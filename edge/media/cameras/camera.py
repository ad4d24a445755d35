"""A live camera: only its latest frame is kept, and it is reopened when it disconnects or stalls."""

import math
import threading
import time
from collections import deque
from collections.abc import Generator
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass

from earedge.detection.frame_buffer import CLOCKWISE, MIRROR, FrameBuffer
from earedge.errors import EarEdgeError
from earedge.media.addresses import CameraAddress, parse_camera
from earedge.media.cameras.base import OPEN_TIMEOUT_S, READ_TIMEOUT_S, CameraSettings
from earedge.media.cameras.registry import open_capture
from earedge.media.frames import Frame
from earedge.system.polling import sleep_until
from earedge.system.worker import Worker


@dataclass(frozen=True)
class WatchdogConfig:
    start_timeout_s: float = 2 * OPEN_TIMEOUT_S + 2  # for the first frame: over TCP, then over UDP
    stall_timeout_s: float = READ_TIMEOUT_S + 1  # for each later frame
    abandon_timeout_s: float = 30.0  # from either timeout until a reader that hangs in a driver is replaced
    max_hung_readers: int = 8
    initial_retry_delay_s: float = 0.5  # before the camera is reopened; it doubles after each failure
    max_retry_delay_s: float = 8.0
    check_interval_s: float = 0.5  # between two checks of the timeouts


DEFAULT_WATCHDOG_CONFIG = WatchdogConfig()


@dataclass(frozen=True)
class Outage:
    cause: str


class Camera(AbstractContextManager["Camera"]):
    """Reads frames on one thread and supervises that reader from another, until `close`.

    `wake` is set whenever `get_latest` has something to return.
    `settings` may be replaced while it runs; a new `rotate` or `mirror` applies from the next frame.
    """

    def __init__(
        self,
        address: CameraAddress,
        settings: CameraSettings | None = None,
        wake: threading.Event | None = None,
        config: WatchdogConfig = DEFAULT_WATCHDOG_CONFIG,
    ) -> None:
        self.name = address.name
        self.wake = wake or threading.Event()
        self._address, self.settings, self._config = address, settings or CameraSettings(), config
        self._latest_frame: deque[Frame] = deque(maxlen=1)
        self._latest_outage: deque[Outage] = deque(maxlen=1)
        self._readers: list[Worker] = []
        self._frame_count = 0
        self._frame_deadline = self._next_frame_time = -math.inf
        self._watchdog = Worker("camera-watchdog", self._run_watchdog)
        self._watchdog.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    def get_latest(self) -> Frame | Outage | None:
        """Return the unread outage, or else the unread frame, or else None. Never blocks."""
        for slot in (self._latest_outage, self._latest_frame):
            try:
                return slot.pop()
            except IndexError:
                continue
        return None

    @property
    def has_too_many_hung_readers(self) -> bool:
        """If true, only a new process can free the resources that the hung readers hold."""
        return len(self._readers) > self._config.max_hung_readers

    def request_stop(self) -> None:
        """Ask the threads to end without waiting, so that several cameras can close concurrently."""
        self._watchdog.request_stop()

    def close(self, timeout: float = 1.0) -> None:
        """Stop the threads and join them. A reader that blocks for over `timeout` seconds ends later."""
        self._watchdog.stop(timeout)

    def _run_watchdog(self, watchdog: Worker) -> None:
        config = self._config
        delay_s = config.initial_retry_delay_s
        while not watchdog.is_stop_requested and not self.has_too_many_hung_readers:
            start_time, initial_count = time.monotonic(), self._frame_count
            self._supervise_reader()
            if self._frame_count > initial_count and time.monotonic() - start_time > config.max_retry_delay_s:
                delay_s = config.initial_retry_delay_s
            watchdog.sleep(delay_s)
            delay_s = min(2 * delay_s, config.max_retry_delay_s)

    def _supervise_reader(self) -> None:
        """Start a reader, and return when it has ended or has been abandoned as hung."""
        config = self._config
        self._frame_deadline = time.monotonic() + config.start_timeout_s
        reader = Worker("camera-reader", self._read_frames).start()
        self._readers = [*(hung for hung in self._readers if hung.is_alive), reader]
        reported_deadline = None
        while reader.is_alive and (overdue_s := time.monotonic() - self._frame_deadline) < (
            config.abandon_timeout_s
        ):
            if overdue_s > 0 and reported_deadline != self._frame_deadline:
                reported_deadline = self._frame_deadline
                self._report_outage("no fresh frames arrive")
            sleep_until(config.check_interval_s, until=lambda: not reader.is_alive)
        reader.stop(timeout_s=0)

    def _read_frames(self, reader: Worker) -> None:
        try:
            with closing(open_capture(self._address.kind, self._address.target, self.settings)) as frames:
                for buffer, capture_time, is_corrupt in frames:
                    if reader.is_stop_requested or self._watchdog.is_stop_requested:
                        return
                    self._frame_deadline = time.monotonic() + self._config.stall_timeout_s
                    if self._passes_rate_limit(capture_time):
                        self._latest_frame.append(
                            Frame(self._apply_settings(buffer), self._frame_count, capture_time, is_corrupt)
                        )
                        self._frame_count += 1
                        self.wake.set()
        except Exception as error:
            if not reader.is_stop_requested:
                # A library's own message may quote the address with its password.
                is_known = isinstance(error, EarEdgeError)
                self._report_outage(str(error) if is_known else f"the driver failed ({type(error).__name__})")

    def _report_outage(self, cause: str) -> None:
        self._latest_frame.clear()
        self._latest_outage.append(Outage(cause))
        self.wake.set()

    def _passes_rate_limit(self, capture_time: float) -> bool:
        if not self.settings.fps:
            return True
        period = 1 / self.settings.fps
        # Half a period of tolerance keeps every frame of a camera that runs at exactly that rate.
        if capture_time < self._next_frame_time - period / 2:
            return False
        self._next_frame_time = max(self._next_frame_time, capture_time - period / 2) + period
        return True

    def _apply_settings(self, buffer: FrameBuffer) -> FrameBuffer:
        if size_wh := self.settings.size_wh:
            buffer = buffer.apply_scale(min(1, size_wh[0] / buffer.shape[1], size_wh[1] / buffer.shape[0]))
        buffer = buffer.apply_orientation(CLOCKWISE[self.settings.rotate])
        return buffer.apply_orientation(MIRROR) if self.settings.mirror else buffer


class CameraError(EarEdgeError):
    def __init__(self, camera: str, cause: str) -> None:
        super().__init__(f"camera {camera}: {cause}")
        self.camera, self.cause = camera, cause


def read_camera(
    source: str | None = None, settings: CameraSettings | None = None
) -> Generator[Frame, None, None]:
    """Yield the latest frame on each iteration. The first outage raises CameraError."""
    with Camera(parse_camera(source), settings) as camera:
        while True:
            camera.wake.clear()
            latest = camera.get_latest()
            if isinstance(latest, Outage):
                raise CameraError(camera.name, latest.cause)
            if latest:
                yield latest
            else:
                camera.wake.wait()
