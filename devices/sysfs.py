"""Read attributes from /proc and /sys."""

from pathlib import Path

ROOT = Path("/")


def read_attribute(path: Path) -> str:
    """Return the stripped text at `path`, or "" if it is missing or unreadable."""
    try:
        return path.read_bytes().decode(errors="replace").strip()
    except (OSError, TypeError):  # TypeError: a sleeping sensor returns EAGAIN, which Python reads as None
        return ""
