"""Merging the option sources, and the rules that involve several options."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from earedge.config.loader import validate_ranges
from earedge.config.schema import RunOptions, format_flag
from earedge.errors import UsageError
from earedge.media.addresses import is_camera, is_file_source, parse_camera, parse_cameras

FLEET_OPTIONS = ("fleet", "fleet_key", "fleet_ca")
REMOTE_AND_LOG_OPTIONS = ("webhook", "mqtt", "mqtt_claims", *FLEET_OPTIONS, "event_log")
DOOR_OPTIONS = (
    "on_recognized",
    "relay",
    "panel",
    "reader",
    "adapt_samples",
)  # never inherited by a recording
CAMERA_ONLY_OPTIONS = (
    *("size", "fps", "rotate", "mirror", "preview", "admin_token", "adapt_samples"),
    *(*FLEET_OPTIONS, "door_name"),
    *("relay", "panel", "reader", "require_claim", "claim_timeout", "mqtt_claims", "claim_token"),
)
SERVER_OPTIONS = (
    *("preview_port", "preview_host", "preview_token", "admin_token", "tls_port", "tls_cert", "tls_key"),
    *("frame_origin", "stranger_rate", "gallery", "bundle", "backend", "precision"),
    *(*FLEET_OPTIONS, "mqtt", "mqtt_ca", "event_log", "event_store", "keep_days"),
)
MIN_SIDE_PX, MAX_SIDE_PX = 32, 8192

OptionValues = Mapping[str, Any]

logger = logging.getLogger(__name__)


def resolve_options(explicit: OptionValues, environment: OptionValues, config: OptionValues) -> RunOptions:
    """Return the validated options of a run. `explicit` overrides `environment`, which overrides `config`."""
    options = RunOptions(**{**config, **environment, **explicit})
    if any(map(is_file_source, explicit.get("sources", []))):
        options = _drop_inherited_sinks(options, explicit, config)
    if not options.camera and any(map(is_camera, options.sources)):
        if not all(map(is_camera, options.sources)):
            raise UsageError("Give files or cameras, not both.")
        options = replace(options, camera=True)
    if not options.camera and not options.sources:
        raise UsageError("Give images, directories or videos, or --camera.")
    if options.camera and (options.admin_token is not None or options.claim_token is not None):
        options = replace(options, preview=True)
    _validate_camera_tables(_validate_options(options, explicit), explicit)
    return options


def resolve_server_options(values: OptionValues) -> RunOptions:
    """Return the options of a management server. A door's camera and lock options are ignored."""
    server_values = {name: value for name, value in values.items() if name in SERVER_OPTIONS}
    return _validate_options(RunOptions(preview=True, **server_values), {})


def resolve_enrollment_options(
    sources: Sequence[str], frame_options: OptionValues, config: OptionValues
) -> RunOptions:
    """Return options with one camera: `sources[0]`, which may be a name in `config`, or `config`'s only one."""
    configured = config.get("sources", []) if _has_cameras(config) else []
    names = [address.name for address in parse_cameras(configured)]
    if not sources and len(names) > 1:
        raise UsageError(f"the config has several cameras; name one of {', '.join(names)}")
    source = sources[0] if sources else names[0]
    source = dict(zip(names, configured, strict=False)).get(source, source)
    zone_options = {name: config[name] for name in ("zone", "min_ear", "cameras") if name in config}
    options = RunOptions([source], camera=True, **frame_options, **zone_options)
    return _validate_options(options.select_camera(parse_camera(source).name), {})


def parse_frame_origin(url: str) -> str:
    """Return the origin of `url`, in a form that is safe in a Content-Security-Policy header."""
    if not (match := re.fullmatch(r"(https?://[a-z0-9.-]+(:[0-9]{1,5})?)([/?#]\S*)?", url.strip().lower())):
        raise UsageError(
            "--frame-origin is one site's address, such as http://homeassistant.local:8123, "
            "with an ASCII host name or an IPv4 address and no wildcard."
        )
    return match[1]


