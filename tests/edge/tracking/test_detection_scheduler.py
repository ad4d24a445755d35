import numpy as np
import pytest

from earedge.detection.frame_buffer import wrap_image
from earedge.tracking.config import SchedulerConfig
from earedge.tracking.detection_scheduler import DetectionScheduler


def draw_frame(*squares):
    """Draw a black frame of one pixel per grid cell, with a square for each (x, gray level)."""
    image = np.zeros((45, 80, 3), np.uint8)
    for x, level in squares:
        image[20:25, x : x + 5] = level
    return wrap_image(image)


def list_detection_indices(frames, has_tracks=False, is_uncertain=False, tracks_changed=False, **config):
    scheduler, indices = DetectionScheduler(SchedulerConfig(**config)), []
    for index, frame in enumerate(frames):
        if scheduler.should_detect(frame, index / 30, has_tracks=has_tracks, is_uncertain=is_uncertain):
            scheduler.record_detection(frame, tracks_changed=tracks_changed)
            indices.append(index)
    return indices


STATIC = [draw_frame()]
LOCAL_MOTION = [draw_frame((5, 20 + 8 * index)) for index in range(29)]
# From index 6, a second square is present: far from the first one, or adjacent to it.
DISTANT_ARRIVAL, ADJACENT_ARRIVAL = (
    [draw_frame((5, 20 + 8 * index), (x, 200 * (index >= 6))) for index in range(17)] for x in (60, 10)
)
TRACKING = {"has_tracks": True}


@pytest.mark.parametrize(
    ("frames", "options", "expected_indices"),
    [
        pytest.param(STATIC * 201, {}, [0, 100, 200], id="static scene"),
        pytest.param(STATIC * 201, TRACKING, [0, 100, 200], id="static scene with tracks"),
        pytest.param(STATIC * 11, {"static_interval_s": 0.15}, [0, 5, 10], id="configured interval"),
        pytest.param(STATIC * 2 + [draw_frame((5, 200))] * 3, {}, [0, 2], id="one change"),
        pytest.param(
            [draw_frame((5, 60 * n)) for n in range(4)],
            {},
            [0, 1, 3],
            id="known motion without tracks",
        ),
        pytest.param(
            [draw_frame((20 * n, 200)) for n in range(4)], {}, [0, 1, 2, 3], id="new motion without tracks"
        ),
        pytest.param([*STATIC, draw_frame((5, 10))], {}, [0], id="change at the noise threshold"),
        pytest.param([*STATIC, draw_frame((5, 12))], {}, [0, 1], id="change above the noise threshold"),
        pytest.param([draw_frame((5, 3 * n)) for n in range(9)], {}, [0, 4, 8], id="slow change accumulates"),
        pytest.param(LOCAL_MOTION, TRACKING, [0, 4, 16, 28], id="new motion becomes known"),
        pytest.param(
            LOCAL_MOTION[:13],
            TRACKING | {"tracks_changed": True},
            [0, 4, 8, 12],
            id="motion stays new while tracks change",
        ),
        pytest.param(DISTANT_ARRIVAL, TRACKING, [0, 4, 8], id="arrival outside known motion"),
        pytest.param(ADJACENT_ARRIVAL, TRACKING, [0, 4, 16], id="arrival inside known motion"),
        pytest.param(STATIC * 9, TRACKING | {"is_uncertain": True}, [0, 4, 8], id="uncertain track"),
    ],
)
def test_scheduler_selects_expected_frames(frames, options, expected_indices):
    assert list_detection_indices(frames, **options) == expected_indices
