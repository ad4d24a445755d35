"""Whole commands on files and a stream, against the peer and against decoding alone, for peer.py."""

import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice, repeat
from pathlib import Path

import cv2
import psutil

from benchmarks import scenes
from benchmarks.processes import WorkerProcess, build_default_environment, pin_to_cores
from earedge.arrays import Image
from earedge.datasets.synthetic2d.heads import draw_room
from earedge.evaluation.bench.frames import add_sensor_noise
from tests.cli.run.harness import RtspCamera

FULL_HD, FPS, LOOP_COUNT = (1920, 1080), 30, 3
LOOP_FRAME_COUNT = 20 * FPS
PEER_FRAME_COUNT = 120  # its time for the video is extrapolated from these, since its rate is constant
IMAGE_WH, IMAGE_COUNT, COPY_COUNT = (4000, 3000), 10, 6
# As a network camera's main stream.
ENCODING = f"-c:v libx264 -preset veryfast -profile:v high -b:v 6M -g {2 * FPS} -pix_fmt yuv420p"
STREAM_WARM_UP_S, STREAM_S = 3, 12


@dataclass(frozen=True)
class Inputs:
    video: Path
    empty_video: Path
    image_directory: Path


def write_inputs(directory: Path, probes: Sequence[scenes.LabeledProbe]) -> Inputs:
    inputs = Inputs(directory / "door.mp4", directory / "empty.mp4", directory / "images")
    frames = (cv2.resize(scene.frame_bgr, FULL_HD) for scene in scenes.generate_visits(probes, 1))
    _encode_video(inputs.video, islice(frames, LOOP_FRAME_COUNT))
    _encode_video(inputs.empty_video, repeat(draw_room(FULL_HD, 0), 8 * FPS))
    inputs.image_directory.mkdir()
    first_scenes = islice(
        scenes.generate_visits(probes, 1), 0, IMAGE_COUNT * scenes.VISIT_FRAME_COUNT, scenes.VISIT_FRAME_COUNT
    )
    for index, image in enumerate(add_sensor_noise(_crop_and_upscale(scene) for scene in first_scenes)):
        content = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 92])[1].tobytes()
        for copy in range(COPY_COUNT):
            (inputs.image_directory / f"{copy}-{index}.jpg").write_bytes(content)
    return inputs


def time_files(inputs: Inputs, peer: WorkerProcess, threads: int, gallery: Path) -> dict[str, float]:
    """Return seconds by label. earedge's and FFmpeg's include start-up; the peer's are of a warm `predict`."""
    run = [sys.executable, "-m", "earedge.cli", "run", "--gallery", gallery]
    return {
        "file": _time_command(pin_to_cores(threads, *run, inputs.video)),
        "decoding": _time_command(
            pin_to_cores(threads, "ffmpeg", "-nostdin", "-i", inputs.video, "-f", "null", "-")
        ),
        "peer file": peer.call("time_source", source=inputs.video, max_frame_count=PEER_FRAME_COUNT)
        * LOOP_COUNT
        * LOOP_FRAME_COUNT
        / PEER_FRAME_COUNT,
        "jpegs": _time_command(pin_to_cores(threads, *run, inputs.image_directory)),
        "peer jpegs": peer.call("time_source", source=inputs.image_directory),
    }


def time_stream(inputs: Inputs, threads: int, gallery: Path) -> dict[str, float]:
    """Return the CPU seconds of `earedge run` and of FFmpeg, which read one empty RTSP stream concurrently."""
    camera = RtspCamera(inputs.empty_video.parent, recording=inputs.empty_video)
    commands = {
        "stream": [sys.executable, "-m", "earedge.cli", "run", "--gallery", gallery, camera.url],
        "stream decoding": [
            "ffmpeg",
            "-nostdin",
            "-rtsp_transport",
            "tcp",
            "-i",
            camera.url,
            "-f",
            "null",
            "-",
        ],
    }
    with ExitStack() as stack:
        stack.callback(camera.kill)
        camera.start()
        processes, devnull = [], subprocess.DEVNULL
        for command in commands.values():
            processes.append(
                psutil.Popen(
                    pin_to_cores(threads, *command),
                    stdout=devnull,
                    stderr=devnull,
                    env=build_default_environment(),
                )
            )
            stack.callback(processes[-1].kill)
        cpu_times_s = []
        for duration_s in (STREAM_WARM_UP_S, STREAM_S):
            time.sleep(duration_s)
            cpu_times_s.append([sum(process.cpu_times()[:2]) for process in processes])
    return {name: after - before for name, before, after in zip(commands, *cpu_times_s, strict=True)}


def _crop_and_upscale(scene: scenes.Scene) -> Image:
    """Return the 4:3 region around the ear at `IMAGE_WH`."""
    left = int(min(max(0, scene.boxes_xyxy[0, 0] - 480), scenes.FRAME_WH[0] - 960))
    return cv2.resize(scene.frame_bgr[:, left : left + 960], IMAGE_WH, interpolation=cv2.INTER_CUBIC)


def _encode_video(path: Path, frames_bgr: Iterable[Image]) -> None:
    """Write the frames as H.264, repeated `LOOP_COUNT` times."""
    single_loop_path, ffmpeg = path.with_stem("once"), ["ffmpeg", "-v", "error", "-y"]
    raw = f"-f rawvideo -pix_fmt yuv420p -s {FULL_HD[0]}x{FULL_HD[1]} -r {FPS} -i - -colorspace smpte170m {ENCODING}"
    with subprocess.Popen([*ffmpeg, *raw.split(), single_loop_path], stdin=subprocess.PIPE) as encoder:
        encoder.stdin.writelines(
            cv2.cvtColor(frame, cv2.COLOR_BGR2YUV_I420) for frame in add_sensor_noise(frames_bgr)
        )
    subprocess.run(
        [*ffmpeg, "-stream_loop", str(LOOP_COUNT - 1), "-i", single_loop_path, "-c", "copy", path], check=True
    )


def _time_command(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env=build_default_environment())
    return time.perf_counter() - start
