"""The fleet's two JetStream streams, each used as a key-value store in which a key's latest message counts.

A key-value bucket drops a replaced value but leaves its bytes in the server's files. So these streams retain
every message until the leader deletes it, which overwrites the bytes.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from nats.aio.msg import Msg
from nats.js import JetStreamContext, api
from nats.js.errors import APIError, NotFoundError

from earedge.fleet.connection import Connection
from earedge.fleet.messages import (
    HEAD_KEY,
    Erasures,
    Head,
    PersonRecord,
    StateMessage,
    VersionMarker,
    compute_hash,
)
from earedge.gallery.membership import Version
from earedge.gallery.records import SampleRecord
from earedge.gallery.storage.tombstones import Tombstones

BATCH_SIZE = 64  # concurrent requests
MAX_MESSAGE_HASH_COUNT = 10_000
CONSUMER_TIMEOUT_S = 30.0  # after which the server deletes the consumer of a closed connection
DELIVERY_POLL_INTERVAL_S = 0.005
MISSING_MESSAGE_CODES = (10037, 10043, 10057)  # JetStream's errors for the deletion of an absent message

Item = TypeVar("Item")
Result = TypeVar("Result")


class Stream:
    """After `start_consumer`, it has the sequence number of every message. Its calls raise ServerError."""

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection, self._prefix = connection, f"{connection.prefix}{name}."
        self.name = f"earedge-{connection.key.fleet_id}-{name}"
        self._jetstream = connection.client.jetstream(timeout=connection.config.request_timeout_s)
        self._subscription: JetStreamContext.PushSubscription | None = None
        self._has_gap, self.delivered_count = False, 0
        # Only the connection's thread uses these.
        self._sequences: dict[str, int] = {}  # of the current message, by key
        self._obsolete_sequences: set[int] = set()  # of replaced and invalid messages

    def start_consumer(self, *, headers_only: bool = False) -> None:
        """Create the stream if it is missing, and receive all of its messages from now on."""

        async def create_consumer() -> None:
            try:
                await self._jetstream.stream_info(self.name)
            except NotFoundError:
                await self._jetstream.add_stream(name=self.name, subjects=[f"{self._prefix}>"])
            self._subscription = await self._jetstream.subscribe(
                f"{self._prefix}>",
                cb=self._handle_message,
                stream=self.name,
                ordered_consumer=True,
                headers_only=headers_only,
                inactive_threshold=CONSUMER_TIMEOUT_S,
            )

        self._connection.run_coroutine(create_consumer())

    def wait_for_delivery(self) -> None:
        """Return when every message that the server has stored so far has been received."""

        async def poll_consumer() -> None:
            assert self._subscription
            timeout_s, last_count, deadline = self._connection.config.request_timeout_s, -1, 0.0
            while not self._has_gap:
                info = await self._subscription.consumer_info()
                if (
                    info.delivered
                    and not info.num_pending
                    and self.delivered_count >= info.delivered.consumer_seq
                ):
                    return
                if self.delivered_count != last_count:
                    last_count, deadline = self.delivered_count, time.monotonic() + timeout_s
                elif time.monotonic() > deadline:
                    break
                await asyncio.sleep(DELIVERY_POLL_INTERVAL_S)
            raise self._connection.create_error("it does not deliver all of the fleet's messages")

        self._connection.run_coroutine(poll_consumer())

    def list_keys(self) -> set[str]:
        return self._call_on_loop(lambda: {*self._sequences})

    def publish_values(self, values: Mapping[str, object]) -> None:
        """Store `values` by key, and return when the server has acknowledged them all."""

        def publish_value(key: str) -> Awaitable[api.PubAck]:
            payload = self._connection.key.encrypt_message(self._prefix + key, values[key])
            self._connection.sent_bytes += len(payload)
            return self._jetstream.publish(self._prefix + key, payload)

        self._map_concurrently(publish_value, [*values])

    def list_obsolete_sequences(self, keys: Collection[str] = ()) -> set[int]:
        """Return the sequence numbers of the replaced and invalid messages, after adding those of `keys`."""

        def update_sequences() -> set[int]:
            self._obsolete_sequences.update(self._sequences.pop(key) for key in self._sequences.keys() & keys)
            return {*self._obsolete_sequences}

        return self._call_on_loop(update_sequences)

    def erase_messages(self, sequences: Iterable[int]) -> None:
        """Delete obsolete messages. The server overwrites their bytes."""

        async def erase_message(sequence: int) -> None:
            try:
                await self._jetstream.delete_msg(self.name, sequence)
            except APIError as error:
                if error.err_code not in MISSING_MESSAGE_CODES or not await self._is_absent(sequence):
                    raise
            self._obsolete_sequences.discard(sequence)

        self._map_concurrently(erase_message, sorted(sequences))

    def check_message_count(self) -> None:
        """Raise ServerError if the stream has lost a current message, as after a purge."""

        async def compare_counts() -> None:
            expected_count = len(self._sequences)
            if (await self._jetstream.stream_info(self.name)).state.messages < expected_count:
                raise self._connection.create_error("it has lost some of the fleet's messages")

        self._connection.run_coroutine(compare_counts())

    def _accept_message(self, key: str, message: Msg) -> bool:
        """Return False if `message` is invalid, and so does not replace the current one."""
        return True

    async def _handle_message(self, message: Msg) -> None:
        sequence, key = message.metadata.sequence, message.subject.removeprefix(self._prefix)
        self._has_gap |= sequence.consumer != self.delivered_count + 1
        if not self._accept_message(key, message):
            self._obsolete_sequences.add(sequence.stream)
        else:
            if key in self._sequences:
                self._obsolete_sequences.add(self._sequences[key])
            self._sequences[key] = sequence.stream
        self.delivered_count += 1

    async def _is_absent(self, sequence: int) -> bool:
        with suppress(NotFoundError):
            return not await self._jetstream.get_msg(self.name, sequence)
        return True

    def _call_on_loop(self, function: Callable[[], Result]) -> Result:
        async def call_function() -> Result:
            return function()

        return self._connection.run_coroutine(call_function())

    def _map_concurrently(
        self, function: Callable[[Item], Awaitable[Result]], items: Sequence[Item]
    ) -> list[Result]:
        async def map_items() -> list[Result]:
            results: list[Result] = []
            for start in range(0, len(items), BATCH_SIZE):
                results += await asyncio.gather(*map(function, items[start : start + BATCH_SIZE]))
            return results

        return self._connection.run_coroutine(map_items()) if items else []


class SampleStream(Stream):
    """One message for each sample, by the keyed hash of its digest. A door fetches only those that it lacks."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, "samples")

    def fetch_samples(self, digests: Collection[str]) -> dict[str, SampleRecord]:
        """Return the samples that the server has and that are authentic, by digest."""
        key = self._connection.key

        async def fetch_sample(digest: str) -> SampleRecord | None:
            subject = self._prefix + key.compute_token(digest.encode())
            with suppress(NotFoundError):
                message = await self._jetstream.get_last_msg(self.name, subject)
                record: SampleRecord | None = key.decrypt_message(subject, message.data or b"", SampleRecord)
                return record
            return None

        ordered_digests = [*digests]
        records = self._map_concurrently(fetch_sample, ordered_digests)
        return {digest: record for digest, record in zip(ordered_digests, records, strict=True) if record}


