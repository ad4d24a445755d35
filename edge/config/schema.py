"""The run options, declared once for the command line, the config file and `Service`'s keywords.

`earedge --help` imports this module, so it imports no library.
"""

# ruff: noqa: RUF009  (`declare` returns a dataclass field)

import re
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from earedge.backends.runtimes import PRECISIONS, RUNTIMES

if TYPE_CHECKING:
    from earedge.media.cameras.base import CameraSettings
    from earedge.tracking.zone import Zone

    BackendName = str
    PrecisionName = str
else:
    BackendName, PrecisionName = Literal[("auto", *RUNTIMES)], Literal[("auto", *PRECISIONS)]

Rotation = Literal["0", "90", "180", "270"]
DEFAULT_KEEP_DAYS = 30.0  # for the event store. Logs are trimmed only if `keep_days` is set
DEFAULT_MIN_GRANT_EAR_PX = 40  # unless `min_ear` is set; see benchmarks/grant_size.py


def declare(default: Any, help: str | None, metavar: str | None = None, **metadata: Any) -> Any:
    """Return an option's field. An option without `help` is a table, which has no command-line flag.

    `metadata` takes the inclusive `min` and `max`; `shown`, the default as `--help` describes it; `env`, if
    the commands also read EAREDGE_<NAME>; and `secret`, which implies `env` and omits the value from `repr`.
    """
    arguments = {
        "default_factory" if callable(default) else "default": default,
        "repr": "secret" not in metadata,
    }
    return field(**arguments, metadata={"help": help, "metavar": metavar} | metadata)


@dataclass(frozen=True)
class AccessRuleOptions:
    """One access rule, as written in `allow`."""

    groups: list[str] | str | None = None  # None: everyone
    days: str | list[str] = "mon-sun"
    hours: str = "00:00-24:00"


@dataclass(frozen=True)
class CameraOptions:
    """One `[cameras.NAME]` table. A field that is None inherits the run option of the same name."""

    size: str | None = None
    fps: float | None = None
    rotate: Rotation | None = None
    mirror: bool | None = None
    zone: str | None = None
    min_ear: float | None = None
    allow: list[AccessRuleOptions] | None = None
    require_claim: bool | None = None
    claim_timeout: float | None = None
    reader: list[str] | None = None
    relay: str | None = None
    panel: str | None = None


