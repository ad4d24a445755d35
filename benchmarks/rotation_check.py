"""How often the placement check reports the right rotation, from one frame.

Usage: python benchmarks/rotation_check.py IMAGE_DIRECTORY...

The images must be upright. The check runs in all four rotations, so the result for an upright image also gives that
for a rotated one: "right" is a correct report in every rotation, and "wrong" is a false alarm on an upright camera.
"""

import random
import sys
import time
from collections import Counter
from pathlib import Path

import cv2

from earedge import Recognizer
from earedge.detection.frame_buffer import wrap_image
from earedge.monitoring.camera_placement import DEFAULT_PLACEMENT_CONFIG
from earedge.monitoring.placement_inspector import inspect_frame

IMAGE_COUNT = 50  # for each directory


def main() -> None:
    localizer = Recognizer(threads=1).pipeline.localizer
    for directory in sys.argv[1:]:
        paths = sorted(Path(directory).rglob("*.jpg"))
        paths = random.Random(0).sample(paths, min(IMAGE_COUNT, len(paths)))
        counts, start_cpu_s = Counter(right=0, wrong=0, undecided=0), time.process_time()
        for path in paths:
            scores = inspect_frame(localizer, wrap_image(cv2.imread(str(path)))).scores
            if (best_score := max(scores.values())) < DEFAULT_PLACEMENT_CONFIG.min_rotation_score:
                counts["undecided"] += 1
            else:
                counts["right" if scores[0] == best_score else "wrong"] += 1
        cpu_ms = 1000 * (time.process_time() - start_cpu_s) / max(1, len(paths))
        print(f"{directory}: {dict(counts)}, {cpu_ms:.0f} ms of CPU for each image")


if __name__ == "__main__":
    main()
