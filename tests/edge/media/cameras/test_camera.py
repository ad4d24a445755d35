import threading
import time
from contextlib import closing
from unittest.mock import MagicMock

import cv2
import numpy as np
import pytest

from earedge.detection.frame_buffer import wrap_image
from earedge.errors import EarEdgeError
from earedge.media.addresses import parse_camera
from earedge.media.cameras import opencv
from earedge.media.cameras.base import CameraSettings, CapturedFrame
from earedge.media.cameras.camera import Camera, Outage, WatchdogConfig, read_camera
from earedge.media.cameras.streams import StreamClock
from earedge.media.frames import Frame
from tests.programs import wait_until

IMAGE_BGR = np.zeros((40, 80, 3), np.uint8)
IMAGE_BGR[:20, :40] = (255, 0, 0)  # blue at the top left


@pytest.fixture
def install_driver(monkeypatch):
    """Return a function that replaces the USB driver with a generator, which calls `hang()` to block."""
    release = threading.Event()
    yield lambda frames: monkeypatch.setattr(opencv, "capture_usb", lambda *_: frames(release.wait))
    release.set()


def read_first_frame(source, **settings):
    with closing(read_camera(source, CameraSettings(**settings))) as frames:
        return next(frames)


def generate_frames(_hang):
    while True:
        yield CapturedFrame(wrap_image(IMAGE_BGR), time.monotonic())
        time.sleep(0.005)


@pytest.mark.parametrize(
    ("settings", "shape", "blue_corner"),
    [
        ({}, (40, 80), (0, 0)),
        ({"mirror": True}, (40, 80), (0, -1)),
        ({"rotate": 90}, (80, 40), (0, -1)),
        ({"rotate": 180}, (40, 80), (-1, -1)),
        ({"rotate": 270, "mirror": True}, (80, 40), (-1, -1)),
        ({"size_wh": (40, 40)}, (20, 40), (0, 0)),
    ],
)
def test_camera_applies_size_rotation_and_mirror(install_driver, settings, shape, blue_corner):
    install_driver(generate_frames)
    image = read_first_frame("0", **settings).image_bgr
    assert image.shape[:2] == shape
    assert image[blue_corner].tolist() == [255, 0, 0]


@pytest.mark.parametrize(("fps", "expected_count"), [(None, 300), (30, 300), (10, 100), (20, 200)])
def test_camera_keeps_only_the_latest_frame_at_the_requested_rate(install_driver, fps, expected_count):
    done = threading.Event()

    def generate_burst(hang):
        for n in range(300):
            yield CapturedFrame(wrap_image(IMAGE_BGR), n / 30 + 0.002 * (-1) ** n)
        done.set()
        hang()

    install_driver(generate_burst)
    with Camera(parse_camera("0"), CameraSettings(fps=fps)) as camera:
        done.wait()
        assert camera.get_latest().index == pytest.approx(expected_count, abs=2)
        assert not isinstance(camera.get_latest(), Frame)


def test_camera_abandons_a_reader_that_hangs(install_driver, monkeypatch):
    def generate_one_frame(hang):
        yield CapturedFrame(wrap_image(IMAGE_BGR), time.monotonic())
        hang()

    install_driver(generate_one_frame)
    config = WatchdogConfig(stall_timeout_s=0.7, abandon_timeout_s=1, max_hung_readers=1)
    with Camera(parse_camera("0"), config=config) as camera:
        assert [type(wait_until(camera.get_latest)) for _ in range(4)] == [Frame, Outage] * 2
        assert camera.has_too_many_hung_readers


def test_camera_joins_its_threads_on_exit(install_driver):
    install_driver(generate_frames)
    initial_threads = set(threading.enumerate())
    with Camera(parse_camera("0")) as camera:
        wait_until(camera.get_latest)
        assert len(set(threading.enumerate()) - initial_threads) == 2
        camera.close(timeout=60)
    assert set(threading.enumerate()) <= initial_threads


def test_camera_error_omits_a_library_message(install_driver):
    def raise_library_error(_hang):
        raise RuntimeError("rtsp://admin:secret@cam")

    install_driver(raise_library_error)
    with pytest.raises(EarEdgeError, match=r"^camera 0: the driver failed \(RuntimeError\)$"):
        read_first_frame("0")


def test_usb_camera_error_explains_a_busy_or_missing_device():
    with pytest.raises(EarEdgeError, match=r"busy.*photos or a video.*systemctl stop earedge"):
        read_first_frame("/dev/null")
    with pytest.raises(EarEdgeError, match="/dev/video999 does not exist"):
        read_first_frame("999")


def test_stream_clock_shows_the_age_of_buffered_frames():
    clock = StreamClock()
    arrivals = [
        (0.0, 100.0),
        (0.1, 100.1),
        (0.2, 103.0),
        (0.3, 103.0),
        (3.0, 103.0),
        (0.0, 103.1),
        (0.0, 109.0),
    ]
    ages = [now - clock.estimate_capture_time(timestamp, now) for timestamp, now in arrivals]
    assert ages == pytest.approx([0, 0, 2.8, 2.7, 0, 0, 0], abs=0.01)


def test_stream_clock_accumulates_no_drift_from_a_slow_camera_clock():
    clock = StreamClock()
    assert (
        max(now - clock.estimate_capture_time(now * (1 - 200e-6), now) for now in range(0, 30 * 86400, 100))
        < 0.001
    )


def test_gstreamer_camera_runs_or_names_the_missing_backend():
    pipeline = "videotestsrc is-live=true pattern=blue ! video/x-raw,width=64,height=48"
    if cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        assert read_first_frame(pipeline).image_bgr[10, 10] == pytest.approx([255, 0, 0], abs=3)
    else:
        with pytest.raises(EarEdgeError, match="lacks GStreamer"):
            read_first_frame(pipeline)


def test_usb_camera_decodes_a_jpeg_with_stray_bytes_silently(monkeypatch, capfd):
    jpeg = cv2.imencode(".jpg", IMAGE_BGR)[1].tobytes().replace(b"\xff\xda", b"\0\0\xff\xda", 1)
    webcam = MagicMock(
        **{"get.return_value": opencv.MJPG, "retrieve.return_value": (True, np.frombuffer(jpeg, np.uint8))}
    )
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: webcam)
    assert cv2.absdiff(read_first_frame("/dev/null").image_bgr, IMAGE_BGR).mean() < 8
    webcam.set.assert_any_call(cv2.CAP_PROP_CONVERT_RGB, 0)
    assert capfd.readouterr() == ("", "")
