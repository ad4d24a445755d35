"""The readers, relays and panels of a run, and the sink that drives a relay or a panel."""

import logging
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from earedge.access.hardware.panel import OsdpPanel
from earedge.access.hardware.readers import create_card_reader
from earedge.access.hardware.relay import GpioRelay
from earedge.config.loader import read_config
from earedge.config.schema import RunOptions
from earedge.errors import EarEdgeError, UsageError
from earedge.events.sinks.command import build_failure_event
from earedge.events.sinks.worker import Sink
from earedge.events.types import Event

logger = logging.getLogger(__name__)


@dataclass
class DoorDevice:
    """A driver that is not open yet, and the cameras that share it."""

    option: Literal["reader", "relay", "panel"]
    spec: str
    driver: Any
    cameras: list[str] = field(default_factory=list)


def plan_devices(
    options: RunOptions,
    camera_names: Sequence[str],
    on_card: Callable[[Sequence[str], str], None] = lambda *_: None,
) -> list[DoorDevice]:
    """Return each device once. `on_card` receives a reader's cameras and the card. Raises UsageError."""
    devices: dict[str, DoorDevice] = {}
    for camera_name in camera_names:
        camera = options.select_camera(camera_name)
        planned = []
        for spec in camera.reader:
            cameras: list[str] = []
            planned.append(
                DoorDevice("reader", spec, create_card_reader(spec, partial(on_card, cameras)), cameras)
            )
        if camera.relay:
            planned.append(DoorDevice("relay", camera.relay, GpioRelay(camera.relay)))
        if camera.panel:
            planned.append(DoorDevice("panel", camera.panel, OsdpPanel(camera.panel)))
        for device in planned:
            shared = devices.setdefault(device.driver.device, device)
            if (shared.option, shared.spec) != (device.option, device.spec):
                raise UsageError(
                    f"`{shared.option} = {shared.spec!r}` and `{device.option} = {device.spec!r}` use one "
                    "device. Cameras that share a device need the same value."
                )
            if camera_name not in shared.cameras:
                shared.cameras.append(camera_name)
    return list(devices.values())


def release_relays(config_path: str) -> None:
    """Deactivate every relay in a config file. The systemd unit runs this module after the service ends."""
    options = RunOptions(**read_config(Path(config_path)))
    for spec in {options.select_camera(name).relay for name in ("", *options.cameras)}:
        if spec:
            try:
                with GpioRelay(spec):  # opening drives the line inactive
                    pass
            except EarEdgeError as error:
                logger.error("Failed to release relay %s: %s", spec, error)


class Grant(NamedTuple):
    event: Event
    cards: Sequence[str]  # the person's, with a claimed one first


class LockSink(Sink[Grant]):
    """Drives a relay or a panel immediately or not at all. `report` receives the `command_failed` events."""

    def __init__(self, device: DoorDevice, report: Callable[[Event], None]) -> None:
        self.name, self._device, self._report = f"--{device.option}", device, report

    def send_item(self, grant: Grant) -> None:
        try:
            if grant.event.is_stale:
                raise EarEdgeError(f"not driven, since the frame is {grant.event.age:.1f} s old")
            if self._device.option == "relay":
                self._device.driver.activate()
            else:
                self._device.driver.present_cards(grant.cards)
        except (EarEdgeError, OSError) as error:  # the worker would retry after an OSError
            logger.warning("%s: %s", self.name, error)
            self._report(build_failure_event(grant.event, f"{self._device.option}: {error}"))


if __name__ == "__main__":
    release_relays(sys.argv[1])
