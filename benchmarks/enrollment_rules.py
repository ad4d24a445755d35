"""What each hand-set enrollment rule changes when it is off: `python -m benchmarks.enrollment_rules DATA`.

DATA holds `people/train` and `wild`. Real people are the held-out ones of the first.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import cv2
import numpy as np

from earedge import read_image
from earedge.datasets.holdout import is_held_out
from earedge.datasets.synthetic2d.heads import Pose, composite_head, draw_room
from earedge.datasets.synthetic2d.samples import generate_portrait
from earedge.detection.frame_buffer import wrap_image
from earedge.detection.quality import get_crop_rejection_reason
from earedge.enrollment.config import EnrollmentConfig
from earedge.enrollment.consistency import reject_other_people
from earedge.enrollment.session import Enrolment
from earedge.pipeline import Pipeline

DEFAULT = EnrollmentConfig()
pipeline = Pipeline(threads=1)


def list_configs(section: str, **disabled_values: float) -> dict[str, EnrollmentConfig]:
    return {"default": DEFAULT} | {
        f"no {key}": replace(DEFAULT, **{section: replace(getattr(DEFAULT, section), **{key: value})})
        for key, value in disabled_values.items()
    }


def create_session(config: EnrollmentConfig = DEFAULT) -> Enrolment:
    return Enrolment(pipeline, "X", force=False, details={}, config=config)


def count_stored(session: Enrolment, config: EnrollmentConfig = DEFAULT) -> int:
    reject_other_people(session, None, pipeline.parameters.similarities, config.consistency)
    return len(session.samples)


def draw_hair(image: np.ndarray, landmarks_xy: np.ndarray, rng: np.random.Generator) -> None:
    """Cover the ear from above with dark strands, over half to all of its height."""
    (left, top), (right, bottom) = landmarks_xy.min(axis=0) - 8, landmarks_xy.max(axis=0) + 8
    patch = image[int(top) : int(top + rng.uniform(0.5, 1.1) * (bottom - top)), int(left) : int(right)]
    patch[:] = rng.integers(15, 60, (1, patch.shape[1], 1))


def generate_scenes(occlude_subject: bool) -> Iterator[np.ndarray]:
    """Yield a subject near the center with a bystander behind. One of them has hair over the ear."""
    rng = np.random.default_rng(0)
    for index in range(60):
        image, subject_x = draw_room((960, 540), index), rng.uniform(420, 540)
        pose = Pose((subject_x + rng.choice([-1, 1]) * rng.uniform(220, 380), 180), rng.uniform(37, 80))
        bystander_xy = composite_head(image, 500 + index, pose)
        subject_xy = composite_head(image, 600 + index, Pose((subject_x, 260), 110))
        draw_hair(image, subject_xy if occlude_subject else bystander_xy, rng)
        yield image


def measure_bystander_rules(people: list[list[np.ndarray]]) -> None:
    configs = list_configs(
        "bystanders",
        low_confidence_threshold=0.999,
        min_height_ratio=0,
        background_height_ratio=0,
        max_center_offset=99,
    )
    neither = replace(configs["no max_center_offset"].bystanders, low_confidence_threshold=0.999)
    configs["no max_center_offset or low_confidence_threshold"] = replace(DEFAULT, bystanders=neither)
    image_sets = {
        "bystander enrolled": [*generate_scenes(True)],
        "subject enrolled beside an occluded bystander": [*generate_scenes(False)],
        "real image enrolled": [image for images in people for image in images],
    }
    for title, images in image_sets.items():
        counts = Counter(dict.fromkeys(configs, 0))
        for image in images:
            for name, config in configs.items():
                (session := create_session(config)).add_photo("", image)
                counts[name] += count_stored(session)
        print(f"{title}, of {len(images)}: {dict(counts)}")


def measure_second_ear_rule(data_directory: Path) -> None:
    """Put a real head in profile, whose ear is often partly hidden, beside a synthetic head with a clear ear."""
    configs, paths = (
        list_configs("bystanders", low_confidence_threshold=0.999),
        data_directory.glob("wild/**/*.jpg"),
    )
    counts = Counter(dict.fromkeys(configs, 0))
    for index, path in enumerate(selected := sorted(paths)[::16][:120]):
        scale = 320 / len(head := read_image(path))
        portrait = generate_portrait(index % 8, size_wh=(320, 320)).image_bgr
        image = np.hstack([portrait, cv2.resize(head, None, fx=scale, fy=scale)])
        for name, config in configs.items():
            counts[name] += create_session(config).add_photo("", image) == "several_ears"
    print(f"second head noticed, of {len(selected)}: {dict(counts)}")


def measure_consistency_rules(people: list[list[np.ndarray]]) -> None:
    samples = []
    for index, images in enumerate(people):
        session = create_session()
        for image in images:
            session.add_photo("", image)
        samples += [(index, sample) for sample in session.samples]
    for name, config in list_configs("consistency", lenient_threshold_factor=1).items():
        outcomes: dict[bool, list[bool]] = {True: [], False: []}
        for (first_index, first), (second_index, second) in permutations(samples, 2):
            if first.digest < second.digest and abs(first_index - second_index) < 4:
                (session := create_session()).samples = [first, second]
                outcomes[first_index == second_index].append(count_stored(session, config) == 2)
        mated, non_mated = (f"{sum(outcomes[key])} of {len(outcomes[key])}" for key in (True, False))
        print(f"two images stored under a new name, {name}: mated {mated}, non-mated {non_mated}")


def measure_blur_limits(people: list[list[np.ndarray]]) -> None:
    limits = pipeline.parameters.enrolment
    variants = {
        "default": limits,
        "no min_steadiness": replace(limits, min_steadiness=0),
        "no min_sharpness": replace(limits, min_sharpness=0),
        "no max_blur_px": replace(limits, max_blur_px=99),
        **{
            f"min_steadiness {value}": replace(limits, min_steadiness=value)
            for value in (0.18, 0.2, 0.22, 0.25)
        },
    }
    portraits = [generate_portrait(person).image_bgr for person in range(12)]
    image_sets = {
        "19-px motion blur": [
            cv2.blur(image, kernel) for image in portraits for kernel in ((19, 1), (1, 19))
        ],
        "defocus": [cv2.GaussianBlur(image, (0, 0), sigma) for image in portraits for sigma in (2, 3.5)],
        "sharp synthetic": portraits,
        "real": [image for images in people for image in images],
    }
    for title, images in image_sets.items():
        counts = Counter(dict.fromkeys(variants, 0))
        for ear in (pipeline.localizer.find_best_ear(wrap_image(image)) for image in images):
            visibility = pipeline.extractor(ear.crop.gray).visibility
            for name, variant in variants.items():
                reason = get_crop_rejection_reason(ear.alignment, ear.crop, variant)
                counts[name] += not (reason or visibility.get_rejection_reason(variant))
        print(f"{title} accepted, of {len(images)}: {dict(counts)}")


def read_held_out_people(data_directory: Path) -> list[list[np.ndarray]]:
    directories = [
        path for path in sorted((data_directory / "people/train").iterdir()) if is_held_out(path.name)
    ]
    return [[read_image(path) for path in sorted(directory.iterdir())] for directory in directories]


def main(data_directory: Path) -> None:
    people = read_held_out_people(data_directory)
    for measure in (
        measure_bystander_rules,
        measure_consistency_rules,
        measure_blur_limits,
    ):
        measure(people)
    measure_second_ear_rule(data_directory)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
