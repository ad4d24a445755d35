"""A real camera, broker and service on loopback, each of which can be killed, frozen and restarted."""

import getpass
import json
import re
import signal
import socket
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from earedge import Recognizer, enrol
from earedge.datasets.synthetic2d.heads import Pose, composite_head, draw_room
from earedge.datasets.synthetic2d.samples import generate_portrait
from tests.commands import EAREDGE
from tests.programs import find_free_port, find_program, skip_missing_dependency, wait_until

MARKUP_NAME = "=cmd|<b>Zoë/+#"
PEOPLE = {1: "Ada", 2: MARKUP_NAME, 3: "李明"}
STRANGER = 7
PASSWORD = "hunter2secret"
RUNTIME_OPTIONS = {"backend": "onnxruntime", "precision": "fp32", "threads": 1}  # skips the backend benchmark
RUN_ARGUMENTS = ["run", *(f"--{name}={value}" for name, value in RUNTIME_OPTIONS.items())]
SYSTEM_PYTHON = "/usr/bin/python3"
FPS = 10


def enroll_people(gallery):
    recognizer = Recognizer(gallery=gallery, **RUNTIME_OPTIONS)
    for person, name in PEOPLE.items():
        enrol(recognizer, name, [(str(shot), generate_portrait(person, shot).image_bgr) for shot in range(4)])


