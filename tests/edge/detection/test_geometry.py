import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earedge.bundle.parameters import DetectorSpec
from earedge.datasets.synthetic2d.ears import MEAN_EAR_XY
from earedge.datasets.synthetic2d.heads import Pose, composite_head, draw_room
from earedge.detection.affine import build_affine, build_rotation_matrix, transform_points, warp_image
from earedge.detection.aligner import Alignment
from earedge.detection.boxes import compute_pairwise_iou
from earedge.detection.detector import Detector, apply_nms, letterbox_image
from earedge.detection.landmarks import classify_side, compute_principal_axes
from earedge.detection.normalization import Normalizer


@given(st.floats(-3, 3), st.sampled_from([1, -1]))
def test_side_and_principal_axes_are_rotation_invariant(angle, mirror):
    shape = 100 * MEAN_EAR_XY * [mirror, 1] @ build_rotation_matrix(angle).T
    assert classify_side(shape) == ("left" if mirror == 1 else "right")
    np.testing.assert_allclose(
        shape @ compute_principal_axes(shape, classify_side(shape)).T, 100 * MEAN_EAR_XY, atol=2
    )


@pytest.mark.parametrize("scale", [1.5, 0.5, 0.2])
def test_warp_image_agrees_with_transform_points(scale):
    image = np.zeros((300, 300), np.uint8)
    image[140:161, 120:141] = 255
    matrix = build_affine(scale * build_rotation_matrix(0.4), np.array([125.0, 145]), 30.0)
    crop = warp_image(image, matrix, (64, 64)).astype(float)
    centroid = [(crop * axis).sum() / crop.sum() for axis in np.indices(crop.shape)[::-1]]
    np.testing.assert_allclose(centroid, transform_points(np.array([130.0, 150]), matrix), atol=0.1)


@pytest.mark.parametrize("method", ["affine", "pca"])
def test_normalizer_removes_rotation_scale_and_side(method):
    crops = []
    for pose in (Pose((300, 200), 120), Pose((250, 220), 170, 0.5, "right")):
        canvas = draw_room((640, 480), 0)
        alignment = Alignment(composite_head(canvas, 1, pose), pose.side, 1.0)
        crops.append(Normalizer(MEAN_EAR_XY, (96, 64), (0.74, 0.86), method)(canvas, alignment).gray.ravel())
    assert np.corrcoef(crops)[0, 1] > 0.99


@given(st.integers(1, 900), st.integers(1, 900))
def test_letterbox_keeps_whole_image_at_any_size(height, width):
    padded, scale_xy = letterbox_image(np.full((height, width, 3), (1, 2, 3), np.uint8), (64, 96))
    assert padded.shape == (64, 96, 3)
    assert (padded == (3, 2, 1)).all(axis=2).sum() == round(width * scale_xy[0]) * round(height * scale_xy[1])


def test_detector_decodes_head_to_image_pixels():
    head = np.full((8, 8, 6), -20, np.float32)
    head[2, 5] = 0, 0, 0, 0, 3, 0
    detections = Detector(lambda _: [head], DetectorSpec((64, 64), ["ear"], [[[8, 16]]], 0.3))(
        np.zeros((128, 128, 3), np.uint8)
    )
    np.testing.assert_allclose(detections.boxes_xyxy, [[80, 24, 96, 56]])
    np.testing.assert_allclose(detections.confidences, [0.9526], atol=1e-3)


def test_detector_decodes_heads_of_different_shapes_in_sequence():
    detector = Detector(None, DetectorSpec((64, 64), ["ear"], [[[8, 16]]], 0.3))
    for column_count in (8, 12):
        head = np.full((8, column_count, 6), -20, np.float32)
        head[2, 5] = 0, 0, 0, 0, 3, 0
        np.testing.assert_allclose(detector.decode([head], 0.3).boxes_xyxy, [[40, 12, 48, 28]])


@given(st.integers(0, 2**32 - 1))
def test_nms_leaves_no_overlapping_pair(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 60, (40, 2))
    boxes = np.hstack([corners, corners + rng.uniform(5, 30, (40, 2))])
    kept, _ = apply_nms(boxes, np.linspace(0.9, 0.1, 40))
    assert kept[0] == 0
    assert np.triu(compute_pairwise_iou(boxes[kept], boxes[kept]), 1).max() <= 0.45
