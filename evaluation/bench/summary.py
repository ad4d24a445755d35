"""A report's headline figures: the recommended backend, and how many cameras the device can serve."""

import math
from dataclasses import dataclass

from earedge.evaluation.bench.report import Report, TimingStats
from earedge.evaluation.pages.document import Section, Table
from earedge.media.addresses import MAX_CAMERAS

MISSING = "–"


@dataclass(frozen=True)
class CapacityConfig:
    camera_fps: int = 15  # frames per second of each camera
    max_utilization: float = 0.75  # fraction of the measured throughput that the cameras may use


DEFAULT_CAPACITY_CONFIG = CapacityConfig()


def build_recommendation_section(report: Report) -> Section:
    best, *others = report.results
    best_ms = best.measured.inference_ms
    text = (
        f"Use --backend {best.backend} --precision {best.precision}. "
        f"Detection, alignment and template extraction take {best_ms:.1f} ms per frame"
    )
    second = next((result for result in others if not result.is_worse), None)
    text += f", against {second.measured.inference_ms:.1f} for {second.label}." if second else "."
    if faster := [result.label for result in others if result.measured.inference_ms < best_ms]:
        text += f" Faster, but less accurate or unverified: {', '.join(faster)}."
    if not report.sustained:
        text += " Thermal throttling lowers the camera count: measure it with --duration 600."
    rows = [[name, value] for name, value in summarize_report(report).items() if value != MISSING]
    return Section("Recommendation", text, Table(["Item", "Value"], rows))


def summarize_report(report: Report, config: CapacityConfig = DEFAULT_CAPACITY_CONFIG) -> dict[str, str]:
    """Return the formatted headline figures of the report's best result, by label."""
    best, networks = report.results[0], report.networks.values()
    load_fps = [sample.fps for sample in report.sustained]
    quarter = math.ceil(len(load_fps) / 4)
    sustained_fraction = min(1, sum(load_fps[-quarter:]) / sum(load_fps[:quarter])) if load_fps else 1
    readings = [best.measured.sensors, *(sample.sensors for sample in report.sustained)]
    throttling_causes = sorted({cause for reading in readings for cause in reading.throttling or ()})
    reports_throttling = any(reading.throttling is not None for reading in readings)

    def format_camera_count(timing: TimingStats) -> str:
        count = int(timing.fps * sustained_fraction * config.max_utilization / config.camera_fps)
        if count >= MAX_CAMERAS:
            return f"{MAX_CAMERAS}, the limit of one run"
        return str(count or "none; lower --fps")

    return {
        "Backend": best.label,
        "Video FPS": f"{best.measured.tracked.fps:.1f}",
        "Decoding alone, FPS": f"{best.measured.decoding.fps:.1f}" if best.measured.decoding else MISSING,
        f"Occupied cameras at {config.camera_fps} FPS": format_camera_count(best.measured.tracked),
        f"Idle cameras at {config.camera_fps} FPS": format_camera_count(best.measured.idle),
        "Params": f"{sum(network.params for network in networks) / 1e6:.2f} M",
        "GFLOPs": f"{sum(network.gflops for network in networks):.2f}",
        "Files MB": f"{best.files_mb:.1f}",
        "AP50 %": f"{best.accuracy['AP50']:.1f}" if "AP50" in best.accuracy else MISSING,
        "Throttling": ", ".join(throttling_causes) or ("none" if reports_throttling else MISSING),
        "Sustained throughput": f"{sustained_fraction:.0%}" if load_fps else MISSING,
    }
