"""Private temporary directories that are deleted however their process ends."""

import atexit
import os
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

_directories: list[Path] = []


def create_temporary_directory(prefix: str, parent: Path | None = None) -> Path:
    """Create a directory that is deleted at exit or, after a kill, by the next call with the same `prefix`."""
    parent = parent or Path(tempfile.gettempdir())
    remove_orphans(parent, prefix)
    _directories.append(Path(tempfile.mkdtemp(prefix=f"{prefix}{os.getpid()}-", dir=parent)))
    return _directories[-1]


@atexit.register
def remove_temporary_directories() -> None:
    while _directories:
        shutil.rmtree(_directories.pop(), ignore_errors=True)


def remove_orphans(parent: Path, prefix: str) -> None:
    """Delete the entries of `parent` whose names start with `prefix`, the PID of an ended process and a hyphen."""
    with suppress(OSError):
        for entry in list(os.scandir(parent)):
            if (pid_match := re.match(rf"{re.escape(prefix)}(\d{{1,9}})-", entry.name)) and not _is_running(
                int(pid_match[1])
            ):
                if entry.is_dir(follow_symlinks=False):
                    shutil.rmtree(entry, ignore_errors=True)
                else:
                    Path(entry).unlink(missing_ok=True)


def _is_running(pid: int) -> bool:
    import psutil  # imported here: orphans are rare

    return psutil.pid_exists(pid)
