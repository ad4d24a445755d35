"""Making the server's streams equal to the leader's gallery."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from earedge.fleet.key import FleetKey
from earedge.fleet.messages import (
    FORMAT_VERSION,
    HEAD_KEY,
    DeletedRecord,
    Head,
    PersonRecord,
    combine_hashes,
    compute_hash,
)
from earedge.fleet.streams import BATCH_SIZE, SampleStream, StateSnapshot, StateStream
from earedge.gallery.membership import Term, Version
from earedge.gallery.records import Roster, RosterEntry, SampleRecord


@dataclass(frozen=True)
class _Publication:
    """One person as the leader publishes them."""

    key: str
    record: PersonRecord
    record_hash: int
    digests_by_key: dict[str, str]  # of the samples


class Publisher:
    """Holds the messages for one roster. `read_samples` returns stored samples by digest."""

    def __init__(
        self, key: FleetKey, read_samples: Callable[[Collection[str]], Mapping[str, SampleRecord]]
    ) -> None:
        self.people_hash = combine_hashes([])
        self._key, self._read_samples = key, read_samples
        self._publications: dict[str, _Publication] = {}  # by name
        self._digests_by_key: dict[str, str] = {}

    def set_roster(self, term: Term, roster: Roster) -> None:
        """Encode the people who have changed."""
        self._publications = {name: self._create_publication(term, name, one) for name, one in roster.items()}
        publications = self._publications.values()
        self._digests_by_key = {
            key: digest for one in publications for key, digest in one.digests_by_key.items()
        }
        self.people_hash = combine_hashes(one.record_hash for one in publications)

    def publish_samples(self, stream: SampleStream, resent_digests: Collection[str]) -> bool:
        """Publish the samples that `stream` lacks, and `resent_digests`. Return whether there were any."""
        stream.wait_for_delivery()
        stored_keys = stream.list_keys()
        samples = [
            (key, digest)
            for key, digest in self._digests_by_key.items()
            if key not in stored_keys or digest in resent_digests
        ]
        # In batches, so that a slow server never keeps the gallery locked.
        for start in range(0, len(samples), BATCH_SIZE):
            batch = dict(samples[start : start + BATCH_SIZE])
            records = self._read_samples(batch.values())
            stream.publish_values({key: records[digest] for key, digest in batch.items()})
        return bool(samples)

    def publish_people(
        self, stream: StateStream, snapshot: StateSnapshot, version: Version, *, renews_head: bool
    ) -> None:
        """Publish the records that differ from `snapshot`, and then a head whose version exceeds `version`."""
        publications = {one.key: one for one in self._publications.values()}
        values: dict[str, object] = dict.fromkeys(snapshot.records.keys() - publications, DeletedRecord())
        for key, publication in publications.items():
            if snapshot.record_hashes.get(key) != publication.record_hash:
                values[key] = publication.record
        stream.publish_values(values)
        if renews_head or snapshot.head != Head(version, self.people_hash, FORMAT_VERSION):
            # The time keeps the counter growing if the server has lost the last head.
            version = Version(version.term, max(version.counter + 1, time.time_ns() // 10**6))
            stream.publish_values({HEAD_KEY: Head(version, self.people_hash, FORMAT_VERSION)})

    def list_unused_keys(self, stream: SampleStream) -> set[str]:
        stream.wait_for_delivery()
        return stream.list_keys() - self._digests_by_key.keys()

    def _create_publication(self, term: Term, name: str, entry: RosterEntry) -> _Publication:
        known = self._publications.get(name)
        if known and known.record.term == term and known.record.entry == entry:
            return known
        record, compute_token = PersonRecord(term, name, entry), self._key.compute_token
        return _Publication(
            f"people.{compute_token(entry.details.person_id.encode())}",
            record,
            compute_hash(record),
            {compute_token(digest.encode()): digest for digest in entry.digests},
        )
