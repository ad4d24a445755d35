"""The checks of `earedge doctor`. They modify nothing, and each finding includes its fix."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np

from earedge.access.policy import AccessRule
from earedge.backends.availability import get_unavailability_reason, list_board_backends
from earedge.backends.benchmark import time_backend
from earedge.backends.gpu_setup import GPU_BACKENDS, has_gpu_onnxruntime
from earedge.backends.registry import list_precisions
from earedge.bundle.installation import describe_override, get_installed_bundle
from earedge.bundle.reader import BUILTIN_BUNDLE, Bundle
from earedge.config.schema import format_envvar
from earedge.config.validation import resolve_options
from earedge.devices.board import Board
from earedge.devices.sensors import SensorReading, read_power_mode
from earedge.errors import EarEdgeError
from earedge.events.database import connect_read_only, get_store_path
from earedge.events.sinks.probing import list_sink_checks
from earedge.gallery.gallery import Gallery
from earedge.media.addresses import parse_camera
from earedge.media.cameras.camera import CameraError, read_camera
from earedge.monitoring.door_checks import list_door_checks
from earedge.recognition.feature_model import FeatureModel

# By the package to keep: the packages that install the same module.
CONFLICTING_PACKAGES = {
    "opencv-python-headless": ("opencv-python", "opencv-contrib-python", "opencv-contrib-python-headless"),
    "onnxruntime-gpu": ("onnxruntime",),
}

Severity = Literal["ok", "note", "warning", "fault"]


@dataclass(frozen=True)
class DiagnosticsConfig:
    max_temperature_celsius: float = 80  # at which a Raspberry Pi starts to throttle
    min_free_bytes: int = 100_000_000  # on the event store's disk
    warmup_frame_count: int = 10  # frames to read, since the first are dark until the exposure converges
    min_brightness: float = 8  # mean pixel value, 0 to 255, below which a frame is black


DEFAULT_DIAGNOSTICS_CONFIG = DiagnosticsConfig()


@dataclass(frozen=True)
class Finding:
    """The field names are the keys of `doctor --json`."""

    status: Severity
    subject: str
    detail: str


def check_board(
    board: Board, sensors: SensorReading, config: DiagnosticsConfig = DEFAULT_DIAGNOSTICS_CONFIG
) -> Iterator[Finding]:
    details = [board.model, f"profile {board.kind}", f"{board.cores} core(s)", " ".join(board.cpu_features)]
    details += [f"{sensors.celsius:.0f} °C"] if sensors.celsius is not None else []
    details += [f"power mode {mode}"] if board.kind == "jetson" and (mode := read_power_mode()) else []
    yield Finding("ok", "board", ", ".join(filter(None, details)))
    throttle_causes = {*(sensors.throttling or ()), *(sensors.throttled_since_boot or ())}
    if "under-voltage" in throttle_causes:
        yield Finding("warning", "power", "under-voltage since boot. Use the board's own power supply")
    elif throttle_causes:
        causes = ", ".join(sorted(throttle_causes))
        yield Finding("warning", "heat", f"throttled ({causes}). Fit a heat sink or fan")
    if sensors.celsius is not None and sensors.celsius >= config.max_temperature_celsius:
        yield Finding("warning", "heat", f"{sensors.celsius:.0f} °C. Fit a heat sink or fan")


def check_packages(board: Board) -> Iterator[Finding]:
    python = sys.version.partition(" ")[0]
    yield Finding("ok", "packages", f"Python {python}, numpy {np.__version__}, OpenCV {cv2.__version__}")
    names = (distribution.metadata["Name"] for distribution in distributions())
    installed = {name.lower().replace("_", "-") for name in names if name}
    for preferred, alternatives in CONFLICTING_PACKAGES.items():
        if len(conflicts := sorted(installed & {preferred, *alternatives})) > 1:
            fix = f"pip uninstall -y {' '.join(conflicts)} && pip install {preferred}"
            yield Finding(
                "warning", "packages", f"{' and '.join(conflicts)} overwrite each other's files. Run: {fix}"
            )
    if board.profile.camera == "csi" and not shutil.which("gst-launch-1.0"):
        cause = "gst-launch-1.0, which CSI cameras need, is missing"
        yield Finding("warning", "packages", f"{cause}. Run: sudo devices/install/jetson.sh")
    if board.profile.camera == "picamera2" and not find_spec("picamera2"):
        cause = "Picamera2, which Pi cameras need, cannot be imported"
        yield Finding("warning", "packages", f"{cause}. Run: sudo devices/install/raspberry-pi.sh")


def check_models(
    bundle_path: Path | None, gallery_path: Path, board: Board, backend: str, threads: int
) -> Iterator[Finding]:
    """Check the bundle that a run would use, then each backend on it.

    That is `bundle_path`, or else the bundle installed for `gallery_path`, or else the built-in one.
    """
    installed_path = None
    try:
        installed_path = get_installed_bundle(gallery_path)
    except (EarEdgeError, OSError) as error:
        yield Finding("warning" if bundle_path else "fault", "bundle", str(error))
        if not bundle_path:
            return
    if bundle_path and installed_path:
        yield Finding("note", "bundle", describe_override(bundle_path))
    is_installed = installed_path and not bundle_path
    try:
        bundle = Bundle.open(bundle_path or installed_path)
        bundle.check_files()
        FeatureModel.load(bundle.get_file_path(bundle.manifest.features))
    except EarEdgeError as error:
        yield Finding(
            "fault", "bundle", f"{error}. Or run: earedge bundle rollback" if is_installed else str(error)
        )
        return
    detector = bundle.manifest.networks["detector"]
    label = "installed" if is_installed else bundle_path or "built-in"
    description = f"{detector.architecture} at {'×'.join(map(str, detector.input_hw))}"
    yield Finding("ok", "bundle", f"{label} {bundle.manifest.id}: {description}, all hashes match")
    has_working_backend = False
    for name in list_board_backends(board) if backend == "auto" else [backend]:
        finding = _check_backend(bundle, board, name, threads, is_required=backend != "auto")
        has_working_backend |= finding.status == "ok"
        yield finding
    if not has_working_backend and backend == "auto":
        yield Finding("fault", "backends", "none can run this bundle. Apply one of the fixes above")


def _check_backend(bundle: Bundle, board: Board, backend: str, threads: int, is_required: bool) -> Finding:
    if cause := get_unavailability_reason(bundle, board, backend):
        is_gpu_unused = backend in GPU_BACKENDS and (board.kind == "jetson" or has_gpu_onnxruntime())
        return Finding("fault" if is_required else "warning" if is_gpu_unused else "note", backend, cause)
    try:
        timings = time_backend(
            bundle, backend, list_precisions(bundle, backend), threads, requires_rotation=True
        )
    except EarEdgeError as error:
        return Finding("fault", backend, str(error))
    return Finding("ok", backend, ", ".join(f"{precision} {ms:.1f} ms" for precision, ms in timings.items()))


def check_gallery(path: Path, bundle_path: Path | None = None) -> Iterator[Finding]:
    """Check the gallery that a run would use: the file at `path` or, until it exists, the bundle's."""
    nearest_path = next(parent for parent in (path, *path.absolute().parents) if os.path.exists(parent))  # noqa: PTH110
    if not os.access(nearest_path, os.R_OK | os.W_OK):
        fix = f"Run earedge as its owner, or: sudo chown $USER {shlex.quote(str(nearest_path))}"
        yield Finding("fault", "gallery", f"this user cannot read and write {nearest_path}. {fix}")
        return
    has_file, quoted_path = nearest_path == path, shlex.quote(str(path))
    try:
        gallery = Gallery(path, bundle_path)
        manifest = gallery.pipeline.bundle.manifest
    except (EarEdgeError, OSError):  # check_models reports it, and a file can be checked with any bundle
        gallery, manifest = Gallery(path, BUILTIN_BUNDLE), None
    if not (has_file or manifest):
        yield Finding("warning", "gallery", f"{path} does not exist, and the bundle is unreadable")
        return
    mode = path.stat().st_mode if has_file else 0  # read first, since opening the file may restrict it
    person_count, is_valid = 0, True
    try:
        if gallery.exists:
            with gallery.open_reader() as store:
                is_valid, person_count = store.check_integrity(), len(store.read_details())
        calibration_warning = gallery.get_calibration().warning if manifest else None
    except EarEdgeError as error:
        fix = f". Or start a new one: mv {quoted_path} {quoted_path}.bad" if has_file else ""
        yield Finding("fault", "gallery", f"{error}{fix}")
        return
    if not person_count:
        yield Finding("warning", "gallery", f"{path}: nobody is enrolled. Run: earedge enroll NAME --camera")
    else:
        yield Finding("ok", "gallery", f"{path if has_file else 'in the bundle'}: {person_count} enrolled")
    if has_file and manifest and manifest.gallery:
        yield Finding("note", "gallery", f"the bundle's gallery is not used, since {path} exists")
    if not is_valid:
        yield Finding(
            "warning",
            "gallery",
            "its templates or SVM are corrupt; they are rebuilt when they are next used",
        )
    if calibration_warning:
        yield Finding("warning", "calibration", calibration_warning)
    if os.name == "posix" and mode & 0o077:
        yield Finding(
            "warning", "gallery", f"other users can read its biometric data. Run: chmod 600 {quoted_path}"
        )


