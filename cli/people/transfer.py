"""The commands that copy people between galleries."""

from pathlib import Path
from typing import Annotated

import typer

from earedge.cli import console
from earedge.cli.options import (
    BackendOption,
    BundleOption,
    ConfigOption,
    GalleryOption,
    PrecisionOption,
    ThreadsOption,
    build_option,
)
from earedge.cli.people.common import create_gallery, print_lines
from earedge.errors import UsageError


def export_people(
    file: Annotated[Path, typer.Argument(help="A new file.")],
    gallery: GalleryOption = None,
    bundle: BundleOption = None,
) -> None:
    """Copy the gallery, as a backup or for another device.

    Example: earedge people export backup.db
    """
    console.out.print(
        f"Wrote {create_gallery(gallery, bundle).export(file)} people to {file}. It holds biometric data"
    )


def import_people(
    source: Annotated[Path, typer.Argument(help="An exported gallery, or a bundle that holds one.")],
    merge: Annotated[bool, typer.Option("--merge", help="A name in both galleries is one person.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Also erase whoever the file lacks.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Also restore erased people and, with --replace, earlier access.")
    ] = False,
    gallery: GalleryOption = None,
    bundle: BundleOption = None,
    backend: BackendOption = "auto",
    precision: PrecisionOption = "auto",
    threads: ThreadsOption = None,
) -> None:
    """Add another gallery's people to this one, and say what changed.

    Example: earedge people import backup.db
    """
    if merge and replace:
        raise typer.BadParameter("give --merge or --replace")
    open_gallery = create_gallery(gallery, bundle, backend, precision, threads)
    if replace:
        from earedge.service.erasure import replace_people

        diff = replace_people(open_gallery, source, force=force)
        summary = f"Replaced the people with those of {source}: {diff}"
    else:
        diff = open_gallery.import_people(source, "merge" if merge else "add", force=force)
        summary = f"Imported {diff.new_sample_count} photos"
    print_lines([*diff.messages, *diff.skipped, summary])
    if diff.skipped and not force:
        console.err.print("To restore what was erased or changed since that file was written, pass --force")


def publish_people(
    fleet: Annotated[str | None, build_option("fleet")] = None,
    fleet_key: Annotated[Path | None, build_option("fleet_key")] = None,
    fleet_ca: Annotated[Path | None, build_option("fleet_ca")] = None,
    take_over: Annotated[bool, typer.Option("--take-over", help="Lead in place of another gallery.")] = False,
    # Release 0.2.0's options, for the message with the upgrade step.
    mqtt: Annotated[str | None, typer.Option(hidden=True, envvar="EAREDGE_MQTT")] = None,
    mqtt_ca: Annotated[Path | None, typer.Option(hidden=True)] = None,
    config: ConfigOption = None,
    gallery: GalleryOption = None,
    bundle: BundleOption = None,
) -> None:
    """Send this gallery to the doors that follow it, through a NATS server.

    Example: earedge people publish --fleet nats://server.lan --fleet-key fleet.key
    """
    from earedge.config.validation import validate_fleet_options
    from earedge.fleet.leader import publish

    try:
        validate_fleet_options(fleet, fleet_key, mqtt)
    except UsageError as error:
        raise typer.BadParameter(str(error)) from None
    if not (fleet and fleet_key):
        raise typer.BadParameter("give --fleet and --fleet-key")
    result = publish(create_gallery(gallery, bundle), fleet, fleet_key, fleet_ca, take_over=take_over)
    console.out.print(f"Published {result.people} people, in {result.sent_bytes:,} bytes of changes")
