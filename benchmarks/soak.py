"""Runs `earedge run` on a live H.264 stream, and summarizes its memory and the age of its frames.

From the repository's root: python -m benchmarks.soak --minutes 20 --out soak.json

Two services run side by side, with the preview polled and events logged. One is faster than its camera, and
the other is delayed so that it is slower. The camera draws a timestamp into each frame, so a frame's age runs
from before encoding until the pipeline has processed it.
"""

import argparse
import json
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import psutil

import earedge
from earedge.cli.console import configure_logging
from earedge.devices.board import probe_board
from earedge.media.frames import Frame
from earedge.results import Ear
from earedge.service.listener import Listener
from tests.cli.run.harness import RtspCamera, ServiceProcess, enroll_people, read_capture_time

SIZE_WH, FPS = (1280, 720), 30
EXTRA_MS = {"keeping_up": 0, "slower_than_its_camera": 50}
MAX_AGE_MS = 200
MAX_GROWTH_MB = 5


class AgeRecorder(Listener):
    def __init__(self, ages: TextIO, extra_ms: int) -> None:
        self._ages, self._extra_ms = ages, extra_ms

    def on_frame(self, source: str, frame: Frame, ears: list[Ear]) -> None:
        time.sleep(self._extra_ms / 1000)
        now = int(time.monotonic() * 1000)
        self._ages.write(f"{now} {(now - read_capture_time(frame.image_bgr)) % 2**32}\n")


def serve_and_record(directory: str, extra_ms: int, camera: str, gallery: str) -> None:
    """Run the service with a delay of `extra_ms` per frame, and write each frame's age to a file."""
    configure_logging()
    service = earedge.Service(
        camera,
        gallery=gallery,
        event_log=Path(directory, "events.jsonl"),
        threads=1,
        preview=True,
        preview_port=0,
    )
    signal.signal(signal.SIGTERM, lambda *_: service.stop())
    with Path(directory, "ages").open("w", buffering=1) as ages:
        service.run(AgeRecorder(ages, extra_ms))


def run_soak(directory: Path, seconds: float) -> dict[str, Any]:
    enroll_people(directory / "gallery.db")
    with ExitStack() as stack:
        camera = RtspCamera(directory, SIZE_WH, FPS)
        stack.callback(camera.kill)
        camera.start()
        services = {}
        for name, extra_ms in EXTRA_MS.items():
            (directory / name).mkdir()
            call = f"serve_and_record{(str(directory / name), extra_ms, camera.url, str(directory / 'gallery.db'))!r}"
            command = [sys.executable, "-c", f"from benchmarks.soak import serve_and_record; {call}"]
            # A separate session, as under systemd: Linux's autogroup scheduling divides CPU time by session.
            services[name] = ServiceProcess(directory / name, command=command, start_new_session=True)
            stack.callback(services[name].process.kill)
            services[name].wait_for_event("left")  # by now every stage has run

        start = time.monotonic()
        usage: dict[str, list[tuple[float, int, int]]] = {name: [] for name in services}
        while time.monotonic() - start < seconds:
            for name, service in services.items():
                for path in ("frame.jpg", "status.json", "metrics"):
                    service.get(path)
                process = psutil.Process(service.process.pid)
                usage[name].append(
                    (process.memory_info().rss / 1e6, process.num_threads(), process.num_fds())
                )
            time.sleep(1)
        runs = {name: summarize_run(service, usage[name], start) for name, service in services.items()}
        for service in services.values():
            service.stop()
        return runs


def summarize_run(
    service: ServiceProcess, usage: list[tuple[float, int, int]], start: float
) -> dict[str, Any]:
    times_ms, ages_ms = np.loadtxt(service.log.with_name("ages")).T
    ages_ms = ages_ms[times_ms >= start * 1000]
    memory_mb, threads, files = np.array([np.median(part, axis=0) for part in np.array_split(usage, 4)]).T
    p50, p99, maximum = np.percentile(ages_ms, [50, 99, 100]).round().tolist()
    events = service.read_events()
    counts = Counter(event["type"] for event in events)
    delays = [event["delay"] for event in events if event["type"] == "recognized"]
    return {
        "runtime": json.loads(service.get("status.json")[1])["description"],
        "fps": round(len(ages_ms) / (times_ms[-1] / 1000 - start), 1),
        "frame_age_ms": {"p50": p50, "p99": p99, "max": maximum},
        "frames_over_200_ms": int((ages_ms >= MAX_AGE_MS).sum()),
        "memory_mb_by_quarter": memory_mb.round(1).tolist(),
        "threads_by_quarter": threads.tolist(),
        "open_files_by_quarter": files.tolist(),
        "events": counts,
        "median_delay_to_name_s": round(float(np.median(delays)), 3),
        "passed": bool(
            p99 < MAX_AGE_MS and memory_mb[-1] - memory_mb[0] < MAX_GROWTH_MB and not counts["camera_down"]
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--out", type=Path, help="also write the summary to this JSON file")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        runs = run_soak(Path(directory), arguments.minutes * 60)
    setting = {
        "machine": probe_board().model,
        "minutes": arguments.minutes,
        "size": SIZE_WH,
        "camera_fps": FPS,
    }
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in (setting | runs).items()]
    summary = "{\n  " + ",\n  ".join(lines) + "\n}\n"
    print(summary, end="")
    if arguments.out:
        arguments.out.write_text(summary)
    sys.exit(not all(run["passed"] for run in runs.values()))


if __name__ == "__main__":
    main()
