"""`earedge enroll`"""

import sys
import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from earedge.cli import console
from earedge.cli.options import (
    BackendOption,
    BundleOption,
    ConfigOption,
    ConsentOption,
    GalleryOption,
    GroupOption,
    PrecisionOption,
    ThreadsOption,
    UntilOption,
    build_option,
    parse_person_details,
)

if TYPE_CHECKING:
    from earedge.config.schema import RunOptions
    from earedge.enrollment.session import Enrolment

MIN_HINT_INTERVAL_S = 1  # the time to read one


def enroll(
    context: typer.Context,
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="The person, who has agreed to enroll.")
    ] = None,
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SOURCE]...", help="Images, directories or videos; or a camera."),
    ] = None,
    is_live: Annotated[
        bool, typer.Option("--camera", help="Enroll live, from SOURCE or the config's or default camera.")
    ] = False,
    seconds: Annotated[
        float,
        typer.Option(min=1, max=600, help="The longest time to record. It stops once both ears are done."),
    ] = 30,
    people_directory: Annotated[
        Path | None,
        typer.Option("--from", metavar="DIR", help="Enroll everyone in DIR, one subdirectory per person."),
    ] = None,
    group: GroupOption = None,
    until: UntilOption = None,
    consent: ConsentOption = None,
    force: Annotated[
        bool, typer.Option("--force", help="Accept images that may be another person's.")
    ] = False,
    size: Annotated[str | None, build_option("size")] = None,
    fps: Annotated[float | None, build_option("fps")] = None,
    rotate: Annotated[Literal["0", "90", "180", "270"] | None, build_option("rotate")] = None,
    mirror: Annotated[bool, build_option("mirror")] = False,
    config: ConfigOption = None,
    gallery: GalleryOption = None,
    bundle: BundleOption = None,
    backend: BackendOption = "auto",
    precision: PrecisionOption = "auto",
    threads: ThreadsOption = None,
) -> None:
    """Add a person to the gallery, or more samples to someone in it.

    Example: earedge enroll Ada left.jpg right.jpg
    """
    sources, camera = paths or [], is_live
    if people_directory and (name is not None or camera):
        raise typer.BadParameter(
            "--from takes the names from its subdirectories; give no NAME and no --camera"
        )
    if not people_directory and (name is None or not (sources or camera)):
        raise typer.BadParameter("give a NAME and images, a NAME and --camera, or --from DIR")
    if camera and len(sources) > 1:
        raise typer.BadParameter("--camera takes one source")

    from earedge.gallery.enroller import BatchResult
    from earedge.gallery.gallery import Gallery

    options = parse_person_details(group, until, consent) | {"force": force}
    open_gallery = Gallery(gallery, bundle, backend, precision, threads)
    if people_directory:
        result = open_gallery.enrol_folder(people_directory, console.show_progress, **options)
    elif camera:
        result = BatchResult([open_gallery.begin_enrolment(name or "", **options)], [])
        from earedge.access.camera_setup import apply_saved_settings
        from earedge.config.validation import resolve_enrollment_options

        camera_values = {"size": size, "fps": fps, "rotate": rotate, "mirror": mirror}
        run_options = resolve_enrollment_options(sources, camera_values, context.default_map or {})
        _record_from_camera(
            result.enrolments[0], apply_saved_settings(run_options, open_gallery.path), seconds
        )
        open_gallery.store(*result.enrolments)
    else:
        result = open_gallery.enrol_files(
            [(name or "", source) for source in sources], console.show_progress, **options
        )
    for error in result.errors:
        console.print_error(error)
    if people_directory:
        _print_batch_summary(result.enrolments)
    else:
        _print_session_result(result.enrolments[0])
    if result.errors or any(session.failed for session in result.enrolments):
        sys.exit(1)


def _record_from_camera(session: "Enrolment", options: "RunOptions", seconds: float) -> None:
    from earedge.enrollment.camera_source import enroll_from_camera
    from earedge.enrollment.rejections import REJECTION_HINTS, RejectionCode

    last_hint, last_hint_time = "", 0.0

    def print_hint(code: RejectionCode | None) -> None:
        nonlocal last_hint, last_hint_time
        if code := code or session.subject_warning:
            hint = REJECTION_HINTS[code]
        elif missing := session.coverage.format_missing_angles():
            hint = f"turn your face slowly towards the camera and back, on each side. Missing: {missing}"
        else:
            hint = f"{session.views_kept} views kept; turn your head slowly, then show the other ear"
        if hint != last_hint and time.monotonic() - last_hint_time > MIN_HINT_INTERVAL_S:
            last_hint, last_hint_time = hint, time.monotonic()
            console.err.print(hint)

    console.err.print(f"Turn an ear to the camera. It looks for up to {seconds:g} seconds.")
    enroll_from_camera(session, options, seconds, print_hint)


def _print_session_result(session: "Enrolment") -> None:
    for label, hint in session.skipped:
        console.err.print(f"skipped {label}: {hint}")
    for other_name in sorted(session.resembles):
        console.err.print(
            f"warning: {session.name}'s ear also matches {other_name}. "
            "If they are one person, see `people merge`"
        )
    if session.samples:
        console.out.print(f"{session.name}: {session.added} added")
        if missing := session.coverage.format_missing_angles():
            console.err.print(f"missing angles: {missing}")
    else:
        console.print_error(_describe_empty_session(session))


def _describe_empty_session(session: "Enrolment") -> str:
    codes = {rejection.code for rejection in session.rejections}
    is_ambiguous = codes & {"two_people", "several_people", "unclear_subject"}
    return f"{session.name}: {'cannot tell who is meant' if is_ambiguous else 'no usable ear'}, so nothing was enrolled"


def _print_batch_summary(sessions: list["Enrolment"]) -> None:
    """Print a line for each failed, weak or lookalike enrollment, then the totals."""
    from earedge.recognition.coverage import MIN_SAMPLE_COUNT

    for session in sessions:
        hint_counts = Counter(rejection.advice for rejection in session.rejections)
        reasons = "".join(f". {count} skipped: {hint}" for hint, count in hint_counts.most_common())
        if not session.samples:
            console.print_error(_describe_empty_session(session) + reasons)
        elif session.failed:
            console.print_error(f"{session.name}: {session.added} added{reasons}")
        elif session.is_weak:
            plural = "s" * (session.usable > 1)
            if missing := session.coverage.format_missing_angles():
                reasons = f". Missing angles: {missing}{reasons}"
            extent = (
                "one angle" if session.usable >= MIN_SAMPLE_COUNT else f"{session.usable} usable view{plural}"
            )
            console.err.print(f"weak: {session.name} has only {extent}{reasons}")
    pairs = {tuple(sorted((session.name, name))) for session in sessions for name in session.resembles}
    for first, second in sorted(pairs):
        console.err.print(
            f"warning: {first} and {second} look alike. If they are one person, see `people merge`"
        )
    enrolled_count = sum(bool(session.samples) for session in sessions)
    weak_count = sum(session.is_weak for session in sessions)
    added_count = sum(session.added for session in sessions)
    skipped_count = sum(len(session.rejections) for session in sessions)
    console.out.print(
        f"Enrolled {enrolled_count} of {len(sessions)} people, {weak_count} weakly: "
        f"{added_count} added, {skipped_count} skipped"
    )
