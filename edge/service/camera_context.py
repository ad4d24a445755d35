"""Connecting the doors to the active recognizer."""

import logging
from collections.abc import Sequence
from itertools import count

from earedge.access.clock import WallClock
from earedge.access.controller import AccessController
from earedge.access.door import Door, DoorSettings
from earedge.access.people import PersonDirectory
from earedge.access.policy import AccessRule
from earedge.config.schema import RunOptions
from earedge.events.dispatcher import EventDispatcher
from earedge.media.addresses import parse_cameras
from earedge.media.frames import Frame
from earedge.monitoring.active_models import ActiveModels
from earedge.results import Ear
from earedge.service.bundle_watcher import can_drive_lock
from earedge.service.stream_processor import FrameTracker
from earedge.tracking.config import DEFAULT_VIDEO_CONFIG
from earedge.tracking.video_recognizer import ProbeObserver

logger = logging.getLogger(__name__)


def validate_access_rules(options: RunOptions) -> None:
    """Raise UsageError if a rule, reader, relay or panel of the run or of a camera table is malformed."""
    for rule in options.list_access_rules():
        AccessRule.parse(rule)
    if options.camera and options.has_hardware:
        from earedge.access.devices import plan_devices

        plan_devices(options, [address.name for address in parse_cameras(options.sources)])


def start_access_control(
    options: RunOptions, models: ActiveModels, camera_names: Sequence[str], dispatcher: EventDispatcher
) -> AccessController:
    """Open the readers, relays and panels of a camera run. The caller exits the result."""
    for name in camera_names:
        camera = options.select_camera(name)
        if camera.reader and not camera.require_claim:
            logger.warning(
                "Camera %s has a reader, but grants without a card unless --require-claim is set.", name
            )
        has_source = camera.reader or camera.mqtt_claims or camera.claim_token or camera.admin_token
        if camera.require_claim and not has_source:
            logger.warning(
                "Camera %s requires a claim. Without --reader, --claim-token or --mqtt-claims, "
                "only Service.claim can submit one.",
                name,
            )
    people, gallery_path = _create_directory(options, models), models.recognizer.gallery.path
    controller = AccessController(options, camera_names, people, gallery_path, dispatcher.emit)
    dispatcher.subscribe(controller.handle_event)
    return controller


def _create_directory(options: RunOptions, models: ActiveModels) -> PersonDirectory:
    if options.class_as_name:
        return PersonDirectory()
    timeout_s = DEFAULT_VIDEO_CONFIG.gallery_reload_timeout_s
    return PersonDirectory(lambda: models.recognizer.reloader.get_snapshot(timeout_s))


class CameraContext:
    """One camera's zone and door. For files, `camera_name` is empty and there is no `access`.

    Call the methods on the video thread.
    """

    def __init__(
        self,
        options: RunOptions,
        models: ActiveModels,
        camera_name: str,
        access: AccessController | None = None,
        probe_observers: Sequence[ProbeObserver] = (),
    ) -> None:
        self.zone, self._camera_name = options.parse_zone(camera_name), camera_name
        self._options, self._models, self._access = options, models, access
        self._probe_observers = probe_observers
        self._track_ids = count(1) if camera_name else None  # each file counts from 1
        if access:
            self.door = access.doors[camera_name]
        else:
            settings, clock = (
                DoorSettings.from_options(options, camera_name),
                WallClock(models.recognizer.gallery.path),
            )
            self.door = Door(settings, _create_directory(options, models), clock.get_local_time)

    def reconfigure(self, options: RunOptions) -> None:
        """Apply the door's settings at once, and the zone from the next `create_tracker`."""
        self.zone = options.parse_zone(self._camera_name)
        if self._access:
            self._access.reconfigure_door(options, self._camera_name)

    def create_tracker(self) -> FrameTracker:
        recognizer, door, access = self._models.recognizer, self.door, self._access
        tracker = recognizer.tracker(self.zone, liveness=self._options.liveness, track_ids=self._track_ids)
        for observer in self._probe_observers:
            tracker.add_probe_observer(observer)
        # Set here and not for each decision: the watcher may swap the bundle while a frame is processed.
        if self._options.class_as_name:
            door.model_denial = "not_allowed"
        else:
            door.model_denial = None if can_drive_lock(recognizer) else "old_bundle"

        if access is None:
            return tracker

        def track_frame(frame: Frame) -> list[Ear]:
            access.update_claims()
            claim = door.open_claim
            tracker.set_claimed_name(claim.person.name if claim else None)
            return tracker(frame)

        return track_frame
