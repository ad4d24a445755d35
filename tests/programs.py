"""Finding and running the external programs that tests need."""

import os
import shutil
import socket
import subprocess
import time

import pytest


def skip_missing_dependency(description):
    if os.environ.get("CI") == "true":
        pytest.fail(f"CI must install {description}")
    pytest.skip(f"needs {description}")


def find_program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or skip_missing_dependency(
        f"the program {name}"
    )


def run_ffmpeg(*arguments):
    subprocess.run([find_program("ffmpeg"), "-v", "error", "-y", *map(str, arguments)], check=True)


def create_certificate(directory):
    """Write a self-signed certificate for 127.0.0.1, and return its path and its key's."""
    certificate, key = directory / "certificate.pem", directory / "key.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    arguments = [
        *request.split(),
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-keyout",
        key,
        "-out",
        certificate,
    ]
    subprocess.run([find_program("openssl"), *arguments], check=True, capture_output=True)
    return certificate, key


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout=60):
    """Return the first truthy result of `condition`. `timeout` only keeps a failing test from hanging."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result
