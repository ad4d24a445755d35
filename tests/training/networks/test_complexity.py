import pytest
import torch

from earedge.training.networks.complexity import measure_complexity, measure_paper_complexity
from earedge.training.networks.detector import ARCHITECTURES, STRIDES, DetectorNet

TEN_PEOPLE = [f"person {number}" for number in range(10)]


@pytest.mark.parametrize(
    ("architecture", "params", "gflops"),
    [
        ("yolov5s-mg", 2.05, 3.7),
        ("yolov5s-v3", 3.39, 6.3),
        ("yolov5s-v2", 3.63, 8.0),
        ("yolov5s", 6.75, 16.4),
        ("yolov5m", 20.1, 50.4),
        ("yolov5l", 44.49, 114.2),
        ("yolov5x", 83.22, 217.3),
    ],
)
def test_complexity_is_within_4_percent_of_the_paper(architecture, params, gflops):
    assert measure_paper_complexity(DetectorNet(architecture, TEN_PEOPLE)) == pytest.approx(
        (params, gflops), rel=0.04
    )


def test_complexity_counts_two_flops_per_multiply_add():
    complexity = measure_complexity(torch.nn.Conv2d(3, 8, 3, padding=1), (10, 20))
    assert (complexity.params, complexity.gflops) == (8 * 27 + 8, 2 * 8 * 27 * 200 / 1e9)


@pytest.mark.parametrize("architecture", [name for name in ARCHITECTURES if name.startswith("yolov5s")])
def test_detector_has_gradients_for_every_parameter(architecture):
    network = DetectorNet(architecture, TEN_PEOPLE)
    heads = network(torch.rand(2, 3, 64, 96))
    assert [head.shape for head in heads] == [(2, 45, 64 // stride, 96 // stride) for stride in STRIDES]
    sum(head.square().sum() for head in heads).backward()
    assert all(parameter.grad is not None for parameter in network.parameters())
