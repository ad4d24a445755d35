"""A large fleet's latency on a real NATS server: `python -m benchmarks.fleet --people 2000 --doors 20`.

The doors are divided among one process for each core. The last column is the CPU time of all processes. The
doors start from a copy of the leader's gallery. With `--join`, the first starts empty, which takes about a minute.
"""

import argparse
import multiprocessing
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil

from earedge import Gallery
from earedge.arrays import l2_normalize
from earedge.datasets.synthetic2d.samples import generate_portrait
from earedge.evaluation.pages.document import Table, render_markdown_table
from earedge.fleet.follower import Follower
from earedge.fleet.leader import Leader, publish
from earedge.gallery.records import EnrollmentSample
from earedge.gallery.storage.gallery_file import GalleryFile
from earedge.recognition.template import Template
from earedge.system.threads import count_usable_cores
from tests.edge.fleet.harness import NatsServer
from tests.programs import wait_until

SAMPLES_PER_PERSON, DISTINCT_CROP_COUNT = 3, 20
IDLE_TIME_S = 1.0  # before each change, so that no work of the previous one is timed


def populate_gallery(gallery: Gallery, people: int) -> None:
    """Add `people` people with random templates, cycling through a few valid crops."""
    session = gallery.begin_enrolment("any")
    for person in range(DISTINCT_CROP_COUNT):
        session.add_photo("", generate_portrait(person).image_bgr)
    crops, count, rng = (
        [sample.crop_png for sample in session.samples],
        people * SAMPLES_PER_PERSON,
        np.random.default_rng(0),
    )
    random_templates = Template(
        *(l2_normalize(rng.standard_normal((count, size), np.float32)) for size in session.templates.layout)
    )
    samples = (
        (
            str(row // SAMPLES_PER_PERSON),
            EnrollmentSample(f"{row:064}", crops[row % len(crops)], random_templates.select_rows(row)),
        )
        for row in range(count)
    )
    with GalleryFile(gallery.path, create=True) as file:
        file.add_samples(samples, gallery.extractor)


def start_door(path: Path, url: str, key_file: Path) -> None:
    """Run a door until this process exits."""
    Follower(Gallery(path, threads=1), url, key_file, name=path.stem).start()


def read_cpu_seconds() -> float:
    process = psutil.Process()
    return sum(sum(one.cpu_times()[:2]) for one in (process, *process.children()))


class FleetBenchmark:
    def __init__(self, directory: Path, people: int, stack: ExitStack) -> None:
        self.rows: list[list[object]] = []
        self._directory, self._door_count = directory, 0
        self.gallery = Gallery(directory / "leader.db", threads=1)
        populate_gallery(self.gallery, people)
        server = NatsServer(directory)
        stack.callback(server.kill)
        server.start()
        self._pools = [
            stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            for _ in range(count_usable_cores())
        ]
        self._arguments = server.url, directory / "fleet.key"
        self.time_step("The leader publishes everyone", lambda: publish(self.gallery, *self._arguments))
        self._leader = stack.enter_context(Leader(self.gallery.clone_for_thread(), *self._arguments))

    def time_step(self, label: str, run_step: Callable[[], object]) -> None:
        start, cpu_start = time.perf_counter(), read_cpu_seconds()
        run_step()
        seconds, cpu_seconds = time.perf_counter() - start, read_cpu_seconds() - cpu_start
        self.rows.append([label, self._door_count, f"{seconds:.2f}", f"{cpu_seconds:.2f}"])

    def wait_for_doors(self) -> None:
        def count_current_doors() -> int:
            return sum(door["up_to_date"] for door in self._leader.as_json()["doors"])

        wait_until(lambda: count_current_doors() == self._door_count, 3600)

    def add_doors(self, door_count: int, *, is_empty: bool = False) -> None:
        while self._door_count < door_count:
            path = self._directory / f"{self._door_count}.db"
            if not is_empty:
                shutil.copy(self.gallery.path, path)
            pool = self._pools[self._door_count % len(self._pools)]
            pool.submit(start_door, path, *self._arguments).result()
            self._door_count += 1

    def time_changes(self, seed: int) -> None:
        """Time each change from its commit on the leader until the last door's report."""
        gallery, name = self.gallery, f"new {seed}"
        images = [("", generate_portrait(seed, variant).image_bgr) for variant in range(SAMPLES_PER_PERSON)]
        for label, apply_change in (
            ("Enroll one person", lambda: gallery.enrol(name, images)),
            ("Change their groups", lambda: gallery.change(name, groups=["lab"])),
            ("Erase them", lambda: gallery.erase(name)),
        ):
            time.sleep(IDLE_TIME_S)
            apply_change()
            self.time_step(label, self.wait_for_doors)


def measure_fleet(directory: Path, people: int, door_count: int, times_join: bool) -> list[list[object]]:
    with ExitStack() as stack:
        benchmark = FleetBenchmark(directory, people, stack)
        if times_join:
            benchmark.add_doors(1, is_empty=True)
            benchmark.time_step("A new door joins", benchmark.wait_for_doors)
        for count in sorted({1, door_count}):
            benchmark.add_doors(count)
            # A running door has loaded its network.
            benchmark.gallery.enrol(f"warm-up {count}", [("", generate_portrait(500 + count).image_bgr)])
            benchmark.wait_for_doors()
            benchmark.time_changes(seed=5000 + count)
    return benchmark.rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=2000)
    parser.add_argument("--doors", type=int, default=20)
    parser.add_argument("--join", action="store_true", help="also time a new door's first synchronization")
    options = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the doors' processes, as `earedge run` sets it
    with tempfile.TemporaryDirectory() as temporary_directory:
        table = measure_fleet(Path(temporary_directory), options.people, options.doors, options.join)
    print(render_markdown_table(Table(["What", "Doors", "Seconds", "CPU seconds"], table)))
