from dataclasses import fields
from pathlib import Path

import pytest

from earedge import EarEdgeError, Office, Service
from earedge.config.loader import convert_options, read_config
from earedge.config.schema import AccessRuleOptions, CameraOptions, RunOptions


@pytest.fixture
def write_config(tmp_path):
    def write_config(content):
        path = tmp_path / "door.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_config


def test_schema_keeps_the_stored_key_names():
    expected = {
        RunOptions: "sources camera json landmarks save size fps rotate mirror zone min_ear liveness allow "
        "cameras on_recognized cooldown event_log keep_days webhook mqtt mqtt_ca home_assistant fleet_key "
        "preview preview_port preview_host preview_token admin_token tls_port tls_cert tls_key stranger_rate "
        "class_as_name bundle gallery backend precision threads",
        CameraOptions: "size fps rotate mirror zone min_ear allow require_claim claim_timeout reader relay panel",
        AccessRuleOptions: "groups days hours",
    }
    for schema, names in expected.items():
        assert {field.name for field in fields(schema)} >= set(names.split())


def test_options_repr_omits_secrets():
    secrets = dict.fromkeys(("webhook", "mqtt", "preview_token", "admin_token", "claim_token"), "hunter2")
    assert "hunter2" not in repr(RunOptions(**secrets))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"sources": 0}, {"sources": ["0"]}),
        ({"sources": (Path("absent.mp4"), "rtsp://cam")}, {"sources": ["absent.mp4", "rtsp://cam"]}),
        ({"event-log": "a.csv"}, {"event_log": [Path("a.csv")]}),
        ({"rotate": 90, "fps": "7.5", "mirror": "true"}, {"rotate": "90", "fps": 7.5, "mirror": True}),
        ({"zone": [[0, 0], [1, 0], (0.5, 1)]}, {"zone": "0,0,1,0,0.5,1"}),
        ({"allow": {"groups": "staff"}}, {"allow": [AccessRuleOptions("staff")]}),
        ({"allow": []}, {"allow": []}),
        (
            {"cameras": {"lab": {"min-ear": 50, "allow": {"days": ["mon"]}}}},
            {"cameras": {"lab": CameraOptions(min_ear=50.0, allow=[AccessRuleOptions(days=["mon"])])}},
        ),
    ],
)
def test_convert_options_expands_shorthand(values, expected):
    assert convert_options(values, "test") == expected


def test_read_config_resolves_paths_against_its_directory(write_config, tmp_path):
    (tmp_path / "clip.mp4").touch()
    assert read_config(write_config('camera = ["clip.mp4", "csi"]\ngallery = "door.db"')) == {
        "camera": True,
        "sources": [str(tmp_path / "clip.mp4"), "csi"],
        "gallery": tmp_path / "door.db",
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("previw = true", "unknown key `previw`; did you mean `preview`?"),
        ("MQTT_URL = 'x'", "did you mean `mqtt"),
        ("[run]\ncamera = true", "top level"),
        ("camera = yes", "line 1"),
        ("threads = 'many'", "`threads`: Expected `int"),
        ("camera = true\nthreads = 0", "--threads needs a number from 1 to 256"),
        ("camera = true\ncooldown = inf", "--cooldown needs a number from 0."),
        ("camera = true\nfps = nan", "--fps needs a number from 1 to 240"),
        ("backend = 'gpu'", "`backend` must be one of auto, "),
        ("rotate = 45", "one of 0, 90, 180, 270"),
        ("camera = true\nzone = [0, 0, 640, 480]", "in fractions of the"),
        ("camera = true\nzone = '0.5,0,0.5,1'", "no area"),
        ("allow = [{group = 'staff'}]", "did you mean `groups`"),
        ("allow = ['staff']", "is a table"),
        ("camera = true\nallow = [{hours = '7-19'}]", "24-hour clock"),
        ("camera = 'a=0'\n[cameras.a]\nallow = [{days = 'weekdays'}]", "mon-fri"),
        ("camera = 'front=0'\n[cameras.frnot]\nmin-ear = 60", "[cameras.frnot] matches no camera"),
        ("camera = 'front=0'\n[cameras.front]\npreview = true", "above the first table"),
        ("[cameras.front]\nmin_ear = 'tall'", "camera front: `min_ear`: Expected `float"),
        ("[cameras.front]\nmin_ear = 1\nmin-ear = 2", "set twice"),
        ("camera = 'a=0'\n[cameras.a]\nfps = 0", "[cameras.a]: --fps needs a number from 1 to 240"),
        ("camera = 'a=0'\n[cameras.a]\nsize = 'big'", "[cameras.a]: --size is WIDTHxHEIGHT"),
        ("camera = 'a=0'\n[cameras.a]\nrotate = 45", "camera a: `rotate` must be one of 0, 90"),
        ("camera = 'a=0'\nclass_as_name = true\n[cameras.a]\nrelay = '17'", "every stranger"),
        ("camera = true\nmqtt_claims = true", "needs --mqtt"),
        ("camera = true\nadapt_samples = true\nliveness = false", "needs liveness"),
        ("camera = true\nadapt_samples = true\nfleet = 'nats://x'\nfleet_key = 'key'", "replicates"),
        ("camera = true\nmqtt = 'mqtt://x'\nfleet_key = 'key'", "add --fleet nats://"),
        ("camera = true\nfleet = 'nats://x'", "needs --fleet-key"),
        ("cameras = ['front']", "give each camera a table"),
        ("gallery = 3", "`gallery`: Expected a path"),
        ("camera = 0\nsources = [1]", "true or false"),
        ("event-log = []\nevent_log = []", "set twice"),
        ("camera = true".encode("utf-16"), "save it as UTF-8"),
        pytest.param("#" * 1_000_001, "limit", id="huge"),
    ],
)
def test_invalid_config_error_names_the_cause(write_config, content, message):
    with pytest.raises(EarEdgeError) as error:
        Service(config=write_config(content))
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("handle_type", "options", "message"),
    [
        (Service, {"previw": True}, "did you mean `preview`"),
        (Service, {"camera": True, "fps": 0}, "from 1 to 240"),
        (Service, {"camera": True, "rotate": 45}, "one of 0, 90"),
        (Service, {"camera": True, "allow": ({"grups": "staff"},)}, "did you mean `groups`"),
        (Office, {"preview_port": 70000}, "from 0 to 65535"),
        (Office, {"fps": 10}, "has no camera"),
    ],
)
def test_invalid_keyword_error_names_the_cause(handle_type, options, message):
    with pytest.raises(EarEdgeError, match=message):
        handle_type(**options)
