"""Deriving visits, each with its decision, from events."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from earedge.access.policy import CLAIM_DENIAL_REASONS
from earedge.events.types import Event, parse_time

UNIDENTIFIED_EVENT_TYPES = ("unknown", "unusable")


class Visit(NamedTuple):
    start: Event
    decision: Event  # `start`, if there is none

    def as_json(self) -> dict[str, Any]:
        start, decision = self
        return {
            "id": start.id,
            "time": start.time,
            "local_time": parse_time(start.time).astimezone().isoformat(timespec="seconds"),
            "camera": start.camera,
            "name": start.name,
            "person_id": start.person_id,
            "verdict": decision.type,
            "reason": decision.reason or decision.cause,
        }


def iterate_visits(events: Iterable[Event]) -> Iterator[Visit]:
    """Yield the visits of `events`; both are newest first.

    A visit's decision is its latest grant, or that grant's failure, or else its first denial.
    """
    decisions: dict[tuple[str, str | None], Event] = {}  # by camera and person
    # By camera, person and track. A command may fail a minute after its grant, during a later visit.
    failures: dict[tuple[str, str | None, int | None], Event] = {}
    identified_tracks: set[tuple[str, int | None]] = set()
    for event in events:
        person, track = (event.camera, event.person_id or event.name), (event.camera, event.track)
        is_granted = person in decisions and decisions[person].type != "denied"
        if event.type == "camera_up":  # an earlier run used the same track ids
            identified_tracks = {one for one in identified_tracks if one[0] != event.camera}
        elif event.type == "command_failed":
            failures[(*person, event.track)] = event
        elif event.type == "denied" and event.reason in CLAIM_DENIAL_REASONS:  # it is part of no visit
            yield Visit(event, event)
        elif event.type in ("granted", "denied"):
            decision = failures.pop((*person, event.track), event) if event.type == "granted" else event
            if not is_granted:
                decisions[person] = decision
        elif event.type == "recognized":
            identified_tracks.add(track)
            yield Visit(event, decisions.pop(person, event))
        elif event.type in UNIDENTIFIED_EVENT_TYPES and track not in identified_tracks:
            yield Visit(event, event)
