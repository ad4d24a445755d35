"""The leader's side of its doors' reports: it lists the doors, collects their events and resolves their offers."""

import logging
import threading
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from earedge.errors import EarEdgeError, NotFoundError
from earedge.fleet.connection import Connection, FleetConfig, NoResponseError
from earedge.fleet.doors.collector import EventCollector, EventStatus
from earedge.fleet.doors.registry import DoorRegistry, KnownDoor, serialize_door
from earedge.fleet.messages import DoorReport, Offer, OfferRequest, Ping, SampleRequest
from earedge.gallery.gallery import Gallery
from earedge.gallery.import_export.merging import merge_into_leader, reject_offers
from earedge.gallery.import_export.replica import GalleryReplica
from earedge.gallery.records import RosterEntry, SampleRecord
from earedge.gallery.storage.tombstones import Tombstones
from earedge.system.worker import Worker

logger = logging.getLogger(__name__)


class DoorSupervisor:
    """Thread-safe. `get_state_hash` returns the state of a door that is up to date, if that is known."""

    def __init__(
        self,
        gallery: Gallery,
        fleet_id: str,
        config: FleetConfig,
        get_tombstones: Callable[[], Tombstones],
        get_state_hash: Callable[[], bytes | None],
        *,
        collects_events: bool,
    ) -> None:
        self._gallery, self._config = gallery, config
        self._get_tombstones, self._get_state_hash = get_tombstones, get_state_hash
        self._registry = DoorRegistry(gallery.path, fleet_id, config.offline_timeout_s)
        self._collector = EventCollector(gallery, get_tombstones) if collects_events else None
        self._connection: Connection | None = None  # set while this gallery leads
        self._subscribed_connection: Connection | None = None
        self._wake = threading.Event()
        self._worker = Worker("fleet-doors", self._run_loop, self._wake.set)

    def start(self) -> None:
        self._worker.start()

    def close(self) -> None:
        self._worker.stop()
        if self._collector:
            self._collector.close()

    def wake_worker(self) -> None:
        self._wake.set()

    def attach_connection(self, connection: Connection | None) -> None:
        """Receive reports on `connection`, or ignore them if it is None. Call on one thread only."""
        if connection is self._connection:
            return
        self._registry.discard_reports()
        self._connection = connection
        if connection:
            if connection is not self._subscribed_connection:
                connection.subscribe_to_subject("reports", DoorReport, self._record_report)
                self._subscribed_connection = connection
            connection.publish_message("ping", Ping())

    def serialize_doors(self) -> list[dict[str, Any]]:
        state_hash = self._get_state_hash()
        return [
            serialize_door(door_id, door, report, state_hash) | {"events": self._get_event_status(report)}
            for door_id, door, report in sorted(self._list_doors(), key=lambda row: row[1].name.casefold())
        ]

    def list_incomplete_names(self) -> list[str]:
        return sorted(
            door.name
            for _, door, report in self._list_doors()
            if self._get_event_status(report) != "complete"
        )

    def list_missing_digests(self) -> set[str]:
        return {digest for *_, report in self._list_doors() if report for digest in report.missing_digests}

    def forget_door(self, door_id: str) -> None:
        self._registry.forget_door(door_id)

    def list_offers(self, door_id: str) -> list[Offer]:
        """Ask the door for the people that it offers. The leader stores nothing of them until they are accepted."""
        offers: list[Offer] = []
        while page := self._send_request(door_id, OfferRequest(len(offers)), list[Offer]):
            offers += page
        return offers

    def accept_offers(self, door_id: str, person_ids: Collection[str]) -> None:
        """Merge the door's state of these people into the gallery, from which it reaches every door."""

        def fetch_samples(digests: Collection[str]) -> dict[str, SampleRecord]:
            return {one: self._send_request(door_id, SampleRequest(one), SampleRecord) for one in digests}

        incoming = self._select_offers(door_id, person_ids)
        make_plan = partial(merge_into_leader, incoming=incoming, tombstones=self._get_tombstones())
        self._create_replica().apply_plan(make_plan, fetch_samples)

    def reject_offers(self, door_id: str, person_ids: Collection[str]) -> None:
        """Erase these people at every door or, for those whom the leader has, the door's differences."""
        entries = [entry for _, entry in self._select_offers(door_id, person_ids)]
        self._create_replica().apply_plan(partial(reject_offers, offers=entries))

    def _create_replica(self) -> GalleryReplica:
        gallery = self._gallery.clone_for_thread()
        return GalleryReplica(gallery.storage, lambda: gallery.extractor)

    def _select_offers(self, door_id: str, person_ids: Collection[str]) -> list[tuple[str, RosterEntry]]:
        offers = {offer.entry.details.person_id: offer for offer in self.list_offers(door_id)}
        if not offers.keys() >= {*person_ids}:
            raise NotFoundError("the door no longer offers this person")
        return [(offers[one].name, offers[one].entry) for one in person_ids]

    def _send_request(self, door_id: str, request: object, reply_type: Any) -> Any:
        self._registry.check_door_exists(door_id)
        if not self._connection:
            raise NoResponseError("this gallery is not connected as the fleet's leader")
        return self._connection.send_request(f"doors.{door_id}", request, reply_type)

    def _list_doors(self) -> list[tuple[str, KnownDoor, DoorReport | None]]:
        is_connected = (connection := self._connection) and connection.is_connected
        rows = self._registry.list_doors()
        return rows if is_connected else [(door_id, door, None) for door_id, door, _ in rows]

    def _get_event_status(self, report: DoorReport | None) -> EventStatus:
        return self._collector.get_status(report) if self._collector else "not_recorded"

    def _record_report(self, report: DoorReport) -> None:
        if self._connection:
            self._registry.record_report(report)
            if self._get_event_status(report) == "pending":
                self._wake.set()

    def _run_loop(self, worker: Worker) -> None:
        is_last_pass, last_cause = False, None
        while not is_last_pass:
            self._wake.wait(self._config.report_interval_s)
            self._wake.clear()
            is_last_pass = worker.is_stop_requested
            try:
                self._registry.save_changes(force=is_last_pass)
            except (EarEdgeError, OSError) as error:
                if str(error) != last_cause:
                    logger.warning("fleet: failed to store the list of doors: %s", error)
                last_cause = str(error)
            self._collect_events(worker)

    def _collect_events(self, worker: Worker) -> None:
        """Take one batch from each door in turn, so that one door's backlog delays no other."""
        for _, door, report in self._list_doors():
            connection, collector = self._connection, self._collector
            if worker.is_stop_requested or not (connection and collector):
                return
            if report and collector.collect_batch(connection, report, door.name):
                self._wake.set()
