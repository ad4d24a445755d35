"""Constraints between a manifest's fields, and between the manifest and the feature model.

Every function raises ValueError with the offending key and value.
"""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from earedge.bundle.manifest import FIRST_FORMAT_BY_ROLE, Manifest
from earedge.bundle.parameters import CropSpec, DetectorSpec, LivenessThresholds, ModelParameters

ANCHOR_GRID = (3, 3)  # levels, and anchors per level
MAX_STRIDE = 32  # of an anchored detector
EMBEDDING_CELL_HW = (8, 8)  # the embedding network's stride; it masks MDFNet blocks of 2×2 cells
LANDMARKS_SHAPE = (55, 2)

# The keys of `fitted` for which a change in one direction only rejects more. Keys that start with `min_` or
# `max_` follow their prefix.
_SAFE_TO_RAISE = {
    "tail_share",
    "tail_start",
    "tail_scale",
    "lone_margin",
    "visit_tries",
    "first_look_margin",
    "keep_name_share",
    "unchanged",
    "same_ear",
    "same_person",
    "pose_span_degrees",
}
_SAFE_TO_LOWER = {"network_slack", "lookalike", "pose_gain", "window_s"}
_UNSAFE_TO_CHANGE = {"min_interval_s"}  # a longer interval can hide the pause between two prints
# These select boxes and samples, which must still pass the quality limits and the threshold.
_SAFE_TO_CHANGE = ("fitted.finder.", "fitted.similarities.same_view")


def validate_manifest(manifest: Manifest) -> None:
    _require_condition(manifest.format_version >= 1, f"format_version is {manifest.format_version}")
    for role, first_format in FIRST_FORMAT_BY_ROLE.items():
        _require_condition(
            role in manifest.networks or manifest.format_version < first_format, f"it has no {role} network"
        )
    _require_condition(
        ("rotation" in manifest.networks) == (manifest.fitted.liveness is not None),
        "it must have both networks.rotation and fitted.liveness, or neither",
    )
    _validate_detector_spec(manifest.detector_spec)
    _validate_parameters(manifest.fitted)
    sizes_hw = {
        "detector": ("detector_spec.input_hw", manifest.detector_spec.input_hw),
        "aligner": ("fitted.aligner.crop_px", (manifest.fitted.aligner.crop_px,) * 2),
        "describer": ("fitted.crop.size_hw", manifest.fitted.crop.size_hw),
        "rotation": ("fitted.crop.size_hw", manifest.fitted.crop.size_hw),
    }
    for role in manifest.roles:
        (key, size_hw), input_hw = sizes_hw[role], manifest.networks[role].input_hw
        _require_condition(
            size_hw == input_hw, f"{key} gives {size_hw}, but the {role}'s input_hw is {input_hw}"
        )


def validate_against_features(manifest: Manifest, features_path: Path, prefix: str = "fitted.") -> None:
    """Require that no parameter under `prefix` is laxer than its copy in the feature model's file.

    The target FPIR holds for that copy, which a hash protects, unlike the manifest. Format 1 has no copy,
    and its manifest has no parameters.
    """
    if manifest.format_version == 1:
        return
    with _open_arrays(features_path) as arrays:
        trained = json.loads(str(arrays["fitted"]))
    trained["gate"] = {"pose_gain": 0} | trained.get("gate", {})  # a file of release 0.2 has no pose term
    groups = json.loads(json.dumps(asdict(manifest.fitted)))
    del groups["liveness"]  # see `validate_liveness_thresholds`
    for group, values in groups.items():
        _validate_strictness(group, values, trained.get(group, {}), prefix)


def validate_liveness_thresholds(
    thresholds: LivenessThresholds | None, exported: LivenessThresholds | None
) -> None:
    """Require that none of `thresholds` is laxer than in `exported`, their copy in the test vectors."""
    if thresholds and exported:
        _validate_strictness("liveness", asdict(thresholds), asdict(exported))


