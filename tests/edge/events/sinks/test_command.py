import time

import psutil
import pytest

from earedge.errors import EarEdgeError
from earedge.events.sinks.command import CommandConfig, CommandSink
from earedge.events.types import Event
from tests.programs import wait_until


@pytest.fixture(autouse=True)
def extend_freshness_limit(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("earedge.events.types.MAX_FRESH_AGE_S", 60)  # so that load makes no event stale


def make_grant(name="Ada", camera="door", **fields):
    return Event("granted", camera, name, **fields)


def wait_for_lines(path, count):
    return wait_until(
        lambda: path.exists() and len(found := path.read_text().splitlines()) >= count and found
    )


def test_command_receives_event_fields_as_text_in_its_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("EAREDGE_MQTT", "mqtt://me:secret@broker")
    name = "$(touch hacked); `touch hacked` Zoë"
    CommandSink("""sh -c 'env > part; echo "$0" >> part; mv part env' $EAREDGE_NAME""", 0, print).send_item(
        make_grant(name, score=0.5)
    )
    variables = wait_for_lines(tmp_path / "env", 1)
    assert {f"EAREDGE_NAME={name}", "EAREDGE_CAMERA=door", "EAREDGE_SCORE=0.5", "$EAREDGE_NAME"} <= set(
        variables
    )
    assert not any("me:secret" in line for line in variables)
    assert not (tmp_path / "hacked").exists()


def test_command_runs_only_for_a_fresh_grant_outside_the_cooldown(tmp_path):
    failures = []
    command = CommandSink("""sh -c 'echo "$EAREDGE_NAME $EAREDGE_CAMERA" >> opened'""", 600, failures.append)
    command.send_item(make_grant("Old", taken=time.monotonic() - 61))
    for event_type in ("recognized", "denied", "left"):
        command.send_item(Event(event_type, "door", "Cy"))
    for event in (make_grant(), make_grant(), make_grant(camera="gate"), make_grant("Bo")):
        command.send_item(event)
    assert sorted(wait_for_lines(tmp_path / "opened", 3)) == ["Ada door", "Ada gate", "Bo door"]
    assert [(event.type, event.name, event.cause[-5:]) for event in failures] == [
        ("command_failed", "Old", "s old")
    ]


def test_hung_commands_are_limited_and_terminated(tmp_path):
    failures, config = [], CommandConfig(timeout_s=1.5)
    command = CommandSink(
        """sh -c 'trap "echo locked >> log" TERM; sleep 600 & wait'""", 0, failures.append, config=config
    )
    for _ in range(config.max_running_count + 1):
        command.send_item(make_grant())
    assert "still running" in failures[0].cause
    assert wait_for_lines(tmp_path / "log", config.max_running_count) == ["locked"] * config.max_running_count
    wait_until(lambda: len(failures) == config.max_running_count + 1)


def test_command_failure_is_reported_as_an_event():
    failures = []
    CommandSink("sh -c 'exit 3'", 0, failures.append).send_item(make_grant())
    assert wait_until(lambda: failures)[0].cause == "it ended with status 3"


def test_finish_kills_a_command_that_ignores_sigterm(tmp_path):
    command = CommandSink("""sh -c 'trap "" TERM; echo $$ > pid; sleep 600'""", 0, lambda _: None)
    command.send_item(make_grant())
    (pid,) = wait_for_lines(tmp_path / "pid", 1)
    command.finish_commands(0.1)
    wait_until(lambda: not psutil.pid_exists(int(pid)))


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "missing"), ("./absent", "missing"), ("true 'open", "quotation"), ("true && true", "no shell")],
)
def test_command_sink_rejects_an_invalid_command_at_construction(text, cause):
    with pytest.raises(EarEdgeError, match=cause):
        CommandSink(text, 0, print)
