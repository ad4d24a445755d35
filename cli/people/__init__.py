"""`earedge people`"""

import typer

from earedge.cli import console
from earedge.cli.people import calibration, editing, listing, transfer

app = typer.Typer(
    help="Manage the gallery.\n\nExample: earedge people list",
    no_args_is_help=True,
    result_callback=console.fail_if_errors_were_logged,
)
app.command("list")(listing.list_people)
app.command("rename")(editing.rename_person)
app.command("show")(listing.show_person)
app.command("set")(editing.set_details)
app.command("import-details")(editing.import_details)
app.command("merge")(editing.merge_people)
app.command("remove-view")(editing.remove_view)
app.command("remove")(editing.remove_people)
app.command("export")(transfer.export_people)
app.command("import")(transfer.import_people)
app.command("publish")(transfer.publish_people)
app.command("calibrate")(calibration.calibrate_threshold)
