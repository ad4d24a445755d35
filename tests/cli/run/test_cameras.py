import json
import os
import re
import resource
import signal
import subprocess
import time
from datetime import datetime
from pathlib import Path

import psutil
import pytest

from earedge.bundle.reader import BUILTIN_BUNDLE
from earedge.media.video import read_video
from tests.archives import write_uncompressed_zip
from tests.cli.run.harness import PASSWORD, PEOPLE, RUN_ARGUMENTS, build_run_command
from tests.commands import EAREDGE, run_earedge
from tests.programs import find_program, skip_missing_dependency, wait_until


def test_camera_recovers_after_being_absent_killed_resized_and_frozen(camera, start):
    service = start("--camera", camera.url, "--json")
    down = service.wait_for_event("camera_down", camera=camera.name)
    assert "check the address" in down["cause"]

    camera.start()
    recognized = service.wait_for_event("recognized", down, name="Ada")
    camera.kill()
    down = service.wait_for_event("camera_down", recognized)

    camera.size_wh = (800, 600)
    camera.start()
    recognized = service.wait_for_event("recognized", down, name="Ada")
    camera.freeze()
    down = service.wait_for_event("camera_down", recognized)
    camera.thaw()
    service.wait_for_event("recognized", down)

    camera.freeze()  # the reader is now blocked inside FFmpeg
    service.stop()
    states = [event["type"] for event in service.read_events() if event["type"].startswith("camera")]
    assert states == ["camera_down", "camera_up"] * 3
    ears = [ear for line in service.stdout.splitlines() for ear in json.loads(line)["ears"] if ear["name"]]
    assert {ear["box"][1] > 180 for ear in ears} == {False, True}  # in each size's own pixels
    assert len({(ear["track"], ear["name"]) for ear in ears}) == len({ear["track"] for ear in ears})


def test_two_cameras_run_the_command_only_for_enrolled_people(camera, clip, start, tmp_path):
    camera.start()
    door_command = f"""sh -c 'echo "$EAREDGE_ID $EAREDGE_NAME" >> {tmp_path}/opened'"""
    options = [
        "--on-recognized",
        door_command,
        "--cooldown=0",
        "--no-liveness",
        "--save",
        tmp_path / "recordings",
    ]
    service = start(
        "--camera", f"front={camera.url}", f"back={clip}", camera.url.replace(PASSWORD, "wrong"), *options
    )
    for name in ("front", "back"):
        service.wait_for_event("unknown", camera=name)
    service.stop(signal.SIGINT)
    events = [event for event in service.read_events() if event["type"] == "granted"]
    for name in ("front", "back"):
        assert {event["name"] for event in events if event["camera"] == name} == set(PEOPLE.values())
    wait_until(lambda: len((tmp_path / "opened").read_text().splitlines()) >= len(events))
    assert sorted((tmp_path / "opened").read_text().splitlines()) == sorted(
        f"{e['id']} {e['name']}" for e in events
    )
    assert f"{camera.name}: camera_down" in service.stdout
    assert [len(list(read_video(recording))) > 30 for recording in (tmp_path / "recordings").iterdir()] == [
        True,
        True,
    ]


def test_default_run_connects_only_to_the_camera(camera, start, tmp_path, monkeypatch):
    camera.start()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))  # so that every backend is tried
    monkeypatch.delenv("CI", raising=False)  # some runtimes disable telemetry in CI
    trace = tmp_path / "trace"
    strace = [
        find_program("strace"),
        "-f",
        "--seccomp-bpf",
        "-o",
        trace,
        "-e",
        "trace=connect,bind,sendto,sendmsg,sendmmsg",
    ]
    service = start("--camera", camera.url, command=[*strace, *EAREDGE, "run"])
    service.wait_for_event("recognized")
    pid = service.process.pid
    os.kill(int(Path(f"/proc/{pid}/task/{pid}/children").read_text()), signal.SIGTERM)
    assert service.process.wait(30) == 0
    peers = set(re.findall(r"\{sa_family=AF_INET[^}]*\}", trace.read_text()))
    assert peers == {f'{{sa_family=AF_INET, sin_port=htons({camera.port}), sin_addr=inet_addr("127.0.0.1")}}'}


