"""`earedge bench`: prepare the frames and a gallery, then measure each backend and precision in turn."""

import logging
import platform
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timezone
from importlib import metadata
from pathlib import Path
from typing import Any

import cv2
import msgspec

from earedge.backends import registry
from earedge.backends.availability import get_unavailability_reason, list_board_backends
from earedge.backends.runtimes import PRECISIONS, RUNTIMES
from earedge.bundle.installation import resolve_bundle_path
from earedge.bundle.manifest import Precision, Role
from earedge.bundle.reader import Bundle
from earedge.devices.board import Board, probe_board
from earedge.devices.sensors import read_power_mode
from earedge.errors import EarEdgeError
from earedge.evaluation.bench.accuracy import list_evaluation_files
from earedge.evaluation.bench.config import DEFAULT_BENCH_CONFIG, BenchConfig
from earedge.evaluation.bench.report import (
    REPORT_VERSION,
    BackendResult,
    LoadSample,
    Measurement,
    NetworkInfo,
    Report,
)
from earedge.evaluation.bench.workload import prepare_clips
from earedge.system.subprocess_call import SUBPROCESS_TIMEOUT_S, call_in_subprocess

logger = logging.getLogger(__name__)

GRAPH_ONLY_SUFFIXES = (".xml", ".param")  # model files whose weights are in a .bin file


@dataclass(frozen=True)
class BenchRequest:
    video: Path | None = None  # None: the built-in synthetic clip
    bundle: Path | None = None  # None: the installed bundle, else the built-in one
    backend: str = "auto"  # auto: every backend of the board
    precision: str = "auto"  # auto: every precision in the bundle
    threads: int | None = None
    seconds: float = 2  # of single images, for each backend and precision
    duration: float = 0  # seconds of sustained load
    data: Path | None = None  # a YOLO dataset
    config: BenchConfig = DEFAULT_BENCH_CONFIG


def run_bench(request: BenchRequest) -> Report:
    """Measure each available backend and precision. Raises `EarEdgeError` if none runs."""
    board, bundle = probe_board(), Bundle.open(resolve_bundle_path(request.bundle))
    threads = request.threads or board.default_threads
    candidates, skipped = _list_candidates(request, bundle, board)
    if not candidates:
        raise _make_no_result_error(skipped)
    if request.data:
        list_evaluation_files(request.data)  # rejects invalid labels before the measurements start
    with tempfile.TemporaryDirectory(prefix="earedge-bench-") as directory:
        video_path, clip_description = prepare_clips(Path(directory), request.video, request.config)
        session = _Session(request, bundle, threads, directory, video_path)
        results = []
        for backend, precision in candidates:
            logger.info("Measuring %s %s", backend, precision)
            try:
                results.append(session.measure_backend(backend, precision))
            except EarEdgeError as error:
                skipped[f"{backend} {precision}"] = str(error)
        if not results:
            raise _make_no_result_error(skipped)
        results = _rank_results(results, request.config.max_ap50_loss)
        sustained = session.run_sustained_load(results[0]) if request.duration else []
    return Report(
        report_version=REPORT_VERSION,
        time=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        board=board,
        power_mode=read_power_mode() if board.kind == "jetson" else None,
        threads=threads,
        versions=_read_versions(),
        clip=clip_description,
        networks={
            role: msgspec.convert(entry, NetworkInfo, from_attributes=True)
            for role, entry in bundle.manifest.networks.items()
        },
        results=results,
        skipped=skipped,
        sustained=sustained,
        bundle=bundle.manifest.id,
    )


def compute_model_size_mb(bundle: Bundle, role: Role, backend: str, precision: Precision) -> float:
    """Return the size on disk of one network, including a separate weights file."""
    path = registry.get_model_path(bundle, role, backend, precision)
    paths = [path, path.with_suffix(".bin")] if path.suffix in GRAPH_ONLY_SUFFIXES else [path]
    return sum(path.stat().st_size for path in paths) / 1e6


