import pytest

from earedge.access.door import DoorSettings
from earedge.config.loader import convert_options
from earedge.config.schema import RunOptions
from earedge.config.validation import (
    parse_frame_origin,
    resolve_enrollment_options,
    resolve_options,
    resolve_server_options,
)
from earedge.errors import UsageError
from earedge.media.cameras.base import CameraSettings

TWO_CAMERAS = {"camera": True, "sources": ["front=0", "lab=1"]}


def test_camera_table_overrides_the_run_options():
    lab_table = {"zone": [[0, 0], [1, 0], [0.5, 1]], "allow": [{"groups": ["Lab"], "days": "Mon – Fri"}]}
    config = TWO_CAMERAS | {"zone": [0, 0, 0.5, 1], "min-ear": 50, "cameras": {"lab": lab_table}}
    options = resolve_options({}, {}, convert_options(config, "test"))
    front_zone, lab_zone = map(options.parse_zone, ("front", "lab"))
    assert (len(front_zone.corners_xy), len(lab_zone.corners_xy), lab_zone.min_ear_px) == (4, 3, 50)
    assert DoorSettings.from_options(options, "front") == DoorSettings(None, min_ear_px=50)
    rules = DoorSettings.from_options(options, "lab").rules
    assert [(rule.groups, sorted(rule.weekdays)) for rule in rules] == [({"lab"}, [0, 1, 2, 3, 4])]


def test_camera_table_sets_frame_options_for_runs_and_enrollment():
    lab_table = {"rotate": 90, "mirror": False, "size": "640x360", "fps": 10}
    config = convert_options(TWO_CAMERAS | {"mirror": True, "cameras": {"lab": lab_table}}, "test")
    options, expected = resolve_options({}, {}, config), CameraSettings((640, 360), 10, 90, mirror=False)
    assert options.select_camera("front").camera_settings == CameraSettings(mirror=True)
    assert options.select_camera("lab").camera_settings == expected
    assert resolve_enrollment_options(["lab"], {"mirror": True}, config).camera_settings == expected


def test_recording_inherits_no_door_hardware(tmp_path):
    (tmp_path / "clip.mp4").touch()
    hardware = {"relay": "17", "panel": "/dev/ttyUSB0", "reader": "/dev/input/event0"}
    config = convert_options(TWO_CAMERAS | hardware | {"cameras": {"lab": hardware}}, "test")
    assert resolve_options({}, {}, config).has_lock
    assert all(RunOptions(**{name: "set"}).has_lock for name in ("on_recognized", "relay", "panel"))
    options = resolve_options({"camera": True, "sources": [f"lab={tmp_path}/clip.mp4"]}, {}, config)
    assert (options.has_lock, options.select_camera("lab").reader) == (False, [])


def test_server_options_ignore_the_camera_and_the_lock():
    options = resolve_server_options(TWO_CAMERAS | {"on_recognized": "open", "preview_port": 9})
    assert (options.camera, options.sources, options.on_recognized, options.preview_port) == (
        False,
        [],
        None,
        9,
    )


@pytest.mark.parametrize(
    ("sources", "config", "expected"),
    [
        ([], {}, "default"),
        ([], {"sources": ["clip.mp4"]}, "default"),
        ([], {"sources": ["rtsp://cam/1"]}, "rtsp://cam/1"),
        (["lab"], TWO_CAMERAS, "lab=1"),
        (["2"], TWO_CAMERAS, "2"),
    ],
)
def test_enrollment_options_select_one_camera(sources, config, expected):
    assert resolve_enrollment_options(sources, {}, config).sources == [expected]


def test_enrollment_options_need_a_name_when_the_config_has_several_cameras():
    with pytest.raises(UsageError, match="front, lab"):
        resolve_enrollment_options([], {}, TWO_CAMERAS)


@pytest.mark.parametrize("url", ["http://ha.local:8123", " HTTP://HA.local:8123/lovelace/0?edit=1 "])
def test_frame_origin_is_reduced_to_the_origin(url):
    assert parse_frame_origin(url) == "http://ha.local:8123"


@pytest.mark.parametrize(
    "url", ["*", "ha.local", "https://*.example", "http://a; script-src *", "http://a http://b"]
)
def test_frame_origin_must_be_one_site(url):
    with pytest.raises(UsageError, match="--frame-origin"):
        resolve_options({"camera": True, "frame_origin": [url]}, {}, {})
