"""Start-up time and peak memory, against an older checkout, then the tables of gallery_size.py.

git worktree add ../baseline 6bdc0e0 && python -m benchmarks.startup --baseline ../baseline
"""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from benchmarks.gallery_size import create_parser, measure_gallery_sizes, write_images
from benchmarks.process_cost import CURRENT_CHECKOUT, Checkout, Cost, compute_median_cost
from earedge.evaluation.pages.document import Table, render_markdown_table

COLUMNS = ["Work", "Checkout", "Wall s", "CPU s", "Peak MB"]
# The backend of a plain x86 install. `auto` may select different ones for two releases.
RUN_OPTIONS = ("--gallery", "gallery.db", "--backend", "openvino")
RECOGNIZE_SCRIPT = """
import sys, earedge
(ear,) = earedge.Recognizer(gallery="gallery.db", backend="openvino").recognize(earedge.read_image(sys.argv[1]))
assert ear.name
"""


def measure_round(checkout: Checkout, image: Path) -> dict[str, Cost]:
    return {
        "run, one image": checkout.measure_command("run", image, *RUN_OPTIONS),
        "import and recognize": checkout.measure_python("-c", RECOGNIZE_SCRIPT, image),
        "serve, until healthy": checkout.measure_server(*RUN_OPTIONS),
    }


def measure_startup(checkouts: dict[str, Checkout], images: Sequence[Path], round_count: int) -> Table:
    """The checkouts alternate within each round, so that a drift in the machine's speed affects both."""
    costs = defaultdict(list)
    for checkout in checkouts.values():
        checkout.measure_command("enroll", "first", *images, *RUN_OPTIONS)
        measure_round(checkout, images[0])  # it fills the caches
    for _ in range(round_count):
        for name, checkout in checkouts.items():
            for label, cost in measure_round(checkout, images[0]).items():
                costs[label, name].append(cost)
    return Table(COLUMNS, [[*key, *compute_median_cost(costs[key]).format_cells()] for key in sorted(costs)])


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--baseline", type=Path, help="a checkout of an older release")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        paths = {"current": CURRENT_CHECKOUT} | ({"baseline": options.baseline} if options.baseline else {})
        checkouts = {name: Checkout(path, directory / name) for name, path in paths.items()}
        images = write_images(directory)
        print(
            render_markdown_table(measure_startup(checkouts, images, options.rounds)), end="\n\n", flush=True
        )
        if options.people:
            for table in measure_gallery_sizes(checkouts["current"], images, options.people, options.rounds):
                print(render_markdown_table(table), end="\n\n")


if __name__ == "__main__":
    main()
