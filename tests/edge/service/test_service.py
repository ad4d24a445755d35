import json
import threading
import urllib.error
import urllib.request
from datetime import date

import pytest

from earedge import EarEdgeError, Service
from earedge.service.listener import Listener
from tests.synthetic import draw_image, save_image


def test_service_sends_file_events_to_the_caller_and_the_sinks(clip, enrolled_gallery, tmp_path):
    service = Service(clip, gallery=enrolled_gallery, event_log=tmp_path / "log.jsonl")
    events = list(service.events())
    assert [(event.type, event.name) for event in events] == [
        ("recognized", "Amber"),
        ("unknown", None),
        ("denied", "Amber"),
        ("left", "Amber"),
        ("left", None),
    ]
    logged = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    assert logged == [event.as_json() for event in events]
    assert service.delivered_all


@pytest.mark.parametrize(
    ("details", "options", "expected_decision"),
    [
        ({}, {}, "denied flat"),
        ({}, {"liveness": False}, "granted"),
        ({"until": date(2020, 1, 1)}, {"liveness": False}, "denied expired"),
        ({"groups": ["Lab"]}, {"liveness": False, "allow": [{"groups": "staff"}]}, "denied not_allowed"),
        ({"groups": ["Staff"]}, {"liveness": False, "allow": [{"groups": "staff"}]}, "granted"),
        ({}, {"liveness": False, "zone": "0,0.7,1,1"}, None),
        ({}, {"liveness": False, "min_ear": 200}, None),
    ],
)
def test_service_runs_the_command_only_on_a_grant(
    clip, recognizer, tmp_path, details, options, expected_decision
):
    recognizer.gallery.change("Amber", **details)
    service = Service(
        clip, gallery=recognizer.gallery.path, on_recognized=f"touch {tmp_path}/open", **options
    )
    events = list(service.events())
    decisions = [
        f"{event.type} {event.reason or ''}".strip()
        for event in events
        if event.type in ("granted", "denied")
    ]
    assert (decisions, bool(events)) == (
        [expected_decision] if expected_decision else [],
        bool(expected_decision),
    )
    assert (tmp_path / "open").exists() == (expected_decision == "granted")


def test_service_reports_a_failed_command_to_the_caller_and_the_log(clip, enrolled_gallery, tmp_path):
    options = {
        "liveness": False,
        "on_recognized": "sh -c 'sleep 0.5; exit 7'",
        "event_log": tmp_path / "log.csv",
    }
    (failure,) = (
        event for event in Service(clip, gallery=enrolled_gallery, **options).events() if event.cause
    )
    assert (failure.type, failure.name, failure.cause) == (
        "command_failed",
        "Amber",
        "it ended with status 7",
    )
    assert failure.id in (tmp_path / "log.csv").read_text()


def test_healthz_fails_while_nobody_can_be_identified(clip, tmp_path):
    service = Service(clip, camera=True, gallery=tmp_path / "none.db", preview=True, preview_port=0)
    for _ in service.events():
        with pytest.raises(urllib.error.HTTPError, match="503") as error:
            urllib.request.urlopen(f"{service.preview_url}healthz")
        with error.value:
            assert error.value.read() == b"nobody can be named\n"
        break


def test_service_closes_camera_and_server_when_the_loop_is_left(clip, enrolled_gallery):
    service = Service(f"front={clip}", camera=True, gallery=enrolled_gallery, preview=True, preview_port=0)
    for event in service.events():
        if event.type == "recognized":
            with urllib.request.urlopen(f"{service.preview_url}healthz") as response:
                assert (event.camera, event.name, response.status) == ("front", "Amber", 200)
            break
    with pytest.raises(OSError, match="refused"):
        urllib.request.urlopen(service.preview_url)


def test_service_stops_on_request_from_another_thread(clip, enrolled_gallery):
    service, event_types = Service(clip, camera=True, gallery=enrolled_gallery), []
    for event in service.events():
        event_types.append(event.type)
        if event.type == "recognized":
            threading.Thread(target=service.stop).start()
    assert event_types[:2] + event_types[-1:] == ["camera_up", "recognized", "left"]


def test_listener_receives_images_and_can_skip_an_invalid_file(enrolled_gallery, tmp_path):
    results = []

    class RecordingListener(Listener):
        def on_photo(self, source, ears):
            results.append(ears[0].name)

        def on_error(self, error):
            results.append("error")

    sources = tmp_path / "absent.jpg", save_image(tmp_path / "a.jpg", draw_image(2))
    Service(*sources, gallery=enrolled_gallery).run(RecordingListener())
    assert results == ["error", "Blue"]
    with pytest.raises(EarEdgeError, match=r"absent\.jpg"):
        Service(*sources, gallery=enrolled_gallery).run()


def test_service_drops_the_configs_command_for_a_recording(clip, tmp_path):
    (tmp_path / "door.toml").write_text("camera = 0\non-recognized = 'true'\ncooldown = 9")
    assert Service(config=tmp_path / "door.toml").options.on_recognized == "true"
    options = Service(clip, config=tmp_path / "door.toml").options
    assert (options.on_recognized, options.camera, options.cooldown) == (None, False, 9)
