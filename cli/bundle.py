"""`earedge bundle`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from earedge.cli import console
from earedge.cli.options import (
    BackendOption,
    ConfigOption,
    GalleryOption,
    JsonOption,
    PrecisionOption,
    ThreadsOption,
    build_option,
)

if TYPE_CHECKING:
    from earedge.gallery.rollout.cross_validation import PersonResult
    from earedge.gallery.rollout.report import BundleSummary, CheckReport

app = typer.Typer(
    help="Check, install and roll back this device's models.\n\nExample: earedge bundle check new.zip",
    no_args_is_help=True,
)

NewBundleArgument = Annotated[Path, typer.Argument(metavar="NEW", help="A bundle directory or zip.")]
OverrideOption = Annotated[
    Path | None,
    typer.Option(
        "--bundle",
        envvar="EAREDGE_BUNDLE",
        help="The bundle that the service is given explicitly, if any. It overrides an installed one.",
    ),
]
TargetFpirOption = Annotated[float | None, build_option("stranger_rate")]


@app.command("check")
def check_bundle(
    new: NewBundleArgument,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    gallery: GalleryOption = None,
    bundle: OverrideOption = None,
    backend: BackendOption = "auto",
    precision: PrecisionOption = "auto",
    threads: ThreadsOption = None,
    stranger_rate: TargetFpirOption = None,
) -> None:
    """Compare NEW with the bundle in use on this gallery. Exits with 1 if anyone would be lost.

    Example: earedge bundle check new.zip
    """
    from earedge.gallery.rollout.manager import BundleManager

    manager = BundleManager(gallery, bundle, backend, precision, threads, stranger_rate=stranger_rate)
    report = manager.check_bundle(new, console.show_progress)
    _print_report(report, as_json)
    if report.lost:
        sys.exit(1)


@app.command("install")
def install_bundle(
    new: NewBundleArgument,
    force: Annotated[bool, typer.Option("--force", help="Install even if people would be lost.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    gallery: GalleryOption = None,
    bundle: OverrideOption = None,
    backend: BackendOption = "auto",
    precision: PrecisionOption = "auto",
    threads: ThreadsOption = None,
    stranger_rate: TargetFpirOption = None,
) -> None:
    """Check NEW, then make it this gallery's bundle. A running service switches to it.

    Example: earedge bundle install new.zip
    """
    from earedge.gallery.rollout.manager import BundleManager, PeopleLostError

    manager = BundleManager(gallery, bundle, backend, precision, threads, stranger_rate=stranger_rate)
    try:
        report = manager.install_bundle(new, console.show_progress, force=force)
    except PeopleLostError as error:
        _print_report(error.report, as_json, installed=False)
        raise
    _print_report(report, as_json, installed=True)
    if not as_json:
        console.out.print(f"Installed bundle {report.new.id}{_describe_effect(report.overridden_by)}")


@app.command("rollback")
def roll_back_bundle(
    as_json: JsonOption = False,
    config: ConfigOption = None,
    gallery: GalleryOption = None,
    bundle: OverrideOption = None,
) -> None:
    """Restore the bundle that the last install replaced.

    Example: earedge bundle rollback
    """
    from earedge.gallery.rollout.manager import BundleManager

    result = BundleManager(gallery, bundle).roll_back()
    if as_json:
        console.print_json(result.as_json())
    else:
        label = "bundle" if result.path else "the built-in bundle"
        console.out.print(f"Rolled back to {label} {result.id}{_describe_effect(result.overridden_by)}")
    _print_warnings(result.warnings)


def _describe_effect(overridden_by: str | None) -> str:
    return console.escape_unprintable(f", but {overridden_by} stays in use") if overridden_by else ""


def _print_report(report: "CheckReport", as_json: bool, **extra_fields: bool) -> None:
    if as_json:
        console.print_json(report.as_json() | extra_fields)
    else:
        _print_comparison(report)
    _print_warnings(report.warnings)


def _print_comparison(report: "CheckReport") -> None:
    from earedge.gallery.rollout.report import REASON_DESCRIPTIONS

    console.print_table(
        ["", "Bundle", "Backend", "Threshold", "Site calibration", "Ears detected"],
        [
            [label, *_format_summary(summary)]
            for label, summary in (("Old", report.old), ("New", report.new))
            if summary
        ],
    )
    groups = {"lost": report.lost, "weaker": report.weaker, "confused": report.confused}
    rows = [
        [
            change.name,
            kind,
            REASON_DESCRIPTIONS[change.reason]
            + (f": {', '.join(change.new.confused_with)}" if kind == "confused" else ""),
            _format_result(change.old),
            _format_result(change.new),
        ]
        for kind, changes in groups.items()
        for change in changes
    ]
    if rows:
        console.print_table(["Name", "Change", "Cause", "Old", "New"], rows)
    counts = ", ".join(f"{len(changes)} {kind}" for kind, changes in groups.items())
    console.out.print(f"Files verified; test vectors {report.test_vectors}")
    console.out.print(f"People: {report.person_count} enrolled, {counts}")


def _format_summary(summary: "BundleSummary") -> list[str]:
    return [
        summary.id,
        f"{summary.backend} {summary.precision}",
        f"{summary.threshold:.3f}",
        summary.calibration,
        "–" if summary.detection_rate is None else f"{summary.detection_rate:.0%}",
    ]


def _format_result(result: "PersonResult | None") -> str:
    if result is None:
        return "–"
    return f"{result.usable} usable" + f", {result.identified}/{result.tested} identified" * bool(
        result.tested
    )


def _print_warnings(warnings: list[str]) -> None:
    for warning in warnings:
        console.err.print(f"warning: {console.escape_unprintable(warning)}")
