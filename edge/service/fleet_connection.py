"""An application's membership of a fleet."""

import logging
from contextlib import AbstractContextManager
from dataclasses import dataclass

from earedge.config.schema import RunOptions
from earedge.errors import EarEdgeError
from earedge.fleet.follower import Follower
from earedge.fleet.leader import Leader
from earedge.fleet.local_state import load_membership
from earedge.fleet.member import Member
from earedge.gallery.membership import Membership
from earedge.monitoring.active_models import ActiveModels
from earedge.system.files import get_file_signature
from earedge.system.worker import Worker

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FleetConnectionConfig:
    poll_interval_s: float = 0.5  # between two checks for a new recognizer or role


DEFAULT_FLEET_CONNECTION_CONFIG = FleetConnectionConfig()


class FleetConnection(AbstractContextManager["FleetConnection"]):
    """Runs a fleet member, and restarts it whenever the recognizer is replaced or the gallery's role changes.

    With `may_lead`, any gallery but a door's is a leader, which reports an error if another gallery leads.
    Without it, a gallery leads only while it holds the fleet's term, so a replaced leader's camera follows.
    """

    def __init__(
        self,
        models: ActiveModels,
        options: RunOptions,
        *,
        may_lead: bool,
        config: FleetConnectionConfig = DEFAULT_FLEET_CONNECTION_CONFIG,
    ) -> None:
        self._models, self._options, self._may_lead, self._config = models, options, may_lead, config
        self._gallery_path = models.recognizer.gallery.path
        self._start_member()
        self._worker = Worker("fleet-models", self._poll_changes).start()

    def __exit__(self, *_: object) -> None:
        self._worker.stop()
        self._member.close()

    def get_member(self) -> Member:
        return self._member

    def _should_lead(self) -> bool:
        if not (stored := Membership.load(self._gallery_path)):
            return self._may_lead
        if self._may_lead or not stored.leads:
            return stored.leads
        membership = load_membership(self._gallery_path, stored.fleet, leads=True)
        return membership.holds_term or not membership.version  # release 0.2.0 stored no version

    def _start_member(self) -> None:
        options, recognizer = self._options, self._models.recognizer
        assert options.fleet and options.fleet_key
        arguments = recognizer.gallery.clone_for_thread(), options.fleet, options.fleet_key, options.fleet_ca
        member: Member
        if self._should_lead():
            member = Leader(*arguments, collects_events=options.event_store)
        else:
            member = Follower(*arguments, name=options.door_name, forwards_events=options.event_store)
        member.start()
        self._member, self._recognizer = member, recognizer

    def _poll_changes(self, worker: Worker) -> None:
        last_cause, checked_signature = None, None
        while worker.sleep(self._config.poll_interval_s):
            signature = get_file_signature(Membership.get_path(self._gallery_path))
            has_new_models = self._recognizer is not self._models.recognizer
            try:
                if has_new_models or (
                    signature != checked_signature and self._should_lead() != self._member.leads
                ):
                    self._member.close()  # first, since both members have one identity
                    self._start_member()
                last_cause, checked_signature = None, signature
            except (EarEdgeError, OSError) as error:
                if str(error) != last_cause:
                    logger.error("Failed to rejoin the fleet: %s. Retrying.", error)
                last_cause = str(error)
