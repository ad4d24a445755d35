from pathlib import Path

import pytest
from typer.testing import CliRunner

from earedge.cli.main import app
from earedge.config.schema import OPTION_FIELDS, format_flag


@pytest.fixture
def invoke_run(monkeypatch, tmp_path):
    """Return the options that the run would start with, or the error message."""
    resolved = []
    monkeypatch.setattr("earedge.cli.run.run_application", lambda options, _: resolved.append(options))

    def invoke_run(*arguments, config=None, **options):
        if config is not None:
            (tmp_path / "door.toml").write_bytes(config.encode() if isinstance(config, str) else config)
            arguments += ("--config", str(tmp_path / "door.toml"))
        result = CliRunner().invoke(app, ["run", *arguments], **options)
        if result.exit_code == 0:
            return resolved.pop()
        return result.output if result.exit_code == 2 else str(result.exception)

    return invoke_run


def test_help_lists_a_flag_for_every_option_except_tables():
    words = CliRunner().invoke(app, ["run", "--help"]).output.split()
    assert {name for name in OPTION_FIELDS if format_flag(name) not in words} == {
        "sources",
        "allow",
        "cameras",
    }


def test_config_file_and_command_line_give_equal_options(invoke_run, tmp_path):
    config = """
        camera = ["door=rtsp://cam/1", 0]
        rotate = 90
        fps = 10
        size = "640x360"
        on-recognized = "open 'front door'"
        event_log = "events.csv"
        home_assistant = false
        stranger_rate = 0.001
        gallery = "~/door.db"
        backend = "tflite"
        threads = 2
    """
    expected = invoke_run(
        *("--camera", "door=rtsp://cam/1", "0", "--rotate=90", "--fps=10", "--size=640x360", "--threads=2"),
        *("--on-recognized=open 'front door'", f"--event-log={tmp_path}/events.csv", "--no-home-assistant"),
        *("--stranger-rate=0.001", f"--gallery={Path.home()}/door.db", "--backend=tflite"),
    )
    assert (expected.size_wh, expected.threads) == ((640, 360), 2)
    assert invoke_run(config=config) == expected
    assert invoke_run(config=config.replace("\n", "\r\n").encode("utf-8-sig")) == expected


def test_command_line_overrides_environment_which_overrides_config(invoke_run):
    config, env = "camera = true\nthreads = 1\nfps = 5", {"EAREDGE_THREADS": "2"}
    assert invoke_run(config=config, env=env).threads == 2
    options = invoke_run("--threads=3", config=config, env=env)
    assert (options.threads, options.fps, options.camera) == (3, 5, True)


@pytest.mark.parametrize("name", ["webhook", "mqtt", "preview_token", "admin_token", "bundle", "gallery"])
def test_environment_variable_sets_its_option(invoke_run, name):
    assert str(getattr(invoke_run("--camera", env={f"EAREDGE_{name.upper()}": "value"}), name)) == "value"


@pytest.mark.parametrize("source_format", ["{}", "front={}", " front door = {} "])
def test_recording_does_not_inherit_the_configs_sinks(invoke_run, tmp_path, source_format):
    (tmp_path / "clip.mp4").touch()
    source = source_format.format(tmp_path / "clip.mp4")
    config = "camera = 0\non-recognized = 'open'\nwebhook = 'http://x'"
    options = invoke_run("--camera", source, config=config)
    assert (options.on_recognized, options.webhook) == (None, None)
    assert invoke_run("--camera", source, "--on-recognized=mine", config=config).on_recognized == "mine"


def test_stream_address_implies_camera(invoke_run):
    assert invoke_run("rtsp://cam/1").camera
    assert not invoke_run("12:30.mp4").camera


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("previw = true", "unknown key `previw`; did you mean `preview`?"),
        ("camera = true\nthreads = 0", "--threads"),
        ("camera = true\nallow = [{hours = '7-19'}]", "24-hour clock"),
    ],
)
def test_invalid_config_error_names_the_cause(invoke_run, config, message):
    assert message in invoke_run(config=config)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give images"),
        ([""], "empty"),
        (["a.jpg", "rtsp://cam"], "not both"),
        (["a.mp4", "--preview"], "needs --camera"),
        (["a.mp4", "--keep-days=1"], "needs --event-log"),
        (["--camera", "--size=big"], "1280x720"),
        (["--camera", "--cooldown=nan"], "--cooldown"),
        (["--camera", "--class-as-name", "--on-recognized=true"], "every stranger"),
    ],
)
def test_usage_error_names_the_cause(invoke_run, arguments, message):
    assert message in invoke_run(*arguments)
