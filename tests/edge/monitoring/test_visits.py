import pytest

from earedge.events.types import Event
from earedge.monitoring.visits import iterate_visits


@pytest.mark.parametrize(
    ("events", "expected_decisions"),
    [
        (
            "recognized:1 granted:1 left:1 recognized:2 granted:2 command_failed:1",
            ["granted", "command_failed"],
        ),
        (
            "recognized:1 granted:1 left:1 recognized:2 denied:2 command_failed:1",
            ["denied", "command_failed"],
        ),
        (
            "recognized:1 granted:1 left:1 recognized:2 granted:2 command_failed:2",
            ["command_failed", "granted"],
        ),
        ("recognized:1 granted:2 command_failed:2", ["command_failed"]),
        ("recognized:1 granted:1 denied:1", ["granted"]),
        ("recognized:1 command_failed:9", ["recognized"]),
    ],
)
def test_lock_failure_belongs_to_the_visit_of_its_grant(events, expected_decisions):
    pairs = (event.split(":") for event in reversed(events.split()))
    visits = iterate_visits(
        Event(event_type, "front", "Ada", track=int(track)) for event_type, track in pairs
    )
    assert [visit.decision.type for visit in visits] == expected_decisions
