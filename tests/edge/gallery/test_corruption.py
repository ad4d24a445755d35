import random
from collections import Counter
from datetime import date

import numpy as np
import pytest

from earedge import EarEdgeError, Gallery
from earedge.gallery.storage.gallery_file import GalleryFile
from earedge.monitoring.diagnostics import check_gallery
from tests.edge.gallery.synthetic_samples import execute_sql
from tests.synthetic import PEOPLE, STRANGER, draw_image


def identify_probes(gallery, templates):
    snapshot = gallery.create_reloader(0.001).get_snapshot()
    matches = [snapshot.matcher.find_best_match(template) for template in templates]
    assert np.isfinite([match.score for match in matches]).all()
    names = [name if score >= snapshot.matcher.threshold else None for name, score in matches]
    return names, snapshot.matcher.threshold, snapshot.details


def test_load_is_correct_or_raises_after_any_bit_flip(recognizer):
    gallery, pipeline, rng = recognizer.gallery, recognizer.pipeline, random.Random(0)
    gallery.change("Blue", groups=["staff"], until=date(2030, 1, 1))
    gallery.set_site_calibration((0.27, 0.02))
    probes = [
        pipeline.extractor(pipeline.localizer(draw_image(person))[0].crop.gray).template
        for person in (*PEOPLE.values(), STRANGER)
    ]
    expected, original, outcomes = identify_probes(gallery, probes), gallery.path.read_bytes(), Counter()
    assert expected[0] == [*PEOPLE, None]
    # Crops fill most of the file, so the headers and the small rows at the ends of pages get flips of their own.
    offsets = rng.sample(range(len(original)), 300) + rng.sample(range(120), 60)
    offsets += [
        page + offset % 4096 for page in range(0, 40960, 4096) for offset in rng.sample(range(-400, 30), 60)
    ]
    for position in offsets:
        corrupted = bytearray(original)
        corrupted[position] ^= 1 << rng.randrange(8)
        gallery.path.write_bytes(corrupted)
        try:
            assert identify_probes(gallery, probes) == expected, position
            outcomes["correct"] += 1
        except EarEdgeError as error:
            assert gallery.path.name in str(error)
            outcomes["error"] += 1
    assert outcomes["correct"] > 300 and outcomes["error"] > 30


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE shards SET weights = randomblob(length(weights))",
        "UPDATE templates SET template = randomblob(length(template)) WHERE photo = 4",
        "UPDATE settings SET value = '{' WHERE key = 'layout'",
    ],
)
def test_corrupt_cache_is_reported_and_rebuilt(recognizer, tmp_path, statement):
    gallery = recognizer.gallery
    execute_sql(gallery.path, statement)
    assert any("SVM" in finding.detail for finding in check_gallery(gallery.path))
    gallery.export(tmp_path / "backup.db")
    with GalleryFile(tmp_path / "backup.db") as backup:
        assert backup.check_integrity()
    gallery.erase("Coral")
    assert [recognizer.recognize(draw_image(person))[0].name for person in (1, 2, 3)] == [
        "Amber",
        "Blue",
        None,
    ]
    assert [finding.status for finding in check_gallery(gallery.path)] == ["ok"]


def test_corrupt_crop_blocks_export_until_removed(recognizer, tmp_path):
    gallery = recognizer.gallery
    execute_sql(gallery.path, "UPDATE photos SET crop = randomblob(100) WHERE id = 5")
    with pytest.raises(EarEdgeError, match="view 5 of Blue is corrupt"):
        gallery.export(tmp_path / "backup.db")
    gallery.remove_view("Blue", 5)
    assert gallery.export(tmp_path / "backup.db") == 3


@pytest.mark.parametrize(
    "statement", ["UPDATE people SET name = 'Amper' WHERE id = 1", "UPDATE settings SET value = '{'"]
)
def test_every_operation_raises_for_corrupt_names_or_settings(recognizer, statement):
    execute_sql(recognizer.gallery.path, statement)
    for operation in (Gallery.list, Gallery.load_matcher, lambda gallery: gallery.rename("Blue", "Navy")):
        with pytest.raises(EarEdgeError, match=r"corrupt\. Move it aside"):
            operation(recognizer.gallery)
