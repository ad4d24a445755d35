"""Files as recorders, cameras and phones write them, from real encoders; and as `--save` writes them."""

import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

from earedge.datasets.synthetic2d.clips import generate_walk_frames
from earedge.media.files import find_media
from earedge.media.images import read_frame_buffer, read_image
from earedge.media.video import read_video
from earedge.media.video_writer import VideoWriter
from tests.commands import run_earedge
from tests.programs import find_program, run_ffmpeg, wait_until
from tests.synthetic import draw_image, save_image

X264 = "-c:v libx264 -preset ultrafast"
RECORDINGS = {
    "interlaced.ts": "-vf interlace=lowpass=0 -flags +ildct+ilme -c:v libx264 -preset veryfast",
    "interlaced.vob": "-vf interlace=scan=bff -flags +ildct+ilme -c:v mpeg2video -q:v 2",
    "hlg.mov": f"-vf scale=out_color_matrix=bt2020 -pix_fmt yuv420p10le {X264} "
    "-colorspace bt2020nc -color_trc arib-std-b67 -color_primaries bt2020",
    "p3.mp4": f"-vf scale=out_color_matrix=bt709:out_range=pc {X264} "
    "-color_range pc -colorspace bt709 -color_primaries smpte432",
    "half-width.264": f"-vf scale=480:540,setsar=2 {X264} -f h264",
    "anamorphic.mkv": f"-vf scale=720:540 -aspect 16:9 {X264}",
    "recorder.bin": f"{X264} -output_ts_offset 9000 -f mpegts",
    "gray.avi": "-pix_fmt gray -c:v ffv1",
}


@pytest.fixture(scope="module")
def walk_video(tmp_path_factory):
    with VideoWriter(tmp_path_factory.mktemp("walk") / "walk.mp4", 50) as writer:
        for frame in generate_walk_frames([1], (960, 540), 24):
            writer.write(frame)
    return writer.path


@pytest.mark.parametrize("name", RECORDINGS)
def test_read_video_keeps_shape_color_time_and_identity_for_each_recording(
    walk_video, recognizer, tmp_path, name
):
    run_ffmpeg("-i", walk_video, *RECORDINGS[name].split(), tmp_path / name)
    (file,) = find_media(tmp_path)
    frames, step = list(read_video(file.path)), 2 if "interlaced" in name else 1
    assert file.is_video and [frame.time for frame in frames] == pytest.approx(
        np.arange(0, 24, step) / 50, abs=1e-3
    )
    assert cv2.absdiff(frames[0].image_bgr, next(read_video(walk_video)).image_bgr).mean() < (
        30 if "gray" in name else 3
    )
    assert {result.ears[0].name for result in recognizer.track(frame.buffer for frame in frames)} == {"Amber"}


def test_read_video_stays_in_order_when_timestamps_restart_and_the_size_changes(walk_video, tmp_path):
    for number, size in enumerate(("960x540", "640x360")):
        run_ffmpeg(
            "-i",
            walk_video,
            "-s",
            size,
            *X264.split(),
            "-output_ts_offset",
            50 - 50 * number,
            tmp_path / f"{number}.ts",
        )
    (tmp_path / "both.ts").write_bytes(
        b"".join((tmp_path / f"{number}.ts").read_bytes() for number in range(2))
    )
    frames = list(read_video(tmp_path / "both.ts"))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(48) / 50, abs=1e-3)
    assert frames[-1].buffer.shape == (360, 640, 3)


