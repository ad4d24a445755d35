"""The schema of `bench.json`. Field names are stored, and a new field needs a default so that old reports load."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from earedge.devices.board import Board
from earedge.devices.sensors import SensorReading
from earedge.errors import EarEdgeError

REPORT_VERSION = 2  # version 1 excludes video decoding from its rates
MAX_REPORT_BYTES = 2**24
MAX_COMPARED_REPORTS = 32


@dataclass(frozen=True)
class TimingStats:
    """Per-frame latency. `fps` is the reciprocal of the mean, so that rare slow frames count."""

    frames: int
    fps: float
    mean_ms: float
    p50_ms: float
    p95_ms: float


@dataclass(frozen=True)
class Measurement:
    photo: TimingStats  # each frame as a single image, without state
    tracked: TimingStats  # the same frames as a video
    idle: TimingStats  # a static, empty scene
    stages: dict[str, TimingStats]  # of `photo`
    ears_per_frame: float
    startup_s: float
    peak_memory_mb: float
    sensors: SensorReading
    decoding: TimingStats | None = None  # of the video alone
    networks: dict[str, TimingStats] = field(default_factory=dict)  # inference alone, by role

    @property
    def inference_ms(self) -> float:
        """The median time of the stages that depend on the backend. Video FPS is dominated by decoding."""
        return sum(self.stages[name].p50_ms for name in ("detect", "align", "describe"))


@dataclass(frozen=True)
class BackendResult:
    backend: str
    precision: str
    files_mb: float
    measured: Measurement
    accuracy: dict[str, float] = field(default_factory=dict)  # in percent
    is_worse: bool = False  # low parity, or lower AP50 than the best result
    model_sizes_mb: dict[str, float] = field(default_factory=dict)  # by role

    @property
    def label(self) -> str:
        return f"{self.backend} {self.precision}"


@dataclass(frozen=True)
class NetworkInfo:
    architecture: str
    input_hw: tuple[int, int]
    params: int
    gflops: float
    weights_sha256: str

    @property
    def input_size(self) -> str:
        return "{}×{}".format(*self.input_hw)


@dataclass(frozen=True)
class LoadSample:
    seconds: float
    fps: float
    sensors: SensorReading


@dataclass(frozen=True)
class Report:
    report_version: int
    time: str
    board: Board
    power_mode: str | None
    threads: int
    versions: dict[str, str]
    clip: str
    networks: dict[str, NetworkInfo]
    results: list[BackendResult]  # best first
    skipped: dict[str, str]  # the reason and its remedy, by backend
    sustained: list[LoadSample]  # of the first result
    bundle: str | None = None  # `Manifest.id`


def read_report(path: Path) -> Report:
    """Load a report from its JSON file, or from the directory that holds `bench.json`."""
    path = path / "bench.json" if path.is_dir() else path
    with path.open("rb") as file:
        content = file.read(MAX_REPORT_BYTES + 1)
    if len(content) > MAX_REPORT_BYTES:
        raise EarEdgeError(f"{path}: over the limit of {MAX_REPORT_BYTES // 2**20} MiB for a report")
    try:
        report = msgspec.json.decode(content.decode("utf-8-sig"), type=Report)
    except UnicodeError:
        raise EarEdgeError(f"{path}: not UTF-8; save the report as UTF-8") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise EarEdgeError(f"{path}: not the JSON of `earedge bench` ({error})") from None
    if report.report_version > REPORT_VERSION:
        raise EarEdgeError(f"{path}: written by a newer earedge; upgrade this one")
    if not report.results:
        raise EarEdgeError(f"{path}: the report holds no result")
    return report
