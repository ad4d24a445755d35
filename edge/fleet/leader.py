"""The leader: it publishes its gallery, after merging into it whatever the fleet has that is newer."""

import logging
import time
from contextlib import closing
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from earedge.errors import EarEdgeError
from earedge.events.erasure import delete_erased_events
from earedge.fleet.connection import DEFAULT_FLEET_CONFIG, Connection, FleetConfig
from earedge.fleet.doors.supervisor import DoorSupervisor
from earedge.fleet.member import Member
from earedge.fleet.messages import (
    PersonRecord,
    compute_state_hash,
)
from earedge.fleet.publisher import Publisher
from earedge.fleet.streams import StateSnapshot
from earedge.gallery.gallery import Gallery
from earedge.gallery.import_export.merging import merge_into_leader
from earedge.gallery.import_export.planning import GalleryState
from earedge.gallery.membership import FollowerError, Membership, Term, Version
from earedge.gallery.storage.tombstones import Tombstones
from earedge.system.files import get_file_signature

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Published:
    people: int
    sent_bytes: int


class Leader(Member):
    """With `take_over`, it replaces the fleet's current leader. `collects_events` needs the event store."""

    leads = True

    def __init__(
        self,
        gallery: Gallery,
        url: str,
        key_file: Path,
        ca_file: Path | None = None,
        *,
        take_over: bool = False,
        collects_events: bool = True,
        config: FleetConfig = DEFAULT_FLEET_CONFIG,
    ) -> None:
        if gallery.is_follower and not take_over:
            raise FollowerError(gallery.path)
        super().__init__(gallery, url, key_file, ca_file, config)
        self._take_over = take_over
        self._publisher = Publisher(self._key, self._replica.read_samples)
        self._state: tuple[tuple[int, ...] | None, bytes] | None = None  # the gallery's signature and hash
        self._resent_digests: set[str] = set()
        self._has_new_messages = False
        self.doors = DoorSupervisor(
            gallery,
            self._key.fleet_id,
            config,
            lambda: self._tombstone_file.tombstones,
            self._get_state_hash,
            collects_events=collects_events,
        )

    def start(self) -> None:
        super().start()
        self.doors.start()

    def close(self) -> None:
        super().close()
        self.doors.close()

    def list_incomplete_doors(self) -> list[str]:
        return self.doors.list_incomplete_names()

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {"doors": self.doors.serialize_doors()}

    def publish_once(self) -> Published:
        """Synchronize on the caller's thread, without `start`."""
        with Connection(self._address, self._key, self._config) as connection:
            connection.connect_client()
            self._start_session(connection)
            self._sync_with_server(is_periodic=False)
            return Published(len(self._replica.state.roster), connection.sent_bytes)

    def _get_state_hash(self) -> bytes | None:
        """Return the state of a door that is up to date, or None if the gallery has changed since it was read."""
        state = self._state
        return state[1] if state and state[0] == get_file_signature(self._gallery.path) else None

    def _handle_state_message(self) -> None:
        """Wait for the next tick, which limits the rate at which two leaders could respond to each other."""
        self._has_new_messages = True

    def _handle_tick(self) -> None:
        super()._handle_tick()
        self.doors.wake_worker()
        if self._has_new_messages or self._list_requested_digests():
            self._request_sync()

    def _list_requested_digests(self) -> set[str]:
        """Return the samples that a door cannot read. Each is sent again only once on a connection."""
        return self.doors.list_missing_digests() - self._resent_digests

    def _start_session(self, connection: Connection) -> None:
        self._resent_digests = set()
        self._open_streams(connection)
        self._sample_stream.start_consumer(headers_only=True)

    def _sync_locally(self) -> None:
        self._load_membership()
        self._merge_people([])
        if not (self._gallery.exists and self._membership.holds_term):
            self._state = None

    def _sync_with_server(self, *, is_periodic: bool) -> None:
        requested_digests = self._list_requested_digests()
        self._resent_digests = self._resent_digests | requested_digests
        self._has_new_messages = False
        self._state_stream.wait_for_delivery()
        snapshot = self._read_snapshot()
        self._load_membership()
        try:
            self._check_format(snapshot)
            self._check_leadership(snapshot)
        except EarEdgeError:
            self.doors.attach_connection(None)
            self._sync_locally()  # a replaced leader still erases
            raise
        if self._worker.is_alive:
            self.doors.attach_connection(self._connection)
        if snapshot.records and not self._gallery.exists:
            self._state = None
            raise EarEdgeError(
                f"{self._gallery.path}: no such gallery. Restore it or enroll someone; "
                "the fleet's people are then recovered from the server"
            )
        self._merge_people(self._select_incoming(snapshot))
        version = self._claim_term(snapshot)
        self._publish_changes(snapshot, version, requested_digests)
        self._erase_obsolete_messages()
        if is_periodic:
            self._state_stream.check_message_count()
            self._sample_stream.check_message_count()

    # Leadership

    def _load_membership(self) -> None:
        """Adopt what `people publish` has stored for this gallery in another process."""
        stored = Membership.load(self._gallery.path)
        if stored and stored.leads and stored.version and stored.fleet == self._key.fleet_id:
            own = self._membership
            if stored.hardware_ids == own.hardware_ids and (not own.version or stored.version > own.version):
                self._membership = stored

    def _save_version(self, version: Version) -> None:
        if not self._membership.version or version.term != self._membership.version.term:
            membership = replace(self._membership, version=version)
            membership.save(self._gallery.path)
            self._membership = membership

    def _check_leadership(self, snapshot: StateSnapshot) -> None:
        """Store the greatest term, so that a replaced leader stays so on a server that has lost its data."""
        version = snapshot.get_greatest_version(self._membership.version)
        if not version or self._take_over:
            return
        self._save_version(version)
        if not self._membership.holds_term:
            raise EarEdgeError(
                "another gallery leads this fleet. To lead with this one, run `earedge people publish --take-over`"
            )

    def _claim_term(self, snapshot: StateSnapshot) -> Version:
        """Return the greatest version, which has this leader's term."""
        version = snapshot.get_greatest_version(self._membership.version)
        if self._take_over or not version:
            now_ms = time.time_ns() // 10**6
            # The time orders two take-overs of which neither has seen the other.
            epoch = max(now_ms, version.term.epoch + 1 if version else 1) if self._take_over else 0
            version = Version(Term(epoch, -now_ms, self._membership.member), 0)
            self._save_version(version)
            self._take_over = False
            self._merge_people([])
        if (marker := Version(version.term, 0)) not in snapshot.marked_versions:
            self._state_stream.publish_version(marker)
            self._confirm_leadership()
        return version

    def _confirm_leadership(self) -> None:
        self._state_stream.wait_for_delivery()
        self._check_leadership(self._state_stream.get_snapshot())

    # The gallery

    def _select_incoming(self, snapshot: StateSnapshot) -> list[PersonRecord]:
        """Return the people of the greatest term: this leader's own or, in a take-over, its predecessor's."""
        version = snapshot.get_greatest_version(self._membership.version)
        return [record for record in snapshot.records.values() if version and record.term == version.term]

    def _merge_people(self, incoming: list[PersonRecord]) -> None:
        """Merge `incoming` and the fleet's tombstones into the gallery, and pass the result to the publisher."""
        replica, file = self._replica, self._tombstone_file

        def make_plan(stored: GalleryState) -> GalleryState:
            differing = [
                (one.name, one.entry) for one in incoming if stored.roster.get(one.name) != one.entry
            ]
            return merge_into_leader(stored, differing, file.tombstones)

        if replica.is_stale:
            replica.refresh_state()
        self._store_tombstones()
        if self._gallery.exists:  # a file that is being restored must not be created here
            change = replica.apply_plan(make_plan, lambda digests: self._sample_stream.fetch_samples(digests))
            self._store_tombstones()
            if change.changed_count or change.erased:
                logger.warning(
                    "fleet: the gallery was older than the fleet, so %d people were recovered and %d erased",
                    change.changed_count,
                    len(change.erased),
                )
                delete_erased_events(self._gallery, change.erased)
        if (version := self._membership.version) and self._membership.holds_term:
            self._publisher.set_roster(version.term, replica.state.roster)
            self._state = replica.signature, compute_state_hash(self._publisher.people_hash, file.set_hash)

    def _store_tombstones(self) -> None:
        """Add the gallery's tombstones, and those of a file that it has replaced, to the fleet's."""
        tombstones = Tombstones()
        if self._membership.holds_term:
            tombstones = self._replica.state.tombstones | self._gallery.storage.read_marker_tombstones()
        self._tombstone_file.add_tombstones(tombstones)

    # The server

    def _publish_changes(self, snapshot: StateSnapshot, version: Version, resent_digests: set[str]) -> None:
        """Publish in an order in which every prefix is safe: tombstones, samples, people, and the head."""
        self._state_stream.publish_tombstones(self._tombstone_file.tombstones - snapshot.tombstones)
        has_new_samples = self._publisher.publish_samples(self._sample_stream, resent_digests)
        self._publisher.publish_people(self._state_stream, snapshot, version, renews_head=has_new_samples)

    def _erase_obsolete_messages(self) -> None:
        unused_keys = self._publisher.list_unused_keys(self._sample_stream)
        self._confirm_leadership()
        self._state_stream.erase_messages(self._state_stream.list_obsolete_sequences())
        if not self._replica.is_stale:  # else another process may have published samples of the newer gallery
            self._sample_stream.erase_messages(self._sample_stream.list_obsolete_sequences(unused_keys))


def publish(
    gallery: Gallery,
    url: str,
    key_file: str | PathLike[str],
    ca_file: Path | None = None,
    *,
    take_over: bool = False,
) -> Published:
    """Publish the gallery once. The server then keeps it for the doors."""
    if not gallery.exists:
        raise EarEdgeError(f"{gallery.path}: no such gallery")
    with closing(Leader(gallery, url, Path(key_file), ca_file, take_over=take_over)) as leader:
        return leader.publish_once()
