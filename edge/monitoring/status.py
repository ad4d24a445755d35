"""The status and health of an application. They are computed only on request."""

import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from earedge.access.camera_setup import CameraSetup
from earedge.access.controller import AccessController
from earedge.config.schema import RunOptions
from earedge.errors import EarEdgeError
from earedge.events.attendance.rows import get_local_zone_name
from earedge.media.frames import Frame
from earedge.monitoring.active_models import ActiveModels
from earedge.monitoring.camera_status import CameraStatus
from earedge.monitoring.placement_inspector import PlacementInspector
from earedge.monitoring.visit_history import VisitHistory
from earedge.results import Ear
from earedge.system.files import get_file_signature


@dataclass(frozen=True)
class StatusConfig:
    max_result_age_s: float = 10.0  # a camera whose latest result is older is unhealthy
    recent_event_count: int = 30  # events in /status.json


DEFAULT_STATUS_CONFIG = StatusConfig()


class StatusMonitor:
    def __init__(
        self,
        options: RunOptions,
        models: ActiveModels,
        cameras: Sequence[CameraStatus],
        history: VisitHistory,
        setup: CameraSetup,
        inspector: PlacementInspector,
        access: AccessController | None = None,
        config: StatusConfig = DEFAULT_STATUS_CONFIG,
    ) -> None:
        self.cameras, self.history, self._access = cameras, history, access
        self._options, self._models, self._config = options, models, config
        self.setup, self._inspector = setup, inspector
        self._run_id = uuid.uuid4().hex  # lets an open web UI detect a restart
        self._calibration_cache: tuple[object, str | None] = None, None  # the cache key and the status

    def get_health_error(self) -> str | None:
        """Return why the application is unhealthy, or None.

        It tests the age of each camera's result, so it detects a stalled pipeline as well as a lost camera.
        """
        if not all(map(self._get_fresh_result, self.cameras)):
            return "no fresh frames"
        if not self._can_identify():
            return "nobody can be named"
        return self._access.get_health_error() if self._access else None

    def serialize_health(self) -> dict[str, Any]:
        """Return the body of /api/health. It may read the gallery file."""
        error = self.get_health_error()
        return {
            "ok": not error,
            "cause": error,
            "cameras": [
                {"name": camera.name, "up": camera.is_up, "fps": round(camera.fps, 1)}
                for camera in self.cameras
            ],
            "bundle": self._models.bundle_id,
            "bundle_error": self._models.load_error,
            "calibration": self._get_calibration_status(),
            "event_store": self._serialize_store(),
        }

    def serialize_status(self) -> dict[str, Any]:
        """Return the body of /status.json. It reads the event store, and schedules a placement inspection."""
        self._inspector.request_inspection()
        now = datetime.now().astimezone()
        recent_events = self.history.list_events(self._config.recent_event_count)
        return {
            "description": self._models.runtime_name,
            "run": self._run_id,
            "time": now.isoformat(timespec="seconds"),
            "time_zone": get_local_zone_name() or now.tzname(),
            "can_identify": self._can_identify(),
            "hardware_error": self._access.get_health_error() if self._access else None,
            "cameras": [self._serialize_camera(camera) for camera in self.cameras],
            "event_store": self._serialize_store(),
            "events": [event.as_json() for event in reversed(recent_events)],
        }

    def _can_identify(self) -> bool:
        return self._options.class_as_name or self._models.recognizer.reloader.can_identify

    def _get_fresh_result(self, camera: CameraStatus) -> tuple[Frame, list[Ear]] | None:
        result = camera.latest_result
        return (
            result if result and time.monotonic() - result[0].time < self._config.max_result_age_s else None
        )

    def _serialize_store(self) -> str:
        """Return the event store's state. A failing store does not make the door unhealthy."""
        recorder = self.history.recorder
        return "failing" if recorder.error else "on" if recorder.store else "off"

    def _serialize_camera(self, camera: CameraStatus) -> dict[str, Any]:
        result, options = self._get_fresh_result(camera), self.setup.get_options(camera.name)
        cause = "this device has stopped processing its frames" if camera.is_up else camera.outage_cause
        return {
            "name": camera.name,
            "up": bool(result),
            "fps": round(camera.fps, 1) if result else 0.0,
            "size": result and result[0].buffer.shape[1::-1],
            "hints": camera.placement.list_hints(result[0].buffer, result[1]) if result else [cause],
            "aim": camera.placement.as_json() if result else None,
            "zone": options.parse_zone("").corners_xy,
            "has_lock": options.has_lock,
            "admits_nobody": options.allow == [],
            "last_visit": self.history.get_last_visit(camera.name),
        }

    def _get_calibration_status(self) -> str | None:
        """Return the status of the site calibration, or None if the gallery is unreadable."""
        gallery = self._models.recognizer.gallery
        cached_key, status = self._calibration_cache
        if cached_key != (key := (self._models.bundle_id, get_file_signature(gallery.path))):
            status = None
            with suppress(EarEdgeError, OSError):
                status = gallery.clone_for_thread().get_calibration_status()
                self._calibration_cache = key, status
        return status
