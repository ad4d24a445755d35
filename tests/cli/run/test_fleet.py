"""The fleet's commands, with real models. tests/edge/fleet has the protocol's tests."""

import shutil
from pathlib import Path

import pytest

from earedge import Gallery, Recognizer
from earedge.fleet.follower import Follower
from earedge.fleet.leader import publish
from tests.cli.run.harness import MARKUP_NAME, RUNTIME_OPTIONS
from tests.commands import run_earedge
from tests.programs import wait_until
from tests.synthetic import draw_image

FORMAT_1_BUNDLE = Path(__file__).parents[2] / "formats/v1/bundle.zip"


@pytest.fixture
def gallery(door, tmp_path):
    return Gallery(shutil.copy(door / "gallery.db", tmp_path), **RUNTIME_OPTIONS)


def identify_people(recognizer):
    return [[ear.name for ear in recognizer.recognize(draw_image(person))] for person in (1, 2)]


def test_running_door_follows_the_leader_and_works_without_the_server(
    gallery, nats_server, clip, start, tmp_path
):
    key_file, door = tmp_path / "fleet.key", Gallery(tmp_path / "door.db")
    options = ["--fleet", nats_server.url, "--fleet-key", key_file]
    assert (
        "Published 3 people" in run_earedge("people", "publish", "--gallery", gallery.path, *options).stdout
    )
    service = start("--camera", clip, "--gallery", door.path, *options)
    service.wait_for_event("recognized", name="Ada")
    gallery.erase("Ada")
    publish(gallery, nats_server.url, key_file)
    service.wait_for(lambda: door.names() == gallery.names())
    nats_server.kill()
    last_camera_up = [event for event in service.read_events() if event["type"] == "camera_up"][-1]
    camera_up = service.wait_for_event("camera_up", after=last_camera_up)
    assert service.wait_for_event("recognized", after=camera_up)["name"] == MARKUP_NAME
    service.wait_for(lambda: "no connection" in service.stderr)
    service.stop()


def test_door_with_other_models_extracts_its_own_templates(gallery, nats_server, tmp_path):
    gallery.erase("Ada")
    publish(gallery, nats_server.url, tmp_path / "fleet.key")
    with Follower(Gallery(tmp_path / "door.db", FORMAT_1_BUNDLE), nats_server.url, tmp_path / "fleet.key"):
        wait_until(lambda: Gallery(tmp_path / "door.db").names() == gallery.names())
    assert identify_people(Recognizer(FORMAT_1_BUNDLE, tmp_path / "door.db")) == [[None], [MARKUP_NAME]]


def test_import_replace_overwrites_a_doors_people(gallery, tmp_path):
    door, export = Path(shutil.copy(gallery.path, tmp_path / "door.db")), tmp_path / "export.db"
    gallery.erase("Ada")
    gallery.rename(MARKUP_NAME, "Ada")
    gallery.change("李明", groups=["lab"])
    gallery.export(export)
    result = run_earedge("people", "import", export, "--replace", "--gallery", door)
    assert "0 added, 2 changed, 1 removed" in result.stdout
    assert Gallery(door).read_roster() == gallery.read_roster()
    assert identify_people(Recognizer(gallery=door)) == [[None], ["Ada"]]
