import numpy as np
import pytest

from earedge.datasets.yolo import DetectionSample
from earedge.detection.detector import Detections
from earedge.evaluation.detection import compute_average_precision, match_detections


@pytest.mark.parametrize(
    ("hits", "true_count", "ap"), [([1, 1], 2, 1), ([1, 0, 1], 4, 5 / 12), ([0, 1, 1], 2, 2 / 3), ([], 3, 0)]
)
def test_average_precision_matches_known_values(hits, true_count, ap):
    assert compute_average_precision(np.array(hits, float), true_count) == pytest.approx(ap)


def test_match_detections_matches_each_box_once_within_its_class():
    truth = DetectionSample(None, np.array([[0.0, 0, 10, 10]]), np.array([0]))
    boxes = np.array([[0.0, 0, 10, 10], [0, 0, 10, 7.2], [0, 0, 10, 10]])
    hits = match_detections(Detections(boxes, np.array([0.9, 0.8, 0.7]), np.array([1, 0, 0])), truth)
    assert hits.tolist() == [[0] * 10, [1] * 5 + [0] * 5, [0] * 5 + [1] * 5]
