from dataclasses import replace

import numpy as np
import pytest

from earedge.bundle.parameters import DetectorSpec
from earedge.datasets.synthetic2d.heads import Pose, composite_head, draw_room
from earedge.detection.boxes import compute_bounding_box, compute_pairwise_iou
from earedge.detection.coarse_to_fine import CoarseToFineDetector, select_input_size
from earedge.detection.config import CoarseToFineConfig, DetectionConfig
from earedge.tracking.zone import Zone

SPEC = DetectorSpec((384, 640), ["ear"], [], 0.3, coarse_hw=(192, 320))
REFINE_EVERY_PROPOSAL = CoarseToFineConfig(max_proposal_confidence=1.0)


def draw_scene(size_wh, *placements):
    """Return a room with a head for each (x, y, ear height), and the boxes of their ears."""
    room = draw_room(size_wh, 0)
    boxes = [
        compute_bounding_box(composite_head(room, person, Pose((x, y), ear_px)))
        for person, (x, y, ear_px) in enumerate(placements, 1)
    ]
    return room, np.array(boxes)


def build_recording_detector(recognizer, config=None):
    """Return a detector on the built-in network, and the list of its input sizes."""
    original, sizes = recognizer.pipeline.localizer.detector, []
    detector = CoarseToFineDetector(
        lambda image: sizes.append(image.shape[:2]) or original.backend(image),
        original.spec,
        DetectionConfig(coarse_to_fine=config or CoarseToFineConfig()),
    )
    return detector, sizes


@pytest.mark.parametrize(
    ("image_hw", "min_ear_px", "expected_hw"),
    [
        ((720, 1280), 0, (192, 320)),
        ((1280, 720), 0, (320, 192)),
        ((3000, 4000), 0, (192, 256)),
        ((675, 675), 0, (192, 192)),
        ((720, 1280), 60, (192, 320)),
        ((720, 1280), 200, (128, 192)),
        ((2160, 3840), 60, (320, 512)),
        ((2160, 3840), 1, (384, 640)),
    ],
)
def test_select_input_size_follows_shape_and_min_ear(image_hw, min_ear_px, expected_hw):
    assert select_input_size(image_hw, SPEC, min_ear_px) == expected_hw


def test_select_input_size_gives_few_valid_sizes_for_any_image():
    rng = np.random.default_rng(0)
    shapes = np.exp(rng.uniform(0, 9, (2000, 2))).astype(int).tolist()
    assert len({select_input_size(shape, SPEC) for shape in shapes}) == 5
    for shape in shapes:
        short, long = sorted(select_input_size(shape, SPEC, rng.choice([0, 1e-3, 30, 1e9])))
        assert 96 <= short <= 384 and long <= 640 and not short % 32 and not long % 32


def test_detector_runs_one_small_pass_for_a_clear_ear(recognizer):
    detector, sizes = build_recording_detector(recognizer)
    image, boxes = draw_scene((1280, 720), (600, 350, 130))
    assert compute_pairwise_iou(detector(image).boxes_xyxy, boxes).item() > 0.6
    assert sizes == [(192, 320)]


@pytest.mark.parametrize("position_xy", [(640, 360), (60, 80), (1220, 650)])
def test_detector_refines_small_ear_in_a_window(recognizer, position_xy):
    detector, sizes = build_recording_detector(recognizer, REFINE_EVERY_PROPOSAL)
    image, boxes = draw_scene((1280, 720), (*position_xy, 44))
    assert compute_pairwise_iou(detector(image).boxes_xyxy, boxes).item() > 0.6
    assert sizes[0] == (192, 320) and set(sizes[1:]) == {(96, 96)}


def test_detector_replaces_too_many_windows_with_one_full_pass(recognizer):
    detector, sizes = build_recording_detector(recognizer, replace(REFINE_EVERY_PROPOSAL, max_window_count=1))
    image, boxes = draw_scene((1280, 720), (300, 360, 50), (900, 360, 50))
    assert (compute_pairwise_iou(detector(image).boxes_xyxy, boxes).max(axis=0) > 0.6).all()
    assert sizes == [(192, 320), (384, 640)]


def test_recognize_finds_ear_in_4k_frame_through_zone(recognizer):
    image, boxes = draw_scene((3840, 2160), (3000, 1500, 60))
    (ear,) = recognizer.recognize(image, Zone.parse("0.7,0.65,0.85,0.75", None))
    assert compute_pairwise_iou(np.array([ear.box]), boxes).item() > 0.6


def test_recognize_many_equals_recognize_in_order(recognizer):
    images = [
        draw_scene((640, 360), *[(150 + 300 * n, 180, 70) for n in range(count)])[0] for count in (1, 0, 2, 1)
    ]

    def summarize_ears(ears):
        return [(ear.box, ear.name, ear.score) for ear in ears]

    results = [  # a call between two results shares the detector with the second thread
        (summarize_ears(ears), summarize_ears(recognizer.recognize(image)))
        for ears, image in zip(recognizer.recognize_many(iter(images)), images, strict=True)
    ]
    assert [len(actual) for actual, _ in results] == [1, 0, 2, 1]
    assert all(actual == expected for actual, expected in results)