def validate_feature_arrays(path: Path, crop: CropSpec) -> None:
    """Require that the feature model's arrays are finite, and agree in shape with each other and with `crop`."""
    with _open_arrays(path) as arrays:
        loaded: dict[str, Any] = {"whitening": np.zeros((0, 0))} | dict(arrays)
        filter_count, filter_px, _ = loaded["filters"].shape
        _, component_count, output_count = loaded["block_maps"].shape
        block_count = 1
        for size, block, cell in zip(crop.size_hw, crop.block_hw, crop.cell_hw, strict=True):
            block_count *= size // cell - block // cell + 1
        projection_shape = (None, block_count * output_count)
        expected_shapes: dict[str, tuple[int | None, ...]] = {  # None matches any length
            "mean_shape_xy": LANDMARKS_SHAPE,
            "filters": (filter_count, *[max(3, filter_px | 1)] * 2),  # square, with an odd side
            "basis": (2 * 2**filter_count, component_count),
            "centre": (block_count, component_count),
            "block_maps": (block_count, component_count, output_count),
            "nuisance": projection_shape,
            "common": projection_shape,
            "conditions": projection_shape,
            "whitening": (None, None),
        }
        checked = [(name, loaded[name], shape) for name, shape in expected_shapes.items()]
    for name, array, shape in checked:
        matches = array.ndim == len(shape) and all(
            expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
        )
        _require_condition(matches, f"{path.name}: {name} has the shape {array.shape}, expected {shape}")
        is_finite = array.dtype.kind == "f" and bool(np.isfinite(array).all())
        _require_condition(is_finite, f"{path.name}: {name} has values that are not finite floats")
        if name in (
            "mean_shape_xy",
            "filters",
            "basis",
            "block_maps",
        ):  # zeros would make all templates equal
            _require_condition(bool(array.any()), f"{path.name}: {name} is all zeros")


def validate_detector_outputs(spec: DetectorSpec, shapes: list[tuple[int, int, int]]) -> None:
    """Require that `spec` can decode output maps of these `shapes`, each rows × columns × channels."""
    class_count = len(spec.class_names)
    channel_count = len(spec.anchors_wh[0]) * (5 + class_count) if spec.anchors_wh else 4 + class_count
    for rows, columns, channels in shapes:
        _require_condition(
            channels == channel_count and spec.input_hw[0] * columns == spec.input_hw[1] * rows,
            f"detector_spec does not match the detector's {rows}×{columns}×{channels} output",
        )


def _validate_detector_spec(spec: DetectorSpec) -> None:
    _require_condition(
        0 < spec.min_confidence < 1,
        f"detector_spec.min_confidence is {spec.min_confidence}, and must lie between 0 and 1",
    )
    level_count, anchor_count = ANCHOR_GRID
    _require_condition(
        [len(level) for level in spec.anchors_wh] in ([], [anchor_count] * level_count),
        f"detector_spec.anchors_wh must be empty, or have {level_count} levels of {anchor_count} anchors",
    )
    for key, size_hw in (("input_hw", spec.input_hw), ("coarse_hw", spec.coarse_hw)):
        _require_condition(
            not any(side % MAX_STRIDE for side in size_hw or ()),
            f"detector_spec.{key} is {size_hw}, and must be multiples of {MAX_STRIDE}",
        )


def _validate_parameters(parameters: ModelParameters) -> None:
    crop, finder, similarities = parameters.crop, parameters.finder, parameters.similarities
    block_hw = tuple(2 * side for side in EMBEDDING_CELL_HW)
    _require_condition(
        (crop.cell_hw, crop.block_hw) == (EMBEDDING_CELL_HW, block_hw),
        f"fitted.crop has cell_hw {crop.cell_hw} and block_hw {crop.block_hw}, "
        f"expected {EMBEDDING_CELL_HW} and {block_hw}",
    )
    _require_condition(
        finder.likely <= min(finder.sure_detection, finder.sure_alignment),
        f"fitted.finder.likely is {finder.likely}, which exceeds sure_detection or sure_alignment",
    )
    _require_condition(
        similarities.same_person <= similarities.same_ear <= similarities.same_view,
        "fitted.similarities must satisfy same_person <= same_ear <= same_view",
    )


def _validate_strictness(
    group: str, values: dict[str, Any], trained_values: dict[str, Any], prefix: str = "fitted."
) -> None:
    for name, value in values.items():
        key, trained_value = f"fitted.{group}.{name}", trained_values.get(name, value)
        if key.startswith(prefix) and not key.startswith(_SAFE_TO_CHANGE):
            _require_condition(
                _is_at_least_as_strict(name, value, trained_value),
                f"{key} is {value}, but the error rates hold only for the trained value, {trained_value}",
            )


def _is_at_least_as_strict(name: str, value: Any, trained_value: Any) -> bool:
    if name in _UNSAFE_TO_CHANGE:
        return bool(value == trained_value)
    if name.startswith("min_") or name in _SAFE_TO_RAISE:
        return bool(value >= trained_value)
    if name.startswith("max_") or name in _SAFE_TO_LOWER:
        return bool(value <= trained_value)
    return bool(value == trained_value)


@contextmanager
def _open_arrays(path: Path) -> Iterator[Any]:
    try:
        with np.load(path) as arrays:
            yield arrays
    except (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path.name} is not a valid feature model ({error})") from None


def _require_condition(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)
