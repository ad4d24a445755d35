"""Subprocesses that are pinned to a number of cores, however many threads their libraries start."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from earedge.errors import EarEdgeError


def pin_to_cores(threads: int, *command: object) -> list[str]:
    """Return `command` prefixed so that it runs on `threads` cores."""
    return [
        "taskset",
        "-c",
        ",".join(map(str, sorted(os.sched_getaffinity(0))[:threads])),
        *map(str, command),
    ]


def build_default_environment() -> dict[str, str]:
    """Return the environment without the variables that tune earedge or a math library."""
    tuning_prefixes = ("EAREDGE_", "OMP_", "OPENBLAS_", "MKL_")
    return {name: value for name, value in os.environ.items() if not name.startswith(tuning_prefixes)}


class WorkerProcess:
    """The client of one worker.py process."""

    def __init__(self, python: str, threads: int, work_directory: Path) -> None:
        self._log_path = work_directory / "workers.log"
        with self._log_path.open("a") as log:
            self._process = subprocess.Popen(
                pin_to_cores(threads, python, Path(__file__).with_name("worker.py")),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=build_default_environment() | {"YOLO_CONFIG_DIR": str(work_directory)},
            )

    def call(self, request: str, **arguments: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        print(json.dumps([request, arguments], default=str), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            raise EarEdgeError(f"a worker failed on {request}; see {self._log_path}")
        return json.loads(line)

    def __enter__(self) -> "WorkerProcess":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()
