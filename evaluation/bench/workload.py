"""The benchmark's inputs: video clips, their frames as JPEG files, and a gallery of synthetic people."""

from collections.abc import Iterable
from itertools import islice, repeat
from pathlib import Path
from typing import Any

from earedge.arrays import Image
from earedge.datasets.synthetic2d.clips import generate_walk_frames
from earedge.datasets.synthetic2d.heads import draw_room
from earedge.datasets.synthetic2d.samples import generate_portrait
from earedge.evaluation.bench.config import BenchConfig
from earedge.evaluation.bench.frames import add_sensor_noise, write_jpeg
from earedge.media.video import read_video
from earedge.media.video_writer import VideoWriter
from earedge.recognizer import Recognizer, enrol

BUILTIN_CLIP_NAME = "the built-in rendered clip"  # stored in reports, and `compare` tests it for equality


def prepare_clips(directory: Path, video_path: Path | None, config: BenchConfig) -> tuple[Path, str]:
    """Write `clip/*.jpg` and `empty.mp4` into `directory`. Return the video's path and its description."""
    if video_path:
        name = video_path.name.encode(errors="replace").decode()
    else:
        name, video_path = BUILTIN_CLIP_NAME, directory / "clip.mp4"
        write_noisy_video(
            video_path, generate_walk_frames([*range(config.clip_person_count)]), config.clip_fps
        )
    (directory / "clip").mkdir()
    for frame_count, frame in enumerate(islice(read_video(video_path), config.max_frame_count), 1):
        write_jpeg(directory / f"clip/{frame_count:04}.jpg", frame.image_bgr)
    height, width, _ = frame.buffer.shape
    empty_frames = repeat(draw_room((width, height), 0), config.idle_frame_count)
    write_noisy_video(directory / "empty.mp4", empty_frames, config.clip_fps)
    return video_path.resolve(), f"{name}, {frame_count} frames of {width}×{height}"


def write_noisy_video(path: Path, frames_bgr: Iterable[Image], fps: int) -> None:
    with VideoWriter(path, fps) as writer:
        for frame_bgr in add_sensor_noise(frames_bgr):
            writer.write(frame_bgr)


def prepare_gallery(settings: dict[str, Any], config_fields: dict[str, Any]) -> None:
    """Create the gallery if it is missing, and fill the backend's caches so that a warm start is measured."""
    config, is_new = BenchConfig(**config_fields), not Path(settings["gallery"]).exists()
    recognizer = Recognizer(**settings)
    for person in range(config.gallery_person_count if is_new else 0):
        images = [generate_portrait(person, index).image_bgr for index in range(config.samples_per_person)]
        enrol(recognizer, f"person {person}", [(str(index), image) for index, image in enumerate(images)])
