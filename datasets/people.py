"""Images labeled by person: one directory per person, or the layouts of AWE, AMI, IIT Delhi and Pointing'04."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from earedge.datasets.text import read_numbered_rows
from earedge.enrollment.file_source import list_person_directories
from earedge.errors import EarEdgeError
from earedge.media.images import list_files
from earedge.results import Side
from earedge.system.files import read_text

AWE_IMAGES_PER_PERSON = 10


@dataclass(frozen=True)
class IdentitySample:
    person: str
    path: Path
    is_crop: bool = False  # known to be a tight crop of the ear


def list_directory_samples(directory: Path) -> list[IdentitySample]:
    """List the images of a dataset with one subdirectory per person."""
    return [
        IdentitySample(name, path)
        for name, person_directory in list_person_directories(directory)
        for path in list_files(person_directory)
    ]


def list_prefixed_samples(directory: Path) -> list[IdentitySample]:
    """List the images of AMI or IIT Delhi, whose file names start with the person and an underscore."""
    return [IdentitySample(path.stem.partition("_")[0], path) for path in list_files(directory)]


class PointingPose(NamedTuple):
    session: int
    tilt: int
    pan: int


def parse_pointing_pose(path: Path) -> PointingPose | None:
    """Return the pose in a Pointing'04 file name, or None for any other name."""
    match = re.fullmatch(r"personn?e?\d\d(\d)\d\d([+-]\d+)([+-]\d+)", path.stem)
    return PointingPose(*map(int, match.groups())) if match else None


def is_awe(directory: Path) -> bool:
    return (directory / "train.txt").is_file()


def list_awe_samples(directory: Path, list_name: str) -> list[IdentitySample]:
    """List the existing images whose numbers are in `list_name`, which is `train.txt` or `test.txt`."""
    tokens = [token for _, row in read_numbered_rows(directory / list_name) for token in row]
    if not all(token.isdecimal() for token in tokens):
        raise EarEdgeError(f"{directory / list_name}: expected only image numbers")
    indices = [divmod(int(token) - 1, AWE_IMAGES_PER_PERSON) for token in sorted(tokens, key=int)]
    paths = [directory / f"{person + 1:03d}" / f"{image + 1:02d}.png" for person, image in indices]
    return [IdentitySample(path.parent.name, path, is_crop=True) for path in paths if path.exists()]


def list_training_samples(directories: list[Path]) -> list[IdentitySample]:
    """List all images, with each person prefixed by the directory's index. AWE gives only `train.txt`."""
    return [
        replace(sample, person=f"{index}/{sample.person}")
        for index, directory in enumerate(directories)
        for sample in (
            list_awe_samples(directory, "train.txt")
            if is_awe(directory)
            else list_directory_samples(directory)
        )
    ]


def read_awe_test_sides(directory: Path) -> list[tuple[Path, Side]]:
    """Return the path and annotated side of each test crop."""

    def read_side(path: Path) -> Side:
        annotations = path.with_name("annotations.json")
        try:
            return "left" if json.loads(read_text(annotations))["data"][path.stem]["d"] == "l" else "right"
        except (ValueError, KeyError, TypeError):
            raise EarEdgeError(f"{annotations}: gives no side for {path.name}") from None

    return [(sample.path, read_side(sample.path)) for sample in list_awe_samples(directory, "test.txt")]
