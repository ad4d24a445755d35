"""The wall time, CPU time and peak memory of a whole Python process that imports a given checkout as `earedge`."""

import json
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks.processes import build_default_environment
from tests.programs import find_free_port

CURRENT_CHECKOUT = Path(__file__).parents[1]
POLL_INTERVAL_S = 0.01
# A child's `ru_maxrss` starts at its parent's, so the measured process needs a small parent.
_LAUNCHER = """
import json, os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.executable, [sys.executable, *sys.argv[1:]], os.environ), 0)
print(json.dumps([time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6]))
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float

    def format_cells(self) -> list[str]:
        return [f"{self.wall_s:.2f}", f"{self.cpu_s:.2f}", f"{self.peak_mb:.0f}"]


def compute_median_cost(costs: list[Cost]) -> Cost:
    return Cost(*map(median, zip(*costs, strict=True)))


class Checkout:
    """Runs this interpreter on the source tree at `path`, with its own caches in `directory`. Linux only."""

    def __init__(self, path: Path, directory: Path) -> None:
        package = directory / "earedge"
        package.mkdir(parents=True)
        subpackages = [init.parent for init in path.glob("*/__init__.py") if init.parent.name != "edge"]
        for source in (*(path / "edge").iterdir(), *subpackages):
            (package / source.name).symlink_to(source.resolve())
        self.directory = directory
        self._environment = {
            name: value
            for name, value in build_default_environment().items()
            if not name.startswith(("MALLOC_", "PYTHONDONTWRITEBYTECODE"))
        } | {"PYTHONPATH": str(directory), "XDG_CACHE_HOME": str(directory / "cache")}

    def measure_python(self, *arguments: object) -> Cost:
        command = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, arguments)]
        result = subprocess.run(
            command, capture_output=True, text=True, env=self._environment, cwd=self.directory
        )
        if result.returncode:
            raise RuntimeError(f"{arguments} failed: {result.stderr}")
        return Cost(*json.loads(result.stdout.splitlines()[-1]))

    def measure_command(self, *arguments: object) -> Cost:
        return self.measure_python("-m", "earedge.cli", *arguments)

    def measure_server(self, *arguments: object) -> Cost:
        """Return the cost of `earedge serve` until /healthz answers."""
        port = str(find_free_port())
        command = [sys.executable, "-m", "earedge.cli", "serve", "--port", port, *map(str, arguments)]
        opener, start = urllib.request.build_opener(urllib.request.ProxyHandler({})), time.perf_counter()
        with psutil.Popen(
            command,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=self._environment,
            cwd=self.directory,
        ) as process:
            try:
                while process.poll() is None:
                    with suppress(OSError), opener.open(f"http://127.0.0.1:{port}/healthz"):
                        wall_s, cpu_s = time.perf_counter() - start, sum(process.cpu_times()[:4])
                        status = Path(f"/proc/{process.pid}/status").read_text()
                        return Cost(wall_s, cpu_s, int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6)
                    time.sleep(POLL_INTERVAL_S)
                raise RuntimeError(f"`earedge serve` failed: {process.stderr.read().decode()}")
            finally:
                with suppress(psutil.NoSuchProcess):
                    process.terminate()
