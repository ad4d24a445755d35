"""`earedge serve`"""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from earedge.cli.options import (
    BackendOption,
    BundleOption,
    ConfigOption,
    GalleryOption,
    PrecisionOption,
    build_option,
)
from earedge.cli.shutdown import ShutdownHandler
from earedge.config.schema import RunOptions
from earedge.errors import UsageError


def serve(
    context: Context,
    preview_port: Annotated[
        int, Option("--port", min=0, max=65535, help="0 selects a free port.")
    ] = RunOptions.preview_port,
    preview_host: Annotated[
        str | None, Option("--host", help="0.0.0.0 opens it to other machines.", show_default="loopback")
    ] = None,
    admin_token: Annotated[str | None, build_option("admin_token")] = None,
    preview_token: Annotated[str | None, build_option("preview_token")] = None,
    tls_port: Annotated[int, build_option("tls_port")] = RunOptions.tls_port,
    tls_cert: Annotated[Path | None, build_option("tls_cert")] = None,
    tls_key: Annotated[Path | None, build_option("tls_key")] = None,
    frame_origin: Annotated[list[str] | None, build_option("frame_origin")] = None,
    mqtt: Annotated[str | None, Option(hidden=True, envvar="EAREDGE_MQTT")] = None,  # for the upgrade step
    mqtt_ca: Annotated[Path | None, Option(hidden=True)] = None,
    fleet: Annotated[str | None, build_option("fleet")] = None,
    fleet_key: Annotated[Path | None, build_option("fleet_key")] = None,
    fleet_ca: Annotated[Path | None, build_option("fleet_ca")] = None,
    event_log: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A door's log, for attendance and erasure. Repeatable."),
    ] = None,
    event_store: Annotated[bool, build_option("event_store")] = RunOptions.event_store,
    keep_days: Annotated[float | None, build_option("keep_days")] = None,
    stranger_rate: Annotated[float | None, build_option("stranger_rate")] = None,
    config: ConfigOption = None,
    gallery: GalleryOption = None,
    bundle: BundleOption = None,
    backend: BackendOption = "auto",
    precision: PrecisionOption = "auto",
) -> None:
    """Serve the web UI and the HTTP API without a camera, as on an office PC.

    Example: earedge serve --admin-token TOKEN --fleet nats://server.lan --fleet-key fleet.key
    """
    values = dict(locals(), event_log=event_log or [], frame_origin=frame_origin or [])
    with ShutdownHandler() as shutdown:
        from earedge.config.validation import resolve_server_options
        from earedge.service.application import build_application

        try:
            options = resolve_server_options(values)
        except UsageError as error:
            context.fail(str(error))
        shutdown.enable_graceful_stop(interrupt_status=0)
        with build_application(options, should_stop=shutdown.should_stop) as application:
            application.run()
