"""Commands run without the modules, functions and /proc that macOS or Windows lack."""

import subprocess
import sys

import pytest

from earedge.media.video_writer import VideoWriter
from tests.synthetic import draw_image

REMOVE_LINUX_APIS = """
import os, pathlib, signal, sys
import psutil, subprocess  # imported first, since they branch on the real platform
sys.modules.update(dict.fromkeys(["fcntl", "resource", "termios"]))
for owner, name in [(os, "killpg"), (os, "sched_getaffinity"), (os, "setpriority")]:
    delattr(owner, name)
import earedge.devices.sysfs
earedge.devices.sysfs.read_attribute = lambda path: ""
import earedge.cli.demo
earedge.cli.demo.FRAMES_PER_PERSON = 5  # test_installs.py runs the whole demo
"""


@pytest.mark.parametrize(
    "arguments",
    [
        "demo",
        "bench clip.mp4 --backend onnxruntime --precision int8 --seconds 0",
        "export --format onnx --precision fp32 --imgsz 192x256",
    ],
    ids=["demo", "bench", "export"],
)
def test_workstation_command_runs_without_linux_apis(tmp_path, monkeypatch, arguments):
    with VideoWriter(tmp_path / "clip.mp4", 30) as writer:
        writer.write(draw_image(1, size_wh=(320, 240)))
    (tmp_path / "sitecustomize.py").write_text(REMOVE_LINUX_APIS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    result = subprocess.run(
        [sys.executable, "-m", "earedge.cli", *arguments.split()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