def generate_visit_frames(size_wh=(640, 360), fps=FPS):
    """Yield frames in which each person and then a stranger walk by for a second, with a short gap after each."""
    room = draw_room(size_wh, 0)
    for person in [*PEOPLE, STRANGER]:
        for x in np.linspace(0.45, 0.55, fps):
            frame = room.copy()
            composite_head(frame, person, Pose((x * size_wh[0], 0.5 * size_wh[1]), 0.26 * size_wh[1]))
            yield frame
        yield from [room] * (fps * 3 // 10)


def read_capture_time(image_bgr):
    """Return the frame's capture time, in ms on the monotonic clock, modulo 2**32."""
    return sum(1 << bit for bit in range(32) if image_bgr[8, 16 * bit + 8, 1] > 128)


class Server:
    def __init__(self):
        self.port, self.process = find_free_port(), None

    def start(self):
        self.process = subprocess.Popen(self.build_command(), stderr=subprocess.DEVNULL)
        wait_until(self._is_listening)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def _is_listening(self):
        assert self.process.poll() is None, f"{self.process.args} ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@cache
def _has_rtsp_server():
    check = (
        "import gi; gi.require_version('GstRtspServer', '1.0');"
        "from gi.repository import Gst; Gst.init(None);"
        "assert all(map(Gst.ElementFactory.find, ['appsrc', 'x264enc', 'rtph264pay']))"
    )
    return (
        Path(SYSTEM_PYTHON).exists()
        and not subprocess.run([SYSTEM_PYTHON, "-c", check], capture_output=True).returncode
    )


class RtspCamera(Server):
    def __init__(self, directory, size_wh=(640, 360), fps=FPS, transports="udp tcp", recording=None):
        if not _has_rtsp_server():
            skip_missing_dependency(
                "python3-gi, gir1.2-gst-rtsp-server-1.0 and gstreamer1.0-plugins-{base,good,ugly}"
            )
        super().__init__()
        self.directory, self.size_wh, self.fps = directory, size_wh, fps
        self.transports, self.recording = transports, recording
        self.name = f"rtsp://127.0.0.1:{self.port}"
        self.url = f"rtsp://admin:{PASSWORD}@127.0.0.1:{self.port}/door"

    def build_command(self):
        clip = self.recording or self.directory / "{}x{}-{}.yuv".format(*self.size_wh, self.fps)
        if not clip.exists():
            with clip.open("wb") as file:
                file.writelines(
                    cv2.cvtColor(frame, cv2.COLOR_BGR2YUV_I420)
                    for frame in generate_visit_frames(self.size_wh, self.fps)
                )
        script = Path(__file__).with_name("rtsp_server.py")
        return [
            SYSTEM_PYTHON,
            *map(str, [script, self.port, clip, *self.size_wh, self.fps]),
            "admin",
            PASSWORD,
            self.transports,
        ]


class Broker(Server):
    """Mosquitto with a login. It persists every message, so what it has acknowledged survives a kill."""

    def __init__(self, directory, saves=True):
        super().__init__()
        self.directory, self.settings, self.saves = directory, [], saves
        self.url = f"mqtt://door:{PASSWORD}@127.0.0.1:{self.port}/site/door"
        subprocess.run(
            [find_program("mosquitto_passwd"), "-c", "-b", directory / "logins", "door", PASSWORD], check=True
        )

    def build_command(self):
        settings = [
            f"listener {self.port} 127.0.0.1",
            *self.settings,
            f"user {getpass.getuser()}",
            f"password_file {self.directory / 'logins'}",
            f"persistence {str(self.saves).lower()}",
            f"persistence_location {self.directory}/",
            "autosave_on_changes true",
            "autosave_interval 1",
        ]
        (self.directory / "mosquitto.conf").write_text("\n".join(settings) + "\n")
        return [find_program("mosquitto"), "-c", self.directory / "mosquitto.conf"]


class Subscriber:
    """Keeps its session across the broker's restarts."""

    def __init__(self, broker, ca_file=None):
        self.messages, subscribed = [], threading.Event()
        self.client = client = Client(CallbackAPIVersion.VERSION2, "watcher", clean_session=False)
        client.username_pw_set("door", PASSWORD)
        if ca_file:
            client.tls_set(str(ca_file))
        client.reconnect_delay_set(1, 1)
        client.on_connect = lambda *_: client.subscribe("#", qos=1)
        client.on_subscribe = lambda *_: subscribed.set()
        client.on_message = lambda _, __, message: self.messages.append(
            (message.topic, message.payload.decode())
        )
        client.connect("127.0.0.1", broker.port)
        client.loop_start()
        assert subscribed.wait(30)

    def list_payloads(self, topic):
        return [payload for name, payload in self.messages if name == f"site/door/{topic}"]

    def list_events(self, topic="events"):
        return [json.loads(payload) for payload in self.list_payloads(topic)]

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()


class ServiceProcess:
    """`earedge run` in the background, with an event log."""

    def __init__(self, directory, *arguments, command=(*EAREDGE, *RUN_ARGUMENTS), **options):
        self.log, self._out, self._err = (
            directory / "events.jsonl",
            directory / "stdout",
            directory / "stderr",
        )
        with self._out.open("w") as out, self._err.open("w") as err:
            line = [*map(str, [*command, "--event-log", self.log, *arguments])]
            self.process = subprocess.Popen(line, **{"stdout": out, "stderr": err} | options)

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    def read_events(self):
        return (
            [json.loads(line) for line in self.log.read_text().split("\n")[:-1]] if self.log.exists() else []
        )

    def wait_for(self, condition):
        def check_condition():
            assert self.process.poll() is None, self.stderr
            return condition()

        return wait_until(check_condition)

    def wait_for_event(self, event_type, after=None, **fields):
        """Wait for and return the first matching event that follows the event `after`."""

        def find_event():
            events = self.read_events()
            later_events = events[events.index(after) + 1 :] if after else events
            return next(
                (event for event in later_events if event.items() >= ({"type": event_type} | fields).items()),
                None,
            )

        return self.wait_for(find_event)

    @property
    def url(self):
        return self.wait_for(lambda: re.search(r"(?:preview|page is) at (http://\S+?/)", self.stderr))[1]

    def get(self, path, **headers):
        request = urllib.request.Request(self.url + path, headers=headers)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request, timeout=30
            ) as response:
                return response.status, response.read()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read()

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        assert self.process.wait(30) == 0, self.stderr
        assert "Traceback" not in self.stderr
        assert PASSWORD not in self.stdout + self.stderr + self.log.read_text()


def build_run_command(code):
    """Return the `earedge run` command line that first executes the Python `code` in its process."""
    return [sys.executable, "-c", f"{code}\nfrom earedge.cli.main import main; main()", *RUN_ARGUMENTS]
