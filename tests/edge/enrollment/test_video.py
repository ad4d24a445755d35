import math
from typing import NamedTuple

import numpy as np
import pytest

from earedge.bundle.parameters import SimilarityThresholds
from earedge.enrollment.config import EnrollmentConfig, KeyframeConfig
from earedge.enrollment.samples import CapturedSample, compute_sample_coverage
from earedge.enrollment.subject.keyframe_selection import Keyframe, covers_both_ears
from earedge.enrollment.subject.subject_tracker import SubjectTracker
from earedge.recognition.template import Template


def compute_cosine(degrees):
    return math.cos(math.radians(degrees))


# Templates are unit vectors in a plane, so each threshold is an angle between two frames.
THRESHOLDS = SimilarityThresholds(
    unchanged=1,
    same_view=compute_cosine(10),
    same_ear=compute_cosine(45),
    same_person=compute_cosine(75),
    lookalike=compute_cosine(45),
)
OTHER_PERSON, OTHER_EAR, FPS = 180, 60, 10


class Frame(NamedTuple):
    degrees: float | None  # None if no ear is usable
    quality: float = 1.0
    side: str = "left"
    yaw: float | None = None
    heights_px: tuple[float, ...] = (100,)
    is_centered: bool = True


EMPTY, COVERED = Frame(None, heights_px=()), Frame(None)


def track_frames(frames, fps=FPS, **config):
    tracker = SubjectTracker(THRESHOLDS, EnrollmentConfig(keyframes=KeyframeConfig(**config)))
    for index, frame in enumerate(frames):
        tracker.add_frame(index / fps, [*frame.heights_px])
        if frame.degrees is not None:
            direction = np.array([compute_cosine(frame.degrees), compute_cosine(frame.degrees - 90)])
            pose = np.array([] if frame.yaw is None else [frame.yaw, 0])
            template = Template(direction, np.zeros(0), np.zeros(0), pose)
            sample = CapturedSample(str(index), b"", template, side=frame.side)
            tracker.add_candidate(Keyframe(sample, frame.quality), is_centered=frame.is_centered)
    return tracker


def get_selected_indices(tracker):
    return sorted(int(sample.digest) for sample in tracker.subject.samples)


@pytest.mark.parametrize(
    ("frames", "config", "expected_indices"),
    [
        pytest.param([], {}, [], id="no frames"),
        pytest.param([Frame(0), Frame(20), Frame(40)], {}, [0, 1, 2], id="distinct poses"),
        pytest.param([Frame(0), Frame(9)], {}, [0], id="duplicate of equal quality"),
        pytest.param([Frame(0, 0.8), Frame(5), Frame(2, 0.9)], {}, [1], id="best duplicate"),
        pytest.param([Frame(0, 0.8), Frame(16, 0.8), Frame(8)], {}, [2], id="duplicate of two"),
        pytest.param([Frame(0), Frame(0, side="right")], {}, [0, 1], id="both sides"),
        pytest.param([Frame(0), Frame(20, 0.69), Frame(40, 0.71)], {}, [0, 2], id="poor frame"),
        pytest.param([Frame(0, 0.5), Frame(20)], {}, [1], id="poor frame before a good one"),
        pytest.param([Frame(0, 0.5), Frame(20)], {"min_quality_fraction": 0.4}, [0, 1], id="lower floor"),
        pytest.param(
            [Frame(0, 0.8), Frame(30, 0.9), Frame(42)], {"max_keyframes": 2}, [0, 2], id="most similar pair"
        ),
        pytest.param([Frame(0, yaw=0), Frame(1, 0.1, yaw=45)], {}, [0, 1], id="only frame of an angle"),
        pytest.param([Frame(0), Frame(0), Frame(60)], {}, [0, 2], id="same person after a jump"),
        pytest.param(
            [Frame(0, 0.8), Frame(0, 0.8), Frame(OTHER_PERSON, 5), Frame(3)],
            {},
            [3],
            id="duplicate across a passer-by",
        ),
        pytest.param([Frame(OTHER_PERSON), *[Frame(0)] * 3], {}, [1], id="passer-by first"),
    ],
)
def test_tracker_selects_expected_keyframes(frames, config, expected_indices):
    assert get_selected_indices(track_frames(frames, **config)) == expected_indices


