"""Sending events to one sink, and recording its progress in the event store."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from earedge.errors import redact_credentials
from earedge.events.database import StoreError
from earedge.events.sinks.outbox import read_outbox_event
from earedge.events.sinks.worker import DEFAULT_QUEUE_LIMIT, Sink, SinkWorker
from earedge.events.store import EventStore
from earedge.events.types import Event

MAX_UNDELIVERED_COUNT = 200_000


class _CommittedEvent(NamedTuple):
    id: str
    event: Event | None  # None in a backlog, which is read from the store


_Item = _CommittedEvent | Event | Path  # an Event is not in the store, and a Path is a file of an outbox


def compute_sink_key(address: str) -> str:
    """Return the key of a sink's cursors and outbox. It does not depend on the credentials in `address`."""
    return hashlib.sha256(ascii(redact_credentials(address)).encode()).hexdigest()[:16]


class Delivery(Sink[_Item]):
    """Before each attempt, it skips an event that has been erased, deleted, or delivered by another run."""

    def __init__(
        self, sink: Sink[Event], key: str, store: EventStore | None, is_erased: Callable[[Event], bool]
    ) -> None:
        self.name, self.key = sink.name, key
        self._sink, self._store, self._is_erased = sink, store, is_erased
        self._last_sent_id: str | None = None
        self.worker = SinkWorker(self, MAX_UNDELIVERED_COUNT)

    def put_events(self, events: Iterable[Event], *, is_committed: bool) -> None:
        for event in events:
            cached_event = event if self.worker.waiting < DEFAULT_QUEUE_LIMIT else None
            self.worker.enqueue_item(_CommittedEvent(event.id, cached_event) if is_committed else event)

    def put_backlog(self, event_ids: Iterable[str]) -> None:
        for event_id in event_ids:
            self.worker.enqueue_item(_CommittedEvent(event_id, None))

    def send_item(self, item: _Item) -> None:
        event = self._load_event(item)
        try:
            if event and not self._is_erased(event):
                self._sink.send_item(event)
        except Exception as error:
            if not isinstance(error, OSError):  # the worker drops it, and a restart must not retry it
                self._acknowledge_item(item)
            raise
        self._acknowledge_item(item)

    def close(self) -> None:
        self._sink.close()

    def save_cursor(self) -> None:
        """After a failure, the next event's cursor covers this one's; at worst, a restart repeats events."""
        if self._store and self._last_sent_id:
            with suppress(StoreError):
                self._store.advance_cursor(self.key, self._last_sent_id)

    def _load_event(self, item: _Item) -> Event | None:
        if isinstance(item, Path):
            return read_outbox_event(item)
        if isinstance(item, Event):
            return item
        try:
            stored_event = self._store.read_undelivered_event(self.key, item.id) if self._store else None
        except StoreError:
            if item.event is None:
                raise
            return item.event
        return stored_event and (item.event or stored_event)  # only the cached one can be fresh

    def _acknowledge_item(self, item: _Item) -> None:
        if isinstance(item, Path):
            with suppress(OSError):
                item.unlink()
        else:
            self._last_sent_id = item.id
            self.save_cursor()
