"""Checking a run's door hardware and fleet for `doctor`, without driving a lock or joining the fleet."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from earedge.config.schema import RunOptions
from earedge.errors import EarEdgeError


def list_door_checks(options: RunOptions) -> Iterator[tuple[str, Callable[[], str]]]:
    """Yield each check's subject, and a function that returns its result or raises EarEdgeError."""
    if options.has_hardware:
        yield "door hardware", partial(_probe_hardware, options)
    if options.fleet and options.fleet_key:
        yield "fleet", partial(_probe_fleet, options.fleet, options.fleet_key, options.fleet_ca)


def _probe_hardware(options: RunOptions) -> str:
    """Parse each device's options, and check the access to its file. A running service keeps its devices."""
    from earedge.access.devices import plan_devices
    from earedge.access.hardware import relay
    from earedge.media.addresses import parse_cameras

    devices = plan_devices(options, [address.name for address in parse_cameras(options.sources)])
    for device in devices:
        name = device.driver.device
        if device.option == "relay":
            paths, expected = (
                [*relay.DEVICE_DIRECTORY.glob("gpiochip*")],
                f"{relay.DEVICE_DIRECTORY}/gpiochip*",
            )
        else:
            paths, expected = [*filter(Path.exists, [Path(name)])], "such device"
        if not paths:
            raise EarEdgeError(f"{device.option} {name}: there is no {expected}")
        if not any(os.access(path, os.R_OK) for path in paths):
            raise EarEdgeError(f"{device.option} {name}: add this user to the group that owns {paths[0]}")
    return f"this user may open {', '.join(f'{one.option} {one.driver.device}' for one in devices)}"


def _probe_fleet(url: str, key_file: Path, ca_file: Path | None) -> str:
    from earedge.fleet.connection import Connection, ServerAddress
    from earedge.fleet.key import FleetKey
    from earedge.fleet.streams import StateStream

    address, key = ServerAddress(url, ca_file), FleetKey.read_file(key_file)
    with Connection(address, key) as connection:
        connection.connect_client()
        connection.publish_message("probe", None)
        stream = StateStream(connection)
        stream.start_consumer()
        stream.wait_for_delivery()
        if connection.is_denied:
            raise connection.create_error("")
        snapshot = stream.get_snapshot()
    content = f"{len(snapshot.records):,} people" if snapshot.head else "nothing yet"
    return f"{address.name} accepts the login, and has {content} for fleet {key.fleet_id}"