def validate_fleet_options(url: str | None, key_file: Path | None, mqtt_url: str | None) -> None:
    if key_file and mqtt_url and not url:
        raise UsageError(
            "A fleet now runs on a NATS server, not on --mqtt. Start `nats-server --jetstream`, and add "
            "--fleet nats://HOST:4222 on the leader and at every door. The key and the people stay. "
            "See docs/fleet.md."
        )
    if bool(url) != bool(key_file):
        raise UsageError("--fleet needs --fleet-key." if url else "--fleet-key needs --fleet.")


def _has_cameras(config: OptionValues) -> bool:
    return config.get("camera") or any(map(is_camera, config.get("sources", [])))


def _drop_inherited_sinks(options: RunOptions, explicit: OptionValues, config: OptionValues) -> RunOptions:
    """Reset the sinks that are not in `explicit`, so that playing a recording cannot open the door."""
    guarded = (*DOOR_OPTIONS, *(REMOTE_AND_LOG_OPTIONS if _has_cameras(config) else ()))
    dropped = [name for name in guarded if getattr(options, name) and name not in explicit]
    for name in dropped:
        logger.info("%s is not used for files unless it is on the command line", format_flag(name))
    defaults = {name: getattr(RunOptions(), name) for name in dropped}
    no_hardware: dict[str, Any] = {"relay": None, "panel": None, "reader": None}
    cameras = {name: replace(table, **no_hardware) for name, table in options.cameras.items()}
    return replace(options, camera=explicit.get("camera", False), cameras=cameras, **defaults)


def _validate_options(options: RunOptions, explicit: OptionValues) -> RunOptions:
    validate_fleet_options(options.fleet, options.fleet_key, options.mqtt)
    if options.adapt_samples and not options.liveness:
        raise UsageError("--adapt-samples needs liveness, or a print could become a sample.")
    if options.adapt_samples and options.fleet:
        raise UsageError("--adapt-samples cannot change a gallery that --fleet replicates.")
    if options.mqtt_claims and not options.mqtt:
        raise UsageError("--mqtt-claims needs --mqtt.")
    if "" in options.sources:
        raise UsageError("A source is empty.")
    for name in CAMERA_ONLY_OPTIONS:
        if name in explicit and not options.camera:
            raise UsageError(f"{format_flag(name)} needs --camera, which can also play a video file.")
    _validate_values(options)
    has_store = options.event_store and (options.camera or not options.sources)
    if explicit.get("keep_days") and not (has_store or options.event_log):
        raise UsageError("--keep-days needs --event-log, or a camera run's event store.")
    if options.class_as_name and options.has_lock:
        raise UsageError(
            "--class-as-name identifies every stranger, so it cannot drive --on-recognized, --relay or --panel."
        )
    return options


def _validate_values(options: RunOptions) -> None:
    validate_ranges(options)
    for url in options.frame_origin:
        parse_frame_origin(url)
    if options.size is not None and not all(
        MIN_SIDE_PX <= px <= MAX_SIDE_PX for px in options.size_wh or [0]
    ):
        raise UsageError(
            f"--size is WIDTHxHEIGHT, such as 1280x720, each from {MIN_SIDE_PX} to {MAX_SIDE_PX}."
        )


def _validate_camera_tables(options: RunOptions, explicit: OptionValues) -> None:
    options.parse_zone("")
    for camera_name in options.cameras:
        try:
            _validate_values(options.select_camera(camera_name))
            options.parse_zone(camera_name)
        except UsageError as error:
            raise UsageError(f"[cameras.{camera_name}]: {error}") from None
    if options.cameras and not options.camera:
        logger.warning(
            "[cameras.%s] does not apply to files; pass --camera %s=FILE", *[min(options.cameras)] * 2
        )
    elif options.cameras:
        names = {address.name for address in parse_cameras(options.sources)}
        # An unused table may be a door without its rules, unless this run selects a subset of the cameras.
        unused = options.cameras.keys() - names
        is_subset = "sources" in explicit and names <= options.cameras.keys()
        if unused and not is_subset and (options.has_lock or "sources" not in explicit):
            raise UsageError(f"[cameras.{min(unused)}] matches no camera. Name one as {min(unused)}=SOURCE.")
