"""The commands that change or erase people."""

from pathlib import Path
from typing import Annotated

import typer

from earedge.cli import console
from earedge.cli.options import (
    BundleOption,
    ConfigOption,
    ConsentOption,
    GalleryOption,
    GroupOption,
    UntilOption,
    parse_person_details,
)
from earedge.cli.people.common import create_gallery, print_lines


def rename_person(old: str, new: str, gallery: GalleryOption = None, bundle: BundleOption = None) -> None:
    """Change a person's name.

    Example: earedge people rename Ada "Ada L"
    """
    create_gallery(gallery, bundle).rename(old, new)
    console.out.print(f"{old} is now {new}")


def set_details(
    name: str,
    group: GroupOption = None,
    until: UntilOption = None,
    card: Annotated[
        list[str] | None, typer.Option(metavar="NUMBER", help="Their card, or '' for none. Repeatable.")
    ] = None,
    consent: ConsentOption = None,
    gallery: GalleryOption = None,
    bundle: BundleOption = None,
) -> None:
    """Replace a person's groups, last day, cards or consent note.

    Example: earedge people set Ada --group staff --until 2027-06-30
    """
    details = parse_person_details(group, until, consent)
    if card is not None:
        details["cards"] = [number for number in card if number.strip()]
    if not details:
        raise typer.BadParameter("give --group, --until, --card or --consent")
    create_gallery(gallery, bundle).change(name, **details)
    console.out.print(f"Changed {name}")


def import_details(
    file: Annotated[Path, typer.Argument(metavar="STAFF.csv", help="A table with a column of names.")],
    gallery: GalleryOption = None,
    bundle: BundleOption = None,
) -> None:
    """Set groups, cards and last days from a spreadsheet's CSV file. An error changes nobody.

    Example: earedge people import-details staff.csv
    """
    from earedge.gallery.import_export.diff import describe_detail_changes

    changes = create_gallery(gallery, bundle).import_details(file)
    print_lines(
        f"Changed {name} ({'; '.join(describe_detail_changes(*pair))})" for name, pair in changes.items()
    )
    console.out.print(f"People changed: {len(changes)}")


def merge_people(
    name: str,
    into: str,
    force: Annotated[bool, typer.Option("--force", help="Even if they look like two people.")] = False,
    gallery: GalleryOption = None,
    bundle: BundleOption = None,
) -> None:
    """Move one name's views, cards and history to another, which keeps its own groups and last day.

    Example: earedge people merge "A. Lovelace" Ada
    """
    create_gallery(gallery, bundle).merge(name, into, force=force)
    console.out.print(f"{name} is now part of {into}")


def remove_view(name: str, view: int, gallery: GalleryOption = None, bundle: BundleOption = None) -> None:
    """Erase one view, by its number in `people show`.

    Example: earedge people remove-view Ada 7
    """
    create_gallery(gallery, bundle).remove_view(name, view)
    console.out.print(f"Removed view {view} of {name}")


def remove_people(
    names: list[str],
    event_log: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Another log, such as a copy, to erase them from. Repeatable."),
    ] = None,
    config: ConfigOption = None,
    gallery: GalleryOption = None,
    bundle: BundleOption = None,
) -> None:
    """Erase people from the gallery, its backups, the event store and every log that a run has written.

    Example: earedge people remove Ada --config /etc/earedge/earedge.toml
    """
    from earedge.service.erasure import erase

    event_count = erase(create_gallery(gallery, bundle), names, event_log or [])
    console.out.print(
        f"Removed {', '.join(names)}"
        + (f", and {event_count} of their events" if event_count or event_log else "")
    )
