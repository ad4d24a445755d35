"""RTSP and RTMP cameras, from real servers on loopback."""

import socket
import subprocess
from contextlib import ExitStack, closing
from itertools import islice

import pytest

from earedge import EarEdgeError
from earedge.media.addresses import parse_camera
from earedge.media.cameras.camera import Camera, read_camera
from earedge.media.frames import Frame
from tests.cli.run.harness import PASSWORD, RtspCamera
from tests.programs import find_free_port, find_program, wait_until
from tests.synthetic import draw_image, save_image

pytestmark = pytest.mark.filterwarnings("error:The demuxer did not use")


def test_rtsp_camera_gives_intact_frames_when_it_offers_only_udp(recognizer, tmp_path):
    camera = RtspCamera(tmp_path, transports="udp")
    try:
        camera.start()
        with closing(read_camera(camera.url)) as live_frames:
            frames = list(islice(live_frames, 25))
        names = {ear.name for frame in frames for ear in recognizer.recognize(frame.buffer)}
        assert names & {"Amber", "Blue", "Coral"}
        assert not any(frame.is_corrupt for frame in frames)
        for invalid_url, cause in (
            (camera.url.replace(PASSWORD, "x"), "login was refused"),
            (f"{camera.url}x", "no such path"),
        ):
            with pytest.raises(EarEdgeError, match=cause):
                next(read_camera(invalid_url))
    finally:
        camera.kill()


def test_rtmp_camera_gives_a_frame_that_identifies(recognizer, tmp_path):
    url = f"rtmp://127.0.0.1:{find_free_port()}/live/door"
    image_path = save_image(tmp_path / "a.png", draw_image(1))
    encoding = "-pix_fmt yuv420p -c:v libx264 -preset ultrafast -tune zerolatency -f flv -listen 1"
    command = [find_program("ffmpeg"), "-v", "quiet", "-re", "-loop", "1", "-i", image_path]
    with subprocess.Popen([*command, *encoding.split(), url]) as server, Camera(parse_camera(url)) as camera:
        try:
            frame = wait_until(lambda: isinstance(latest := camera.get_latest(), Frame) and latest)
        finally:
            server.kill()
    assert [ear.name for ear in recognizer.recognize(frame.buffer)] == ["Amber"]


def test_camera_gives_a_frame_while_two_others_do_not_respond(tmp_path):
    server = RtspCamera(tmp_path)
    with ExitStack() as stack:
        stack.callback(server.kill)
        server.start()
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        unresponsive_urls = [f"rtsp://127.0.0.1:{listener.getsockname()[1]}/{index}" for index in range(2)]
        *unresponsive, camera = (
            stack.enter_context(Camera(parse_camera(url))) for url in (*unresponsive_urls, server.url)
        )
        assert isinstance(wait_until(camera.get_latest), Frame)
        assert [other.get_latest() for other in unresponsive] == [None, None]  # not even timed out
