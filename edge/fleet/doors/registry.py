"""A leader's list of its doors. It is stored, so that a door that is off stays listed after a restart."""

import logging
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import msgspec

from earedge.errors import NotFoundError
from earedge.fleet.messages import DoorReport
from earedge.gallery.import_export.merging import make_unique_name
from earedge.gallery.membership import write_private_json
from earedge.gallery.names import compute_name_key

SAVE_INTERVAL_S = 60.0  # for changes of `last_seen_s` alone

DoorStatus = Literal["up_to_date", "behind", "unknown"]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class KnownDoor:
    """The field names are stored."""

    name: str  # unique among the doors
    reported_name: str
    state_hash: bytes | None  # the last that it reported
    people_count: int
    offer_count: int
    last_seen_s: float  # Unix time


class DoorRegistry:
    """Thread-safe. Only `save_changes` and `forget_door` block."""

    def __init__(self, gallery_path: Path, fleet_id: str, offline_timeout_s: float) -> None:
        self._path, self._fleet_id = gallery_path.with_name(f".{gallery_path.name}.fleet-doors"), fleet_id
        self._offline_timeout_s = offline_timeout_s
        self._doors = self._read_file()  # by id
        self._reports: dict[str, tuple[DoorReport, float]] = {}  # on this connection, with the monotonic time
        self._lock, self._file_lock = threading.Lock(), threading.Lock()
        self._saved_doors, self._save_time = {**self._doors}, time.monotonic()

    def record_report(self, report: DoorReport) -> None:
        with self._lock:
            if (known := self._doors.get(report.door_id)) and known.reported_name == report.name:
                name = known.name
            else:
                others = [door for door in self._doors.values() if door is not known]
                name = make_unique_name(report.name, {compute_name_key(door.name) for door in others})
            self._doors[report.door_id] = KnownDoor(
                name, report.name, report.state_hash, report.people_count, report.offer_count, time.time()
            )
            self._reports[report.door_id] = report, time.monotonic()

    def discard_reports(self) -> None:
        """Count every door as offline until its next report."""
        with self._lock:
            self._reports.clear()

    def list_doors(self) -> list[tuple[str, KnownDoor, DoorReport | None]]:
        """Return each door's id, what is stored of it and, if it is online, its latest report."""
        oldest_time = time.monotonic() - self._offline_timeout_s
        with self._lock:
            reports = {
                door_id: report
                for door_id, (report, report_time) in self._reports.items()
                if report_time > oldest_time and not report.is_stopping
            }
            return [(door_id, door, reports.get(door_id)) for door_id, door in self._doors.items()]

    def check_door_exists(self, door_id: str) -> None:
        if door_id not in self._doors:
            raise NotFoundError("no such door")

    def forget_door(self, door_id: str) -> None:
        """Remove a decommissioned door. It is listed again if it reports."""
        with self._lock:
            self.check_door_exists(door_id)
            del self._doors[door_id]
            self._reports.pop(door_id, None)
        self.save_changes()

    def save_changes(self, *, force: bool = False) -> None:
        with self._file_lock:
            with self._lock:
                doors, saved = {**self._doors}, self._saved_doors
            is_due = force or time.monotonic() > self._save_time + SAVE_INTERVAL_S
            if doors != saved if is_due else _omit_times(doors) != _omit_times(saved):
                write_private_json(self._path, {self._fleet_id: doors})
                self._saved_doors, self._save_time = doors, time.monotonic()

    def _read_file(self) -> dict[str, KnownDoor]:
        try:
            by_fleet = msgspec.json.decode(self._path.read_bytes(), type=dict[str, dict[str, KnownDoor]])
        except FileNotFoundError:
            return {}
        except (msgspec.DecodeError, UnicodeDecodeError):
            logger.warning("%s is corrupt, so a door is listed only after it has connected again", self._path)
            return {}
        return by_fleet.get(self._fleet_id, {})


def _omit_times(doors: dict[str, KnownDoor]) -> dict[str, KnownDoor]:
    return {door_id: replace(door, last_seen_s=0) for door_id, door in doors.items()}


def serialize_door(
    door_id: str, door: KnownDoor, report: DoorReport | None, state_hash: bytes | None
) -> dict[str, Any]:
    """Return a door's row of /api/fleet. `state_hash` is that of the leader's gallery, if it is known."""
    status: DoorStatus = "unknown"
    if state_hash and door.state_hash not in (None, state_hash):
        status = "behind"
    elif state_hash and report and report.state_hash == state_hash and not report.error:
        status = "up_to_date"
    return {
        "id": door_id,
        "name": door.name,
        "online": report is not None,
        "status": status,
        "up_to_date": status == "up_to_date",
        "people": door.people_count,
        "offer_count": door.offer_count,
        "offline_seconds": None if report else max(0, round(time.time() - door.last_seen_s)),
        "error": report and report.error,
    }
