"""The runner for cameras."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from earedge.access.camera_setup import CameraSetup
from earedge.config.schema import RunOptions
from earedge.errors import EarEdgeError
from earedge.events.dispatcher import EventDispatcher
from earedge.events.sinks.worker import SinkWorker
from earedge.media.addresses import CameraAddress
from earedge.media.cameras.camera import Camera, Outage
from earedge.media.frames import Frame
from earedge.monitoring.active_models import ActiveModels
from earedge.results import Ear
from earedge.service.camera_context import CameraContext
from earedge.service.listener import Listener
from earedge.service.stream_processor import LiveStreamProcessor

Recorders = Mapping[str, SinkWorker[tuple[Frame, list[Ear]]]]  # by camera name

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LiveConfig:
    frame_timeout_s: float = 0.1  # for which one step waits for a frame
    close_timeout_s: float = 0.5  # for all cameras together
    recording_fps: float = 15  # without --fps
    recording_queue_size: int = 8  # frames


DEFAULT_LIVE_CONFIG = LiveConfig()


class LiveRunner(AbstractContextManager["LiveRunner"]):
    """Opens the cameras, and passes their frames to `processors`. Each sequence is in the order of `addresses`."""

    def __init__(
        self,
        addresses: Sequence[CameraAddress],
        setup: CameraSetup,
        contexts: Sequence[CameraContext],
        processors: Sequence[LiveStreamProcessor],
        models: ActiveModels,
        listener: Listener,
        recorders: Recorders,
        should_stop: Callable[[], bool],
        config: LiveConfig = DEFAULT_LIVE_CONFIG,
    ) -> None:
        self._processors, self._listener, self._recorders = processors, listener, recorders
        self._models, self._recognizer, self._config = models, models.recognizer, config
        self._should_stop, self._wake = should_stop, threading.Event()
        self._cameras = [
            Camera(address, setup.get_options(address.name).camera_settings, self._wake)
            for address in addresses
        ]
        self._setup, self._contexts = setup, contexts
        self._applied_options: dict[str, RunOptions] = {}  # by camera name

    def __exit__(self, *_: object) -> None:
        deadline = time.monotonic() + self._config.close_timeout_s
        for camera in self._cameras:
            camera.request_stop()
        for camera in self._cameras:
            camera.close(max(0, deadline - time.monotonic()))
        for processor in self._processors:
            processor.end_visits()

    def run_step(self) -> bool:
        """Wait briefly for a frame, then process each camera's latest one. Return False after a stop request."""
        if self._should_stop():
            return False
        self._wake.wait(self._config.frame_timeout_s)
        self._wake.clear()
        self._apply_setup()
        if self._recognizer is not (recognizer := self._models.recognizer):
            self._recognizer = recognizer
            for processor in self._processors:
                processor.restart_tracking()
        for camera, processor in zip(self._cameras, self._processors, strict=True):
            latest = camera.get_latest()
            if isinstance(latest, Outage):
                processor.handle_outage(latest.cause)
                self._wake.set()  # a frame may be queued behind the outage
            elif latest:
                ears = processor.process_frame(latest)
                self._listener.on_frame(camera.name, latest, ears)
                if self._recorders:
                    self._recorders[camera.name].enqueue_item((latest, ears))
            if camera.has_too_many_hung_readers:
                raise EarEdgeError(f"camera {camera.name}: its driver keeps hanging; restart earedge")
        return True

    def _apply_setup(self) -> None:
        """Apply each camera's settings, before its first frame and whenever they have changed."""
        for camera, context, processor in zip(self._cameras, self._contexts, self._processors, strict=True):
            options, applied = self._setup.get_options(camera.name), self._applied_options.get(camera.name)
            if options is applied:
                continue
            self._applied_options[camera.name], previous_zone = options, context.zone
            context.reconfigure(options)
            if not applied or (context.zone, options.camera_settings) != (previous_zone, camera.settings):
                camera.settings = options.camera_settings
                processor.change_zone(context.zone)


def open_recorders(
    options: RunOptions,
    camera_names: Sequence[str],
    dispatcher: EventDispatcher,
    config: LiveConfig = DEFAULT_LIVE_CONFIG,
) -> Recorders:
    """Start one video sink per camera if `options.save` is set. `dispatcher` owns their workers."""
    if not options.save:
        return {}
    from earedge.events.sinks.recording import RecordingSink
    from earedge.media.saving import plan_recordings

    recorders = {}
    for camera_name, path in zip(camera_names, plan_recordings(options.save, camera_names), strict=True):
        fps = options.select_camera(camera_name).fps or config.recording_fps
        sink = RecordingSink(path, fps, landmarks=options.landmarks)
        recorders[camera_name] = dispatcher.add_sink(sink, config.recording_queue_size)
        logger.info("recording %s to %s", camera_name, path)
    return recorders
