from dataclasses import replace

import numpy as np
import pytest

from earedge.detection.frame_buffer import wrap_image
from earedge.pipeline import Pipeline
from earedge.tracking.clock import FrameClock
from earedge.tracking.config import SchedulerConfig, TrackerConfig
from earedge.tracking.track import TrackState
from earedge.tracking.tracker import Tracker
from tests.synthetic import draw_image

EAR_FRAME = wrap_image(draw_image(1))
EMPTY_FRAME = wrap_image(np.full(EAR_FRAME.shape, 90, np.uint8))
CLOCK = FrameClock()


def update_tracker(tracker, frame, *arguments):
    return tracker.update(frame, CLOCK.advance_time(None), *arguments)


@pytest.fixture(scope="module")
def pipeline():
    return Pipeline()


@pytest.fixture
def tracker(pipeline):
    min_similarity = pipeline.parameters.similarities.unchanged
    return Tracker(pipeline.localizer, min_similarity, config=TrackerConfig(lost_timeout_s=0.08))


@pytest.mark.parametrize(
    ("gap", "expected_state", "expected_id"),
    [
        (0, TrackState.TRACKED, 1),
        (1, TrackState.LOST, 1),
        (2, TrackState.LOST, 1),
        (3, TrackState.REMOVED, 2),
    ],
)
def test_tracker_recovers_lost_track_until_it_is_removed(tracker, gap, expected_state, expected_id):
    (track,) = update_tracker(tracker, EAR_FRAME)
    assert [update_tracker(tracker, EMPTY_FRAME) for _ in range(gap)] == [[]] * gap
    assert track.state is expected_state
    assert [(one.id, one.state) for one in update_tracker(tracker, EAR_FRAME)] == [
        (expected_id, TrackState.TRACKED)
    ]


def test_tracker_never_reuses_id_after_reassignment_or_size_change(tracker):
    (first,) = update_tracker(tracker, EAR_FRAME)
    tracker.assign_new_id(first)
    (second,) = update_tracker(tracker, EAR_FRAME.apply_scale(0.9))
    assert (first.id, first.state, second.id) == (2, TrackState.REMOVED, 3)


@pytest.mark.parametrize("is_allowed", [True, False])
def test_tracker_propagates_unchanged_crop_only_if_allowed(tracker, is_allowed):
    results = [update_tracker(tracker, EAR_FRAME, lambda _: is_allowed)[0].is_propagated for _ in range(3)]
    assert results == [False, False, is_allowed]


@pytest.mark.parametrize(("is_class_aware", "expected_ids"), [(True, [1, 2]), (False, [1, 1])])
def test_tracker_changes_id_with_class_only_if_class_aware(
    pipeline, monkeypatch, is_class_aware, expected_ids
):
    boxes = pipeline.localizer.detect_boxes(EAR_FRAME)
    results = iter([boxes, replace(boxes, class_ids=boxes.class_ids + 1)])
    monkeypatch.setattr(pipeline.localizer, "detect_boxes", lambda *_: next(results))
    config = TrackerConfig(scheduler=SchedulerConfig(static_interval_s=0))
    tracker = Tracker(pipeline.localizer, 1.0, is_class_aware=is_class_aware, config=config)
    assert [update_tracker(tracker, EAR_FRAME)[0].id for _ in range(2)] == expected_ids
