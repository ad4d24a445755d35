"""The event store: a gallery's events, and each sink's delivery cursor."""

import json
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from earedge.events.database import (
    LOCK_TIMEOUT_S,
    StoreError,
    begin_transaction,
    open_connection,
    translate_errors,
)
from earedge.events.types import Event, format_time_ms, parse_time_ms, restore_event

PAGE_ROW_COUNT = 500  # rows per query or deletion, so that no lock is held for long
DELETION_PAUSE_S = 0.005  # between two deletions, in which a run can take the write lock

_COLUMNS = ("type", "camera", "reason", "track", "video_time", "id")  # the fields that are stored unchanged
_SELECT_EVENTS = (
    f"SELECT sequence, time_ms, details, nullif(person_id, ''), nullif(name, ''), {', '.join(_COLUMNS)} "
    "FROM events LEFT JOIN labels USING (label)"
)

Label = tuple[str, str]  # a person id and a name under which it was stored; either may be empty


class EventStore(AbstractContextManager["EventStore"]):
    """Thread-safe, and safe across processes. It connects on first use, and again after a failure to.

    Every method raises StoreError. Events are returned as stale, with the name that they were stored under.
    """

    def __init__(self, path: Path, *, create: bool = False, lock_timeout_s: float = LOCK_TIMEOUT_S) -> None:
        self.path, self._create, self._lock_timeout_s = path, create, lock_timeout_s
        # One connection reads and one writes, so that a read never waits for the disk to sync.
        self._connections: dict[str, sqlite3.Connection] = {}
        self._locks = {"read": threading.Lock(), "write": threading.Lock()}
        self._is_closed = False

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._is_closed = True
        for role, lock in self._locks.items():
            if lock.acquire(timeout=self._lock_timeout_s):  # a write to a hung disk must not block the exit
                if connection := self._connections.pop(role, None):
                    connection.close()
                lock.release()

    def get_size_bytes(self) -> int:
        """Return the size of the file and its WAL. It does not raise."""
        size_bytes = 0
        for suffix in ("", "-wal"):
            with suppress(OSError):
                size_bytes += Path(f"{self.path}{suffix}").stat().st_size
        return size_bytes

    # Events

    def append_events(
        self,
        events: Sequence[Event],
        run: int = 0,
        sink_keys: Collection[str] = (),
        is_erased: Callable[[Event], bool] = lambda _: False,
    ) -> None:
        """Commit `events` as undelivered for `sink_keys`. An id that is stored already is skipped.

        `is_erased` is called under the write lock, so a concurrent erasure either precedes it or finds the row.
        """
        with self._open_transaction() as connection:
            sequences = [
                n for event in events if not is_erased(event) and (n := _insert_event(connection, event, run))
            ]
            connection.executemany(
                "INSERT INTO cursors VALUES (?, ?, ?, ?) ON CONFLICT (sink, run) DO UPDATE SET last = excluded.last",
                [(key, run, sequences[0] - 1, sequences[-1]) for key in sink_keys if sequences],
            )

    def iterate_events(
        self,
        since: datetime | None = None,
        until: datetime | None = None,
        types: Collection[str] | None = None,
    ) -> Iterator[Event]:
        """Yield the events with since <= time < until and one of `types`, in order of time."""
        position = round(since.timestamp() * 1000) if since else -(2**62), 0
        end_ms = round(until.timestamp() * 1000) if until else 2**62
        type_condition = "" if types is None else f"AND type IN ({', '.join('?' * len(types))})"
        while rows := self._query(
            f"{_SELECT_EVENTS} WHERE (time_ms, sequence) > (?, ?) AND time_ms < ? {type_condition} "
            f"ORDER BY time_ms, sequence LIMIT {PAGE_ROW_COUNT}",
            *position,
            end_ms,
            *(types or ()),
        ):
            yield from map(self._decode_row, rows)
            position = rows[-1][1], rows[-1][0]

    def iterate_latest_events(self, page_row_count: int = PAGE_ROW_COUNT) -> Iterator[Event]:
        """Yield the events in reverse order of storage."""
        sequence = 2**62
        while rows := self._query(
            f"{_SELECT_EVENTS} WHERE sequence < ? ORDER BY sequence DESC LIMIT ?", sequence, page_row_count
        ):
            yield from map(self._decode_row, rows)
            sequence = rows[-1][0]

    def iterate_events_by_time_descending(self, page_row_count: int = PAGE_ROW_COUNT) -> Iterator[Event]:
        """Yield the events, latest `time` first. A fleet's leader may store a door's events long after their time."""
        position = 2**62, 0
        while rows := self._query(
            f"{_SELECT_EVENTS} WHERE (time_ms, sequence) < (?, ?) ORDER BY time_ms DESC, sequence DESC LIMIT ?",
            *position,
            page_row_count,
        ):
            yield from map(self._decode_row, rows)
            position = rows[-1][1], rows[-1][0]

    def read_latest_event_id(self) -> str | None:
        rows = self._query("SELECT id FROM events ORDER BY sequence DESC LIMIT 1")
        return rows[0][0] if rows else None

    def list_events_after(self, event_id: str | None, limit: int) -> list[Event] | None:
        """Return the events that were stored after the one with `event_id`, or None if there is no such event.

        If `event_id` is None, return the first events.
        """
        found = (
            [(0,)] if event_id is None else self._query("SELECT sequence FROM events WHERE id = ?", event_id)
        )
        if not found:
            return None
        rows = self._query(
            f"{_SELECT_EVENTS} WHERE sequence > ? ORDER BY sequence LIMIT ?", found[0][0], limit
        )
        return [*map(self._decode_row, rows)]

    # Delivery

    def list_undelivered_ids(self, sink_key: str) -> list[str]:
        rows = self._query(
            "SELECT id FROM cursors CROSS JOIN events WHERE sink = ? AND events.run = cursors.run "
            "AND sequence > delivered AND sequence <= last ORDER BY sequence",
            sink_key,
        )
        return [event_id for (event_id,) in rows]

    def read_undelivered_event(self, sink_key: str, event_id: str) -> Event | None:
        """Return the event, or None if it was deleted or another run has delivered it."""
        rows = self._query(
            f"{_SELECT_EVENTS} JOIN cursors USING (run) WHERE id = ? AND sink = ? AND sequence > delivered",
            event_id,
            sink_key,
        )
        return self._decode_row(rows[0]) if rows else None

    def advance_cursor(self, sink_key: str, event_id: str) -> None:
        """Mark the event and the earlier ones of its run as delivered. An unknown `event_id` is ignored."""
        for sequence, run in self._query("SELECT sequence, run FROM events WHERE id = ?", event_id):
            with self._open_transaction() as connection:
                connection.execute(
                    "UPDATE cursors SET delivered = max(delivered, ?) WHERE sink = ? AND run = ?",
                    (sequence, sink_key, run),
                )
                connection.execute("DELETE FROM cursors WHERE delivered >= last")

    # Settings

    def read_settings(self, prefix: str) -> dict[str, Any]:
        """Return the settings whose keys start with `prefix`, by the rest of the key."""
        rows = self._query("SELECT key, value FROM settings WHERE instr(key, ?) = 1", prefix)
        return {key.removeprefix(prefix): json.loads(value) for key, value in rows}

    def write_setting(self, key: str, value: object) -> None:
        self.write_settings({key: value})

    def write_settings(self, values: Mapping[str, object]) -> None:
        """Store `values` by key, in one transaction. A value of None deletes its key."""
        with self._open_transaction() as connection:
            connection.executemany("DELETE FROM settings WHERE key = ?", [(key,) for key in values])
            connection.executemany(
                "INSERT INTO settings VALUES (?, ?)",
                [(key, json.dumps(value)) for key, value in values.items() if value is not None],
            )

    # Deletion

    def list_labels(self) -> list[Label]:
        """Return every label, including those of a commit that is in progress."""
        with self._open_transaction() as connection:
            return connection.execute("SELECT person_id, name FROM labels").fetchall()

    def delete_people(self, labels: Collection[Label]) -> int:
        """Delete the events with `labels`, and overwrite the labels in the file and its WAL. Return the count."""
        deleted_count = 0
        condition = "label = (SELECT label FROM labels WHERE person_id = ? AND name = ?)"
        for label in labels:
            deleted_count += self._delete_events(condition, label)
        self.purge_unused_labels()
        return deleted_count

    def delete_camera_events(
        self,
        camera: str | None,
        time_range: tuple[float, float],
        should_stop: Callable[[], bool] = lambda: False,
    ) -> int:
        """Delete the events of `camera`, or of all, in `time_range`: Unix seconds, without the end."""
        parameters = camera, *(1000 * time_s for time_s in time_range)
        return self._delete_events(
            "camera = coalesce(?, camera) AND time_ms >= ? AND time_ms < ?", parameters, should_stop
        )

    def _delete_events(
        self, condition: str, parameters: Sequence[object], should_stop: Callable[[], bool] = lambda: False
    ) -> int:
        """Delete the rows that match the SQL `condition`, in short transactions. Return their count."""
        deleted_count = 0
        query = f"SELECT sequence FROM events WHERE {condition} LIMIT {PAGE_ROW_COUNT}"
        while not should_stop() and (rows := self._query(query, *parameters)):
            with self._open_transaction() as connection:
                deleted_count += connection.executemany(
                    "DELETE FROM events WHERE sequence = ?", rows
                ).rowcount
            if len(rows) == PAGE_ROW_COUNT:
                time.sleep(DELETION_PAUSE_S)
        return deleted_count

    def purge_unused_labels(self) -> None:
        """Delete the labels and cursors that have no event, and leave no copy in free space or the WAL."""
        with self._open_transaction() as connection:
            # secure_delete misses the copies of a row that a page split left in a page's unallocated space.
            # Deleting every row frees all pages of the table and its index, and freed pages are zeroed.
            query = "SELECT * FROM labels WHERE EXISTS (SELECT 1 FROM events WHERE label = labels.label)"
            used_labels = connection.execute(query).fetchall()
            connection.execute("DELETE FROM labels")
            connection.executemany("INSERT INTO labels VALUES (?, ?, ?)", used_labels)
            connection.execute(
                "DELETE FROM cursors WHERE last < (SELECT coalesce(min(sequence), last + 1) FROM events)"
            )
        deadline = time.monotonic() + self._lock_timeout_s
        while True:  # SQLite does not wait for a concurrent checkpoint, as it does for readers and writers
            with self._lock_connection("write") as connection:
                if not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                    return
            if time.monotonic() > deadline:
                raise StoreError(
                    f"{self.path}: another program holds a transaction, so the WAL was not cleared"
                )
            time.sleep(DELETION_PAUSE_S)

    def _query(self, statement: str, *parameters: object) -> list[Any]:
        with translate_errors(self.path):
            if "read" not in self._connections and not self.path.exists():  # only a write creates the file
                return []
        with self._lock_connection("read") as connection:
            return connection.execute(statement, parameters).fetchall()

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock_connection("write") as connection, begin_transaction(connection):
            yield connection

    @contextmanager
    def _lock_connection(self, role: str) -> Iterator[sqlite3.Connection]:
        with self._locks[role], translate_errors(self.path):
            if self._is_closed:
                raise StoreError(f"{self.path}: the event store is closed")
            if role not in self._connections:
                self._connections[role] = open_connection(
                    self.path, create=self._create, timeout_s=self._lock_timeout_s
                )
            yield self._connections[role]

    def _decode_row(self, row: Sequence[Any]) -> Event:
        fields = dict(zip(("person_id", "name", *_COLUMNS), row[3:], strict=True))
        try:
            return restore_event(json.loads(row[2]) | fields | {"time": format_time_ms(row[1])})
        except (ValueError, TypeError, OverflowError):
            raise StoreError(f"{self.path}: event {row[0]} is corrupt") from None


def _insert_event(connection: sqlite3.Connection, event: Event, run: int) -> int | None:
    """Return the new row's sequence number, or None if its id is stored already."""
    fields = json.loads(event.encode())  # which replaces text that is not valid Unicode
    label, label_number = (fields.pop("person_id", ""), fields.pop("name", "")), None
    if any(label):
        connection.execute("INSERT OR IGNORE INTO labels (person_id, name) VALUES (?, ?)", label)
        query = "SELECT label FROM labels WHERE person_id = ? AND name = ?"
        (label_number,) = connection.execute(query, label).fetchone()
    values = [
        run,
        label_number,
        parse_time_ms(fields.pop("time")),
        *(fields.pop(name, None) for name in _COLUMNS),
    ]
    cursor = connection.execute(
        f"INSERT OR IGNORE INTO events (run, label, time_ms, {', '.join(_COLUMNS)}, details) "
        f"VALUES ({'?, ' * len(values)}?)",
        [*values, json.dumps(fields, separators=(",", ":"))],
    )
    return cursor.lastrowid if cursor.rowcount else None
