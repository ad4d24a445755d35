"""The commands that print people."""

from pathlib import Path
from typing import Annotated

import typer

from earedge.cli import console
from earedge.cli.options import (
    BackendOption,
    BundleOption,
    GalleryOption,
    JsonOption,
    PrecisionOption,
    ThreadsOption,
)
from earedge.cli.people.common import create_gallery
from earedge.errors import EarEdgeError


def list_people(
    gallery: GalleryOption = None,
    as_json: JsonOption = False,
    bundle: BundleOption = None,
    backend: BackendOption = "auto",
    precision: PrecisionOption = "auto",
    threads: ThreadsOption = None,
) -> None:
    """List the enrolled people, how well each is enrolled, and the angles that are missing.

    Example: earedge people list --json
    """
    from earedge.enrollment.rejections import REJECTION_HINTS

    open_gallery = create_gallery(gallery, bundle, backend, precision, threads)
    if gallery and not open_gallery.exists:
        raise EarEdgeError(f"{open_gallery.path}: no such gallery")
    people = open_gallery.list()
    if as_json:
        console.print_json([person.as_json() for person in people])
    elif people:
        rows = [
            (
                *person[:3],
                person.strength,
                ", ".join(person.details.groups),
                person.details.until or "",
                ", ".join(person.details.cards),
                person.coverage.format_missing_angles(),
            )
            for person in people
        ]
        columns = ["Name", "Photos", "Usable", "Strength", "Groups", "Until", "Cards", "Missing angles"]
        console.print_table(columns, rows)
    else:
        console.err.print(f"Nobody is enrolled in {open_gallery.path}.")
    for person in people:
        if person.fault and not person.usable:
            console.err.print(
                f"Enrol {person.name} afresh, who is not identified until then: "
                f"{REJECTION_HINTS[person.fault]}"
            )
        elif person.fault and person.is_degraded:
            console.err.print(
                f"Add views of {person.name}, who is identified from poor ones only: {REJECTION_HINTS[person.fault]}"
            )
    if warning := open_gallery.get_calibration().warning:
        console.err.print(f"warning: {warning}")


def show_person(
    name: str,
    save: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write each view's crop to this directory.")
    ] = None,
    gallery: GalleryOption = None,
    as_json: JsonOption = False,
    bundle: BundleOption = None,
) -> None:
    """Show everything that is stored about a person. A view is one enrollment sample.

    Example: earedge people show Ada --save ada-views
    """
    from earedge.system.files import write_atomically

    details, samples = create_gallery(gallery, bundle).show(name)
    rows = [sample.as_json() for sample in samples]
    for sample in samples if save else []:
        write_atomically(Path(save or "", f"view-{sample.number}.png"), sample.crop_png, mode=0o600)
    if as_json:
        console.print_json({"name": name} | details.as_json() | {"views": rows})
        return
    for key, value in details.as_json().items():
        text = ", ".join(value) if isinstance(value, list | tuple) else value
        console.out.print(console.escape_unprintable(f"{key.replace('_', ' ').capitalize()}: {text or '–'}"))
    console.print_table(
        ["View", "Added", "Fault", "Side", "Adapted"],
        [["yes" if cell is True else cell or "" for cell in row.values()] for row in rows],
    )
