"""Trained networks as safetensors files whose metadata gives their role and origin."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save

from earedge.bundle.manifest import Role
from earedge.errors import EarEdgeError
from earedge.system.files import write_atomically
from earedge.training.networks.aligner import AlignerNet
from earedge.training.networks.detector import DetectorNet
from earedge.training.networks.embedding import EmbeddingNet
from earedge.training.networks.rotation import RotationNet

BUILTIN_WEIGHTS = Path(__file__).parent / "builtin"
DEFAULT_DETECTOR = "yolov5s-mg-slim"
BUILTIN: dict[Role, Path] = {
    "detector": BUILTIN_WEIGHTS / f"{DEFAULT_DETECTOR}.safetensors",
    "aligner": BUILTIN_WEIGHTS / "aligner.safetensors",
    "describer": BUILTIN_WEIGHTS / "describer.safetensors",
    "rotation": BUILTIN_WEIGHTS / "rotation.safetensors",
}
_ROLES: dict[type, Role] = {
    DetectorNet: "detector",
    AlignerNet: "aligner",
    EmbeddingNet: "describer",
    RotationNet: "rotation",
}


def write_tensors(path: Path, tensors: dict[str, torch.Tensor], metadata: dict[str, Any]) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_atomically(path, save(plain, {"earedge": json.dumps(metadata)}))


def read_tensors(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            metadata = json.loads(file.metadata()["earedge"])
        return load_file(path), metadata
    except FileNotFoundError:
        raise EarEdgeError(f"{path}: no such file") from None
    except (SafetensorError, OSError, KeyError, TypeError):
        raise EarEdgeError(f"{path}: not a weights file from `earedge train`") from None


def save_network(network: torch.nn.Module, path: Path, metadata: dict[str, Any]) -> None:
    """Write `network` to `path`. Kernels are stored as fp16; norms, biases and anchors stay fp32."""
    tensors = {
        name: value.half() if value.ndim == 4 else value for name, value in network.state_dict().items()
    }
    kind: dict[str, Any] = {"network": _ROLES[type(network)]}
    if isinstance(network, DetectorNet):
        kind |= {"architecture": network.architecture, "class_names": network.class_names}
    write_tensors(path, tensors, metadata | kind)


def load_detector(path: Path) -> tuple[DetectorNet, dict[str, Any]]:
    """Return the network in eval mode, and the file's metadata."""
    tensors, metadata = _read_network(path, "detector")
    network = DetectorNet(metadata["architecture"], metadata["class_names"])
    network.load_state_dict(tensors)
    return network.eval(), metadata


def load_aligner(path: Path) -> tuple[AlignerNet, dict[str, Any]]:
    tensors, metadata = _read_network(path, "aligner")
    network = AlignerNet()
    network.load_state_dict(tensors)
    return network.eval(), metadata


def load_embedding_network(path: Path) -> tuple[EmbeddingNet, dict[str, Any]]:
    tensors, metadata = _read_network(path, "describer")
    network = EmbeddingNet(has_pose="pose.1.weight" in tensors)
    network.load_state_dict(tensors)
    return network.eval(), metadata


def load_rotation_network(path: Path) -> tuple[RotationNet, dict[str, Any]]:
    tensors, metadata = _read_network(path, "rotation")
    network = RotationNet()
    network.load_state_dict(tensors)
    return network.eval(), metadata


def _read_network(path: Path, kind: str) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    tensors, metadata = read_tensors(path)
    if metadata.get("network") != kind:
        raise EarEdgeError(f"{path}: holds {metadata.get('network', 'a checkpoint')}, not {kind} weights")
    return tensors, metadata
