"""One benchmark report as tables and charts."""

import math
from collections.abc import Callable, Mapping, Sequence

from earedge.devices.sensors import SensorReading
from earedge.evaluation.bench.report import BackendResult, LoadSample, NetworkInfo, Report, TimingStats
from earedge.evaluation.bench.summary import MISSING, build_recommendation_section
from earedge.evaluation.pages.charts import Axis, BarChart, LineChart
from earedge.evaluation.pages.document import Section, Table

NETWORK_COLUMNS = ["Params M", "GFLOPs", "Size MB", "FPS"]
SENSOR_COLUMNS = ["°C", "Watts", "Throttling"]
SPEED_DESCRIPTION = (
    "Frames per second, with decoding. Photo: each frame runs detection, alignment, template extraction and "
    "matching. Tracked: the same frames as a video, where most frames skip the detector. Idle: a static, empty "
    "scene. Start-up runs from process creation to the first result."
)


def build_report_sections(report: Report) -> list[Section]:
    results = {result.label: result for result in report.results}
    sections = [
        build_recommendation_section(report),
        *(_build_network_section(role, network, results) for role, network in report.networks.items()),
        build_speed_section(results, "Backend"),
        build_stage_section(results, "Backend"),
    ]
    if metrics := list(report.results[0].accuracy):
        rows = [
            [label, *(f"{value:.1f}" for value in result.accuracy.values())]
            for label, result in results.items()
        ]
        sections.append(
            Section("Accuracy", "Of the detector, in percent.", Table(["Backend", *metrics], rows))
        )
    rows = [[label, *_format_sensor_cells(result.measured.sensors)] for label, result in results.items()]
    if any(cell != MISSING for row in rows for cell in row[1:]):
        table = Table(["Backend", *SENSOR_COLUMNS], rows)
        sections.append(Section("Temperature and power", "Read at the end of each measurement.", table))
    if report.sustained:
        sections.append(_build_load_section(report.results[0].label, report.sustained))
    if report.skipped:
        sections.append(Section("Skipped", table=Table(["Backend", "Reason"], list(report.skipped.items()))))
    return [*sections, Section("Setup", table=Table(["Item", "Value"], list(describe_setup(report).items())))]


def format_network_cells(role: str, network: NetworkInfo, result: BackendResult) -> list[str]:
    """Return the cells for `NETWORK_COLUMNS`. Reports of releases 0.1 and 0.2 have no size or FPS."""
    size_mb, timing = result.model_sizes_mb.get(role), result.measured.networks.get(role)
    return [
        f"{network.params / 1e6:.2f}",
        f"{network.gflops:.2f}",
        MISSING if size_mb is None else f"{size_mb:.2f}",
        f"{timing.fps:.1f}" if timing else MISSING,
    ]


def build_speed_section(results: Mapping[str, BackendResult], label_column: str) -> Section:
    columns = [label_column, "Photo FPS", "Tracked FPS", "Idle FPS", "Start-up s", "Peak MB", "Files MB"]
    rows = [
        [
            label,
            f"{result.measured.photo.fps:.1f}",
            f"{result.measured.tracked.fps:.1f}",
            f"{result.measured.idle.fps:.1f}",
            f"{result.measured.startup_s:.2f}",
            f"{result.measured.peak_memory_mb:.0f}",
            f"{result.files_mb:.1f}",
        ]
        for label, result in results.items()
    ]

    def build_chart(title: str, unit: str, get_value: Callable[[BackendResult], float]) -> BarChart:
        return BarChart(title, {label: [get_value(result)] for label, result in results.items()}, unit)

    charts = [
        build_chart("Single images", "FPS", lambda result: result.measured.photo.fps),
        build_chart("Tracked video", "FPS", lambda result: result.measured.tracked.fps),
        build_chart("Start-up", "s", lambda result: result.measured.startup_s),
        build_chart("Peak memory", "MB", lambda result: result.measured.peak_memory_mb),
    ]
    return Section("Pipeline speed", SPEED_DESCRIPTION, Table(columns, rows), charts)


