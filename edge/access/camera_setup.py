"""The camera settings that an administrator changes in the web UI. A run option overrides and locks its setting.

They are in the event store, with a copy in GALLERY.setup: a store that is corrupt or was deleted must not lift
an access rule.
"""

import json
import logging
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from earedge.access.policy import AccessRule
from earedge.config.loader import convert_options, validate_ranges
from earedge.config.schema import CameraOptions, RunOptions
from earedge.enrollment.preconditions import ConflictError, check_unchanged
from earedge.errors import EarEdgeError
from earedge.events.database import StoreError, get_store_path
from earedge.events.store import EventStore
from earedge.media.addresses import parse_camera
from earedge.system.files import write_atomically

SETTING_NAMES = ("zone", "min_ear", "rotate", "allow")
KEY_PREFIX = "camera/"  # of the store's settings, followed by a camera's name
LOCK_TIMEOUT_S = 5.0

Settings = dict[str, Any]  # JSON values by option name, as in a [cameras.NAME] table

logger = logging.getLogger(__name__)


class CameraSetup:
    """Thread-safe. Raises EarEdgeError if the saved settings are invalid."""

    def __init__(self, options: RunOptions, camera_names: Sequence[str], gallery_path: Path) -> None:
        self._options, self._lock = options, threading.Lock()
        self._store_path = get_store_path(gallery_path)
        self._copy_path = gallery_path.with_name(f"{gallery_path.name}.setup")
        saved = self._read_settings() if camera_names else {}
        self._saved = {name: saved.get(_encode_name(name), {}) for name in camera_names}
        self._unconfirmed_names = self._list_unconfirmed_cameras(saved)
        for name in self._unconfirmed_names:
            self._saved[name] = {"allow": []}
        self._effective = {name: self._merge_options(name, self._saved[name]) for name in camera_names}

    def get_options(self, camera_name: str) -> RunOptions:
        """Return the camera's effective options: the same object until they change. Never blocks."""
        return self._effective[camera_name]

    def serialize_camera(self, camera_name: str) -> dict[str, Any]:
        options = self._effective[camera_name]
        return {
            "name": camera_name,
            **_serialize_settings(options),
            "mirror": options.mirror,
            "fixed": self._list_fixed_settings(camera_name),
            "unconfirmed": camera_name in self._unconfirmed_names,
        }

    def update_camera(self, camera_name: str, changes: Settings, expected: Settings) -> None:
        """Save and apply all of `changes`, or raise and change nothing. A value of None restores the default.

        Raises ConflictError if a run option fixes a setting, or if one does not have its value in `expected`.
        """
        if fixed := [name for name in self._list_fixed_settings(camera_name) if name in changes]:
            raise ConflictError(f"`{fixed[0]}` is set by the config file or a flag; change it there")
        with self._lock:
            settings = {k: v for k, v in (self._saved[camera_name] | changes).items() if v is not None}
            options = self._merge_options(camera_name, settings)
            current = _serialize_settings(self._effective[camera_name])
            check_unchanged(f"camera {camera_name}", current, expected, _serialize_settings(options))
            self._write_settings(self._saved | {camera_name: settings})
            self._saved[camera_name], self._effective[camera_name] = settings, options
            self._unconfirmed_names -= {camera_name} if "allow" in changes else set()
        logger.info("Camera %s: %s changed in the web UI", camera_name, ", ".join(changes) or "nothing")

    def _list_fixed_settings(self, camera_name: str) -> list[str]:
        options = self._options.select_camera(camera_name)
        return [name for name in SETTING_NAMES if getattr(options, name) is not None]

    def _list_unconfirmed_cameras(self, saved: Mapping[str, Settings]) -> set[str]:
        """Return the cameras that must deny everyone: each may be one with access rules, under a new name."""
        options, run_names = self._options, {*map(_encode_name, self._saved)}
        absent_names = [name for name in saved if "allow" in saved[name] and name not in run_names]
        if not (absent_names and (options.has_lock or options.mqtt or options.webhook)):
            return set()
        new_names = {
            name
            for name in self._saved
            if _encode_name(name) not in saved and "allow" not in self._list_fixed_settings(name)
        }
        for name in sorted(new_names):
            logger.warning(
                "Access rules were saved for camera %s, which is not in this run. Camera %s is new, and admits "
                "nobody until its rules are set in the web UI or with `allow`.",
                absent_names[0],
                name,
            )
        return new_names

    def _merge_options(self, camera_name: str, settings: Settings) -> RunOptions:
        """Return the camera's run options, with `settings` where they are unset. Raise if a setting is invalid."""
        values = convert_options(settings, f"the settings of camera {camera_name}", schema=CameraOptions)
        fixed = self._list_fixed_settings(camera_name)
        unfixed = {name: value for name, value in values.items() if name not in fixed}
        options = replace(self._options.select_camera(camera_name), cameras={}, **unfixed)
        validate_ranges(options)
        _serialize_settings(options)  # it parses the zone and the rules
        return options

    def _read_settings(self) -> dict[str, Settings]:
        """Return the settings of every camera that has any, from the store or else from the copy."""
        try:
            with EventStore(self._store_path, lock_timeout_s=LOCK_TIMEOUT_S) as store:
                stored = store.read_settings(KEY_PREFIX)
        except (StoreError, ValueError):  # the recorder reports a failing store
            stored = {}
        try:
            return dict(json.loads(self._copy_path.read_bytes())) | stored
        except (FileNotFoundError, NotADirectoryError):
            return stored
        except (OSError, ValueError, TypeError):
            if stored:
                return stored
            raise EarEdgeError(
                f"{self._copy_path}: the settings from the web UI are unreadable, and may have had access rules. "
                "Restore the file, or delete it and set the cameras up again"
            ) from None

    def _write_settings(self, settings_by_camera: Mapping[str, Settings]) -> None:
        """Write every camera of the run, so that a later run can tell a new camera from one with the defaults."""
        own = {_encode_name(name): settings for name, settings in settings_by_camera.items()}
        saved = self._read_settings() | own
        with EventStore(self._store_path, create=True, lock_timeout_s=LOCK_TIMEOUT_S) as store:
            store.write_settings({KEY_PREFIX + name: settings for name, settings in saved.items()})
        try:
            write_atomically(self._copy_path, json.dumps(saved).encode(), mode=0o600)
        except OSError as error:
            logger.warning("Failed to copy the camera settings to %s: %s", self._copy_path, error.strerror)


def apply_saved_settings(options: RunOptions, gallery_path: Path) -> RunOptions:
    """Return `options`, which have one camera, with the settings that were saved for that camera."""
    camera_name = parse_camera(options.sources[0]).name
    return CameraSetup(options, [camera_name], gallery_path).get_options(camera_name)


def _encode_name(camera_name: str) -> str:
    """A video file's name need not be valid Unicode, which SQLite requires."""
    return camera_name.encode(errors="replace").decode()


def _serialize_settings(options: RunOptions) -> Settings:
    rules = options.allow
    return {
        "zone": [list(corner) for corner in options.parse_zone("").corners_xy] or None,
        "min_ear": options.min_ear,
        "rotate": options.camera_settings.rotate,
        "allow": None if rules is None else [AccessRule.parse(rule).as_json() for rule in rules],
    }
