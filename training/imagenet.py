"""ImageNet weights for the MobileNetV3 backbone."""

import re

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

from earedge.errors import EarEdgeError
from earedge.training.networks.blocks import Conv, SqueezeExcite

REPOSITORY = "timm/mobilenetv3_small_100.lamb_in1k"
MEAN_RGB = torch.tensor([0.485, 0.456, 0.406]).view(1, 3, 1, 1)
STD_RGB = torch.tensor([0.229, 0.224, 0.225]).view(1, 3, 1, 1)


def load_imagenet_backbone(backbone: nn.ModuleList) -> None:
    try:
        pretrained = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    except OSError as error:
        raise EarEdgeError(f"cannot download {REPOSITORY}; pass --init FILE or --from-scratch") from error

    def load_module(module: nn.Module, prefix: str) -> None:
        module.load_state_dict({name: pretrained[f"{prefix}.{name}"] for name in module.state_dict()})

    stem, *blocks = [layer for stage in backbone for layer in stage.children()]
    assert isinstance(stem, Conv)
    load_module(stem.conv, "conv_stem")
    load_module(stem.norm, "bn1")
    # The network's input is in 0..1, so ImageNet's normalization is folded into the stem.
    stem.conv.weight.data /= STD_RGB
    stem.norm.get_buffer("running_mean").add_((stem.conv.weight.data * MEAN_RGB).sum((1, 2, 3)))

    prefixes = sorted({match[0] for name in pretrained if (match := re.match(r"blocks\.[0-4]\.\d", name))})
    for block, prefix in zip(blocks, prefixes, strict=True):
        convs = [layer for layer in block.children() if isinstance(layer, Conv)]
        names = ("conv_pw", "conv_dw", "conv_pwl") if len(convs) == 3 else ("conv_dw", "conv_pw")
        for index, (layer, name) in enumerate(zip(convs, names, strict=True), start=1):
            load_module(layer.conv, f"{prefix}.{name}")
            load_module(layer.norm, f"{prefix}.bn{index}")
        if isinstance(excite := getattr(block, "excite", None), SqueezeExcite):
            load_module(excite.reduce, f"{prefix}.se.conv_reduce")
            load_module(excite.expand, f"{prefix}.se.conv_expand")