def build_stage_section(results: Mapping[str, BackendResult], label_column: str) -> Section:
    def format_cell(timing: TimingStats | None) -> str:
        return f"{timing.p50_ms:.2f} / {timing.p95_ms:.2f}" if timing else MISSING

    first = next(iter(results.values())).measured
    stages = [stage for stage in first.stages if stage != "other"]  # so that the table fits 80 columns
    rows, means_ms = [], {}
    for label, result in results.items():
        timings = result.measured.stages
        row = [*map(timings.get, stages), result.measured.photo, result.measured.tracked]
        rows.append([label, *map(format_cell, row)])
        means_ms[label] = [timings[stage].mean_ms if stage in timings else 0 for stage in first.stages]
    return Section(
        "Latency per frame",
        f"p50 / p95 in ms. The stages are those of a single image, with {first.ears_per_frame:.1f} ears per frame.",
        Table([label_column, *map(str.capitalize, stages), "Photo", "Tracked"], rows),
        [BarChart("Mean time per stage", means_ms, "ms", list(first.stages))],
    )


def build_load_charts(runs: Mapping[str, Sequence[LoadSample]]) -> list[LineChart]:
    """Return one chart over time for each quantity that any of `runs` recorded."""
    quantities: dict[tuple[str, str], Callable[[LoadSample], float | None]] = {
        ("Single-image throughput", "FPS"): lambda sample: sample.fps,
        ("Temperature", "°C"): lambda sample: sample.sensors.celsius,
        ("Power", "watts"): lambda sample: sample.sensors.watts,
    }
    charts = []
    for (title, unit), get_value in quantities.items():
        series = {
            label: [(sample.seconds, value) for sample in samples if (value := get_value(sample)) is not None]
            for label, samples in runs.items()
        }
        if any(series.values()):
            charts.append(LineChart(title, series, Axis("seconds"), Axis(unit)))
    return charts


def describe_setup(report: Report) -> dict[str, str]:
    """Return the hardware, workload and software versions, without the items that are unknown."""
    board = report.board
    items = {
        "Board": f"{board.model} ({board.kind}, {board.architecture})",
        "Threads": f"{report.threads} on {board.cores} core(s)",
        "CPU features": " ".join(board.cpu_features),
        "GPU": board.nvidia_gpu,
        "Power mode": report.power_mode,
        "Bundle": report.bundle,
        "Clip": report.clip,
        "Measured": report.time,
        **report.versions,
    }
    return {name: value for name, value in items.items() if value}


def _build_network_section(role: str, network: NetworkInfo, results: Mapping[str, BackendResult]) -> Section:
    """Return the columns of the YOLOv5s-MG paper's Tables 12 and 13, for each backend and precision."""
    rows = [[label, *format_network_cells(role, network, result)] for label, result in results.items()]
    text = f"{network.architecture} at {network.input_size}, batch size 1, without pre- or postprocessing."
    return Section(f"{role.capitalize()} alone", text, Table(["Backend", *NETWORK_COLUMNS], rows))


def _build_load_section(label: str, samples: Sequence[LoadSample]) -> Section:
    step = math.ceil(len(samples) / 10)
    rows = [
        [f"{sample.seconds:.1f}", f"{sample.fps:.1f}", *_format_sensor_cells(sample.sensors)]
        for sample in [*samples[:-1:step], samples[-1]]
    ]
    text = f"Single images on {label}."
    if throttled := next((sample for sample in samples if sample.sensors.throttling), None):
        text += f" Throttling began at {throttled.seconds:.0f} s."
    table = Table(["Seconds", "Photo FPS", *SENSOR_COLUMNS], rows)
    return Section("Sustained load", text, table, build_load_charts({label: samples}))


def _format_sensor_cells(reading: SensorReading) -> list[str]:
    numbers = [MISSING if value is None else f"{value:.1f}" for value in (reading.celsius, reading.watts)]
    return [*numbers, MISSING if reading.throttling is None else ", ".join(reading.throttling) or "none"]
