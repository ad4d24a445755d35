"""`earedge bench` and `earedge bench compare`"""

from pathlib import Path
from typing import Annotated

import typer

from earedge.cli.options import BackendOption, BundleOption, JsonOption, PrecisionOption, ThreadsOption

MAX_DURATION_S = 86400


def _validate_duration(value: float) -> float:
    if not 0 <= value <= MAX_DURATION_S:
        raise typer.BadParameter(f"expected 0 to {MAX_DURATION_S} seconds, got {value}")
    return value


def run_bench_command(
    inputs: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[VIDEO] | compare REPORT...",
            help="A video in place of the built-in clip, or `compare` and reports.",
            show_default=False,
        ),
    ] = None,
    duration: Annotated[
        float,
        typer.Option(
            callback=_validate_duration,
            help="Seconds of sustained load on the best backend, to show throttling.",
        ),
    ] = 0,
    seconds: Annotated[
        float,
        typer.Option(
            callback=_validate_duration,
            help="Seconds to time single images, and again the networks alone, per backend and precision.",
        ),
    ] = 2,
    data: Annotated[Path | None, typer.Option(help="A YOLO dataset, to add the detector's accuracy.")] = None,
    out: Annotated[Path, typer.Option(help="The output directory for the JSON, Markdown and HTML.")] = Path(
        "bench-output"
    ),
    bundle: BundleOption = None,
    backend: BackendOption = "auto",
    precision: PrecisionOption = "auto",
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure each backend and precision on this device, or compare reports.

    Example: earedge bench --duration 300 --out pi5

    Example: earedge bench compare pi5 orin
    """
    import msgspec

    from earedge.cli.reports import show_report
    from earedge.evaluation.bench.comparison import build_comparison_sections
    from earedge.evaluation.bench.report import MAX_COMPARED_REPORTS, read_report
    from earedge.evaluation.bench.sections import build_report_sections

    first_input, other_inputs = (inputs[0], inputs[1:]) if inputs else (None, [])
    if str(first_input) == "compare":
        if not 1 <= len(other_inputs) <= MAX_COMPARED_REPORTS:
            raise typer.BadParameter(f"compare takes 1 to {MAX_COMPARED_REPORTS} reports")
        reports = {str(path).encode(errors="replace").decode(): read_report(path) for path in other_inputs}
        sections = build_comparison_sections(reports)
        document = [{"name": name} | msgspec.to_builtins(report) for name, report in reports.items()]
        show_report("earedge bench: devices compared", sections, document, out / "compare", as_json=as_json)
        return
    if other_inputs:
        raise typer.BadParameter("expected one video, or `compare` and reports")
    from earedge.evaluation.bench.runner import BenchRequest, run_bench

    out.mkdir(parents=True, exist_ok=True)  # rejects an unwritable path before the measurements start
    report = run_bench(
        BenchRequest(first_input, bundle, backend, precision, threads, seconds, duration, data)
    )
    title = f"earedge bench: {report.board.model}"
    show_report(
        title, build_report_sections(report), msgspec.to_builtins(report), out / "bench", as_json=as_json
    )
