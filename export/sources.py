"""The trained networks to export, and their manifest metadata."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from earedge.bundle.parameters import DetectorSpec
from earedge.bundle.reader import compute_sha256
from earedge.training.defaults import ALIGNER, CROP, MIN_DETECTION_CONFIDENCE
from earedge.training.networks.detector import ARCHITECTURES
from earedge.training.stages import build_detector, compute_coarse_size
from earedge.training.weights import (
    BUILTIN,
    BUILTIN_WEIGHTS,
    DEFAULT_DETECTOR,
    load_aligner,
    load_detector,
    load_embedding_network,
    load_rotation_network,
)

BUILTIN_LICENSE = "for non-commercial research and evaluation only"
MAX_COARSE_TO_FINE_AP50_LOSS = 0.01


@dataclass(frozen=True)
class Source:
    network: nn.Module  # RGB in 0..1, N×3×H×W, to a list of N×C×h×w maps
    architecture: str
    input_hw: tuple[int, int]
    sha256: str
    origin: dict[str, Any]
    gives_logits: bool = False  # every output value is the input of a sigmoid, so INT8 may saturate it


def load_detector_source(choice: Path | None, input_hw: tuple[int, int]) -> tuple[Source, DetectorSpec]:
    """Load `choice`: a weights file, the name of a built-in detector, or None for the default one."""
    path = choice or Path(DEFAULT_DETECTOR)
    if (builtin_path := BUILTIN_WEIGHTS / f"{path}.safetensors").is_file() and not (
        choice and path.is_file()
    ):
        path = builtin_path
    if path.suffix.lower() == ".pt":
        from earedge.export.ultralytics_source import load_ultralytics

        network, class_names, metadata = load_ultralytics(path, input_hw)
        return _build_source(network, metadata["architecture"], input_hw, path, metadata), DetectorSpec(
            input_hw, class_names, [], MIN_DETECTION_CONFIDENCE
        )
    detector, metadata = load_detector(path)
    source = replace(
        _build_source(detector, detector.architecture, input_hw, path, metadata), gives_logits=True
    )
    coarse_hw = (
        compute_coarse_size(input_hw) if _supports_coarse_to_fine(detector.architecture, metadata) else None
    )
    return source, replace(build_detector(detector, input_hw).spec, coarse_hw=coarse_hw)


def _supports_coarse_to_fine(architecture: str, metadata: dict[str, Any]) -> bool:
    """Return whether training measured no real loss from it. A channel shuffle is exported with a fixed size."""
    validation = metadata.get("validation", {})
    ap50_loss = validation.get("ap50", 1) - validation.get("coarse_to_fine_ap50", 0)
    return ap50_loss <= MAX_COARSE_TO_FINE_AP50_LOSS and ARCHITECTURES[architecture].backbone != "shufflenet"


def load_aligner_source(choice: Path | None) -> Source:
    path = choice or BUILTIN["aligner"]
    network, metadata = load_aligner(path)
    return _build_source(network, "aligner", (ALIGNER.crop_px, ALIGNER.crop_px), path, metadata)


def load_embedding_source(choice: Path | None) -> Source:
    path = choice or BUILTIN["describer"]
    network, metadata = load_embedding_network(path)
    return _build_source(network, "describer", CROP.size_hw, path, metadata)


def load_rotation_source(choice: Path | None) -> Source:
    path = choice or BUILTIN["rotation"]
    network, metadata = load_rotation_network(path)
    return _build_source(network, "rotation", CROP.size_hw, path, metadata)


def _build_source(
    network: nn.Module, architecture: str, input_hw: tuple[int, int], path: Path, metadata: dict[str, Any]
) -> Source:
    sha256 = compute_sha256(path)
    origin = {"file": path.name, "licence": "not stated"} | metadata
    if sha256 in map(compute_sha256, BUILTIN_WEIGHTS.glob("*.safetensors")):
        origin["licence"] = BUILTIN_LICENSE
    for key in ("network", "architecture", "class_names"):  # the manifest has these elsewhere
        origin.pop(key, None)
    return Source(network, architecture, input_hw, sha256, origin)
