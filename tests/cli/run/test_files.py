import json
import os
import shutil
import signal
import subprocess

import cv2
import pytest

from earedge.datasets.synthetic2d.samples import generate_portrait
from earedge.detection.boxes import compute_bounding_box
from earedge.media.video import read_video
from earedge.media.video_writer import VideoWriter
from tests.cli.run.harness import PEOPLE, RUN_ARGUMENTS, STRANGER, build_run_command, generate_visit_frames
from tests.commands import EAREDGE, run_earedge


def parse_json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture
def image_directory(tmp_path, clip):
    directory = tmp_path / "pictures [1] 100%"
    directory.mkdir()
    for person in (*PEOPLE, STRANGER):
        (directory / f"{person}.JPG").write_bytes(
            cv2.imencode(".jpg", generate_portrait(person, 9).image_bgr)[1]
        )
    return directory


@pytest.fixture(scope="module")
def long_clip(door):
    """Its JSON fills a pipe, so the run cannot end before the test has read it."""
    frames = list(generate_visit_frames((320, 180)))
    with VideoWriter(door / "long.mp4", 10) as writer:
        for frame in frames * 10:
            writer.write(frame)
    return writer.path


def test_run_identifies_and_saves_images(image_directory, tmp_path):
    lines = parse_json_lines(
        run_earedge(*RUN_ARGUMENTS, image_directory, "--json", "--landmarks", "--save", tmp_path / "out")
    )
    assert [line["source"] for line in lines] == sorted(map(str, image_directory.iterdir()))
    for line, person in zip(lines, (*PEOPLE, STRANGER), strict=True):
        (ear,) = line["ears"]
        assert (ear["name"], ear["reason"]) == (
            (PEOPLE[person], None) if person in PEOPLE else (None, "stranger")
        )
        assert (ear["track"], len(ear["landmarks"])) == (None, 55)
        assert ear["box"] == pytest.approx(
            compute_bounding_box(generate_portrait(person, 9).landmarks_xy), abs=15
        )
        saved = cv2.imread(str(tmp_path / "out" / f"{person}.JPG"))
        assert cv2.absdiff(saved, generate_portrait(person, 9).image_bgr).max() > 80


def test_run_prints_a_line_per_frame_and_an_event_per_visit(clip, tmp_path):
    log, saved = tmp_path / "events.jsonl", tmp_path / "seen.mp4"
    lines = parse_json_lines(run_earedge(*RUN_ARGUMENTS, clip, "--json", "--save", saved, "--event-log", log))
    assert [(line["frame"], line["time"]) for line in lines] == [(n, n / 10) for n in range(52)]
    assert "landmarks" not in lines[5]["ears"][0]
    assert len(list(read_video(saved))) == 52
    events = [json.loads(line) for line in log.read_text().splitlines()]
    arrivals = [event for event in events if event["type"] in ("recognized", "unknown")]
    assert [event.get("name") for event in arrivals] == [*PEOPLE.values(), None]
    assert [event["type"] for event in events].count("left") == len(arrivals)
    for event in arrivals[:3]:
        first_line = next(line for line in lines if any(ear["name"] == event["name"] for ear in line["ears"]))
        assert event["video_time"] == first_line["time"]


def test_run_reports_each_invalid_file_and_continues(image_directory, clip):
    invalid_files = {
        "empty.jpg": b"",
        "cut.jpg": (image_directory / "1.JPG").read_bytes()[:900],
        "text.png": b"hello",
    }
    invalid_files |= {
        "empty.mp4": b"",
        "cut.mp4": clip.read_bytes()[:9000],
        os.fsdecode(b"caf\xe9\n.jpg"): b"",
    }
    for name, content in invalid_files.items():
        (image_directory / name).write_bytes(content)
    os.mkfifo(image_directory / "pipe.jpg")
    (image_directory / "nothing").mkdir()
    ascii_environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    result = run_earedge(
        *RUN_ARGUMENTS,
        image_directory / "missing.jpg",
        image_directory / "nothing",
        image_directory,
        clip,
        expect=1,
        env=ascii_environment,
    )
    errors = [line for line in result.stderr.splitlines() if line.startswith("error: ")]
    names = [*list(invalid_files)[:-1], "caf", "pipe.jpg", "missing.jpg", "nothing"]
    assert sorted(next(name for name in names if f"/{name}" in line) for line in errors) == sorted(names)
    assert "1.JPG: Ada (left ear, score" in result.stdout
    assert "clip.mp4: recognized Ada (score" in result.stdout


