from pathlib import Path

import numpy as np
import pytest

from earedge.detection.frame_buffer import wrap_image
from earedge.errors import EarEdgeError
from earedge.events.sinks.recording import RecordingSink
from earedge.media.files import find_media
from earedge.media.frames import Frame
from earedge.media.saving import plan_files, plan_recordings
from earedge.media.video import read_video


@pytest.fixture
def plan_outputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a/x.jpg", "a/deep/y.heic", "a/z.webm", "b/X.JPG"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    Path("link").symlink_to("a")
    Path("hard.jpg").hardlink_to("a/x.jpg")
    return lambda save, *sources: list(
        map(str, plan_files(Path(save), [file for source in sources for file in find_media(Path(source))]))
    )


def test_plan_files_gives_each_input_a_distinct_path(plan_outputs):
    assert plan_outputs("out", "a", "b") == [
        "out/deep/y.heic.jpg",
        "out/x.jpg",
        "out/z.webm.mp4",
        "out/X-2.JPG",
    ]
    assert find_media(Path("b"), keep_directory_name=True)[0].relative_path == Path("b/X.JPG")
    assert plan_outputs("one.png", "a/x.jpg") == ["one.png"]


@pytest.mark.parametrize(
    ("save", "source", "cause"),
    [
        *(
            (save, "a/x.jpg", "overwrite the input")
            for save in ("a/x.jpg", "a", "link", "hard.jpg", "b/../a", "new/../a")
        ),
        ("a", "a", "overwrite the input"),
        ("one.jpg", "a", "give a directory for 3"),
        ("one.mp4", "a/x.jpg", r"end in \.jpg"),
        ("one.jpg", "a/z.webm", r"end in \.mp4"),
    ],
)
def test_plan_files_rejects_an_unsafe_or_mismatched_output(plan_outputs, save, source, cause):
    with pytest.raises(EarEdgeError, match=cause):
        plan_outputs(save, source)


def test_plan_recordings_avoids_existing_files(tmp_path):
    (tmp_path / "door.mp4").touch()
    assert plan_recordings(tmp_path / "door.mp4", ["0"]) == [tmp_path / "door-2.mp4"]
    paths = plan_recordings(tmp_path, ["../a", "../a"])
    assert len(set(paths)) == 2
    assert {path.parent for path in paths} == {tmp_path}


@pytest.mark.parametrize("camera_fps", [4, 30])
def test_recording_sink_keeps_real_time_and_omits_outages(tmp_path, camera_fps):
    recording = RecordingSink(tmp_path / "door.mp4", 10, landmarks=False)
    for start, height in ((0, 48), (500, 96)):
        for time in start + np.arange(2 * camera_fps + 1) / camera_fps:
            recording.send_item((Frame(wrap_image(np.zeros((height, 64, 3), np.uint8)), 0, time), []))
    recording.close()
    assert len(list(read_video(tmp_path / "door.mp4"))) == pytest.approx(41, abs=1)
