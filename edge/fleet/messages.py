"""What a fleet's members exchange. Each message is MessagePack, encrypted for its subject."""

from collections.abc import Iterable
from functools import reduce
from hashlib import blake2b
from operator import xor
from typing import Any

from msgspec import Struct, msgpack

from earedge.gallery.membership import Term, Version
from earedge.gallery.records import RosterEntry

FORMAT_VERSION = 1
HASH_BYTES = 16
HEAD_KEY = "head"


class Message(Struct, frozen=True, tag=True):
    """The class and field names are sent. A reader ignores the fields that it does not know."""


# In the stream `state`


class PersonRecord(Message, frozen=True):
    term: Term  # of the leader that published it
    name: str
    entry: RosterEntry  # its digests are sorted. Each sample is a message in the stream `samples`


class DeletedRecord(Message, frozen=True):
    """Replaces a PersonRecord, since a consumer is not told of a deleted message. It erases nobody."""


class Erasures(Message, frozen=True):
    hashes: list[str]  # tombstones. Any member publishes those that the stream lacks


class VersionMarker(Message, frozen=True):
    """A leader's claim, or the version that a door holds if the stream has fallen behind it."""

    version: Version


class Head(Message, frozen=True):
    """Commits the current PersonRecords. A door applies them only if their combined hash is `people_hash`."""

    version: Version
    people_hash: bytes
    format_version: int


StateMessage = PersonRecord | DeletedRecord | Erasures | VersionMarker | Head


# Between connected members. The server stores none of these


class DoorReport(Message, frozen=True):
    door_id: str
    name: str
    state_hash: bytes | None  # of what its gallery holds; None while that is not known
    people_count: int
    offer_count: int
    has_event_store: bool
    latest_event_id: str | None
    missing_digests: list[str]  # of some samples that it could not fetch
    error: str | None
    is_stopping: bool = False


class Ping(Message, frozen=True):
    """To every door, it requests a report. To one door, it detects a second user of that door's id."""


class EventRequest(Message, frozen=True):
    """Requests the events after the first of `cursor_ids` that the door's store has, or else from the start."""

    cursor_ids: list[str]


class EventBatch(Message, frozen=True):
    events: list[dict[str, Any]]
    last_event_id: str | None  # of the last row that was read, which may be omitted from `events`
    has_more: bool


class OfferRequest(Message, frozen=True):
    offset: int


class Offer(Message, frozen=True):
    """A person whom a door has and the leader lacks, or whom it has with more samples or less access."""

    name: str
    entry: RosterEntry
    is_new: bool


class SampleRequest(Message, frozen=True):
    digest: str  # of an offered sample


DoorRequest = Ping | EventRequest | OfferRequest | SampleRequest


def compute_hash(value: object) -> int:
    return int.from_bytes(blake2b(msgpack.encode(value), digest_size=HASH_BYTES).digest(), "big")


def combine_hashes(hashes: Iterable[int]) -> bytes:
    """Return the hash of a set from the hashes of its items, in any order."""
    return reduce(xor, hashes, 0).to_bytes(HASH_BYTES, "big")


def compute_state_hash(people_hash: bytes, tombstones_hash: int) -> bytes:
    """Return the value that is equal on the leader and on each door that is up to date."""
    return combine_hashes([int.from_bytes(people_hash, "big"), tombstones_hash])