@dataclass(frozen=True)
class _Session:
    """Starts the measurement subprocesses on the workload in `directory`."""

    request: BenchRequest
    bundle: Bundle
    threads: int
    directory: str
    video_path: Path

    def measure_backend(self, backend: str, precision: Precision) -> BackendResult:
        request, settings = self.request, self._build_settings(backend, precision)
        config_fields = asdict(request.config)
        call_in_subprocess(f"{__package__}.workload:prepare_gallery", settings, config_fields)
        measurement = call_in_subprocess(
            f"{__package__}.measure:measure_backend",
            settings,
            config_fields,
            self.directory,
            str(self.video_path),
            request.seconds,
            time.time(),
        )
        accuracy = {}
        if request.data:
            function = f"{__package__}.accuracy:measure_accuracy"
            accuracy = call_in_subprocess(function, settings, str(request.data), timeout=None)
        sizes_mb: dict[str, float] = {
            role: compute_model_size_mb(self.bundle, role, backend, precision)
            for role in self.bundle.manifest.roles
        }
        return BackendResult(
            backend,
            precision,
            files_mb=sum(sizes_mb.values()),
            measured=msgspec.convert(measurement, Measurement),
            accuracy=accuracy,
            is_worse=registry.has_low_parity(self.bundle, backend, precision),
            model_sizes_mb=sizes_mb,
        )

    def run_sustained_load(self, result: BackendResult) -> list[LoadSample]:
        duration_s = self.request.duration
        logger.info("Running %s for %g s", result.label, duration_s)
        samples = call_in_subprocess(
            f"{__package__}.measure:run_sustained_load",
            self._build_settings(result.backend, result.precision),
            asdict(self.request.config),
            self.directory,
            duration_s,
            timeout=duration_s + SUBPROCESS_TIMEOUT_S,
        )
        return msgspec.convert(samples, list[LoadSample])

    def _build_settings(self, backend: str, precision: str) -> dict[str, Any]:
        return {
            "bundle": str(self.bundle.path.resolve()),
            "gallery": f"{self.directory}/gallery.db",
            "backend": backend,
            "precision": precision,
            "threads": self.threads,
        }


def _list_candidates(
    request: BenchRequest, bundle: Bundle, board: Board
) -> tuple[list[tuple[str, Precision]], dict[str, str]]:
    """Return the backend and precision pairs that can run, and the reason that each other one cannot."""
    requested = next((precision for precision in PRECISIONS if precision == request.precision), None)
    candidates, skipped = [], {}
    for backend in list_board_backends(board) if request.backend == "auto" else [request.backend]:
        if reason := get_unavailability_reason(bundle, board, backend, requested):
            skipped[backend] = reason
            continue
        available = registry.list_precisions(bundle, backend)
        candidates += [(backend, precision) for precision in available if requested in (None, precision)]
        expected = [precision for precision in registry.get_runtime(backend).variants if precision != "fp16"]
        for precision in [] if requested else expected:
            if reason := get_unavailability_reason(bundle, board, backend, precision):
                skipped[f"{backend} {precision}"] = reason
    return candidates, skipped


def _rank_results(results: list[BackendResult], max_ap50_loss: float) -> list[BackendResult]:
    """Sort by inference time, with results of low parity or low AP50 last."""
    min_ap50 = max(result.accuracy.get("AP50", 0) for result in results) - max_ap50_loss
    flagged = [
        replace(result, is_worse=result.is_worse or result.accuracy.get("AP50", 0) < min_ap50)
        for result in results
    ]
    return sorted(flagged, key=lambda result: (result.is_worse, result.measured.inference_ms))


def _make_no_result_error(skipped: dict[str, str]) -> EarEdgeError:
    reasons = "; ".join(f"{label}: {reason}" for label, reason in skipped.items())
    return EarEdgeError(f"no backend could be measured. {reasons}")


def _read_versions() -> dict[str, str]:
    """Return the versions of the system and of each distribution that provides a runtime's package."""
    versions = {"system": platform.platform(), "python": platform.python_version(), "opencv": cv2.__version__}
    distributions = metadata.packages_distributions()
    packages = [package for runtime in RUNTIMES.values() for package in runtime.packages]
    for package in dict.fromkeys(["earedge", "numpy", *packages]):
        for distribution in distributions.get(package, [package]):
            with suppress(metadata.PackageNotFoundError):
                versions[distribution.replace("_", "-")] = metadata.version(distribution)
    return versions