def test_tracker_keeps_every_angle_within_12_keyframes():
    frames = [
        Frame(0, 0.5, yaw=45),
        Frame(1, 0.5, yaw=25),
        *(Frame(turn, yaw=0) for turn in range(0, 220, 11)),
    ]
    samples = track_frames(frames).subject.samples
    assert len(samples) == 12
    assert compute_sample_coverage(samples).missing_angles["left"] == []


@pytest.mark.parametrize(
    ("left_yaws", "right_yaws", "expected"),
    [
        ((0, 25, 45), (45, 25, 0), True),
        ((0, 25, 45), (0, 0, 0), False),
        ((None,) * 3, (None,) * 3, True),
        ((None,) * 3, (None,) * 2, False),
    ],
)
def test_covers_both_ears_needs_each_angle_or_count(left_yaws, right_yaws, expected):
    frames = [
        Frame(15 * index, side=side, yaw=yaw)
        for side, yaws in (("left", left_yaws), ("right", right_yaws))
        for index, yaw in enumerate(yaws)
    ]
    assert covers_both_ears(track_frames(frames).subject.samples) == expected


SUBJECT, VISITOR, TURNED = Frame(0), Frame(OTHER_PERSON), Frame(OTHER_EAR, side="right")
NEARER = Frame(None, heights_px=(160, 100))


@pytest.mark.parametrize("fps", [2, 30])
@pytest.mark.parametrize(
    ("scenes", "expected"),  # each scene is a frame and its duration in seconds
    [
        pytest.param([(SUBJECT, 3), (VISITOR, 1)], "clear", id="passer-by afterwards"),
        pytest.param([(VISITOR, 0.5), (SUBJECT, 3)], "clear", id="passer-by before"),
        pytest.param([(SUBJECT, 5), (VISITOR, 2)], "ambiguous", id="two people"),
        pytest.param([(SUBJECT, 1.5), (EMPTY, 1), (VISITOR, 9)], "ambiguous", id="next visitor stays longer"),
        pytest.param(
            [(VISITOR._replace(heights_px=(50,)), 2), (SUBJECT, 9)], "clear", id="background before"
        ),
        pytest.param([(SUBJECT, 2), (EMPTY, 3), (TURNED, 2)], "clear", id="other ear"),
        pytest.param([(SUBJECT, 2), (EMPTY, 6), (TURNED, 2)], "ambiguous", id="other ear too late"),
        pytest.param(
            [(SUBJECT, 2), (TURNED._replace(heights_px=(70,)), 2)], "ambiguous", id="other ear behind"
        ),
        pytest.param(
            [(SUBJECT, 2), (VISITOR._replace(side="right"), 2)], "ambiguous", id="visitor's other ear"
        ),
        pytest.param([(SUBJECT, 2), (EMPTY, 9), (SUBJECT, 2)], "clear", id="subject returns"),
        pytest.param([(SUBJECT._replace(is_centered=False), 2)], "unclear", id="never centered"),
        pytest.param([(NEARER, 1.5), (VISITOR, 9)], "unclear", id="nearer ear is occluded"),
        pytest.param([(COVERED._replace(heights_px=(200,)), 2), (SUBJECT, 2)], "clear", id="steps back"),
        pytest.param([(COVERED, 2), (EMPTY, 1), (SUBJECT, 2)], "clear", id="tucks hair"),
        pytest.param([(COVERED, 2), (EMPTY, 3), (VISITOR, 2)], "unclear", id="occluded subject leaves"),
    ],
)
def test_tracker_decides_subject_at_any_frame_rate(scenes, expected, fps):
    tracker = track_frames([frame for frame, seconds in scenes for _ in range(round(seconds * fps))], fps)
    decision = (
        "ambiguous" if tracker.subject.is_ambiguous else "clear" if tracker.is_subject_clear() else "unclear"
    )
    assert decision == expected
