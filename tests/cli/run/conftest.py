from contextlib import ExitStack, closing

import pytest

from earedge.events.database import get_store_path
from earedge.media.video_writer import VideoWriter
from tests.cli.run.harness import (
    FPS,
    Broker,
    RtspCamera,
    ServiceProcess,
    Subscriber,
    enroll_people,
    generate_visit_frames,
)
from tests.edge.fleet.harness import NatsServer


@pytest.fixture(scope="session")
def door(tmp_path_factory):
    """A directory with a gallery of three people, and a clip in which they and a stranger walk by."""
    directory = tmp_path_factory.mktemp("door")
    enroll_people(directory / "gallery.db")
    with VideoWriter(directory / "clip.mp4", FPS) as writer:
        for frame in generate_visit_frames():
            writer.write(frame)
    return directory


@pytest.fixture
def clip(door, monkeypatch):
    for path in door.glob(f"{get_store_path(door / 'gallery.db').name}*"):
        path.unlink()
    monkeypatch.setenv("EAREDGE_GALLERY", str(door / "gallery.db"))
    return door / "clip.mp4"


@pytest.fixture
def camera(clip):
    """Not yet started."""
    camera = RtspCamera(clip.parent)
    yield camera
    camera.kill()


@pytest.fixture
def broker(tmp_path):
    """Not yet started."""
    broker = Broker(tmp_path)
    yield broker
    broker.kill()


@pytest.fixture
def nats_server(tmp_path):
    server = NatsServer(tmp_path)
    server.start()
    yield server
    server.kill()


@pytest.fixture
def subscribe(broker):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(closing(Subscriber(broker, **options)))


@pytest.fixture
def start(tmp_path):
    services = []

    def start(*arguments, **options):
        services.append(ServiceProcess(tmp_path, *arguments, **options))
        return services[-1]

    yield start
    for service in services:
        service.process.kill()
        service.process.wait()
