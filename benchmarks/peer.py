"""earedge's whole pipeline against YOLO26n, in one run: `python -m benchmarks.peer`. See docs/benchmarks.md."""

import argparse
import os
import signal
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks import quality, scenes, whole_runs
from benchmarks.moving_scenes import generate_moving_background, generate_turning_heads
from benchmarks.processes import WorkerProcess
from benchmarks.ratios import Rounds, build_speed_sections
from earedge import Recognizer
from earedge.arrays import Image
from earedge.datasets.synthetic2d.heads import draw_room
from earedge.datasets.yolo import YoloDataset
from earedge.devices.board import probe_board
from earedge.errors import EarEdgeError
from earedge.evaluation.bench.frames import add_sensor_noise, write_jpeg
from earedge.evaluation.pages.document import render_markdown
from earedge.system.locations import get_cache_directory

FLOAT_PEER, NMS_FREE_PEER, INT8_PEER = "YOLO26n float", "YOLO26n float, NMS-free", "YOLO26n INT8"
# Directory name and export options. ultralytics selects the backend by the directory's suffix.
PEER_MODELS = {
    FLOAT_PEER: ("float_openvino_model", {}),
    NMS_FREE_PEER: ("nms_free_openvino_model", {"nms": False}),
    INT8_PEER: ("int8_openvino_model", {}),
}


def log_progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def export_peers(options: argparse.Namespace) -> dict[str, Path]:
    """Export the peer models that `--work` lacks, and return their directories by label.

    INT8 is calibrated on synthetic backgrounds, since its ranges do not affect its latency.
    """
    options.work.mkdir(parents=True, exist_ok=True)
    calibration_paths = [options.work / f"calibration-{seed}.jpg" for seed in range(8)]
    for seed, path in enumerate(calibration_paths):
        write_jpeg(path, draw_room(scenes.FRAME_WH, seed))
    models = {}
    for label, (name, export_options) in PEER_MODELS.items():
        models[label] = options.work / name
        if not (models[label] / "metadata.yaml").exists():
            log_progress(f"Exporting {label}")
            with WorkerProcess(options.peer_python, max(options.threads), options.work) as worker:
                worker.call(
                    "export_peer",
                    model_directory=models[label],
                    options=export_options,
                    calibration_paths=calibration_paths if label == INT8_PEER else [],
                )
    return models


