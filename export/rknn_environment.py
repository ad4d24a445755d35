"""The Python environment for RKNN-Toolkit2, whose dependency limits conflict with earedge's."""

import logging
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from earedge.errors import EarEdgeError, MissingExtraError
from earedge.system.locations import get_cache_directory

logger = logging.getLogger(__name__)

PYTHON_VARIABLE = "EAREDGE_RKNN_PYTHON"
PYTHON_VERSION = "3.12"  # the newest that the toolkit has a wheel for
# The toolkit imports pkg_resources without declaring it, and its opencv-python needs a desktop's libGL.
REQUIREMENTS = ("rknn-toolkit2>=2.5", "setuptools<81", "opencv-python-headless")
EXCLUDED_PACKAGE = "opencv-python"
_COMPLETION_MARKER = "complete"  # written last, so that an interrupted install is resumed


def _get_environment_directory() -> Path:
    return get_cache_directory() / "rknn-toolkit2"


def find_toolkit_python() -> Path | None:
    """Return the interpreter in EAREDGE_RKNN_PYTHON, or else that of a complete cached environment."""
    if name := os.environ.get(PYTHON_VARIABLE):
        if not (path := shutil.which(str(Path(name).expanduser()))):
            raise EarEdgeError(f"{PYTHON_VARIABLE}={name} is not an executable file")
        return Path(path).absolute()  # resolving the symlink would leave the virtual environment
    directory = _get_environment_directory()
    python = directory / "bin" / "python"
    return python if (directory / _COMPLETION_MARKER).exists() and python.exists() else None


def ensure_toolkit_python() -> Path:
    """Return an interpreter that has the toolkit, creating the cached environment if there is none."""
    if python := find_toolkit_python():
        return python
    if not find_spec("uv"):
        raise MissingExtraError("uv", "export")
    directory = _get_environment_directory()
    logger.warning("Installing Rockchip's RKNN-Toolkit2 (about 5 GB) in %s. This happens once.", directory)
    directory.mkdir(parents=True, exist_ok=True)
    (directory / _COMPLETION_MARKER).unlink(missing_ok=True)
    (directory / "excludes.txt").write_text(EXCLUDED_PACKAGE, "ascii")
    python = directory / "bin" / "python"
    _run_uv(directory, "venv", "--no-project", "--allow-existing", "--python", PYTHON_VERSION, ".")
    _run_uv(directory, "pip", "install", "--python", str(python), "--excludes", "excludes.txt", *REQUIREMENTS)
    (directory / _COMPLETION_MARKER).touch()
    return python


def _run_uv(directory: Path, *arguments: str) -> None:
    command = [sys.executable, "-m", "uv", "--quiet", *arguments]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise EarEdgeError(
            f"cannot install RKNN-Toolkit2, which needs Linux and Python {PYTHON_VERSION}: "
            f"{' '.join(result.stderr.split())}. Or set {PYTHON_VARIABLE} to an interpreter that has it"
        )