def test_run_without_a_gallery_detects_ears_and_imports_nothing_optional(image_directory, tmp_path):
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    command = [
        *build_run_command(report),
        image_directory / "1.JPG",
        "--json",
        "--gallery",
        tmp_path / "none.db",
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert [ear["name"] for ear in parse_json_lines(result)[0]["ears"]] == [None]
    assert "none.db" in result.stderr
    loaded = set(result.stderr.splitlines()[-1].split())
    assert "earedge.service.batch" in loaded
    assert not loaded & {
        "paho",
        "http.server",
        "prometheus_client",
        "earedge.media.drawing",
        "torch",
    }


def test_run_never_overwrites_an_input(image_directory):
    before = {path: path.read_bytes() for path in image_directory.iterdir()}
    assert (
        "overwrite the input"
        in run_earedge(*RUN_ARGUMENTS, image_directory, "--save", image_directory, expect=1).stderr
    )
    assert {path: path.read_bytes() for path in image_directory.iterdir()} == before


@pytest.mark.parametrize(("trigger", "status"), [("pipe", 0), (signal.SIGINT, 130), (signal.SIGTERM, 0)])
def test_early_stop_is_quiet_and_leaves_a_playable_video(clip, long_clip, tmp_path, trigger, status):
    command = [*EAREDGE, *RUN_ARGUMENTS, long_clip, "--json", "--landmarks", "--save", tmp_path / "part.mp4"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        for _ in range(5):
            process.stdout.readline()
        if trigger == "pipe":
            process.stdout.close()
        else:
            process.send_signal(trigger)
            process.stdout.read()
        stderr = process.stderr.read()
    assert process.returncode == status, stderr
    assert not any(word in stderr.lower() for word in ("error", "exception", "traceback"))
    assert 4 <= len(list(read_video(tmp_path / "part.mp4"))) < 520


def test_sigterm_ends_a_run_that_is_blocked_in_native_code(image_directory):
    blocking_code = (
        "import earedge.recognizer, hashlib\n"
        "def load(*_, **__): print(flush=True); hashlib.pbkdf2_hmac('sha512', b'', b'', 2**31 - 1)\n"
        "earedge.recognizer.Recognizer.__init__ = load"
    )
    with subprocess.Popen(
        [*build_run_command(blocking_code), image_directory], stdout=subprocess.PIPE
    ) as process:
        try:
            process.stdout.readline()
            process.terminate()
            assert process.wait(30) == 0
        finally:
            process.kill()


def test_recording_does_not_run_the_configs_command(clip, tmp_path):
    config = tmp_path / "door.toml"
    config.write_text(
        f'camera = 0\non_recognized = "{shutil.which("touch")} opened"\nevent_log = "door.csv"\n'
    )
    assert "recognized Ada" in run_earedge(*RUN_ARGUMENTS, clip, "--config", config, cwd=tmp_path).stdout
    assert list(tmp_path.iterdir()) == [config]


@pytest.mark.parametrize(
    ("option", "cause"), [("--class-as-name", "single class"), ("--stranger-rate=1", "rate")]
)
def test_identification_options_reach_the_recognizer(image_directory, option, cause):
    assert cause in run_earedge(*RUN_ARGUMENTS, image_directory, option, expect=1).stderr
