"""Dispatching each event to the sinks and to in-process subscribers."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from earedge.config.schema import RunOptions
from earedge.events.database import get_store_path
from earedge.events.gallery_index import GalleryIndex
from earedge.events.recorder import DEFAULT_RECORDER_CONFIG, EventRecorder
from earedge.events.sinks.delivery import Delivery, compute_sink_key
from earedge.events.sinks.outbox import list_outbox_files
from earedge.events.sinks.worker import DEFAULT_QUEUE_LIMIT, Sink, SinkWorker, close_workers
from earedge.events.store import EventStore
from earedge.events.types import Event

if TYPE_CHECKING:
    from earedge.events.sinks.command import CommandSink

Item = TypeVar("Item")
Subscriber = Callable[[Event], None]


@dataclass(frozen=True)
class DrainConfig:
    """Timeouts for the events that are still queued when a run ends."""

    urgent_timeout_s: float = 2.0  # for a camera run, or after a stop request
    batch_timeout_s: float = 10.0  # after the last file, whose events arrive in a burst
    local_timeout_s: float = 0.5  # to start a queued command
    commit_timeout_s: float = 2.0  # to write the last events to the store
    command_fraction: float = 0.25  # of the timeout, for which running commands may continue


DEFAULT_DRAIN_CONFIG = DrainConfig()


class EventDispatcher(AbstractContextManager["EventDispatcher"]):
    """Owns the sink workers, including the initial `workers`, and drains them on exit.

    `on_event` receives each event last. `is_urgent` is called on exit, and selects the timeout.
    """

    def __init__(
        self,
        on_event: Subscriber,
        is_urgent: Callable[[], bool],
        workers: Sequence[SinkWorker[Any]] = (),
        config: DrainConfig = DEFAULT_DRAIN_CONFIG,
    ) -> None:
        self.workers = list(workers)
        self.has_delivered_all = True  # final after exit
        self._on_event, self._is_urgent, self._config = on_event, is_urgent, config
        self._subscribers: list[Subscriber] = []
        self.recorder: EventRecorder | None = None  # set by `open_sinks`, if anything needs it
        self._index: GalleryIndex | None = None
        self._command: tuple[CommandSink, SinkWorker[Event]] | None = None
        self._pending_events: deque[Event] = deque()

    def __exit__(self, *_: object) -> None:
        config = self._config
        timeout_s = config.urgent_timeout_s if self._is_urgent() else config.batch_timeout_s
        if self._command:
            sink, worker = self._command
            worker.close(config.local_timeout_s)
            sink.finish_commands(config.command_fraction * timeout_s)
            timeout_s *= 1 - config.command_fraction
        try:
            self.emit_pending()
        finally:
            if self.recorder:  # it feeds `workers`, so it closes first
                self.recorder.close(config.commit_timeout_s)
            self.has_delivered_all = close_workers(self.workers, timeout_s)
            if self.recorder and self.recorder.store:
                self.recorder.store.close()

    @property
    def has_subscribers(self) -> bool:
        return bool(self._subscribers)

    def open_sinks(self, options: RunOptions, camera_names: Sequence[str], index: GalleryIndex) -> None:
        """Start the sinks that `options` enable. Each sink's library is imported only if it is enabled."""
        self._index = index
        if options.on_recognized is not None:
            from earedge.events.sinks.command import CommandSink

            command = CommandSink(options.on_recognized, options.cooldown, self._pending_events.append)
            self._command = command, self.add_sink(command)
            self.subscribe(self._command[1].enqueue_item)  # not through the store, which would delay the door
        # A run on files reports lost events in its exit status and can be repeated, so it has no store.
        is_batch, store, deliveries = bool(options.sources) and not options.camera, None, []
        if options.event_store and not is_batch:
            lock_timeout_s = DEFAULT_RECORDER_CONFIG.lock_timeout_s
            store = EventStore(get_store_path(index.path), create=True, lock_timeout_s=lock_timeout_s)
        for sink, address in _open_record_sinks(options, camera_names, index) if camera_names else ():
            deliveries.append(delivery := Delivery(sink, compute_sink_key(address), store, index.is_erased))
            self.workers.append(delivery.worker)
            for path in () if is_batch else list_outbox_files(index.path, delivery.key):
                delivery.worker.enqueue_item(path)
        if deliveries or not is_batch:
            self.recorder = EventRecorder(store, deliveries, index.is_erased)
            self.subscribe(self.recorder.record_event)

    def add_sink(self, sink: Sink[Item], queue_limit: int = DEFAULT_QUEUE_LIMIT) -> SinkWorker[Item]:
        """Start and return a worker for `sink`, which is listed in the metrics and drained on exit."""
        worker = SinkWorker(sink, queue_limit)
        self.workers.append(worker)
        return worker

    def subscribe(self, subscriber: Subscriber) -> None:
        """Call `subscriber` with each event, on the video thread."""
        self._subscribers.append(subscriber)

    def emit(self, event: Event) -> None:
        """Pass `event` to the subscribers at once, unless its person is erased. Call on the video thread."""
        if self._index and self._index.latest_view.is_erased(event):
            return
        for subscriber in self._subscribers:
            subscriber(event)
        self._on_event(event)

    def emit_pending(self) -> None:
        """Emit the events that other threads have reported. Call on the video thread."""
        while self._pending_events:
            self.emit(self._pending_events.popleft())


def _open_record_sinks(
    options: RunOptions, camera_names: Sequence[str], index: GalleryIndex
) -> Iterator[tuple[Sink[Event], str]]:
    """Yield each sink that receives every event, and the address that identifies it across runs."""
    if options.event_log:
        from earedge.events.sinks.logs import LogSink

        for address, path in {str(path.absolute()): path for path in options.event_log}.items():
            yield LogSink(path, is_erased=index.is_erased), address
    if options.webhook:
        from earedge.events.sinks.webhook import WebhookSink

        yield WebhookSink(options.webhook), options.webhook
    if options.mqtt:
        from earedge.events.sinks.mqtt import MqttSink

        sink = MqttSink(
            options.mqtt,
            camera_names,
            options.mqtt_ca,
            home_assistant=options.home_assistant,
            is_live=options.camera,
            gallery_path=index.path,
        )
        yield sink, options.mqtt
