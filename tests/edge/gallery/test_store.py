import random
import resource
import sqlite3
import subprocess
import sys
import time
import unicodedata
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earedge import EarEdgeError
from earedge.gallery import records
from earedge.gallery.names import normalize_name
from earedge.gallery.records import CropTemplateExtractor, SiteCalibration
from earedge.gallery.storage.gallery_file import GalleryFile
from earedge.recognition.template import Template
from tests.edge.gallery import synthetic_samples
from tests.edge.gallery.synthetic_samples import EXTRACTOR, list_matched_names, make_samples, make_template


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "a 100% #odd? name.db"
    with GalleryFile(path, create=True) as gallery:
        gallery.add_samples(make_samples("Amber") + make_samples("Blue"), EXTRACTOR)
    return path


def read_sample_counts(path):
    with GalleryFile(path) as gallery:
        gallery.check_integrity()
        return {person.name: person.photos for person in gallery.list_people()}


def start_writer(path, prefix, iteration_count, **options):
    command = [sys.executable, synthetic_samples.__file__, path, prefix, str(iteration_count)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def test_copy_to_is_private_and_never_overwrites(path):
    copy = path.with_name("copy.db")
    with GalleryFile(path) as gallery:
        gallery.copy_to(copy)
        with pytest.raises(EarEdgeError, match="already exists"):
            gallery.copy_to(path)
    assert [file.stat().st_mode & 0o777 for file in (path, copy)] == [0o600, 0o600]
    assert read_sample_counts(copy) == read_sample_counts(path) == {"Amber": 2, "Blue": 2}


def read_svm_rows(gallery):
    return np.vstack([shard.classifier.to_array() for _, shard in gallery.iterate_shards()])


def test_remove_leaves_no_bytes_in_file_or_svm(path):
    with GalleryFile(path) as gallery:
        before = read_svm_rows(gallery)
        gallery.add_samples(make_samples("Coral", 5, crop_bytes=20_000), EXTRACTOR)
        svm_with_coral = read_svm_rows(gallery).astype("<f2")
        gallery.remove_people("Coral")
        np.testing.assert_array_equal(read_svm_rows(gallery), before)
    traces = [b"Coral", *(row.tobytes()[:24] for row in svm_with_coral)]
    traces += [
        sample.template.to_array().astype("<f2").tobytes()[:24] for _, sample in make_samples("Coral", 5)
    ]
    assert [trace for trace in traces if trace in path.read_bytes()] == []
    assert list(path.parent.iterdir()) == [path]


def test_transaction_rolls_back_on_error(path, monkeypatch):
    monkeypatch.setattr(records, "MAX_PEOPLE", 2)
    with GalleryFile(path) as gallery:
        for change, message in (
            (lambda: gallery.remove_people("Amber", "Nobody"), "nobody named Nobody"),
            (lambda: gallery.rename_person("Amber", "Blue"), "already enrolled"),
            (lambda: gallery.rename_person("Amber", "b lue\u200b"), "Blue is already enrolled"),
            (lambda: gallery.add_samples(make_samples("AMBER"), EXTRACTOR), "too similar to the name Amber"),
            (lambda: gallery.add_samples(make_samples("Coral"), EXTRACTOR), "at most 2 people"),
            (lambda: gallery.add_samples(make_samples("Blue", 1001), EXTRACTOR), "limit is 1,000"),
        ):
            with pytest.raises(EarEdgeError, match=message):
                change()
    assert read_sample_counts(path) == {"Amber": 2, "Blue": 2}


def test_add_normalizes_unicode_and_treats_sql_as_text(path):
    name = "Zoë'); DROP TABLE people; --"
    with GalleryFile(path) as gallery:
        gallery.add_samples(
            make_samples(name) + make_samples(f" {unicodedata.normalize('NFD', name)} "), EXTRACTOR
        )
    assert read_sample_counts(path)[name] == 4


@given(st.text(max_size=110))
def test_normalize_name_is_idempotent_and_single_line(name):
    try:
        normalized = normalize_name(name)
    except EarEdgeError:
        return
    assert normalize_name(normalized) == normalized
    assert normalized.splitlines() == [normalized]


def test_rebuild_keeps_calibrations_with_new_models(path):
    with GalleryFile(path) as gallery:
        calibrations = {"first": SiteCalibration(0.5, 0.1, 7)}
        gallery.update_site_calibrations(lambda _: calibrations)
        before = read_svm_rows(gallery)
        gallery.rebuild_templates(
            CropTemplateExtractor(
                "second", lambda crop: Template(*(-part for part in make_template(crop).parts))
            )
        )
        np.testing.assert_allclose(read_svm_rows(gallery)[:, :-2], -before[:, :-2], atol=1e-3)
        assert gallery.read_site_calibrations() == calibrations


def test_rebuild_keeps_rejected_crops_out_of_classifier(path):
    def extract_strictly(crop):
        return "earbud" if b"Blue" in crop or b"crop 0" in crop else make_template(crop)

    with GalleryFile(path) as gallery:
        stored = list(gallery.iterate_samples())
        gallery.rebuild_templates(CropTemplateExtractor("strict", extract_strictly))
        assert [person[:4] for person in gallery.list_people()] == [
            ("Amber", 2, 1, "earbud"),
            ("Blue", 2, 0, "earbud"),
        ]
        assert list_matched_names(gallery) == ["Amber"]
        assert list(gallery.iterate_samples()) == stored
        gallery.rebuild_templates(EXTRACTOR)
        assert list_matched_names(gallery) == ["Amber", "Blue"]


@pytest.mark.parametrize(
    ("statement", "message"),
    [("PRAGMA user_version = 5", "newer earedge"), ("PRAGMA application_id = 0", "not an earedge")],
)
def test_open_rejects_foreign_or_newer_file_without_writing(path, statement, message):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(statement)
    before = path.read_bytes()
    with pytest.raises(EarEdgeError, match=message), GalleryFile(path, create=True) as gallery:
        gallery.add_samples(make_samples("Coral"), EXTRACTOR)
    assert path.read_bytes() == before


@pytest.mark.parametrize("byte_count", [50, 9000])
def test_open_raises_for_truncated_file(path, byte_count):
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(EarEdgeError, match="gallery"):
        read_sample_counts(path)


def test_file_stays_consistent_when_writer_is_killed(path):
    rng = random.Random(0)
    previous_counts = read_sample_counts(path)
    for attempt in range(12):
        with start_writer(path, f"killed {attempt}", 10_000) as process:
            process.stdout.readline()
            time.sleep(rng.uniform(0.005, 0.08))
            process.kill()
        counts = read_sample_counts(path)
        assert counts.items() >= previous_counts.items()
        assert set(counts.values()) == {2}
        previous_counts = counts
    assert len(previous_counts) >= 2 + 12


def test_file_stays_consistent_when_disk_is_full(path):
    size_limit = path.stat().st_size + 20_000
    with start_writer(
        path,
        "late",
        100,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit)),
    ) as process:
        assert "cannot use this gallery" in process.communicate()[1]
    assert read_sample_counts(path).items() >= {("Amber", 2), ("Blue", 2)}
    assert set(read_sample_counts(path).values()) == {2}


def test_concurrent_writers_all_commit_to_new_file(tmp_path):
    processes = [start_writer(tmp_path / "new.db", prefix, 10) for prefix in "abc"]
    assert [process.communicate()[1] for process in processes] == [""] * 3
    assert set(read_sample_counts(tmp_path / "new.db")) == {
        f"{prefix} {iteration} renamed" for prefix in "abc" for iteration in range(0, 10, 2)
    }
