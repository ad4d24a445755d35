"""Parameter count and FLOPs of a network."""

import copy
from dataclasses import dataclass

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode


@dataclass(frozen=True)
class Complexity:
    params: int
    gflops: float  # two for each multiply-add of a convolution or matrix product


def measure_complexity(network: nn.Module, input_hw: tuple[int, int]) -> Complexity:
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        copy.deepcopy(network).eval()(torch.zeros(1, 3, *input_hw))
    return Complexity(
        sum(parameter.numel() for parameter in network.parameters()), counter.get_total_flops() / 1e9
    )


def measure_paper_complexity(network: nn.Module) -> tuple[float, float]:
    """Parameters in units of 2²⁰, and the GFLOPs of a 32-px pass scaled to 640, as in the YOLOv5s-MG paper.

    The scaling counts squeeze-excite layers 400 times, though they run once at any size.
    """
    complexity = measure_complexity(network, (32, 32))
    return complexity.params / 2**20, complexity.gflops * (640 / 32) ** 2
