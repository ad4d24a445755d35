"""The record of what a gallery has erased. It holds one-way hashes only: no id, name or digest."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from earedge.gallery.names import derive_person_id
from earedge.gallery.records import Details, Roster, RosterEntry


@dataclass(frozen=True)
class Tombstones:
    hashes: frozenset[str] = frozenset()

    @classmethod
    def from_erased(cls, people: Iterable[RosterEntry] = (), digests: Iterable[str] = ()) -> "Tombstones":
        """Return the tombstones of erased `people`, and of the samples removed from people who stay."""
        hashes = {_compute_hash("sample", digest) for digest in digests}
        hashes.update(
            _compute_hash("id", person_id) for entry in people for person_id in _list_possible_ids(entry)
        )
        return cls(frozenset(hashes))

    def __or__(self, other: "Tombstones") -> "Tombstones":
        return Tombstones(self.hashes | other.hashes)

    def __sub__(self, other: "Tombstones") -> "Tombstones":
        return Tombstones(self.hashes - other.hashes)

    def exclude_enrolled(self, roster: Roster) -> "Tombstones":
        """Return a copy without the ids of `roster`, so that nobody is both enrolled and erased."""
        return self.exclude_people(entry.details for entry in roster.values())

    def exclude_people(self, people: Iterable[Details]) -> "Tombstones":
        if not self.hashes:
            return self
        return Tombstones(
            self.hashes.difference(_compute_hash("id", one) for details in people for one in details.all_ids)
        )

    def has_id(self, person_id: str) -> bool:
        return _compute_hash("id", person_id) in self.hashes

    def has_person(self, entry: RosterEntry) -> bool:
        """Return True if `entry` has an erased person's id, or one of their samples."""
        return any(map(self.has_id, _list_possible_ids(entry)))

    def has_sample(self, digest: str) -> bool:
        return _compute_hash("sample", digest) in self.hashes or self.has_id(derive_person_id(digest))


def _list_possible_ids(entry: RosterEntry) -> list[str]:
    """Return the person's ids, and every id that a gallery of format 1 or 2 may have derived for them."""
    return [*entry.details.all_ids, *map(derive_person_id, entry.digests)]


def _compute_hash(kind: str, value: str) -> str:
    return hashlib.sha256(f"erased {kind} {value}".encode()).hexdigest()[:24]
