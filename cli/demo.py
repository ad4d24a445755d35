"""`earedge demo`"""

import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from earedge.cli import console
from earedge.cli.options import BackendOption, BundleOption, PrecisionOption, ThreadsOption

ENROLLED_SEEDS = {"Amber": 1, "Blue": 2, "Coral": 3}  # the seeds of synthetic heads, by name
STRANGER_SEED = 4
FRAMES_PER_PERSON = 45
CLIP_FPS = 30


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The directory for the annotated clip.")] = Path(
        "demo-output"
    ),
    bundle: BundleOption = None,
    backend: BackendOption = "auto",
    precision: PrecisionOption = "auto",
    threads: ThreadsOption = None,
) -> None:
    """Enroll three synthetic people, then track them and a stranger in a clip. Needs no camera and no data.

    Example: earedge demo --out demo-output
    """
    from earedge.datasets.synthetic2d.clips import generate_walk_frames
    from earedge.datasets.synthetic2d.samples import generate_portrait
    from earedge.media.drawing import annotate_image
    from earedge.media.video_writer import VideoWriter
    from earedge.recognizer import Recognizer, enrol

    console.out.print(
        "The scene is rendered: it shows the pipeline at work, and says nothing about accuracy."
    )
    out.mkdir(parents=True, exist_ok=True)
    seeds = [*ENROLLED_SEEDS.values()]
    seeds.insert(2, STRANGER_SEED)
    frame_counts: Counter[str] = Counter()
    tracking_time_s = 0.0
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        VideoWriter(out / "demo.mp4", CLIP_FPS) as clip,
    ):
        recognizer = Recognizer(bundle, Path(temporary_directory) / "demo.db", backend, precision, threads)
        for name, seed in ENROLLED_SEEDS.items():
            enrol(
                recognizer,
                name,
                [(f"shot {shot}", generate_portrait(seed, shot).image_bgr) for shot in range(3)],
            )
        console.out.print(f"Enrolled {', '.join(ENROLLED_SEEDS)}.")
        tracker = recognizer.tracker()
        frame_count = len(seeds) * FRAMES_PER_PERSON
        for frame in console.show_progress(
            generate_walk_frames(seeds, frames_per_person=FRAMES_PER_PERSON), "Tracking", frame_count
        ):
            start_time = time.perf_counter()
            ears = tracker(frame)
            tracking_time_s += time.perf_counter() - start_time
            frame_counts.update(
                ear.name or "a stranger" for ear in ears if ear.name or ear.reason == "stranger"
            )
            clip.write(annotate_image(frame, ears, landmarks=True))
    for label, count in frame_counts.items():
        console.out.print(f"Saw {label} in {count} frames.")
    networks, fps = recognizer.pipeline.networks, frame_count / tracking_time_s
    console.out.print(
        f"{fps:.0f} FPS tracked at 720p on {networks.backend} {networks.precision}, excluding drawing."
    )
    console.out.print(f"Saved {out / 'demo.mp4'}")