def write_clips(
    directory: Path, recognizer: Recognizer, probes: list[scenes.LabeledProbe], options: argparse.Namespace
) -> dict[str, Path]:
    """Write each scene as an .npy file of raw frames, and return their paths."""

    def write_clip(name: str, frames: Iterable[Image], frame_count: int) -> Path:
        path = directory / f"{name}.npy"
        clip = np.lib.format.open_memmap(path, "w+", np.uint8, (frame_count, *scenes.FRAME_WH[::-1], 3))
        for index, frame in zip(range(frame_count), add_sensor_noise(frames), strict=False):
            clip[index] = frame
        clip.flush()  # before any timing starts
        return path

    def generate_frames(ear_count: int) -> Iterable[Image]:
        return (scene.frame_bgr for scene in scenes.generate_visits(probes, ear_count))

    count = options.visits
    clips = {
        "one ear": (generate_frames(1), count),
        "three ears": (generate_frames(3), count // 2),
        "background motion": (generate_moving_background(probes), count),
        "turning heads": (generate_turning_heads(recognizer, options.data / "heads", count // 2), count // 2),
    }
    return {
        name: write_clip(name, frames, visit_count * scenes.VISIT_FRAME_COUNT)
        for name, (frames, visit_count) in clips.items()
    }


def measure_throughput(
    options: argparse.Namespace,
    threads: int,
    models: dict[str, Path],
    clips: dict[str, Path],
    inputs: whole_runs.Inputs,
    gallery: Path,
) -> tuple[Rounds, dict[str, str]]:
    """Return the timings, and each worker's runtime. Rounds are interleaved, so drift affects all equally."""
    rounds: Rounds = defaultdict(list)
    with ExitStack() as stack:
        workers = {}

        def time_frames(label: str, task: str, clip: str, count: int | None = None) -> float:
            time.sleep(0.05)  # lets the previous worker's threads stop spinning
            return workers[label].call("time_frames", task=task, frames_path=clips[clip], count=count)

        workers["earedge"] = stack.enter_context(WorkerProcess(sys.executable, threads, options.work))
        workers["earedge"].call("load", library="earedge", gallery=gallery, threads=threads)
        time_frames("earedge", "detect", "one ear", 3)
        for label, path in models.items():
            workers[label] = stack.enter_context(WorkerProcess(options.peer_python, threads, options.work))
            workers[label].call("load", library="ultralytics", model=path)
            time_frames(label, "detect", "one ear", 3)
            workers[label].call("tune_threads", frames_path=clips["one ear"], threads=threads)
        runtimes = {label: worker.call("describe_runtime") for label, worker in workers.items()}

        for index in range(options.rounds):
            log_progress(f"{threads} thread(s), round {index + 1} of {options.rounds}")
            for label in workers:
                rounds[label].append(time_frames(label, "detect", "one ear", 60))
            rounds["image"].append(time_frames("earedge", "recognize", "one ear", 60))
            rounds["images"].append(
                workers["earedge"].call("time_many", frames_path=clips["one ear"], count=60)
            )
            for clip in clips:
                rounds[clip].append(time_frames("earedge", "track", clip))
        peer = min((FLOAT_PEER, NMS_FREE_PEER), key=lambda label: median(rounds[label]))
        for index in range(options.file_rounds):
            log_progress(f"{threads} thread(s), whole runs {index + 1} of {options.file_rounds}")
            durations_s = whole_runs.time_files(inputs, workers[peer], threads, gallery)
            durations_s["warm jpegs"] = workers["earedge"].call("time_source", source=inputs.image_directory)
            if not index:  # a ratio of CPU times over 12 s, which varies little
                durations_s |= whole_runs.time_stream(inputs, threads, gallery)
            for name, duration_s in durations_s.items():
                rounds[name].append(duration_s)
    rounds["peer"] = rounds[peer]
    rounds["fastest peer"] = min((rounds[label] for label in models), key=median)
    return rounds, runtimes


def measure_startup(options: argparse.Namespace, threads: int, peer_model: Path, clip: Path) -> Rounds:
    """Return the seconds from process creation to the first result, and the peak memory until then."""
    subjects = {"peer": (options.peer_python, {"library": "ultralytics", "model": peer_model})}
    for name, python in (("earedge", sys.executable), ("baseline", options.baseline)):
        if python:  # each installation enrolls the same person into a gallery of its own
            gallery = clip.with_name(f"{name}-{threads}.db")
            subjects[name] = python, {"library": "earedge", "gallery": gallery, "threads": threads}
            with WorkerProcess(python, threads, options.work) as worker:
                worker.call("load", **subjects[name][1])
                worker.call("enroll_person", frames_path=clip)
    rounds: Rounds = defaultdict(list)
    for index in range(options.rounds + 1):
        for name, (python, settings) in subjects.items():
            start = time.perf_counter()
            with WorkerProcess(python, threads, options.work) as worker:
                worker.call("load", **settings)
                worker.call("time_frames", task="recognize", frames_path=clip, count=1)
                if index:  # the first start only fills the caches
                    rounds[f"{name} start-up"].append(time.perf_counter() - start)
                    rounds[f"{name} memory"].append(worker.call("read_peak_memory_mb"))
    return rounds


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--peer-python", required=True, help="a Python with ultralytics, onnx, onnxscript, openvino and nncf")
    add("--baseline", metavar="PYTHON", help="a Python with another earedge, to compare start-up and memory")
    add("--people", default="people/test", help="in --data; tune on people held out from training")
    add("--data", type=Path, required=True, help="the directory that holds people, boxes and heads")
    add("--split", choices=["val", "test"], default="test", help="of boxes, for small ears; tune on val")
    add(
        "--work", type=Path, default=get_cache_directory() / "peers", help="cache of the exported peer models"
    )
    add("--threads", type=int, nargs="+", default=[1, 2], help="thread counts to measure")
    add("--rounds", type=int, default=5, help="of the in-memory and start-up timings")
    add("--file-rounds", type=int, default=5, help="of the whole runs")
    add("--visits", type=int, default=6, help="in the timed clip")
    add("--quality-visits", type=int, default=50, help="for tracking against per-frame detection")
    add("--max-images", type=int, help="images of each set, for small ears")
    add("--only", choices=["speed", "quality"], help="run one half of the benchmark")
    options = parser.parse_args()
    if max(options.threads) > len(os.sched_getaffinity(0)):
        parser.error(f"--threads {max(options.threads)} exceeds the number of cores")
    options.work = options.work.resolve()
    return options


def main() -> None:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the frames of real people are deleted
    sections = []
    with tempfile.TemporaryDirectory(prefix="earedge-peer-") as temporary_directory:
        directory = Path(temporary_directory)
        gallery = directory / "gallery.db"
        recognizer = Recognizer(gallery=gallery)
        probes = scenes.enroll_people(recognizer, options.data / options.people)
        if options.only != "quality":
            models, clips = export_peers(options), write_clips(directory, recognizer, probes, options)
            inputs = whole_runs.write_inputs(directory, probes)
            rounds, runtimes = {}, {}
            for threads in options.threads:
                rounds[threads], runtimes[threads] = measure_throughput(
                    options, threads, models, clips, inputs, gallery
                )
                rounds[threads] |= measure_startup(options, threads, models[NMS_FREE_PEER], clips["one ear"])
            sections += build_speed_sections(rounds, runtimes)
        if options.only != "speed":
            log_progress("Tracking against per-frame detection, and small ears")
            files = YoloDataset(options.data / "boxes/data.yaml").list_split(options.split)
            datasets = {
                f"boxes {options.split}": [file.load() for file in files[: options.max_images]],
                "people, model-labelled": [probe.to_sample() for probe in probes[: options.max_images]],
            }
            sections.append(quality.build_tracking_section(recognizer, probes[: options.quality_visits]))
            sections.append(quality.build_small_ear_section(recognizer.pipeline.localizer.detector, datasets))
    print(render_markdown(f"earedge and its peers on {probe_board().model}", sections))


if __name__ == "__main__":
    try:
        main()
    except EarEdgeError as error:
        sys.exit(f"error: {error}")
