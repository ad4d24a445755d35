"""Synthetic samples, for storage tests that need no network. As a script, it is a concurrent writer."""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np

from earedge.arrays import l2_normalize
from earedge.gallery.records import CropTemplateExtractor, EnrollmentSample
from earedge.gallery.storage.gallery_file import GalleryFile
from earedge.recognition.template import Template


def make_template(crop):
    rng = np.random.default_rng(list(crop[:40]))
    return Template(*(l2_normalize(rng.standard_normal(size, np.float32)) for size in (64, 8, 32, 2)))


EXTRACTOR = CropTemplateExtractor("first", make_template)


def make_samples(name, count=2, crop_bytes=3000):
    crops = [f"crop {shot} of {name} ".encode().ljust(crop_bytes, b".") for shot in range(count)]
    return [
        (name, EnrollmentSample(f"digest {shot} of {name}", crop, make_template(crop)))
        for shot, crop in enumerate(crops)
    ]


def add_people(gallery, *names):
    with GalleryFile(gallery.path, create=True) as file:
        file.add_samples([sample for name in names for sample in make_samples(name)], EXTRACTOR)


def list_matched_names(file):
    names_by_row = file.read_names_by_row()
    return [names_by_row[row_id] for _, shard in file.iterate_shards() for row_id in shard.row_ids]


def execute_sql(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement).fetchall()


def find_traces(directory, *values):
    """Return (file name, value) for each of `values` that a file below `directory` contains."""
    return [
        (path.name, value)
        for path in directory.rglob("*")
        for value in values
        if path.is_file() and (value if isinstance(value, bytes) else value.encode()) in path.read_bytes()
    ]


if __name__ == "__main__":
    path, prefix, iteration_count = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    for iteration in range(iteration_count):
        with GalleryFile(path, create=True) as gallery:
            gallery.add_samples(make_samples(f"{prefix} {iteration}"), EXTRACTOR)
            gallery.rename_person(f"{prefix} {iteration}", f"{prefix} {iteration} renamed")
            if iteration % 2:
                gallery.remove_people(f"{prefix} {iteration} renamed")
        print("committed", flush=True)  # noqa: T201
