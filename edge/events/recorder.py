"""Committing a run's events to the store on a thread, and then passing them to the sinks."""

import logging
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from earedge.events.database import StoreError
from earedge.events.sinks.delivery import Delivery
from earedge.events.store import PAGE_ROW_COUNT, EventStore
from earedge.events.types import Event
from earedge.system.worker import Worker

MAX_MEMORY_EVENT_COUNT = 20_000

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RecorderConfig:
    lock_timeout_s: float = 0.5  # for another process's write, after which the sinks are served from memory
    retry_interval_s: float = 2.0  # between two attempts to commit, after a failure


DEFAULT_RECORDER_CONFIG = RecorderConfig()


class EventRecorder:
    """Thread-safe. Without `store`, or while it fails, the latest events stay in memory and are sent from there."""

    name = "event store"  # in the metrics, where it counts as a sink

    def __init__(
        self,
        store: EventStore | None,
        deliveries: Sequence[Delivery],
        is_erased: Callable[[Event], bool],
        config: RecorderConfig = DEFAULT_RECORDER_CONFIG,
    ) -> None:
        self.store, self.delivered, self.dropped = store, 0, 0
        self.error: str | None = None  # why the last commit failed
        self._deliveries, self._is_erased, self._config = deliveries, is_erased, config
        self._run, self._has_loaded_backlog, self._retry_time = secrets.randbits(48), False, 0.0
        self._queue: deque[Event] = deque()  # not yet passed to the sinks
        self._uncommitted: deque[Event] = deque(maxlen=MAX_MEMORY_EVENT_COUNT)  # passed, but not in the store
        self._lock, self._wake = threading.Lock(), threading.Event()
        self._worker = Worker("event-store", self._run_loop, self._wake.set).start()

    @property
    def waiting(self) -> int:
        """The number of events that are queued, or that the store has yet to accept."""
        return len(self._queue) + (len(self._uncommitted) if self.store else 0)

    def record_event(self, event: Event) -> None:
        """Queue `event` without blocking."""
        with self._lock:
            if len(self._queue) < MAX_MEMORY_EVENT_COUNT:
                self._queue.append(event)
            else:
                self.dropped += 1
        self._wake.set()

    def close(self, timeout_s: float) -> None:
        """Commit the queued events and join the thread, waiting at most `timeout_s`."""
        self._worker.stop(timeout_s)
        if lost_count := self.dropped + self.waiting:
            logger.warning("%s: %d events were not stored", self.name, lost_count)

    def list_memory_events(self) -> list[Event]:
        """Return the events that may not be in the store yet, oldest first."""
        with self._lock:
            return [*self._uncommitted, *self._queue]

    def iterate_latest_events(self, page_row_count: int = PAGE_ROW_COUNT) -> Iterator[Event]:
        """Yield the events in memory and then the stored ones, newest first. A failing store yields none."""
        events = {event.id: event for event in self.list_memory_events()}
        yield from reversed(events.values())
        with suppress(StoreError):
            for event in self.store.iterate_latest_events(page_row_count) if self.store else ():
                if event.id not in events:
                    yield event

    def list_events_after(self, event_id: str, limit: int) -> list[Event] | None:
        """Return the events that follow the one with `event_id`, or None if there is no such event."""
        events, stored_events = self.list_memory_events(), None
        with suppress(StoreError):
            stored_events = self.store.list_events_after(event_id, limit) if self.store else None
        if event_id in (ids := [event.id for event in events]):
            events, stored_events = events[ids.index(event_id) + 1 :], stored_events or []
        if stored_events is None:
            return None
        return [*{event.id: event for event in stored_events + events}.values()][:limit]

    def discard_events(self, matches: Callable[[Event], bool]) -> None:
        """Drop the events that `matches` selects from memory."""
        with self._lock:
            remaining = [event for event in self._uncommitted if not matches(event)]
            self._uncommitted = deque(remaining, MAX_MEMORY_EVENT_COUNT)

    def _run_loop(self, worker: Worker) -> None:
        while True:
            self._wake.clear()
            is_last_pass = worker.is_stop_requested
            self._process_queue()
            if self.error and (is_last_pass or time.monotonic() > self._retry_time):
                self._commit_uncommitted()
            if is_last_pass:
                return
            self._wake.wait(self._config.retry_interval_s if self.error else None)

    def _process_queue(self) -> None:
        with self._lock:
            events = list(self._queue)
        is_committed = not self.error and self._commit_events(events)
        for delivery in self._deliveries:
            delivery.put_events(events, is_committed=is_committed)
        with self._lock:
            for _ in events:
                self._queue.popleft()
            if not is_committed:
                overflow_count = len(self._uncommitted) + len(events) - MAX_MEMORY_EVENT_COUNT
                self.dropped += max(0, overflow_count) if self.store else 0
                self._uncommitted.extend(events)

    def _commit_uncommitted(self) -> None:
        while True:
            with self._lock:
                events = {event.id: event for event in islice(self._uncommitted, PAGE_ROW_COUNT)}
            if not self._commit_events([*events.values()]):
                return
            with self._lock:
                while self._uncommitted and self._uncommitted[0].id in events:
                    self._uncommitted.popleft()
                if not self._uncommitted:
                    break
        for delivery in self._deliveries:
            delivery.save_cursor()
        self.error = None
        logger.info("%s: working again", self.name)

    def _commit_events(self, events: Sequence[Event]) -> bool:
        """Return True on success. The first commit is preceded by queueing what earlier runs left undelivered."""
        if not (store := self.store):
            return False
        try:
            if not self._has_loaded_backlog:
                backlogs = [store.list_undelivered_ids(delivery.key) for delivery in self._deliveries]
                for delivery, event_ids in zip(self._deliveries, backlogs, strict=True):
                    delivery.put_backlog(event_ids)
                self._has_loaded_backlog = True
            if events:
                store.append_events(events, self._run, [one.key for one in self._deliveries], self._is_erased)
        except StoreError as error:
            if not self.error:
                logger.warning("%s. Events are sent from memory, and will not survive a restart", error)
            self.error, self._retry_time = str(error), time.monotonic() + self._config.retry_interval_s
            return False
        self.delivered += len(events)
        return True
