"""Parsing camera sources, and naming them without their credentials."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from earedge.errors import EarEdgeError
from earedge.system.urls import redact_url

CameraKind = Literal["default", "usb", "stream", "web", "picamera2", "csi", "argus", "gstreamer", "file"]
STREAM_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https")
MAX_CAMERAS = 16
SOURCE_FORMS = (
    "a number, /dev/video…, an rtsp://, rtmp:// or http:// address, picamera2, csi, "
    "a GStreamer pipeline or a video"
)


@dataclass(frozen=True)
class CameraAddress:
    kind: CameraKind
    name: str  # for logs and events; never contains a password
    target: str = field(repr=False)


def is_camera(source: str) -> bool:
    """Return True if `source` can only be a camera. That includes a mistyped URL, which must not be echoed."""
    return re.match(
        r"([\w -]+=)?(\w\w+:/|/dev/video|/dev/v4l/|.*:.*@|\w+ (.* )?! )", source
    ) is not None and not is_file(source)


def is_file_source(source: str) -> bool:
    """Return True for a file or a directory, with or without a `NAME=` prefix."""
    return is_file(source.strip()) or is_file(source.partition("=")[2].strip())


def parse_camera(source: str | None = None) -> CameraAddress:
    """Parse `SOURCE` or `NAME=SOURCE`; None is the board's default camera."""
    source = "default" if source is None else source.strip()
    name_match = re.fullmatch(r"([\w -]+)=(.+)", source, re.DOTALL)
    # A pipeline starts with an element and its properties, so a name before one holds no space.
    if name_match and not is_file(source) and not (" " in name_match[1] and " ! " in source):
        return replace(_parse_target(name_match[2].strip()), name=name_match[1].strip())
    return _parse_target(source)


def parse_cameras(sources: Sequence[str]) -> list[CameraAddress]:
    """Parse `sources`, and number the cameras that share a name. An empty list means the default camera."""
    if len(sources) > MAX_CAMERAS:
        raise EarEdgeError(f"{len(sources)} cameras are over the limit of {MAX_CAMERAS}")
    addresses = [parse_camera(source) for source in sources or ["default"]]
    names = [address.name for address in addresses]
    return [
        replace(address, name=f"{address.name} #{position}") if names.count(address.name) > 1 else address
        for position, address in enumerate(addresses, 1)
    ]


def _parse_target(target: str) -> CameraAddress:
    if target == "default":
        return CameraAddress("default", target, "")
    if re.fullmatch(r"[0-9]{1,3}", target) or target.startswith("/dev/"):
        return CameraAddress("usb", target, target)
    if module := re.fullmatch(r"(picamera2|csi)(?::([0-9]))?", target):
        return CameraAddress("csi" if module[1] == "csi" else "picamera2", target, module[2] or "0")
    scheme, separator, rest = target.partition("://")
    if separator and scheme.lower() in STREAM_SCHEMES:
        url = f"{scheme.lower()}://{rest}"
        return CameraAddress("web" if url.startswith("http") else "stream", redact_url(url), url)
    if is_file(target):
        return CameraAddress("file", target, target)
    if re.match(r"\w+[ !]", target) and "!" in target:
        return CameraAddress("argus" if "nvarguscamerasrc" in target else "gstreamer", "gstreamer", target)
    label = "that source" if re.search("[:@=]", target) else repr(target)
    raise EarEdgeError(f"{label} is not a camera; give {SOURCE_FORMS}")


def is_file(source: str | Path) -> bool:
    """Return True for a file or a directory. Unlike pathlib, do not raise if `source` is too long for a path."""
    return os.path.isfile(source) or os.path.isdir(source)  # noqa: PTH112, PTH113
