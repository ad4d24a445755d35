"""What a door tells the leader: periodic reports and, on request, its events and its own people."""

import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec import msgpack, structs

from earedge.errors import NotFoundError
from earedge.events.database import StoreError, get_store_path
from earedge.events.gallery_index import GalleryIndex
from earedge.events.store import EventStore
from earedge.fleet.connection import Connection, FleetConfig, ServerError
from earedge.fleet.messages import (
    DoorReport,
    DoorRequest,
    EventBatch,
    EventRequest,
    Offer,
    OfferRequest,
    Ping,
    SampleRequest,
)
from earedge.gallery.gallery import Gallery
from earedge.gallery.import_export.replica import GalleryReplica
from earedge.gallery.records import SampleRecord
from earedge.system.worker import Worker

EVENT_BATCH_SIZE = 250
MAX_REPORTED_DIGEST_COUNT = 100
MAX_OFFER_PAGE_BYTES = 500_000  # the server's default limit for a message is 1 MB


@dataclass(frozen=True)
class DoorState:
    state_hash: bytes | None = None
    people_count: int = 0
    offers: list[Offer] = field(default_factory=list)
    missing_digests: list[str] = field(default_factory=list)
    has_joined: bool = False  # whether its people have the leader's ids


class DoorReporter:
    """Reports on its own thread, so that a door that is busy extracting templates still counts as connected."""

    def __init__(
        self,
        gallery: Gallery,
        replica: GalleryReplica,
        name: str,
        get_error: Callable[[], str | None],
        config: FleetConfig,
        *,
        forwards_events: bool,
    ) -> None:
        self.state = DoorState()  # the follower replaces it
        self._replica, self._name, self._get_error, self._config = replica, name, get_error, config
        self._index = GalleryIndex(gallery)
        self._store = EventStore(get_store_path(gallery.path)) if forwards_events else None
        self._session: tuple[Connection, str] | None = None  # with the door's id
        self._wake, self._report_time = threading.Event(), 0.0
        self._worker = Worker("fleet-reports", self._run_loop, self._wake.set)

    def start(self) -> None:
        self._worker.start()

    def close(self) -> None:
        self._worker.stop()
        if self._store:
            self._store.close()

    def wake_worker(self) -> None:
        self._wake.set()

    def attach_connection(self, connection: Connection, door_id: str) -> None:
        connection.subscribe_to_subject("ping", Ping, lambda _: self._request_report())
        self._session = connection, door_id
        self._request_report()

    def respond_to_request(self, request: DoorRequest) -> object:
        if isinstance(request, EventRequest):
            return self._read_events(request.cursor_ids)
        if isinstance(request, OfferRequest):
            return self._list_offers(request.offset)
        return self._read_sample(request.digest) if isinstance(request, SampleRequest) else request

    def _request_report(self) -> None:
        self._report_time = 0.0
        self._wake.set()

    def _run_loop(self, worker: Worker) -> None:
        sent_report, is_last_pass = None, False
        while not is_last_pass:
            self._wake.wait(self._config.door_poll_interval_s)
            self._wake.clear()
            is_last_pass = worker.is_stop_requested
            if not (self._session and self._session[0].is_connected):
                continue
            connection, door_id = self._session
            report = structs.replace(self._create_report(door_id), is_stopping=is_last_pass)
            if report != sent_report or time.monotonic() > self._report_time:
                sent_report, self._report_time = report, time.monotonic() + self._config.report_interval_s
                with suppress(ServerError):
                    connection.publish_message("reports", report)

    def _create_report(self, door_id: str) -> DoorReport:
        state, store, latest_event_id = self.state, self._store, None
        try:
            latest_event_id = store.read_latest_event_id() if store else None
        except StoreError:
            store = None
        return DoorReport(
            door_id,
            self._name,
            state.state_hash,
            state.people_count,
            len(state.offers),
            store is not None,
            latest_event_id,
            state.missing_digests[:MAX_REPORTED_DIGEST_COUNT],
            self._get_error(),
        )

    def _read_events(self, cursor_ids: list[str]) -> EventBatch | None:
        if not (self._store and self.state.has_joined):
            return None
        for event_id in (*cursor_ids, None):
            if (events := self._store.list_events_after(event_id, EVENT_BATCH_SIZE)) is not None:
                break
        assert events is not None
        view, records = self._index.load_view(), []
        for event in events:
            if not view.is_erased(event):
                records.append(record := json.loads(event.encode()))
                if name := view.names_by_id.get(event.person_id or ""):  # the leader may not know a former id
                    record["person_id"] = view.details[name].person_id
        return EventBatch(records, events[-1].id if events else None, len(events) == EVENT_BATCH_SIZE)

    def _list_offers(self, offset: int) -> list[Offer]:
        page, size_bytes = [], 0
        for offer in self.state.offers[offset:]:
            if size_bytes > MAX_OFFER_PAGE_BYTES:
                break
            page.append(offer)
            size_bytes += len(msgpack.encode(offer))
        return page

    def _read_sample(self, digest: str) -> SampleRecord:
        if not any(digest in offer.entry.digests for offer in self.state.offers):
            raise NotFoundError("the door no longer offers this person")
        return self._replica.read_samples([digest])[digest]
