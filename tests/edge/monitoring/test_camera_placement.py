import time

import numpy as np
import pytest

from earedge.detection.frame_buffer import wrap_image
from earedge.media.frames import Frame
from earedge.monitoring.camera_placement import Inspection, PlacementMonitor, list_placement_hints
from earedge.tracking.zone import Zone
from tests.edge.ears import make_ear

FRAME = wrap_image(np.full((200, 200, 3), 128, np.uint8))
UPRIGHT_SCORES = {0: 0.9, 90: 0, 180: 0.8, 270: 0}


@pytest.mark.parametrize(
    ("gray_level", "ears", "expected_prefixes"),
    [
        (128, [make_ear(name="Ada")], []),
        (128, [make_ear(reason="too_small")] * 2, ["Ear too small"]),
        (128, [make_ear(box=(0, 50, 30, 90))], ["Ear at the edge of the picture"]),
        (10, [], ["The picture is dark", "No ear in view"]),
    ],
)
def test_placement_hints_describe_the_frame(gray_level, ears, expected_prefixes):
    frame = wrap_image(np.full((200, 200, 3), gray_level, np.uint8))
    assert [hint.partition(":")[0] for hint in list_placement_hints(frame, ears)] == expected_prefixes


@pytest.mark.parametrize(
    ("height_px", "reason", "expected_rating"),
    [
        (88, "stranger", "good"),
        (38, "stranger", "closer"),
        (88, "overexposed", "too bright"),
        (88, "blurred", "out of focus"),
    ],
)
def test_placement_rating_reflects_the_last_visit_after_it_ends(height_px, reason, expected_rating):
    monitor = PlacementMonitor()
    for _ in range(9):
        monitor.record_ears([make_ear(reason="covered")], now=0)
    monitor.record_ears([make_ear(reason=reason, box=(0, 0, 30, height_px))], now=9)
    monitor.record_ears([], now=99)
    assert monitor.as_json().items() >= {"verdict": expected_rating, "ear_px": height_px}.items()


def test_placement_rating_is_good_only_after_an_upright_inspection():
    monitor, now = PlacementMonitor(), time.monotonic()
    monitor.record_ears([make_ear(box=(0, 0, 50, 90))], now, Frame(FRAME, 0, now))
    assert monitor.as_json()["verdict"] == "checking"
    monitor.record_inspection(Inspection(FRAME, [], UPRIGHT_SCORES), now)
    assert monitor.as_json()["verdict"] == "good"
    for _ in range(2):
        monitor.record_inspection(Inspection(FRAME, [], UPRIGHT_SCORES | {0: 0.8, 180: 0.9}), now)
    assert monitor.as_json()["verdict"] == "upside down"


@pytest.mark.parametrize(
    ("box", "scores", "expected_rating", "expected_hint"),
    [
        ((10, 10, 50, 80), UPRIGHT_SCORES, ("closer", True), "under the minimum size"),
        ((150, 10, 190, 120), UPRIGHT_SCORES, ("good", False), "outside the zone"),
        (None, {0: 0, 90: 0.9, 180: 0, 270: 0}, ("on its side", True), "on its side"),
        (None, {0: 0, 90: 0.5, 180: 0, 270: 0}, ("good", False), "No ear in view"),
    ],
)
def test_untracked_ear_supersedes_an_earlier_visits_rating(box, scores, expected_rating, expected_hint):
    monitor, now = PlacementMonitor(Zone.parse("0,0,0.5,1", 80)), time.monotonic()
    monitor.record_ears([make_ear(box=(0, 0, 50, 90))], now - 60)
    monitor.record_inspection(Inspection(FRAME, [box] if box else [], scores), now)
    assert (monitor.as_json()["verdict"], monitor.as_json()["in_view"]) == expected_rating
    assert expected_hint in monitor.list_hints(FRAME, [])[0]
    monitor.record_inspection(Inspection(FRAME, [], dict.fromkeys(scores, 0)), now + 0.1)
    assert not monitor.as_json()["in_view"]
