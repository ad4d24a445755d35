"""Writing a network as a `torch.export` program (.pt2), which runs without earedge's training code."""

from pathlib import Path

import torch
from torch import Tensor, nn


class _PixelInputNetwork(nn.Module):
    """Wraps `network` to take uint8 NHWC pixels and return NHWC maps."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        # `type_as` records no dtype, so the same program runs with its weights cast to fp16.
        batch = image.permute(0, 3, 1, 2).type_as(next(self.parameters())) / 255
        return tuple(output.permute(0, 2, 3, 1) for output in self.network(batch))


def write_torch(network: nn.Module, input_hw: tuple[int, int], path: Path) -> None:
    """Export `network` for one uint8 1×H×W×3 image of size `input_hw`, and save it to `path`."""
    image = torch.zeros(1, *input_hw, 3, dtype=torch.uint8)
    with torch.no_grad():
        program = torch.export.export(_PixelInputNetwork(network).eval(), (image,))
    program.example_inputs = None  # otherwise the file stores the blank image, as a pickle
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # contains the exporting machine's paths
    with path.open("wb") as file:
        torch.export.save(program, file)