class StateSnapshot(NamedTuple):
    head: Head | None
    records: dict[str, PersonRecord]  # by key
    record_hashes: dict[str, int]  # by key
    tombstones: Tombstones
    marked_versions: frozenset[Version]

    def get_greatest_version(self, *others: Version | None) -> Version | None:
        versions = (*self.marked_versions, self.head.version if self.head else None, *others)
        return max(filter(None, versions), default=None)


class StateStream(Stream):
    """The people, tombstones and versions, all of which it holds in memory. `on_message` must not block."""

    def __init__(self, connection: Connection, on_message: Callable[[], object] = lambda: None) -> None:
        super().__init__(connection, "state")
        self._on_message = on_message
        self._state = StateSnapshot(None, {}, {}, Tombstones(), frozenset())
        self._new_hashes: set[str] = set()

    def get_snapshot(self) -> StateSnapshot:
        def copy_state() -> StateSnapshot:
            if self._new_hashes:
                tombstones = self._state.tombstones | Tombstones(frozenset(self._new_hashes))
                self._state, self._new_hashes = self._state._replace(tombstones=tombstones), set()
            state = self._state
            return state._replace(records={**state.records}, record_hashes={**state.record_hashes})

        return self._call_on_loop(copy_state)

    def publish_tombstones(self, tombstones: Tombstones) -> None:
        hashes = sorted(tombstones.hashes)
        starts = range(0, len(hashes), MAX_MESSAGE_HASH_COUNT)
        self._publish_by_content(
            "erasures", [Erasures(hashes[n : n + MAX_MESSAGE_HASH_COUNT]) for n in starts]
        )

    def publish_version(self, version: Version) -> None:
        self._publish_by_content("versions", [VersionMarker(version)])

    def _publish_by_content(self, kind: str, messages: Iterable[StateMessage]) -> None:
        """The key follows from the content, so a message replaces only its duplicates."""
        compute_token = self._connection.key.compute_token
        self.publish_values({f"{kind}.{compute_token(b'%d' % compute_hash(one))}": one for one in messages})

    def _accept_message(self, key: str, message: Msg) -> bool:
        value, state = (
            self._connection.key.decrypt_message(message.subject, message.data, StateMessage),
            self._state,
        )
        if isinstance(value, PersonRecord):
            state.records[key], state.record_hashes[key] = value, compute_hash(value)
        elif isinstance(value, Erasures):
            self._new_hashes.update(value.hashes)
        elif isinstance(value, VersionMarker):
            self._state = state._replace(marked_versions=state.marked_versions | {value.version})
        elif isinstance(value, Head) and key == HEAD_KEY:
            self._state = state._replace(head=value)
        elif value and key in state.records:
            del state.records[key], state.record_hashes[key]
        self._on_message()
        return value is not None
