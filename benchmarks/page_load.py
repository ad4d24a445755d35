"""The frame rate lost to an open web UI and an enrollment: `python -m benchmarks.page_load`.

The service is pinned to one core, and Chromium to another.
"""

import os
import re
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.processes import pin_to_cores
from earedge.datasets.synthetic2d.clips import generate_walk_frames
from earedge.evaluation.bench.frames import add_sensor_noise
from earedge.evaluation.pages.document import Table, render_markdown_table
from earedge.media.video_writer import VideoWriter
from tests.browser import open_browser
from tests.cli.run.harness import ServiceProcess, enroll_people
from tests.commands import EAREDGE

TOKEN, ROUND_DURATION_S, ROUND_COUNT = "0123456789abcdef", 5, 3
CAMERA_FPS = (30, 300)


def measure_frame_rate(service: ServiceProcess) -> float:
    def read_frame_count() -> float:
        return float(re.search(rb"earedge_frames_total\S+ (\S+)", service.get("metrics")[1])[1])

    before, start = read_frame_count(), time.perf_counter()
    time.sleep(ROUND_DURATION_S)
    return (read_frame_count() - before) / (time.perf_counter() - start)


def measure_page_load(directory: Path, camera_fps: int) -> list[object]:
    with VideoWriter(directory / "walk.mp4", camera_fps) as writer:
        for frame in add_sensor_noise(generate_walk_frames([5] * 2)):
            writer.write(frame)
    clip = (
        directory / "door.mp4"
    )  # longer than all rounds, since the end of a video counts as a camera failure
    looped = [
        "-stream_loop",
        "-1",
        "-i",
        writer.path,
        "-t",
        str(4 * ROUND_COUNT * ROUND_DURATION_S),
        "-c",
        "copy",
        clip,
    ]
    subprocess.run(["ffmpeg", "-v", "error", "-y", *looped], check=True)
    options = [
        "--gallery",
        directory / "gallery.db",
        "--admin-token",
        TOKEN,
        "--preview-port=0",
        "--threads=1",
    ]
    command, cores = pin_to_cores(1, *EAREDGE, "run"), os.sched_getaffinity(0)
    service, rates = ServiceProcess(directory, "--camera", f"door={clip}", *options, command=command), []
    os.sched_setaffinity(0, {max(cores)})
    try:
        with open_browser(directory) as page:
            page.driver.get(f"{service.url}#sign-in")
            page.fill_field("token", TOKEN)
            page.click_control("Sign in", "form")
            page.wait_for_text("Sign out")
            for _ in range(ROUND_COUNT):
                page.driver.get("about:blank")
                baseline_fps = measure_frame_rate(service)
                page.driver.get(f"{service.url}#enrol")
                page.fill_field("name", "Dune")
                page.find_element("[name=consent]").click()
                page.click_control("Continue")
                page.click_control("Use the camera")
                rates.append((baseline_fps, measure_frame_rate(service)))
    finally:
        os.sched_setaffinity(0, cores)
        service.process.kill()
    drop = median(100 * (1 - loaded_fps / baseline_fps) for baseline_fps, loaded_fps in rates)
    return [camera_fps, *(f"{median(column):.0f}" for column in zip(*rates, strict=True)), f"{drop:.0f}"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        enroll_people(Path(temporary_directory, "gallery.db"))
        rows = [measure_page_load(Path(temporary_directory), fps) for fps in CAMERA_FPS]
    print(
        render_markdown_table(
            Table(["Camera FPS", "Service alone, FPS", "With the web UI and an enrollment", "Drop %"], rows)
        )
    )
