"""Running the `earedge` command in a subprocess."""

import subprocess
import sys

EAREDGE = [sys.executable, "-m", "earedge.cli"]


def run_earedge(*arguments, expect=0, **options):
    """Return the completed process, after asserting the exit status `expect` and the absence of a traceback."""
    result = subprocess.run(
        [*EAREDGE, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode == expect, result.stderr
    return result
