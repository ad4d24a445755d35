"""The composition root. `build_application` is the only place where components are connected.

A component is a context manager that starts when it is built. The application stops them in reverse order,
so a component may use any that was built before it, until its own exit.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from earedge.access.camera_setup import CameraSetup
from earedge.access.controller import AccessController
from earedge.config.schema import RunOptions
from earedge.events.dispatcher import EventDispatcher
from earedge.events.gallery_index import GalleryIndex
from earedge.events.log_files import register_logs
from earedge.events.sinks.worker import SinkWorker
from earedge.gallery.gallery import Gallery
from earedge.gallery.records import PersonIdentity
from earedge.media.addresses import parse_cameras
from earedge.monitoring.active_models import ActiveModels
from earedge.monitoring.camera_status import CameraStatus
from earedge.service.batch import BatchRunner, plan_jobs
from earedge.service.bundle_watcher import BundleWatcher, load_recognizer, log_bundle
from earedge.service.camera_context import CameraContext, start_access_control
from earedge.service.listener import Listener
from earedge.service.live import LiveRunner, open_recorders
from earedge.service.stream_processor import FrameObserver, LiveStreamProcessor
from earedge.system.polling import sleep_until
from earedge.system.progress import Progress, ignore_progress
from earedge.tracking.video_recognizer import ProbeObserver

if TYPE_CHECKING:
    from earedge.fleet.member import Member
    from earedge.web.server import WebServer

SERVER_STEP_INTERVAL_S = 1.0

logger = logging.getLogger(__name__)


@dataclass
class Application(AbstractContextManager["Application"]):
    """The running components. The thread that calls `run_step` is the video thread."""

    dispatcher: EventDispatcher
    components: ExitStack
    run_source_step: Callable[[], bool]
    maintenance_tasks: Sequence[Callable[[], None]]  # they run after each step
    web_server: "WebServer | None"
    access: AccessController | None  # of a camera run

    def __exit__(self, *exception: Any) -> None:
        self.components.__exit__(*exception)

    def run_step(self) -> bool:
        """Process the next frames, or wait briefly. Return False when the files end or after a stop request."""
        if not self.run_source_step():
            return False
        self.dispatcher.emit_pending()
        for task in self.maintenance_tasks:
            task()
        return True

    def run(self) -> None:
        """Run until the files end or a stop is requested."""
        while self.run_step():
            pass


def build_application(
    options: RunOptions,
    listener: Listener | None = None,
    *,
    should_stop: Callable[[], bool] = lambda: False,
    progress: Progress = ignore_progress,
    sink_workers: Sequence[SinkWorker[Any]] = (),
) -> Application:
    """Start a camera service, a run on files or, if `options` has no source, a management server.

    `should_stop` is polled between frames. `sink_workers` are the caller's own; they are listed in the
    metrics and drained on exit. If a component fails to start, the earlier ones are stopped.
    """
    listener = listener or Listener()
    with ExitStack() as stack:
        dispatcher = stack.enter_context(
            EventDispatcher(listener.on_event, lambda: options.camera or should_stop(), sink_workers)
        )
        builder = _ApplicationBuilder(options, listener, should_stop, dispatcher, stack)
        if options.camera:
            run_source_step = builder.start_camera_service()
        elif options.sources:
            run_source_step = builder.start_batch(progress)
        else:
            run_source_step = builder.start_management_server()
        return Application(
            dispatcher,
            stack.pop_all(),
            run_source_step,
            builder.maintenance_tasks,
            builder.web_server,
            builder.access,
        )


@dataclass
class _ApplicationBuilder:
    """Each public method starts the components of one mode, and returns the function that runs one step."""

    options: RunOptions
    listener: Listener
    should_stop: Callable[[], bool]
    dispatcher: EventDispatcher
    stack: ExitStack
    maintenance_tasks: list[Callable[[], None]] = field(default_factory=list)
    frame_observers: list[FrameObserver] = field(default_factory=list)
    erasure_callbacks: list[Callable[[Sequence[PersonIdentity]], None]] = field(default_factory=list)
    web_server: "WebServer | None" = None
    access: AccessController | None = None

    def __post_init__(self) -> None:
        self._index = GalleryIndex(Gallery(self.options.gallery, self.options.bundle))
        self._setup = CameraSetup(self.options, [], self._index.path)

    def start_camera_service(self) -> Callable[[], bool]:
        options = self.options
        addresses = parse_cameras(options.sources)
        camera_names = [address.name for address in addresses]
        statuses = [CameraStatus(name) for name in camera_names]
        self._setup = CameraSetup(options, camera_names, self._index.path)
        self._start_sinks(camera_names)
        models = self._load_models()
        self._start_erasure_watcher()
        access = self._start_access_control(models, camera_names)
        recorders = open_recorders(options, camera_names, self.dispatcher)
        get_fleet_member = self._start_fleet(models, may_lead=False)
        if options.preview:
            self._start_web_server(models, statuses, get_fleet_member)
        probe_observers = [self._start_sample_adapter(models)] if options.adapt_samples else []
        contexts = [CameraContext(options, models, name, access, probe_observers) for name in camera_names]
        processors = [
            LiveStreamProcessor(
                address.name,
                context.create_tracker,
                self.dispatcher.emit,
                context.door,
                is_recording=address.kind == "file",
                status=status,
                observers=self.frame_observers,
            )
            for address, context, status in zip(addresses, contexts, statuses, strict=True)
        ]
        runner = self.stack.enter_context(
            LiveRunner(
                addresses,
                self._setup,
                contexts,
                processors,
                models,
                self.listener,
                recorders,
                self.should_stop,
            )
        )
        self._start_bundle_watcher(models)
        return runner.run_step

    def start_batch(self, progress: Progress) -> Callable[[], bool]:
        if not (jobs := plan_jobs(self.options, self.listener)):
            return lambda: False
        self._start_sinks(self.options.sources)
        models = self.stack.enter_context(ActiveModels(load_recognizer(self.options)))
        if self.dispatcher.has_subscribers and not any(file.is_video for file, _ in jobs):
            logger.warning("images produce no events; only videos and cameras do")
        runner = BatchRunner(
            jobs, self.options, models, self.dispatcher.emit, self.listener, progress, self.should_stop
        )
        return self.stack.enter_context(runner).run_step

    def start_management_server(self) -> Callable[[], bool]:
        def wait_for_next_step() -> bool:
            sleep_until(SERVER_STEP_INTERVAL_S, until=self.should_stop)
            return not self.should_stop()

        self._start_sinks([])
        models = self._load_models()
        self._start_erasure_watcher()
        self._start_web_server(models, [], self._start_fleet(models, may_lead=True))
        self._start_bundle_watcher(models)
        if self.options.admin_token is None:
            logger.warning("without --admin-token, nobody can be enrolled or changed here")
        return wait_for_next_step

    def _start_sinks(self, source_names: Sequence[str]) -> None:
        options, gallery_path = self.options, self._index.path
        if options.keep_days or options.camera or not options.sources:
            from earedge.events.retention import RetentionWorker

            retention = self.stack.enter_context(RetentionWorker(options, source_names, gallery_path))
            if options.camera:
                self.dispatcher.subscribe(retention.record_event)
        try:
            register_logs(gallery_path, options.event_log)
        except OSError as error:
            logger.warning("Erasure will need --event-log to find the logs: %s", error)
        self.dispatcher.open_sinks(options, source_names, self._index)

    def _start_erasure_watcher(self) -> None:
        """Call `erasure_callbacks` on the watcher's thread, whoever erases from the gallery."""
        from earedge.events.erasure import ErasureWatcher

        def notify_components(people: Sequence[PersonIdentity]) -> None:
            if recorder := self.dispatcher.recorder:
                recorder.discard_events(self._index.is_erased)
            for callback in self.erasure_callbacks:
                callback(people)

        self.stack.enter_context(ErasureWatcher(self._index, notify_components))

    def _start_access_control(self, models: ActiveModels, camera_names: Sequence[str]) -> AccessController:
        self.access = access = self.stack.enter_context(
            start_access_control(self.options, models, camera_names, self.dispatcher)
        )
        self.maintenance_tasks.append(access.run_maintenance)
        self.erasure_callbacks.append(
            lambda people: access.erase_people([one for person in people for one in person.ids])
        )
        return access

    def _start_sample_adapter(self, models: ActiveModels) -> ProbeObserver:
        from earedge.enrollment.adaptation import SampleAdapter

        return self.stack.enter_context(SampleAdapter(lambda: models.recognizer.gallery)).submit_probe

    def _load_models(self) -> ActiveModels:
        """Load the recognizer and its templates, and reload the gallery between frames when it changes."""

        def poll_gallery() -> None:
            models.recognizer.reloader.get_snapshot(0)

        models = self.stack.enter_context(ActiveModels(load_recognizer(self.options)))
        models.recognizer.pipeline.preload_networks()
        models.recognizer.check_gallery()
        log_bundle(models)
        if not self.options.class_as_name:
            self.maintenance_tasks.append(poll_gallery)
        return models

    def _start_bundle_watcher(self, models: ActiveModels) -> None:
        if self.options.bundle is None:
            self.stack.enter_context(BundleWatcher(self.options, models))

    def _start_fleet(self, models: ActiveModels, *, may_lead: bool) -> Callable[[], "Member | None"]:
        options = self.options
        if not options.fleet:
            return lambda: None
        from earedge.service.fleet_connection import FleetConnection

        connection = FleetConnection(models, options, may_lead=may_lead)
        return self.stack.enter_context(connection).get_member

    def _start_web_server(
        self,
        models: ActiveModels,
        cameras: Sequence[CameraStatus],
        get_fleet_member: Callable[[], "Member | None"],
    ) -> None:
        from earedge.monitoring.metrics import MetricsCollector
        from earedge.monitoring.placement_inspector import PlacementInspector
        from earedge.monitoring.status import StatusMonitor
        from earedge.monitoring.visit_history import VisitHistory
        from earedge.web.app_context import AppContext
        from earedge.web.enrollment_sessions import WebSessionRegistry
        from earedge.web.executor import ModelExecutor
        from earedge.web.server import WebServer

        options, stack = self.options, self.stack
        recorder = self.dispatcher.recorder
        assert recorder
        history = VisitHistory(recorder, self._index, keeps_crops=options.admin_token is not None)
        metrics = MetricsCollector(models, cameras, self.dispatcher.workers, recorder)
        for observer in (history, metrics):
            self.dispatcher.subscribe(observer.record_event)
            self.frame_observers.append(observer.record_frame)
        self.maintenance_tasks.append(history.expire_crops)
        executor = stack.enter_context(ModelExecutor(models))
        sessions = stack.enter_context(WebSessionRegistry(executor))
        self.erasure_callbacks.append(
            lambda people: sessions.erase_sessions([name for person in people for name in person.names])
        )
        inspector = PlacementInspector(
            cameras, executor.submit, lambda: executor.recognizer.pipeline.localizer
        )
        status = StatusMonitor(options, models, cameras, history, self._setup, inspector, self.access)
        context = AppContext(options, status, metrics, executor, sessions, get_fleet_member)
        self.erasure_callbacks.append(lambda _: context.people.purge_erased_people())
        context.claims = self.access.claims if self.access else None
        self.web_server = stack.enter_context(WebServer(context))
