"""Export: from trained weights to a checked bundle."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np

from earedge.arrays import Image
from earedge.backends.base import Backend
from earedge.bundle.manifest import MANIFEST_NAME, Manifest, ModelFile, NetworkEntry, Precision, Role, Variant
from earedge.bundle.reader import Bundle, compute_sha256
from earedge.bundle.test_vectors import PARITY_KEY
from earedge.calibration.footage import Footage, read_footage
from earedge.calibration.int8.graph import rename_tensors
from earedge.datasets.people import list_directory_samples
from earedge.errors import EarEdgeError
from earedge.export.activation_ranges import select_ranges
from earedge.export.float_input import (
    FLOAT_INPUT_SUFFIX,
    FLOAT_INPUT_VARIANT,
    OpenCvBackend,
    write_float_input_model,
)
from earedge.export.formats import CONVERTERS, TracedNetwork, require_converter
from earedge.export.fpir_check import check_fpir
from earedge.export.interface import build_metadata, list_output_names
from earedge.export.parity.crop_networks import EmbeddingCheck, RotationCheck
from earedge.export.parity.frames import generate_check_frames
from earedge.export.parity.localization import AlignerCheck, DetectorCheck
from earedge.export.parity.metrics import Parity
from earedge.export.reference import Reference
from earedge.export.staging import stage_bundle
from earedge.export.test_vectors import VECTORS_NAME, VectorSet
from earedge.export.tracing import trace_network
from earedge.gallery.storage.gallery_file import GalleryFile
from earedge.system.progress import Progress, ignore_progress
from earedge.training.networks.complexity import measure_complexity
from earedge.training.stages import DEFAULT_INPUT_HW

logger = logging.getLogger(__name__)

FEATURES_NAME, GALLERY_NAME = "features.npz", "gallery.db"

ParityCheck = Callable[[Backend, Precision], Parity]


@dataclass(frozen=True)
class ExportRequest:
    """The options of `earedge export`. A model path of None selects the built-in file."""

    out: Path
    variants: list[Variant]
    input_hw: tuple[int, int] = DEFAULT_INPUT_HW
    calibration: Path | None = None
    detector: Path | None = None
    aligner: Path | None = None
    describer: Path | None = None
    features: Path | None = None
    strangers: Path | None = None
    gallery: Path | None = None
    progress: Progress = ignore_progress
    float_input: bool = False  # also write plain float NCHW ONNX files
    rotation: Path | None = None


@dataclass(frozen=True)
class FileOutcome:
    role: Role
    variant: Variant
    size_bytes: int  # with its companion files
    parity: Parity


@dataclass(frozen=True)
class ExportReport:
    manifest: Manifest
    outcomes: list[FileOutcome]


class Exporter:
    def __init__(self, request: ExportRequest) -> None:
        self.request = request
        self.reference = Reference(
            request.input_hw,
            request.detector,
            request.aligner,
            request.describer,
            request.features,
            request.rotation,
        )
        self.sources = self.reference.sources

    @cached_property
    def footage(self) -> Footage | None:
        path = self.request.calibration
        return read_footage(path, self.reference.localizer.detector, self.request.progress) if path else None

    def run(self) -> ExportReport:
        """Write the bundle, without any file that fails its parity check.

        Raises EarEdgeError, and leaves `request.out` unchanged, if no variant passes for every network.
        """
        request, reference = self.request, self.reference
        for format, _ in request.variants:
            require_converter(format)
        if request.gallery:
            with GalleryFile(request.gallery, read_only=True) as gallery:
                gallery.check_integrity()
        if request.strangers:  # a wrong path fails here, and not after calibration
            list_directory_samples(request.strangers)
        with stage_bundle(request.out) as directory:
            reference.write_features(directory / FEATURES_NAME)
            networks = {role: self.lower_network(role) for role in self.sources}
            frames, checked_on = self._select_check_frames()
            checks = self._build_parity_checks(frames)
            fpir_percents = self.measure_fpir()
            vectors = VectorSet(reference, {role: one.graph.outputs for role, one in networks.items()})
            vectors.write(directory)
            variants = request.variants + [FLOAT_INPUT_VARIANT] * request.float_input
            jobs = [(role, variant) for role in self.sources for variant in variants]
            outcomes = [
                _export_file(role, variant, networks[role], checks[role], vectors, directory)
                for role, variant in request.progress(jobs, "Converting and checking")
            ]
            failed_variants = {one.variant for one in outcomes if one.parity.failures}
            if failed_variants.issuperset(request.variants):
                raise EarEdgeError(
                    f"no format passed the check for every network; {request.out} is unchanged"
                )
            if request.gallery:  # last, so that a killed process is unlikely to leave a copy
                _copy_gallery(request.gallery, directory / GALLERY_NAME)
            manifest = Manifest(
                {role: self._build_network_entry(role, outcomes) for role in self.sources},
                reference.spec,
                reference.parameters,
                {path.name: compute_sha256(path) for path in sorted(directory.iterdir())},
                gallery=GALLERY_NAME if request.gallery else None,
                checked_on=checked_on,
                gate_check=fpir_percents,
                test_vectors=VECTORS_NAME,
            )
            document = msgspec.json.format(msgspec.json.encode(manifest))
            (directory / MANIFEST_NAME).write_bytes(document + b"\n")
            bundle = Bundle.open(directory)
            bundle.check_files()
        return ExportReport(bundle.manifest, outcomes)

    def measure_fpir(self) -> dict[str, float]:
        """Return the FPIR in percent by perturbation. The built-in models' is read from their bundle."""
        if self.reference.has_builtin_recognition and not self.request.strangers:
            return Bundle.open().manifest.gate_check
        return check_fpir(self.reference, self.request.strangers, self.request.progress)

    def lower_network(self, role: Role) -> TracedNetwork:
        """Trace the network, name its outputs, and attach its metadata and any INT8 ranges."""
        source, reference = self.sources[role], self.reference
        graph, _ = trace_network(source.network, np.zeros((*source.input_hw, 3), np.uint8))
        names = dict(zip(graph.outputs, list_output_names(role, graph), strict=True))
        metadata = build_metadata(role, graph, reference.spec, reference.parameters)
        ranges = None
        if any(precision == "int8" for _, precision in self.request.variants):
            ranges = select_ranges(role, source, self.footage, reference.localizer, self.request.progress)
            ranges = {names.get(name, name): values for name, values in ranges.items()}
        return TracedNetwork(source, replace(rename_tensors(graph, names), metadata=metadata), ranges)

    def _select_check_frames(self) -> tuple[list[Image], str]:
        """Return the frames for the parity checks, and their description."""
        if self.footage:
            return self.footage.check, f"{len(self.footage.check)} images kept out of calibration"
        frames = generate_check_frames(self.request.input_hw)
        return frames, f"{len(frames)} rendered scenes, not real photos"

    def _build_parity_checks(self, frames: list[Image]) -> dict[Role, ParityCheck]:
        localizer, extractor = self.reference.localizer, self.reference.extractor
        aligner_check = AlignerCheck(localizer, extractor, frames)
        return {
            "detector": DetectorCheck(localizer.detector, frames),
            "aligner": aligner_check,
            "describer": EmbeddingCheck(extractor, aligner_check.crops_gray),
            "rotation": RotationCheck(self.reference.rotation_network, aligner_check.crops_gray),
        }

    def _build_network_entry(self, role: Role, outcomes: list[FileOutcome]) -> NetworkEntry:
        source = self.sources[role]
        complexity = measure_complexity(source.network, source.input_hw)
        files = [
            ModelFile(*one.variant, _format_file_name(role, one.variant), one.parity.metrics)
            for one in outcomes
            if one.role == role and not one.parity.failures
        ]
        return NetworkEntry(
            source.architecture,
            source.input_hw,
            complexity.params,
            round(complexity.gflops, 4),
            source.sha256,
            source.origin,
            files,
        )


