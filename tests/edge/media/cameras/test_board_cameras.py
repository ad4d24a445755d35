import json
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest

from earedge import EarEdgeError
from earedge.detection.frame_buffer import wrap_image
from earedge.media.cameras import board_cameras, opencv
from earedge.media.cameras.base import CameraSettings, CapturedFrame
from earedge.media.cameras.camera import read_camera
from earedge.media.cameras.registry import open_capture
from tests.programs import find_program, skip_missing_dependency
from tests.synthetic import draw_image, save_image

SIZE_WH = (672, 480)  # no multiple of the stride


def identify_first_frame(recognizer, source):
    with closing(read_camera(source, CameraSettings(SIZE_WH))) as frames:
        return [ear.name for ear in recognizer.recognize(next(frames).buffer)]


@pytest.fixture
def connect_cameras(monkeypatch, tmp_path):
    """Fake a Pi whose camera module shows Amber, and whose webcam shows Blue."""
    if not find_spec("picamera2"):
        skip_missing_dependency("picamera2")
    np.save(tmp_path / "scene.npy", cv2.cvtColor(draw_image(1, size_wh=SIZE_WH), cv2.COLOR_BGR2YUV_I420))
    monkeypatch.setenv("EAREDGE_BOARD", "raspberry-pi-5")
    monkeypatch.setenv("PI_DIRECTORY", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("pi")))
    monkeypatch.setattr(
        opencv,
        "capture_usb",
        lambda *_: (CapturedFrame(wrap_image(draw_image(2)), 0.0) for _ in iter(int, 1)),
    )
    return lambda cameras: monkeypatch.setenv("PI_CAMERAS", cameras)


def test_pi_camera_uses_the_widest_mode_and_continuous_focus(connect_cameras, recognizer, tmp_path, capfd):
    connect_cameras("webcam module")
    assert identify_first_frame(recognizer, None) == ["Amber"]
    assert json.loads((tmp_path / "started.json").read_text()) == {"mode": [2304, 1296], "AfMode": 2}
    assert capfd.readouterr().out == ""


def test_default_camera_is_the_webcam_when_a_pi_has_no_module(connect_cameras, recognizer):
    connect_cameras("webcam")
    assert identify_first_frame(recognizer, None) == ["Blue"]


@pytest.mark.parametrize(("cameras", "cause"), [("", "is absent"), ("busy", "is busy")])
def test_pi_camera_error_names_the_cause_and_leaks_no_descriptor(connect_cameras, cameras, cause):
    connect_cameras(cameras)
    descriptors = psutil.Process().num_fds()
    for _ in range(2):
        with pytest.raises(EarEdgeError, match=cause):
            next(open_capture("picamera2", "0", CameraSettings()))
    assert psutil.Process().num_fds() <= descriptors


@pytest.mark.parametrize(
    "source", [None, "nvarguscamerasrc ! nvvidconv ! video/x-raw,format=BGRx ! appsink drop=1"]
)
def test_csi_camera_runs_in_a_subprocess(monkeypatch, recognizer, tmp_path, capfd, source):
    """The real GStreamer, with a still image in place of NVIDIA's two elements."""
    image_path = save_image(tmp_path / "a.png", draw_image(1))
    still = f"filesrc location={image_path} ! pngdec ! imagefreeze is-live=true ! videoconvert"
    wrapper_script = tmp_path / "gst-launch-1.0"
    wrapper_script.write_text(
        f'#!/bin/sh\necho GST_ARGUS\nall="$*"\nexec {find_program("gst-launch-1.0")} {still} ${{all#*nvvidconv}}'
    )
    wrapper_script.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("EAREDGE_BOARD", "jetson")
    monkeypatch.setattr(board_cameras, "ARGUS_SOCKET", tmp_path / "argus_socket")
    with pytest.raises(EarEdgeError, match="nvargus-daemon"):
        identify_first_frame(recognizer, source)
    board_cameras.ARGUS_SOCKET.touch()
    assert identify_first_frame(recognizer, source) == ["Amber"]
    assert capfd.readouterr().out == ""
