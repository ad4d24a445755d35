"""What a leader and a door share: a thread that stays connected, and synchronizes after each change."""

import logging
import threading
import time
from abc import abstractmethod
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from earedge.errors import EarEdgeError
from earedge.fleet.connection import Connection, FleetConfig, ServerAddress, ServerError
from earedge.fleet.key import FleetKey
from earedge.fleet.local_state import TombstoneFile, load_membership
from earedge.fleet.messages import FORMAT_VERSION
from earedge.fleet.streams import SampleStream, StateSnapshot, StateStream
from earedge.gallery.gallery import Gallery
from earedge.gallery.import_export.replica import GalleryReplica
from earedge.gallery.records import CropTemplateExtractor
from earedge.system.files import get_file_signature
from earedge.system.threads import limit_blas_threads, lower_thread_priority
from earedge.system.worker import Worker

logger = logging.getLogger(__name__)


class Member(AbstractContextManager["Member"]):
    """A context manager that starts and stops its threads. Only they use `gallery`."""

    leads: bool

    def __init__(
        self, gallery: Gallery, url: str, key_file: Path, ca_file: Path | None, config: FleetConfig
    ) -> None:
        self._address = ServerAddress(url, ca_file)
        self._gallery, self._config = gallery, config
        self._key = FleetKey.read_file(key_file, create=self.leads)
        self._membership = load_membership(gallery.path, self._key.fleet_id, leads=self.leads)
        self._tombstone_file = TombstoneFile(gallery.path, self._key.fleet_id)
        self._replica = GalleryReplica(gallery.storage, self._get_extractor)
        self._connection: Connection | None = None
        self._error: str | None = None
        self._logged_errors: set[str] = set()
        self._wake, self._is_sync_requested = threading.Event(), False
        self._worker = Worker("fleet", self._run_loop, self._close_connection)

    def __enter__(self) -> "Member":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        self._worker.start()

    def close(self) -> None:
        self._worker.stop()

    def get_error(self) -> str | None:
        """Return why changes are not being replicated, or None. It does not block."""
        connection = self._connection
        if connection and connection.is_denied:
            return str(connection.create_error(""))
        is_connected = connection and connection.is_connected
        return self._error or (None if is_connected else f"{self._address.name}: no connection")

    def list_incomplete_doors(self) -> list[str]:
        """Return the names of the doors that may have events which this member's store lacks. It does not block."""
        return []

    def as_json(self) -> dict[str, Any]:
        return {"leads": self.leads, "broker": self._address.name, "error": self.get_error()}

    @abstractmethod
    def _sync_locally(self) -> None:
        """Do the part of a synchronization that needs no server."""

    @abstractmethod
    def _start_session(self, connection: Connection) -> None:
        """Subscribe on a new connection."""

    @abstractmethod
    def _sync_with_server(self, *, is_periodic: bool) -> None:
        """Raise ServerError to reconnect. After any other error, the connection stays open."""

    def _get_extractor(self) -> CropTemplateExtractor:
        """The replica calls this for each sample, so a long synchronization ends soon after `close`."""
        if self._worker.is_stop_requested:
            raise EarEdgeError("the synchronization was interrupted")
        return self._gallery.extractor

    def _request_sync(self) -> None:
        self._is_sync_requested = True
        self._wake.set()

    def _handle_tick(self) -> None:
        self._wake.set()

    def _handle_state_message(self) -> None:
        self._request_sync()

    def _open_streams(self, connection: Connection) -> None:
        self._state_stream = StateStream(connection, self._handle_state_message)
        self._sample_stream = SampleStream(connection)
        self._state_stream.start_consumer()
        self._state_stream.wait_for_delivery()

    def _read_snapshot(self) -> StateSnapshot:
        """Return the server's state, after storing its tombstones."""
        snapshot = self._state_stream.get_snapshot()
        self._tombstone_file.add_tombstones(snapshot.tombstones)
        return snapshot

    def _check_format(self, snapshot: StateSnapshot) -> None:
        if snapshot.head and snapshot.head.format_version > FORMAT_VERSION:
            raise EarEdgeError("the fleet was published by a newer earedge. Upgrade earedge on this machine")

    def _close_connection(self) -> None:
        if connection := self._connection:
            connection.close()

    def _run_loop(self, worker: Worker) -> None:
        lower_thread_priority()
        while not worker.is_stop_requested:
            try:
                with suppress(
                    EarEdgeError, OSError
                ):  # it recurs, and is reported, once there is a connection
                    self._sync_locally()
                with Connection(self._address, self._key, self._config, self._handle_tick) as connection:
                    self._connection = connection
                    connection.connect_client()
                    self._start_session(connection)
                    self._run_session(connection, worker)
            except Exception as error:  # the thread must outlive any failure
                self._record_error(error)
            worker.sleep(self._config.retry_interval_s)

    def _run_session(self, connection: Connection, worker: Worker) -> None:
        config, signature = self._config, None
        check_time = time.monotonic() + config.check_interval_s
        while not worker.is_stop_requested:
            self._wake.clear()
            is_periodic = time.monotonic() > check_time
            if not connection.is_connected or (is_periodic and connection.is_denied):
                raise connection.create_error("no connection")
            previous_signature, signature = signature, get_file_signature(self._gallery.path)
            has_file_changed = signature != previous_signature and self._replica.is_stale
            if is_periodic or self._is_sync_requested or has_file_changed or previous_signature is None:
                self._is_sync_requested = False
                self._try_sync(is_periodic=is_periodic)
                if is_periodic:
                    check_time = time.monotonic() + config.check_interval_s
            self._wake.wait(config.gallery_poll_interval_s if self.leads else config.door_poll_interval_s)

    def _try_sync(self, *, is_periodic: bool) -> None:
        try:
            with limit_blas_threads():
                self._sync_with_server(is_periodic=is_periodic)
        except ServerError:
            raise
        except Exception as error:  # such as a full disk
            self._record_error(error)
            return
        self._error = None
        if is_periodic and self._logged_errors:
            self._logged_errors.clear()
            logger.info("fleet: working again")

    def _record_error(self, error: Exception) -> None:
        # Another exception's text might quote a person's data.
        self._error = str(error) if isinstance(error, EarEdgeError | OSError) else type(error).__name__
        if self._error not in self._logged_errors and not self._worker.is_stop_requested:
            self._logged_errors.add(self._error)
            logger.warning("fleet: %s", self._error)
