import numpy as np
import pytest

from earedge.datasets.synthetic2d.heads import Pose, composite_head, draw_room
from earedge.tracking.zone import Zone


def draw_scene(*placements):
    room = draw_room((1280, 720), 0)
    for person, x, ear_px in placements:
        composite_head(room, person, Pose((x, 300), ear_px))
    return room


@pytest.mark.parametrize(
    ("zone", "min_ear", "expected_names"),
    [
        (None, None, {"Amber", "Blue"}),
        ("0.6,0,1,1", None, {"Blue"}),
        ("0,0 0.7,0 0,1", None, {"Amber"}),
        (None, 80, {"Amber"}),
    ],
)
def test_tracker_filters_ears_by_zone_and_min_size(recognizer, zone, min_ear, expected_names):
    ears = recognizer.tracker(Zone.parse(zone, min_ear))(draw_scene((1, 300, 110), (2, 1000, 60)))
    assert {ear.name for ear in ears} == expected_names
    for ear in ears:
        assert np.mean(ear.box[::2]) == pytest.approx(300 if ear.name == "Amber" else 1000, abs=10)


def test_recognize_skips_alignment_outside_zone(recognizer):
    aligner, calls = recognizer.pipeline.localizer.aligner, []
    aligner.backend = lambda image, backend=aligner.backend: calls.append(1) or backend(image)
    ears = recognizer.recognize(draw_scene((1, 300, 110), (2, 1000, 110)), Zone.parse("0.5,0,1,1", None))
    assert ([ear.name for ear in ears], len(calls)) == (["Blue"], 2)


def test_tracker_runs_no_inference_for_motion_outside_zone(recognizer):
    localizer, calls = recognizer.pipeline.localizer, []
    for stage in (localizer.detector, localizer.aligner):
        stage.backend = lambda image, backend=stage.backend: calls.append(1) or backend(image)
    tracker = recognizer.tracker(Zone.parse("0.7,0,1,1", None))
    assert [tracker(draw_scene((1, 200 + 10 * step, 90))) for step in range(10)] == [[]] * 10
    assert len(calls) == 1


def test_tracker_loses_track_that_leaves_zone(recognizer):
    tracker = recognizer.tracker(Zone.parse("0,0,0.5,1", None))
    assert [len(tracker(draw_scene((1, x, 90)))) for x in range(595, 700, 10)] == [1] * 5 + [0] * 6