@dataclass(frozen=True)
class RunOptions:
    sources: list[str] = declare(list, "Images, directories and videos; with --camera, [NAME=]CAMERA.")
    camera: bool = declare(
        False, "The sources are cameras: 1, /dev/video1, rtsp://…, picamera2, csi, GStreamer; or the default."
    )
    json: bool = declare(False, "Print one JSON line per frame or image.")
    landmarks: bool = declare(False, "Add the 55 landmarks to JSON and annotated output.")
    save: Path | None = declare(None, "A file or directory for annotated images or video.")
    size: str | None = declare(None, "The cameras' frame size.", "WxH")
    fps: float | None = declare(None, "The cameras' maximum frame rate.", min=1, max=240)
    rotate: Rotation | None = declare(None, "Rotate camera frames clockwise.", shown="0")
    mirror: bool = declare(False, "Flip camera frames horizontally.")
    zone: str | None = declare(None, "Only ears here count, in fractions of the frame.", "X0,Y0,X1,Y1")
    min_ear: float | None = declare(
        None,
        "The minimum ear height.",
        "PX",
        min=0,
        max=8192,
        shown=f"{DEFAULT_MIN_GRANT_EAR_PX} for a grant",
    )
    liveness: bool = declare(True, "Grant entry only after the liveness check has passed.")
    allow: list[AccessRuleOptions] | None = declare(None, help=None)
    cameras: dict[str, CameraOptions] = declare(dict, help=None)
    on_recognized: str | None = declare(None, "Run on each grant: no shell, EAREDGE_NAME set.", "COMMAND")
    cooldown: float = declare(5.0, "The minimum time between commands for one person.", "SECONDS", min=0)
    relay: str | None = declare(None, "A GPIO line to activate on each grant.", "LINE")
    panel: str | None = declare(None, "An OSDP panel that gets the card number on each grant.", "PORT")
    require_claim: bool = declare(False, "A grant needs a card or another claim, and a 1:1 match.")
    claim_timeout: float = declare(5.0, "For how long a claim holds.", "SECONDS", min=1, max=60)
    reader: list[str] = declare(list, "A keyboard-style or OSDP card reader. Repeatable.", "DEVICE")
    mqtt_claims: bool = declare(False, "Accept claims from whoever may publish to PREFIX/claims.")
    claim_token: str | None = declare(None, "Allows only POST /api/claims.", "TOKEN", secret=True)
    adapt_samples: bool = declare(False, "Add samples from confident live visits, at missing angles.")
    event_store: bool = declare(True, "Keep a camera run's visits and events beside the gallery.")
    event_log: list[Path] = declare(list, "Append events to a .jsonl or .csv file. Repeatable.", "FILE")
    keep_days: float | None = declare(
        None, "Delete older events.", "DAYS", min=0.01, max=36500, shown="30 in the store, never in logs"
    )
    webhook: str | None = declare(None, "POST each event as JSON.", "URL", secret=True)
    mqtt: str | None = declare(None, "mqtt[s]://[USER:PASSWORD@]HOST[:PORT][/PREFIX]", "URL", secret=True)
    mqtt_ca: Path | None = declare(None, "The broker's CA certificate.", "FILE")
    home_assistant: bool = declare(True, "Announce the device to Home Assistant over MQTT.")
    fleet: str | None = declare(
        None, "Share one gallery over nats:// or tls://[USER:PASSWORD@]HOST[:PORT]", "URL", secret=True
    )
    fleet_key: Path | None = declare(None, "The fleet's shared key. Its leader creates the file.", "FILE")
    fleet_ca: Path | None = declare(None, "The CA certificate of the fleet's server.", "FILE")
    door_name: str | None = declare(None, "This door's name in its fleet.", "NAME", shown="the host name")
    preview: bool = declare(False, "Serve the web UI, the HTTP API, /healthz and /metrics.")
    preview_port: int = declare(8000, "0 selects a free port.", min=0, max=65535)
    preview_host: str | None = declare(
        None, "The address to listen on.", shown="all with --preview-token, else loopback"
    )
    preview_token: str | None = declare(None, "Allows viewing; from other machines, over TLS.", secret=True)
    admin_token: str | None = declare(None, "Allows managing by web UI and API.", "TOKEN", secret=True)
    frame_origin: list[str] = declare(list, "A site that may show the web UI in a frame. Repeatable.", "URL")
    tls_port: int = declare(8443, "The HTTPS port, for other machines.", min=0, max=65535)
    tls_cert: Path | None = declare(None, "A PEM certificate chain.", "FILE", shown="self-signed")
    tls_key: Path | None = declare(None, "Its private key.", "FILE", shown="in --tls-cert")
    stranger_rate: float | None = declare(
        None, "The target FPIR: the fraction of strangers who get a name.", "P", min=0, max=1, shown="0.001"
    )
    class_as_name: bool = declare(False, "Use a multi-class detector's class as the name; rejects nobody.")
    bundle: Path | None = declare(None, "A bundle directory or zip.", env=True, shown="installed or built-in")
    gallery: Path | None = declare(None, "The gallery file.", env=True, shown="in your data directory")
    backend: BackendName = declare("auto", "The runtime; auto selects the fastest here.", env=True)
    precision: PrecisionName = declare("auto", "The networks' precision.", env=True)
    threads: int | None = declare(None, "Inference threads.", env=True, min=1, max=256, shown="by board")

    @property
    def store_keep_days(self) -> float:
        return self.keep_days or DEFAULT_KEEP_DAYS

    @property
    def has_lock(self) -> bool:
        """Whether a grant at any camera drives a command, a relay or a panel."""
        cameras = map(self.select_camera, ("", *self.cameras))
        return any(camera.on_recognized or camera.relay or camera.panel for camera in cameras)

    @property
    def has_hardware(self) -> bool:
        cameras = map(self.select_camera, ("", *self.cameras))
        return any(camera.reader or camera.relay or camera.panel for camera in cameras)

    @property
    def size_wh(self) -> tuple[int, int] | None:
        sides = re.fullmatch(r"\s*(\d{2,4})\s*[xX×]\s*(\d{2,4})\s*", self.size or "")
        return (int(sides[1]), int(sides[2])) if sides else None

    @property
    def camera_settings(self) -> "CameraSettings":
        from earedge.media.cameras.base import CameraSettings

        return CameraSettings(self.size_wh, self.fps, int(self.rotate or 0), self.mirror)

    def select_camera(self, name: str) -> "RunOptions":
        """Return these options with the values of the table `[cameras.NAME]`, if there is one."""
        table = vars(self.cameras.get(name, CameraOptions()))
        return replace(self, **{key: value for key, value in table.items() if value is not None})

    def list_access_rules(self) -> list[AccessRuleOptions]:
        """Return the rules of the run and of every camera table."""
        return [rule for name in ("", *self.cameras) for rule in self.select_camera(name).allow or ()]

    def parse_zone(self, camera_name: str) -> "Zone":
        from earedge.tracking.zone import Zone

        options = self.select_camera(camera_name)
        return Zone.parse(options.zone, options.min_ear)


OPTION_FIELDS = {option.name: option for option in fields(RunOptions)}


def format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def format_envvar(name: str) -> str:
    return "EAREDGE_" + name.upper()
