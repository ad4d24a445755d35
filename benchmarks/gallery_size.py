"""How the cost of a change and of a match grows with the gallery: `python -m benchmarks.gallery_size`."""

import argparse
import secrets
import tempfile
import time
import timeit
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import cv2
import numpy as np

from benchmarks.process_cost import CURRENT_CHECKOUT, Checkout, Cost, compute_median_cost
from earedge import Recognizer
from earedge.arrays import l2_normalize
from earedge.datasets.synthetic2d.samples import generate_portrait
from earedge.enrollment.session import Enrolment
from earedge.evaluation.pages.document import Table, render_markdown_table
from earedge.gallery.records import EnrollmentSample
from earedge.recognition.template import Template
from earedge.system.threads import limit_blas_threads

SAMPLES_PER_PERSON = 3
PERSON_COUNTS = (100, 2000, 10_000)
COMMAND_COLUMNS = ["People", "Command", "Wall s", "CPU s", "Peak MB"]
RUNNING_COLUMNS = ["People", "Save ms", "Reload ms", "Match ms", "Matcher MB", "File MB"]


def write_images(directory: Path) -> list[Path]:
    """Write SAMPLES_PER_PERSON images of one synthetic person."""
    paths = [directory / f"{index}.jpg" for index in range(SAMPLES_PER_PERSON)]
    for index, path in enumerate(paths):
        cv2.imwrite(str(path), generate_portrait(1, index).image_bgr)
    return paths


def create_session(recognizer: Recognizer, images: Sequence[Path]) -> Enrolment:
    session = recognizer.gallery.begin_enrolment("one more")
    for path in images:
        session.add_photo(path.name, cv2.imread(str(path)))
    return session


def fill_gallery(recognizer: Recognizer, person_count: int, session: Enrolment) -> None:
    """Enroll people with random templates, and crops of the real size."""
    rng, crop_png, layout = np.random.default_rng(0), session.samples[0].crop_png, session.templates.layout

    def generate_sample() -> EnrollmentSample:
        template = Template(*(l2_normalize(rng.standard_normal(size, np.float32)) for size in layout))
        return EnrollmentSample(secrets.token_hex(), crop_png, template)

    names = (f"Person {index}" for index in range(person_count) for _ in range(SAMPLES_PER_PERSON))
    with recognizer.gallery.begin_transaction() as file:
        file.add_samples(((name, generate_sample()) for name in names), recognizer.gallery.extractor)


def measure_commands(
    checkout: Checkout, gallery_path: Path, images: Sequence[Path], round_count: int
) -> dict[str, Cost]:
    commands = {
        f"enroll, {len(images)} images": ("enroll", "one more", *images),
        "run, one image": ("run", images[0]),
        "people set": ("people", "set", "one more", "--card", "4711"),
        "people rename": ("people", "rename", "one more", "renamed"),
        "people remove": ("people", "remove", "renamed"),
    }
    costs = defaultdict(list)
    for _ in range(round_count):
        for label, arguments in commands.items():
            costs[label].append(checkout.measure_command(*arguments, "--gallery", gallery_path))
    return {label: compute_median_cost(values) for label, values in costs.items()}


def measure_running_gallery(recognizer: Recognizer, images: Sequence[Path], round_count: int) -> list[str]:
    """Return the cells of RUNNING_COLUMNS after the first. A save is the web UI's, after its uploads."""
    save_times_s, reload_times_s, matcher = [], [], recognizer.matcher
    for _ in range(round_count):
        session, start = create_session(recognizer, images), time.perf_counter()
        recognizer.gallery.store(session)
        save_times_s.append(time.perf_counter() - start)
        start = time.perf_counter()
        assert session.name in recognizer.matcher.names
        reload_times_s.append(time.perf_counter() - start)
        recognizer.gallery.erase(session.name)
        matcher = recognizer.matcher
    probe = session.templates.select_rows(0)
    match_times_s = timeit.repeat(lambda: matcher.find_best_match(probe), number=1, repeat=50)
    matcher_bytes = sum(shard.to_array().nbytes for shard in matcher.classifier.shards)
    return [
        *(f"{1000 * median(times):.1f}" for times in (save_times_s, reload_times_s, match_times_s)),
        *(f"{size / 1e6:.0f}" for size in (matcher_bytes, recognizer.gallery.path.stat().st_size)),
    ]


def measure_gallery_sizes(
    checkout: Checkout, images: Sequence[Path], person_counts: Sequence[int], round_count: int
) -> list[Table]:
    command_rows, running_rows = [], []
    checkout.measure_command("enroll", "first", *images, "--gallery", "warm-up.db")  # it fills the caches
    for person_count in person_counts:
        path = checkout.directory / f"{person_count}.db"
        recognizer = Recognizer(gallery=path, threads=1)
        with limit_blas_threads():
            fill_gallery(recognizer, person_count, create_session(recognizer, images))
            running_rows.append([person_count, *measure_running_gallery(recognizer, images, round_count)])
        for label, cost in measure_commands(checkout, path, images, round_count).items():
            command_rows.append([person_count, label, *cost.format_cells()])
    return [Table(COMMAND_COLUMNS, command_rows), Table(RUNNING_COLUMNS, running_rows)]


def create_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--people", type=int, nargs="*", default=PERSON_COUNTS, help="the gallery sizes")
    parser.add_argument("--rounds", type=int, default=5, help="each figure is their median")
    return parser


def main() -> None:
    options = create_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        checkout = Checkout(CURRENT_CHECKOUT, directory / "current")
        for table in measure_gallery_sizes(checkout, write_images(directory), options.people, options.rounds):
            print(render_markdown_table(table), end="\n\n")


if __name__ == "__main__":
    main()
