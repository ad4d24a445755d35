"""Protocols: which images are enrollment samples, mated probes and non-mated probes."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

import numpy as np

from earedge.datasets.holdout import is_held_out
from earedge.datasets.people import (
    IdentitySample,
    is_awe,
    list_awe_samples,
    list_directory_samples,
    list_prefixed_samples,
    parse_pointing_pose,
)
from earedge.errors import EarEdgeError
from earedge.media.images import list_files

DRAWS = 10
POINTING_GALLERY_PANS, POINTING_MIN_PAN = (60, 90), 45
GALLERY_FRACTION = 0.6
DOOR_GALLERY_STEMS = {"neutral_left_profile", "neutral_right_profile", "plain_1", "ring_1"}
AMI_VIEWS = {"back", "down", "front", "left", "right", "up", "zoom"}


@dataclass(frozen=True)
class Split:
    """Indices into `Protocol.samples`."""

    gallery: list[int]
    mated: list[int]
    non_mated: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Protocol:
    name: str
    samples: list[IdentitySample]
    closed_set: list[Split]  # for rank accuracy
    open_set: list[Split]  # for TPIR and FPIR
    draws: int  # gallery selections

    @property
    def is_aligned(self) -> bool:
        return self.name == "iitd"


def load_protocol(
    directory: Path, name: str = "auto", enrolled: int | None = None, draws: int = DRAWS
) -> Protocol:
    """Return the splits of protocol `name` on `directory`.

    `enrolled` is the number of people per open-set gallery; the default is half of them.
    """
    name = infer_protocol(directory) if name == "auto" else name
    if name == "awe":
        train = list_awe_samples(directory, "train.txt")
        samples = train + list_awe_samples(directory, "test.txt")
    else:
        samples = (
            list_prefixed_samples(directory) if name in ("ami", "iitd") else list_directory_samples(directory)
        )
    if name == "door-dev":
        samples = [sample for sample in samples if is_held_out(sample.person)]
    if name == "pointing":
        poses_by_sample = {sample: pose for sample in samples if (pose := parse_pointing_pose(sample.path))}
        poses_by_sample = {
            sample: pose for sample, pose in poses_by_sample.items() if abs(pose.pan) >= POINTING_MIN_PAN
        }
        samples, poses = [*poses_by_sample], [*poses_by_sample.values()]
    rows_by_person = defaultdict(list)
    for index, sample in enumerate(samples):
        rows_by_person[sample.person].append(index)
    people = sorted(rows_by_person)

    if name == "awe":
        galleries = [set(range(len(train)))]
    elif name == "iitd":
        galleries = [
            {rows[k] for rows in rows_by_person.values() for k in pair if k < len(rows)}
            for pair in combinations(range(3), 2)
        ]
    elif name == "pointing":
        level_poses = {index: pose for index, pose in enumerate(poses) if (pose.session, pose.tilt) == (1, 0)}
        galleries = [{index for index, pose in level_poses.items() if abs(pose.pan) in POINTING_GALLERY_PANS}]
    elif name.startswith("door"):
        galleries = [
            {index for index, sample in enumerate(samples) if sample.path.stem in DOOR_GALLERY_STEMS}
        ]
    else:
        galleries = [_sample_gallery(list(rows_by_person.values()), seed) for seed in range(DRAWS)]

    def make_split(gallery: set[int], enrolled_people: list[str], other_people: list[str]) -> Split:
        enrolled_rows, non_mated = (
            [index for person in group for index in rows_by_person[person]]
            for group in (enrolled_people, other_people)
        )
        mated = [
            i for i in enrolled_rows if i not in gallery and (name != "pointing" or poses[i].session == 2)
        ]
        return Split([i for i in enrolled_rows if i in gallery], mated, non_mated)

    closed_set, open_splits = [], []
    for gallery in galleries[:draws]:
        halves = [(people[::2], people[1::2]), (people[1::2], people[::2])][: 1 if name == "door" else 2]
        for enrolled_people, other_people in halves:
            size = enrolled or max(len(enrolled_people), 1)
            parts = [
                enrolled_people[start : start + size]
                for start in range(0, len(enrolled_people) - size + 1, size)
            ]
            open_splits += [make_split(gallery, part, other_people) for part in parts]
        closed_set.append(make_split(gallery, people, []))
    closed_set = open_splits if name.startswith("door") else closed_set
    if len(people) < 2 or not any(part.gallery and part.mated and part.non_mated for part in open_splits):
        raise EarEdgeError(
            f"{directory}: too few people or images for the `{name}` protocol. See docs/accuracy.md"
        )
    return Protocol(name, samples, closed_set, open_splits, len(galleries[:draws]))


def _sample_gallery(rows_by_person: list[list[int]], seed: int) -> set[int]:
    rng = np.random.default_rng(seed)
    return {
        int(index)
        for rows in rows_by_person
        for index in rng.permutation(rows)[: round(GALLERY_FRACTION * len(rows))]
    }


def infer_protocol(directory: Path, *, door: bool = False) -> str:
    """Return the protocol that matches the layout. `door` uses only a subset, so it is opt-in."""
    if is_awe(directory):
        return "awe"
    files = list_files(directory)
    if files and all(map(parse_pointing_pose, files)):
        return "pointing"
    if door and any(path.stem in DOOR_GALLERY_STEMS for path in files):
        return "door"
    names = [path.stem.split("_") for path in files if path.parent == directory]
    if names and all(len(name) > 1 and name[1] in AMI_VIEWS for name in names):
        return "ami"
    return "iitd" if names and all(len(name) == 2 and name[1].isdecimal() for name in names) else "folder"
