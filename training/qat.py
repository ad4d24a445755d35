"""Quantization-aware training (QAT), which reduces the accuracy lost in INT8 export."""

from contextlib import ExitStack
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_max_pool2d

from earedge.calibration.int8.recipe import (
    MIN_CHANNEL_RANGE_FRACTION,
    UNCLIPPED_CHANNEL_FRACTION,
    ZERO_OUTPUT_BELOW,
)
from earedge.training.networks.blocks import Conv


@dataclass(frozen=True)
class QatConfig:
    """Both step counts are coarser than any export format's, for a margin."""

    weight_steps: int = 48  # quantization steps from zero to the largest weight
    activation_steps: int = 100  # quantization steps from zero to the largest activation
    outlier_loss_weight: float = 0.5  # of the loss on activations that export would clip


DEFAULT_QAT_CONFIG = QatConfig()


def run_fake_quantized(
    network: nn.Module, images: Tensor, config: QatConfig = DEFAULT_QAT_CONFIG
) -> tuple[list[Tensor], Tensor]:
    """Return the outputs under fake quantization, and a loss on the activations that export would clip.

    Gradients use the straight-through estimator.
    """
    outlier_losses = [images.new_zeros(())]

    def quantize_pre_activation(_: nn.Module, inputs: tuple[Tensor]) -> None:
        (values,) = inputs
        channel_maxima = adaptive_max_pool2d(
            values, 1
        )  # unlike amax, its backward pass does not reread the input
        clip_value = channel_maxima.detach().mean(0).quantile(UNCLIPPED_CHANNEL_FRACTION).clamp(min=3) * 1.25
        outlier_losses.append((channel_maxima / clip_value - 1).relu().square().mean())
        values.data.clamp_(min=ZERO_OUTPUT_BELOW["silu"])
        _round_in_place(values, clip_value / config.activation_steps)

    def quantize_output(_: nn.Module, __: object, values: Tensor) -> None:
        channel_ranges = values.detach().abs().amax((0, 2, 3), keepdim=True)  # export scales per channel
        min_range = MIN_CHANNEL_RANGE_FRACTION * float(channel_ranges.max()) + 1e-6
        _round_in_place(values, channel_ranges.clamp(min=min_range) / config.activation_steps)

    stem, *layers = (module for module in network.modules() if isinstance(module, Conv))
    with ExitStack() as hooks:
        for layer in (stem, *layers):
            hooks.enter_context(layer.register_forward_hook(quantize_output))
            if layer is not stem and isinstance(layer.act, nn.Hardswish | nn.SiLU):
                hooks.enter_context(layer.act.register_forward_pre_hook(quantize_pre_activation))
        kernels = {name: weight.clone() for name, weight in network.named_parameters() if weight.ndim == 4}
        for kernel in kernels.values():
            _round_in_place(
                kernel, (kernel.detach().abs().amax((1, 2, 3), keepdim=True) + 1e-12) / config.weight_steps
            )
        outputs = torch.func.functional_call(network, kernels, (images,))
    return outputs, config.outlier_loss_weight * torch.stack(outlier_losses).sum()


def _round_in_place(values: Tensor, step: Tensor) -> None:
    values.data.div_(step).round_().mul_(step)