def _format_file_name(role: Role, variant: Variant) -> str:
    suffix = FLOAT_INPUT_SUFFIX if variant == FLOAT_INPUT_VARIANT else CONVERTERS[variant[0]].suffix
    return f"{role}-{variant[1]}{suffix}"


def _export_file(
    role: Role,
    variant: Variant,
    network: TracedNetwork,
    check: ParityCheck,
    vectors: VectorSet,
    directory: Path,
) -> FileOutcome:
    """Write and check one model. If it fails, delete every file that its converter wrote."""
    path = directory / _format_file_name(role, variant)
    existing_paths = set(directory.iterdir())
    if variant == FLOAT_INPUT_VARIANT:
        write_float_input_model(network.graph, path)
    else:
        CONVERTERS[variant[0]].write(network, variant, path)
    written_paths = set(directory.iterdir()) - existing_paths
    try:
        backend = (
            OpenCvBackend(path, network.graph.outputs)
            if variant == FLOAT_INPUT_VARIANT
            else CONVERTERS[variant[0]].load_check_backend(network, variant, path)
        )
        parity = check(backend, variant[1])
        parity.metrics[PARITY_KEY] = round(vectors.measure_error(role, backend), 4)
    except EarEdgeError as error:
        parity = Parity({}, [str(error)])
    outcome = FileOutcome(role, variant, sum(one.stat().st_size for one in written_paths), parity)
    if parity.failures:
        logger.error("left out %s: %s", path.name, "; ".join(parity.failures))
        for written_path in written_paths:
            written_path.unlink()
    return outcome


def _copy_gallery(source_path: Path, target_path: Path) -> None:
    with GalleryFile(source_path, read_only=True) as gallery:
        gallery.copy_to(target_path)
        logger.warning(
            "the bundle now holds biometric data: the ears of %d people", len(gallery.read_details())
        )
