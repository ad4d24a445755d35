"""The doors of a camera run, with their claims and their hardware."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from earedge.access.claims import Claim, ClaimQueue, ClaimRequest, PendingClaim
from earedge.access.clock import WallClock
from earedge.access.door import Door, DoorSettings
from earedge.access.people import Identity, PersonDirectory
from earedge.access.policy import DenialReason
from earedge.config.schema import RunOptions
from earedge.errors import EarEdgeError
from earedge.events.sinks.worker import SinkWorker
from earedge.events.types import Event
from earedge.gallery.names import normalize_card_number

if TYPE_CHECKING:
    from earedge.access.devices import DoorDevice, Grant

LOCK_CLOSE_TIMEOUT_S = 0.5

logger = logging.getLogger(__name__)


class AccessController(AbstractContextManager["AccessController"]):
    """Pass each event to `handle_event`. `emit` is called on the video thread only.

    `claims.submit`, `erase_people` and `get_health_error` may be called from any thread.
    """

    def __init__(
        self,
        options: RunOptions,
        camera_names: Sequence[str],
        people: PersonDirectory,
        gallery_path: Path,
        emit: Callable[[Event], None],
    ) -> None:
        self._people, self._emit, self._clock = people, emit, WallClock(gallery_path)
        self.claims = ClaimQueue(camera_names)
        self.doors = {
            name: Door(DoorSettings.from_options(options, name), people, self._clock.get_local_time)
            for name in camera_names
        }
        self._open_claims: list[Claim] = []
        self._devices: list[DoorDevice] = []
        self._locks: list[tuple[Sequence[str], SinkWorker[Grant]]] = []  # each with its cameras
        self._failures: deque[Event] = deque()
        self._next_clock_time = 0.0
        with ExitStack() as stack:
            if options.has_hardware:
                self._open_devices(options, stack)
            if options.mqtt and options.mqtt_claims:
                from earedge.access.mqtt_claims import MqttClaimSource

                stack.enter_context(MqttClaimSource(options.mqtt, options, gallery_path, self.claims))
            self._components = stack.pop_all()

    def __exit__(self, *_: object) -> None:
        self._components.close()
        self._emit_failures()

    def erase_people(self, person_ids: Iterable[str]) -> None:
        """End these people's visits and claims without another event about them."""
        self._people.erase_people(person_ids)

    def get_health_error(self) -> str | None:
        return next(filter(None, (device.driver.get_health_error() for device in self._devices)), None)

    def reconfigure_door(self, options: RunOptions, camera_name: str) -> None:
        """Apply the camera's rules and limits from the next frame. Call it on the video thread."""
        self.doors[camera_name].settings = DoorSettings.from_options(options, camera_name)
        self._next_clock_time = 0.0  # the rules may now depend on the time

    def handle_event(self, event: Event) -> None:
        """Pass a `granted` event to the relay and the panel of its camera."""
        if event.type != "granted" or not self._locks:
            return
        from earedge.access.devices import Grant

        person, claim = self._people.find_by_name(event.name), self.doors[event.camera].latest_claim
        cards = person.details.cards if person and person.details else ()
        grant = Grant(event, sorted(cards, key=lambda card: not (claim and card == claim.card)))
        for cameras, worker in self._locks:
            if event.camera in cameras:
                worker.enqueue_item(grant)

    def update_claims(self) -> None:
        """Open the submitted claims and close the expired ones. Call it before each frame."""
        for pending in self.claims.drain_requests():
            self._people.load_snapshot()
            pending.result.set_result(self._open_claim(pending))
        for claim in tuple(self._open_claims):
            self._people.load_snapshot()
            person = self._people.find_current(claim.person)
            claim.person = person or claim.person
            if not (person and claim.is_open and time.monotonic() < claim.expiry_time):
                self._close_claim(claim)

    def run_maintenance(self) -> None:
        """Call it after each step, as claims also expire while a camera is down."""
        self.update_claims()
        self._emit_failures()
        if (now := time.monotonic()) >= self._next_clock_time:
            self._next_clock_time = now + self._clock.config.store_interval_s
            self._people.load_snapshot()
            rules = [rule for door in self.doors.values() for rule in door.settings.rules or ()]
            if self._people.has_expiry_dates() or not all(rule.is_always_active for rule in rules):
                self._clock.store_time()

    def _open_devices(self, options: RunOptions, stack: ExitStack) -> None:
        from earedge.access.devices import LockSink, plan_devices

        self._devices = plan_devices(options, list(self.doors), self._submit_card)
        for device in self._devices:
            stack.enter_context(device.driver)
            if device.option != "reader":
                worker = SinkWorker(LockSink(device, self._failures.append))
                stack.callback(worker.close, LOCK_CLOSE_TIMEOUT_S)
                self._locks.append((device.cameras, worker))

    def _submit_card(self, cameras: Sequence[str], card: str) -> None:
        try:
            self.claims.submit(ClaimRequest(card=card), cameras)
        except EarEdgeError as error:
            logger.warning("Ignored a card at camera %s: %s", cameras[0], error)

    def _open_claim(self, pending: PendingClaim) -> Claim | None:
        name, card = pending.request.name, pending.request.card
        person = self._people.find_by_name(name) if card is None else self._people.find_by_card(str(card))
        if person is None:
            self._emit_denial(pending.cameras[0], "unknown_name" if card is None else "unknown_card")
            return None
        doors = [self.doors[camera] for camera in pending.cameras]
        expiry_time = pending.submit_time + min(door.settings.claim_timeout_s for door in doors)
        card_number = None if card is None else normalize_card_number(str(card))
        claim = Claim(person, card_number, pending.cameras, expiry_time)
        for door in doors:
            if replaced := door.open_claim:
                if replaced.person.key == person.key:  # a card that was presented twice gets one decision
                    replaced.is_decided = True
                self._close_claim(replaced)
            door.latest_claim = claim
        self._open_claims.append(claim)
        return claim

    def _close_claim(self, claim: Claim) -> None:
        claim.is_open = False
        self._open_claims.remove(claim)
        if not claim.is_decided and (person := self._people.find_current(claim.person)):
            self._emit_denial(claim.cameras[0], "no_ear", person)

    def _emit_denial(self, camera: str, reason: DenialReason, person: Identity | None = None) -> None:
        name, person_id = (person.name, person.person_id) if person else (None, None)
        self._emit(Event("denied", camera, name=name, person_id=person_id, reason=reason))

    def _emit_failures(self) -> None:
        while self._failures:
            self._emit(self._failures.popleft())
