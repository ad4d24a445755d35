"""A door: it applies what the leader publishes, and gives the server back the erasures that it has lost."""

import logging
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from earedge.errors import EarEdgeError
from earedge.events.sinks.device_name import get_device_name
from earedge.fleet.connection import (
    DEFAULT_FLEET_CONFIG,
    Connection,
    FleetConfig,
    NoResponseError,
    ServerError,
)
from earedge.fleet.member import Member
from earedge.fleet.messages import DoorRequest, Head, Offer, Ping, combine_hashes, compute_state_hash
from earedge.fleet.reporter import DoorReporter, DoorState
from earedge.fleet.streams import StateSnapshot
from earedge.gallery.gallery import Gallery
from earedge.gallery.import_export.merging import list_offers, merge_into_door, remove_erased_people
from earedge.gallery.membership import Membership
from earedge.gallery.names import normalize_name

logger = logging.getLogger(__name__)


class Follower(Member):
    """`name` defaults to the host name. With `forwards_events`, the leader may read the gallery's event store."""

    leads = False

    def __init__(
        self,
        gallery: Gallery,
        url: str,
        key_file: Path,
        ca_file: Path | None = None,
        *,
        name: str | None = None,
        forwards_events: bool = True,
        config: FleetConfig = DEFAULT_FLEET_CONFIG,
    ) -> None:
        super().__init__(gallery, url, key_file, ca_file, config)
        try:
            name = normalize_name(get_device_name(gallery.path) if name is None else name)
        except EarEdgeError as error:
            raise EarEdgeError(f"--door-name: {error}") from None
        self._save_membership(self._membership)
        self._reporter = DoorReporter(
            gallery, self._replica, name, self.get_error, config, forwards_events=forwards_events
        )
        self._checked_key: object = None  # of the last check for erased people
        self._applied_key: object = None  # of the last state that was applied in full
        self._incomplete_head: Head | None = None  # whose records were absent at the last periodic check
        self._reloaded_head: Head | None = None  # for which the stream was read again

    def start(self) -> None:
        super().start()
        self._reporter.start()

    def close(self) -> None:
        self._reporter.close()
        super().close()

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {"offer_count": len(self._reporter.state.offers)}

    def _handle_tick(self) -> None:
        super()._handle_tick()
        self._reporter.wake_worker()

    def _start_session(self, connection: Connection) -> None:
        self._claim_identity(connection)
        self._reporter.attach_connection(connection, self._membership.member)
        self._open_streams(connection)

    def _claim_identity(self, connection: Connection) -> None:
        """Serve this door's subject. If a clone already does, take a new id."""
        subject = f"doors.{self._membership.member}"
        connection.serve_requests(subject, DoorRequest, self._reporter.respond_to_request)
        with suppress(NoResponseError):
            connection.send_request(subject, Ping(), Ping)
            new_id = Membership(self._key.fleet_id, leads=False).member
            self._save_membership(replace(self._membership, member=new_id))
            raise ServerError(
                "another door has this door's id, as on a cloned SD card. Joining with a new id"
            )

    def _save_membership(self, membership: Membership) -> None:
        if membership != Membership.load(self._gallery.path):
            membership.save(self._gallery.path)
        self._membership = membership

    def _sync_locally(self) -> None:
        """Erase whoever has a tombstone, whether or not the server has a state that can be applied."""
        file, replica = self._tombstone_file, self._replica
        file.reload_tombstones()
        if replica.is_stale:
            self._reporter.state = replace(self._reporter.state, state_hash=None)
        elif self._checked_key == (replica.signature, file.set_hash):
            return
        if erased := replica.apply_plan(partial(remove_erased_people, tombstones=file.tombstones)).erased:
            logger.info("fleet: erased %d people", len(erased))
        self._checked_key = replica.signature, file.set_hash
        roster, state = replica.state.roster, self._reporter.state
        offers = [offer for offer in state.offers if offer.name in roster]
        self._reporter.state = replace(state, people_count=len(roster), offers=offers)

    def _sync_with_server(self, *, is_periodic: bool) -> None:
        if not self._gallery.is_follower:
            raise EarEdgeError("this gallery is no longer a door's. Restart earedge")
        if is_periodic:
            self._state_stream.wait_for_delivery()
        try:
            self._read_snapshot()
        finally:
            self._sync_locally()
        snapshot = self._read_snapshot()  # the head that follows an erasure has usually arrived by now
        self._state_stream.publish_tombstones(self._tombstone_file.tombstones - snapshot.tombstones)
        head = self._validate_head(snapshot)
        if combine_hashes(snapshot.record_hashes.values()) == head.people_hash:
            self._incomplete_head = None
            self._apply_snapshot(snapshot, head)
        elif is_periodic:
            self._handle_incomplete_head(head)

    def _validate_head(self, snapshot: StateSnapshot) -> Head:
        """Return the server's head, unless it is older than any version that is known, or is a rival's."""
        head, own_version = snapshot.head, self._membership.version
        server_version = snapshot.get_greatest_version()
        if own_version and (not server_version or server_version < own_version):
            self._state_stream.publish_version(own_version)
        self._check_format(snapshot)
        if not head:
            raise EarEdgeError(
                "the server has no people for this fleet key. Start the leader, or publish them"
            )
        if head.version != snapshot.get_greatest_version(own_version):
            raise EarEdgeError("the server has an outdated list of people. Start the leader, or publish them")
        term, own_term = head.version.term, (own_version or head.version).term
        if term != own_term and term.epoch == own_term.epoch:
            raise EarEdgeError(
                "two galleries have led this fleet. Run `earedge people publish --take-over` on the right one"
            )
        return head

    def _handle_incomplete_head(self, head: Head) -> None:
        """Wait for a leader that is publishing. If no new head follows, read the stream again, once."""
        is_stalled, self._incomplete_head = self._incomplete_head == head, head
        if is_stalled:
            error_type = EarEdgeError if self._reloaded_head == head else ServerError
            self._reloaded_head = head
            raise error_type("the server has an incomplete list of people. Start the leader, or publish them")

    def _apply_snapshot(self, snapshot: StateSnapshot, head: Head) -> None:
        file, replica = self._tombstone_file, self._replica
        if self._applied_key == (head, replica.signature, file.set_hash):
            return
        published = {record.name: record.entry for record in snapshot.records.values()}
        make_plan = partial(merge_into_door, published=published, tombstones=file.tombstones)
        change = replica.apply_plan(make_plan, self._sample_stream.fetch_samples)
        self._checked_key = replica.signature, file.set_hash
        if change.changed_count:
            logger.info("fleet: %d people were added or changed", change.changed_count)
        offers = list_offers(replica.state.roster, published)
        if len(offers) > len(self._reporter.state.offers):
            logger.warning(
                "fleet: %d people here differ from the leader's. They stay at this door, and are offered to it",
                len(offers),
            )
        state_hash = b"" if change.missing_digests else compute_state_hash(head.people_hash, file.set_hash)
        self._reporter.state = DoorState(
            state_hash,
            len(replica.state.roster),
            [Offer(name, entry, is_new=name not in published) for name, entry in sorted(offers.items())],
            sorted(change.missing_digests),
            has_joined=True,
        )
        self._reporter.wake_worker()
        self._save_membership(replace(self._membership, version=head.version))
        if change.missing_digests:
            raise EarEdgeError(
                f"the server lacks {len(change.missing_digests)} samples. Start the leader, or publish them"
            )
        self._applied_key = head, replica.signature, file.set_hash
