"""Calling a function in a new Python process. Arguments and the result are passed as JSON.

multiprocessing would import the caller's main module again, and pickle.
"""

import json
import os
import subprocess
import sys
from pkgutil import resolve_name
from typing import Any

from earedge.errors import EarEdgeError

SUBPROCESS_TIMEOUT_S = 1800  # TensorRT builds an engine for minutes on a small Jetson
# The parent's own import path, and not the working directory that `-c` would put first.
_BOOTSTRAP_CODE = (
    "import sys; sys.path[:] = sys.argv[1:]; "
    "from earedge.system.subprocess_call import serve_call; serve_call()"
)


def call_in_subprocess(function: str, *arguments: Any, timeout: float | None = SUBPROCESS_TIMEOUT_S) -> Any:
    """Call `function`, given as `module:name`, and return its result. Any failure raises EarEdgeError."""
    try:
        process = subprocess.run(
            [sys.executable, "-c", _BOOTSTRAP_CODE, *sys.path],
            input=json.dumps([function, arguments]).encode(),
            capture_output=True,
            timeout=timeout,
            env={"OPENBLAS_NUM_THREADS": "1"} | dict(os.environ),
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise EarEdgeError(f"no answer within {timeout} s") from None
    except OSError as error:
        raise EarEdgeError(f"cannot start {sys.executable}: {error.strerror}") from None
    try:
        result, failure = json.loads(process.stdout.rpartition(b"\n")[2])
    except ValueError:
        last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise EarEdgeError(
            f"its process ended with status {process.returncode}. {last_line}".strip()
        ) from None
    if failure is not None:
        raise EarEdgeError(failure)
    return result


def serve_call() -> None:
    """The subprocess's entry point: read a call from stdin, and write its result to stdout."""
    function, arguments = json.load(sys.stdin)
    output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # runtimes print to stdout
    try:
        response = [resolve_name(function)(*arguments), None]
    except EarEdgeError as error:
        response = [None, str(error)]
    with output:
        output.write("\n" + json.dumps(response))