def check_event_store(
    gallery_path: Path, config: DiagnosticsConfig = DEFAULT_DIAGNOSTICS_CONFIG
) -> Iterator[Finding]:
    """Check the gallery's event store, if a run has created one."""
    path = get_store_path(gallery_path)
    if not os.path.exists(path):  # noqa: PTH110  (Path.exists raises in a directory that is not searchable)
        return
    quoted_path = shlex.quote(str(path))
    if not (os.access(path, os.R_OK | os.W_OK) and os.access(path.parent, os.W_OK)):
        cause = f"this user cannot read and write {path} and its directory"
        yield Finding("fault", "event store", f"{cause}. Run earedge as their owner, on a writable disk")
        return
    try:
        with connect_read_only(path) as connection:
            if (result := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise EarEdgeError(f"{path}: corrupt ({' '.join(result.split())})")
            (event_count,) = connection.execute("SELECT count(*) FROM events").fetchone()
            query = "SELECT count(DISTINCT sink) FROM cursors"
            (waiting_sink_count,) = connection.execute(query).fetchone()
    except EarEdgeError as error:
        fix = f"To start a new one, stop earedge and delete all its events: rm {quoted_path}*"
        yield Finding("fault", "event store", f"{error}. {fix}")
        return
    yield Finding("ok", "event store", f"{path}: {event_count:,} events, {path.stat().st_size / 1e6:,.1f} MB")
    if waiting_sink_count:
        yield Finding("note", "event store", f"{waiting_sink_count} sink(s) have undelivered events")
    if (free_bytes := shutil.disk_usage(path).free) < config.min_free_bytes:
        cause = f"its disk has {free_bytes / 1e6:.0f} MB free"
        yield Finding("warning", "event store", f"{cause}. Free some space, or lower --keep-days")
    if os.name == "posix" and path.stat().st_mode & 0o077:
        yield Finding("warning", "event store", f"other users can read it. Run: chmod 600 {quoted_path}*")


def check_config(config: Mapping[str, Any], environment: Mapping[str, str]) -> Iterator[Finding]:
    """Check the options, then probe the sinks and devices. `environment` overrides `config`, as in a run."""
    variables = {name: format_envvar(name) for name in ("webhook", "mqtt", "fleet")}
    overrides = {
        name: environment[variable] for name, variable in variables.items() if variable in environment
    }
    try:
        options = resolve_options({}, overrides, {"camera": not config.get("sources"), **config})
        for rule in options.list_access_rules():
            AccessRule.parse(rule)
    except EarEdgeError as error:
        yield Finding("fault", "config", str(error))
        return
    for subject, probe in (*list_sink_checks(options), *list_door_checks(options)):
        try:
            yield Finding("ok", subject, probe())
        except EarEdgeError as error:
            yield Finding("fault", subject, str(error))


def check_cameras(
    sources: Sequence[str], config: DiagnosticsConfig = DEFAULT_DIAGNOSTICS_CONFIG
) -> Iterator[Finding]:
    """Read from each source. A missing default camera is only a warning, since files can still be processed."""
    if usb_paths := sorted(Path("/dev/v4l/by-id").glob("*-video-index0")):
        yield Finding("ok", "USB cameras", ", ".join(f"{path.resolve()} ({path.name})" for path in usb_paths))
    for source in sources or ["default"]:
        try:
            name = parse_camera(source).name
            with closing(read_camera(source)) as frames:
                image_bgr = [next(frames) for _ in range(config.warmup_frame_count)][-1].image_bgr
        except EarEdgeError as error:
            cause = f"{error.camera}: {error.cause}" if isinstance(error, CameraError) else str(error)
            fix = "Check its cable or network, or select another with --camera"
            yield Finding("fault" if sources else "warning", "camera", f"{cause}. {fix}")
            continue
        if image_bgr.mean() < config.min_brightness:
            yield Finding("warning", "camera", f"{name}: the frame is black. Uncover the lens, or add light")
        else:
            yield Finding("ok", "camera", f"{name}: {image_bgr.shape[1]}×{image_bgr.shape[0]}")
