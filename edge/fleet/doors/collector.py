"""Copying the doors' events into the leader's event store.

A door's own store is the queue, and the leader's store holds the cursor, so the server keeps no event and can
lose none. An event that is read twice is stored once, because its id is unique in the store.
"""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from earedge.errors import EarEdgeError
from earedge.events.database import get_store_path
from earedge.events.gallery_index import GalleryIndex
from earedge.events.store import EventStore
from earedge.events.types import Event, restore_event
from earedge.fleet.connection import Connection, NoResponseError, ServerError
from earedge.fleet.messages import DoorReport, EventBatch, EventRequest
from earedge.gallery.gallery import Gallery
from earedge.gallery.storage.tombstones import Tombstones

CURSOR_PREFIX = "fleet_cursor/"  # of the store's settings, followed by a door's id
# A cursor lists the last event of each recent batch, since the door may erase one or be restored from a backup.
MAX_CURSOR_ID_COUNT = 64
RETRY_INTERVAL_S = 2.0

EventStatus = Literal["complete", "pending", "failing", "not_recorded", "unknown"]

logger = logging.getLogger(__name__)


class EventCollector:
    """One thread calls `collect_batch`. `get_tombstones` returns the fleet's."""

    def __init__(self, gallery: Gallery, get_tombstones: Callable[[], Tombstones]) -> None:
        self._store = EventStore(get_store_path(gallery.path), create=True)
        self._index, self._get_tombstones = GalleryIndex(gallery), get_tombstones
        # By door id:
        self._collected_ids: dict[
            str, str | None
        ] = {}  # the reported event up to which the store is complete
        self._errors: dict[str, str] = {}
        self._retry_times: dict[str, float] = {}

    def close(self) -> None:
        self._store.close()

    def get_status(self, report: DoorReport | None) -> EventStatus:
        if not report:
            return "unknown"
        if not report.has_event_store:
            return "not_recorded"
        if report.latest_event_id in (None, self._collected_ids.get(report.door_id)):
            return "complete"
        return "failing" if report.door_id in self._errors else "pending"

    def collect_batch(self, connection: Connection, report: DoorReport, door_name: str) -> bool:
        """Store the door's next events, if it has any. Return True if it has more."""
        door_id = report.door_id
        is_due = time.monotonic() > self._retry_times.get(door_id, 0)
        if not (is_due and self.get_status(report) in ("pending", "failing")):
            return False
        try:
            batch = self._copy_batch(connection, door_id, door_name)
        except (NoResponseError, ServerError):
            batch = None
        except EarEdgeError as error:
            if self._errors.get(door_id) != str(error):
                logger.warning("fleet: failed to collect the events of the door %s: %s", door_name, error)
            batch, self._errors[door_id] = None, str(error)
        if not batch:
            self._retry_times[door_id] = time.monotonic() + RETRY_INTERVAL_S
            return False
        self._errors.pop(door_id, None)
        if not batch.has_more:
            self._collected_ids[door_id] = report.latest_event_id
        return batch.has_more

    def _copy_batch(self, connection: Connection, door_id: str, door_name: str) -> EventBatch | None:
        cursor_ids = self._store.read_settings(CURSOR_PREFIX + door_id).get("", [])
        batch: EventBatch | None = connection.send_request(
            f"doors.{door_id}", EventRequest(cursor_ids), EventBatch | None
        )
        if batch and batch.last_event_id:
            try:
                events = [*map(restore_event, batch.events)]
            except ValueError:
                raise EarEdgeError("it sends an event of an unknown form. Upgrade the leader") from None
            events = [replace(event, camera=f"{door_name}/{event.camera}") for event in events]
            self._store.append_events(events, is_erased=self._is_erased)
            cursor_ids = [batch.last_event_id, *cursor_ids][:MAX_CURSOR_ID_COUNT]
            self._store.write_setting(CURSOR_PREFIX + door_id, cursor_ids)
        return batch

    def _is_erased(self, event: Event) -> bool:
        return bool(
            event.person_id and self._get_tombstones().has_id(event.person_id)
        ) or self._index.is_erased(event)
