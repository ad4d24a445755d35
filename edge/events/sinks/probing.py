"""Checking a run's sinks for `doctor`, without sending an event or running the door command."""

import os
import shlex
import shutil
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from earedge.config.schema import RunOptions
from earedge.errors import EarEdgeError
from earedge.events.log_files import is_csv
from earedge.events.sinks.command import CommandSink
from earedge.system.locations import get_default_gallery_path
from earedge.system.urls import parse_endpoint

TIMEOUT_S = 5


def list_sink_checks(options: RunOptions) -> Iterator[tuple[str, Callable[[], str]]]:
    """Yield each check's subject, and a function that returns its result or raises EarEdgeError."""
    if options.on_recognized is not None:
        yield "command", partial(_probe_command, options.on_recognized)
    for path in options.event_log:
        yield "event log", partial(_probe_log, path)
    if options.webhook:
        yield "webhook", partial(_probe_webhook, options.webhook)
    if options.mqtt:
        yield (
            "mqtt",
            partial(
                _probe_broker, options.mqtt, options.mqtt_ca, options.gallery or get_default_gallery_path()
            ),
        )


def _probe_command(command: str) -> str:
    CommandSink(command, 0, lambda _: None)
    with suppress(OSError), Path(shutil.which(shlex.split(command)[0]) or "").open("rb") as program:
        first_line = program.readline(256)
        interpreter = os.fsdecode(first_line[2:].strip(b" \n").split(b" ")[0])
        if first_line.startswith(b"#!") and not shutil.which(interpreter):
            raise EarEdgeError(f"its first line names {interpreter!r}, which is missing")
    return "the program exists and may be run"


def _probe_log(path: Path) -> str:
    is_csv(path)
    existing_path = next(filter(os.path.exists, (path, *path.absolute().parents)))
    if not os.access(existing_path, os.W_OK) or existing_path.is_dir() == (existing_path == path):
        raise EarEdgeError(f"{path} cannot be written")
    return f"{path} can be written"


def _probe_webhook(address: str) -> str:
    """Connect without sending a request, since a request of any method may trigger the webhook."""
    endpoint = parse_endpoint(address, ("http", "https"))
    uses_tls = endpoint.url.scheme == "https"
    try:
        with socket.create_connection(
            (endpoint.host, endpoint.url.port or (443 if uses_tls else 80)), TIMEOUT_S
        ) as connection:
            if uses_tls:
                ssl.create_default_context().wrap_socket(connection, server_hostname=endpoint.host).close()
    except OSError as error:
        raise EarEdgeError(f"{endpoint.name}: cannot connect ({error.strerror or error})") from None
    return f"{endpoint.name} accepts connections"


def _probe_broker(address: str, ca_file: Path | None, gallery_path: Path) -> str:
    """Check the login, and with an empty message the permission to publish."""
    from earedge.events.sinks.mqtt import PublisherConnection, PublishRejectedError

    with closing(PublisherConnection(address, ca_file, gallery_path)) as connection:
        connection.start()
        try:
            connection.wait_for_broker(TIMEOUT_S)
            if not connection.client.uses_mqtt5:
                return (
                    f"{connection.name} accepts the login; without MQTT 5, it does not report denied messages"
                )
            try:
                connection.wait_for_acknowledgment(connection.publish_message("probe", b""), TIMEOUT_S)
            except PublishRejectedError:  # the ACL may list each topic
                connection.wait_for_acknowledgment(connection.publish_message("events", b""), TIMEOUT_S)
        except OSError as error:
            raise EarEdgeError(f"{connection.name}: {error}") from None
    return f"{connection.name} accepts the login, and messages below {connection.prefix}"
