"""`earedge bench compare`: several benchmark reports side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath

from earedge.evaluation.bench.report import Report
from earedge.evaluation.bench.sections import (
    NETWORK_COLUMNS,
    build_load_charts,
    build_speed_section,
    build_stage_section,
    describe_setup,
    format_network_cells,
)
from earedge.evaluation.bench.summary import MISSING, summarize_report
from earedge.evaluation.pages.document import Section, Table


def build_comparison_sections(reports_by_path: Mapping[str, Report]) -> list[Section]:
    labels = shorten_paths(list(reports_by_path))
    reports = dict(zip(labels, reports_by_path.values(), strict=True))
    best_results = {label: report.results[0] for label, report in reports.items()}
    all_results = {
        f"{label}: {result.label}": result for label, report in reports.items() for result in report.results
    }
    roles = dict.fromkeys(role for report in reports.values() for role in report.networks)
    summaries = [summarize_report(report) for report in reports.values()]
    sections = [
        Section("Summary", _describe_differences([*reports.values()]), _build_item_table(labels, summaries)),
        *(_build_network_section(role, reports) for role in roles),
        replace(build_speed_section(best_results, "Report"), heading="Pipeline speed on the best backend"),
        build_stage_section(best_results, "Report"),
        Section("Every backend", table=build_speed_section(all_results, "Report and backend").table),
    ]
    if load_runs := {label: report.sustained for label, report in reports.items() if report.sustained}:
        sections.append(Section("Sustained load", charts=build_load_charts(load_runs)))
    setups = [{"Path": path} | describe_setup(report) for path, report in reports_by_path.items()]
    return [*sections, Section("Setup", table=_build_item_table(labels, setups))]


def shorten_paths(paths: Sequence[str]) -> list[str]:
    """Remove the leading and trailing components that all `paths` share. Distinct paths stay distinct."""
    components = [list(PurePath(path).parts) for path in paths]
    for end in (-1, 0):
        while len(paths) > 1 and all(len(parts) > 1 for parts in components):
            if len({parts[end] for parts in components}) > 1:
                break
            for parts in components:
                del parts[end]
    return [str(PurePath(*parts)) for parts in components]


def _describe_differences(reports: Sequence[Report]) -> str:
    workloads: dict[str, Sequence[object]] = {
        "clips": [report.clip for report in reports],
        "models": [report.networks for report in reports],
        "timing methods": [report.report_version for report in reports],
    }
    names = [name for name, values in workloads.items() if any(value != values[0] for value in values)]
    return (
        f"The {' and the '.join(names)} differ, so the rates compare more than the devices." if names else ""
    )


def _build_item_table(labels: Sequence[str], columns: Sequence[Mapping[str, str]]) -> Table:
    items = dict.fromkeys(item for column in columns for item in column)
    rows = [[item, *(column.get(item, MISSING) for column in columns)] for item in items]
    return Table(["Item", *labels], rows)


def _build_network_section(role: str, reports: Mapping[str, Report]) -> Section:
    rows = [
        [
            label,
            network.architecture,
            network.input_size,
            *format_network_cells(role, network, report.results[0]),
        ]
        for label, report in reports.items()
        if (network := report.networks.get(role))
    ]
    table = Table(["Report", "Architecture", "Input", *NETWORK_COLUMNS], rows)
    return Section(f"{role.capitalize()} alone", "On each report's best backend.", table)