def test_log_loses_no_event_on_a_full_disk(clip, start, tmp_path):
    (tmp_path / "events.jsonl").write_text(json.dumps({"type": "older", "id": "x" * 100_000}) + "\n")
    service = start("--camera", clip, "--event-log", tmp_path / "spare.jsonl")
    service.wait_for_event("camera_up")
    # The kernel truncates the next write and fails the later ones, as on a full disk.
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (service.log.stat().st_size + 20, -1))
    service.wait_for(lambda: "trying again" in service.stderr and "unknown" in service.stdout)
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (-1, -1))
    service.wait_for_event("unknown")
    service.stop()
    assert service.log.read_text().splitlines()[1:] == (tmp_path / "spare.jsonl").read_text().splitlines()


def test_clock_jumps_change_only_event_times(camera, start, tmp_path):
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None) or skip_missing_dependency(
        "libfaketime"
    )
    offset, opened = tmp_path / "offset", tmp_path / "opened"
    offset.write_text("+0")
    faketime_environment = {
        "LD_PRELOAD": str(library),
        "FAKETIME_TIMESTAMP_FILE": str(offset),
        "FAKETIME_NO_CACHE": "1",
    }
    faketime_environment |= {"FAKETIME_DONT_FAKE_MONOTONIC": "1", "NO_FAKE_STAT": "1"}
    camera.start()
    door_command = f"""sh -c 'echo "$EAREDGE_ID" >> {opened}'"""
    # libfaketime 0.9.10 fails the system call behind time.sleep.
    command = build_run_command(
        "import select, time; time.sleep = lambda seconds: select.select([], [], [], seconds)"
    )
    options = ["--on-recognized", door_command, "--cooldown=1", "--no-liveness"]
    service = start("--camera", camera.url, *options, command=command, env=os.environ | faketime_environment)
    event = service.wait_for_event("recognized", name="Ada")
    for days, name in ((400, PEOPLE[3]), (-400, "Ada")):
        (tmp_path / "next").write_text(f"{days:+}d")
        (tmp_path / "next").replace(offset)
        event = service.wait_for_event("granted", event, name=name)
        timestamp = datetime.fromisoformat(event["time"].replace("Z", "+00:00")).timestamp()
        assert round((timestamp - time.time()) / 86400) == days
        service.wait_for(lambda event=event: opened.exists() and event["id"] in opened.read_text())
    service.stop()
    assert "camera_down" not in service.stdout


@pytest.mark.parametrize("closed", [False, True])
def test_unread_stdout_stalls_nothing_and_closed_stdout_ends_the_run(clip, start, closed):
    service = start("--camera", clip, "--json", "--landmarks", stdout=subprocess.PIPE, pipesize=4096)
    with service.process.stdout as pipe:
        if closed:
            pipe.close()
            assert service.process.wait(60) == 0
            assert "rror" not in service.stderr
        else:
            service.wait_for_event("recognized", name=PEOPLE[3])
            service.stop()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_signal_during_a_command_leaves_no_process_or_temporary_directory(clip, start, tmp_path, number):
    (temporary_directory := tmp_path / "tmp").mkdir()
    bundle = write_uncompressed_zip(BUILTIN_BUNDLE, tmp_path / "bundle.zip")
    door_command = f"""sh -c 'trap "" TERM; echo $$ > {tmp_path}/pid; sleep 600'"""
    options = "--bundle", bundle, "--on-recognized", door_command, "--no-liveness"
    service = start("--camera", clip, *options, env=os.environ | {"TMPDIR": str(temporary_directory)})
    pid = int(service.wait_for(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()))
    service.stop(number)
    assert "command_failed" in service.log.read_text()
    assert not psutil.pid_exists(pid)
    assert not list(temporary_directory.glob("earedge*"))


def test_mistyped_address_is_rejected_without_its_password():
    stderr = run_earedge(*RUN_ARGUMENTS, f"rtps://admin:{PASSWORD}@127.0.0.1/door", expect=1).stderr
    assert "not a camera" in stderr
    assert PASSWORD not in stderr


def test_enroll_gives_a_hint_when_the_device_does_not_open(clip):
    assert (
        "systemctl stop earedge"
        in run_earedge("enroll", "Bo", "--camera", "/dev/null", *RUN_ARGUMENTS[1:], expect=1).stderr
    )
