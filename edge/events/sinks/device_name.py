"""The name in the default MQTT topic prefix, by which Home Assistant also identifies the device."""

import logging
import os
import re
import socket
from contextlib import suppress
from pathlib import Path

from earedge.system.files import write_atomically

CONTAINER_MARKERS = (Path("/.dockerenv"), Path("/run/.containerenv"))  # Docker's and Podman's

logger = logging.getLogger(__name__)


def get_device_name(gallery_path: Path | None) -> str:
    """Return the host name, unless a container runtime generated it.

    A generated one changes with each container, so the first is stored beside `gallery_path` and reused.
    """
    host_name = socket.gethostname()
    if gallery_path is None or not _is_generated(host_name):
        return host_name
    path = gallery_path.with_name(f".{gallery_path.name}.device")
    try:
        with suppress(FileNotFoundError):
            if stored_name := path.read_text("utf-8-sig", "replace").strip():
                return stored_name
        write_atomically(path, f"{host_name}\n".encode())
    except OSError as error:
        logger.warning(
            "%s: %s. The MQTT topic prefix will change with the container; set one in the --mqtt address",
            path,
            error.strerror,
        )
    return host_name


def _is_generated(host_name: str) -> bool:
    """Docker and Podman default to the container's id, and Kubernetes to the pod's name."""
    is_container_id = re.fullmatch(r"[0-9a-f]{12}", host_name) and any(map(Path.exists, CONTAINER_MARKERS))
    return bool(is_container_id) or "KUBERNETES_SERVICE_HOST" in os.environ