def test_run_reports_every_unreadable_image_in_a_directory(tmp_path, enrolled_gallery):
    image = Image.fromarray(draw_image(1)[..., ::-1])
    for name, kind in {"a.avif": "AVIF", "b": "JPEG", "c.gif": "GIF", "d.dng": "TIFF"}.items():
        image.save(tmp_path / name, kind)
    (tmp_path / "e.jxl").write_bytes(b"\xff\x0a" + bytes(99))
    (tmp_path / "notes.txt").write_text("words " * 99)
    result = run_earedge("run", tmp_path, "--gallery", enrolled_gallery, expect=1)
    assert [line.split(": ")[1].split()[0] for line in result.stdout.splitlines()] == ["Amber"] * 3
    assert all(
        fragment in result.stderr for fragment in ("d.dng: a camera's raw file", "e.jxl: a JXL", "notes.txt")
    )


@pytest.mark.parametrize(("orientation", "ear_fraction"), [(1, 0.25), (6, 0.04), (7, 0.25)])
def test_read_frame_buffer_gives_the_same_ear_at_reduced_resolution(
    recognizer, tmp_path, orientation, ear_fraction
):
    exif = Image.Exif()
    exif[0x0112] = orientation
    inverse_transform = {6: Image.Transpose.ROTATE_90, 7: Image.Transpose.TRANSVERSE}.get(orientation)
    stored = Image.fromarray(draw_image(1, size_wh=(2800, 2100), ear_fraction=ear_fraction)[..., ::-1])
    (stored if inverse_transform is None else stored.transpose(inverse_transform)).save(
        tmp_path / "a.jpg", exif=exif, quality=92
    )
    (full,), (reduced,) = (
        recognizer.recognize(read(tmp_path / "a.jpg")) for read in (read_image, read_frame_buffer)
    )
    assert (reduced.name, reduced.side) == ("Amber", full.side)
    assert reduced.score == pytest.approx(full.score, abs=0.05)
    assert np.abs(reduced.landmarks - full.landmarks).mean() < 0.01 * ear_fraction * 2100


@pytest.mark.parametrize("is_killed", [False, True])
def test_saved_video_plays_in_chromium_also_after_a_kill(browser, tmp_path, is_killed):
    program_text = f"""
import os, pathlib, numpy
from earedge.media.video_writer import VideoWriter
with VideoWriter(pathlib.Path("saved.mp4"), 10) as writer:
    for level in range(35):
        writer.write(numpy.full((181, 321, 3), 7 * level, numpy.uint8))
    {is_killed} and os.kill(os.getpid(), 9)
"""
    subprocess.run([sys.executable, "-c", program_text], cwd=tmp_path)
    assert len(list(read_video(tmp_path / "saved.mp4"))) == (30 if is_killed else 35)
    (tmp_path / "play.html").write_text('<video src="saved.mp4" autoplay muted></video>')
    browser.driver.get((tmp_path / "play.html").as_uri())
    wait_until(lambda: browser.evaluate_expression("document.querySelector('video').currentTime") > 0.3)
    assert browser.evaluate_expression("document.querySelector('video').videoWidth") == 320


def test_commands_handle_non_ascii_names_in_a_latin_1_locale(walk_video, enrolled_gallery, tmp_path):
    subprocess.run(
        [find_program("localedef"), "-i", "de_DE", "-f", "ISO-8859-1", tmp_path / "latin_1"], check=True
    )
    latin_1 = os.environ | {"LOCPATH": str(tmp_path), "LC_ALL": "latin_1"}
    video, gallery = (
        tmp_path / os.fsdecode(b"t\xfcr.mp4"),
        save_image(tmp_path / "a.jpg", draw_image(5)).with_name("g.db"),
    )
    video.write_bytes(walk_video.read_bytes())
    run_earedge("enroll", "李明", tmp_path / "a.jpg", "--gallery", gallery)

    def get_stdout(*arguments):
        return run_earedge(*arguments, env=latin_1, encoding="latin-1").stdout

    assert "--camera" in get_stdout("run", "--help")
    assert "\\u674e" in get_stdout("people", "list", "--gallery", gallery)
    assert "tür.mp4: recognized Amber" in get_stdout(
        "run", video, "--gallery", enrolled_gallery, "--save", video.with_suffix(".mkv")
    )
