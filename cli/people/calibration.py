"""`earedge people calibrate`"""

from pathlib import Path
from typing import Annotated

import typer

from earedge.cli import console
from earedge.cli.options import (
    BackendOption,
    BundleOption,
    GalleryOption,
    PrecisionOption,
    ThreadsOption,
)
from earedge.cli.people.common import create_gallery


def calibrate_threshold(
    strangers: Annotated[
        Path | None,
        typer.Argument(help="A directory of this camera's images of people who are not enrolled."),
    ] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Remove every site calibration.")] = False,
    gallery: GalleryOption = None,
    bundle: BundleOption = None,
    backend: BackendOption = "auto",
    precision: PrecisionOption = "auto",
    threads: ThreadsOption = None,
) -> None:
    """Calibrate the decision threshold on your own site. The images are not stored.

    Example: earedge people calibrate visitors/
    """
    if reset == bool(strangers):
        raise typer.BadParameter("give a directory of images of people who are not enrolled, or --reset")
    open_gallery = create_gallery(gallery, bundle, backend, precision, threads)
    if not strangers:
        open_gallery.set_site_calibration(None)
        console.out.print("The bundle's threshold applies again")
        return

    from earedge.calibration.site import calibrate_site
    from earedge.media.images import list_files, load_readable, read_image

    images = load_readable(console.show_progress(list_files(strangers), "Scoring"), read_image)
    probe_count, old, new = calibrate_site(open_gallery, images)
    console.out.print(f"From {probe_count} strangers' ears, the threshold goes from {old:.3f} to {new:.3f}")
