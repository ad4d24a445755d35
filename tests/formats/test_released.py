"""Files that a release wrote must open, whole, in every later one. Never regenerate them."""

import shutil
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from benchmarks.degraded_samples import add_defocus
from earedge import Gallery, Recognizer, enrol, read_image
from earedge.bundle.reader import Bundle
from earedge.datasets.synthetic2d.samples import generate_portrait
from earedge.detection.aligner import Alignment
from earedge.evaluation.identity.occlusion_synthesis import PERTURBATIONS
from earedge.gallery.crops import encode_crop
from tests.edge.gallery.synthetic_samples import list_matched_names
from tests.synthetic import draw_image

RELEASED = [Path(__file__).parent / name for name in ("v1", "v2")]


@pytest.mark.parametrize("own_bundle", [True, False], ids=["its own bundle", "the built-in bundle"])
@pytest.mark.parametrize("directory", RELEASED, ids=lambda directory: directory.name)
def test_released_gallery_identifies_and_enrolls(directory, own_bundle, tmp_path):
    path = shutil.copy(directory / "gallery.db", tmp_path)
    recognizer = Recognizer(directory / "bundle.zip" if own_bundle else None, path)
    assert enrol(recognizer, "Dune", [("new", draw_image(5))]).added == 1
    assert [ear.name for ear in recognizer.recognize(read_image(directory / "zoe.jpg"))] == ["Zoë"]
    assert [person[:4] for person in recognizer.gallery.list()] == [
        ("Amber", 2, 2, None),
        ("Dune", 1, 1, None),
        ("Zoë", 2, 2, None),
    ]


@pytest.mark.parametrize("directory", RELEASED, ids=lambda directory: directory.name)
def test_released_gallery_lists_read_only_and_erases_without_models(directory, tmp_path):
    path = Path(shutil.copy(directory / "gallery.db", tmp_path))
    assert [person.name for person in Gallery(path).list()] == ["Amber", "Zoë"]
    assert path.read_bytes() == (directory / "gallery.db").read_bytes()
    Gallery(path, bundle=tmp_path / "absent").erase("Amber")
    ears = Recognizer(directory / "bundle.zip", path).recognize(read_image(directory / "zoe.jpg"))
    assert [ear.name for ear in ears] == ["Zoë"]


@pytest.mark.parametrize(
    ("perturbation", "usable_count", "margin"), [("a cap", 2, 4), ("defocus", 2, 0), ("a headset", 0, None)]
)
def test_format_1_crop_that_fails_quality_limits_is_matched_where_safe(
    tmp_path, perturbation, usable_count, margin
):
    path, sample = shutil.copy(RELEASED[0] / "gallery.db", tmp_path), generate_portrait(5)
    perturb = PERTURBATIONS.get(perturbation, partial(add_defocus, 0.03))
    crop = encode_crop(
        perturb(sample.image_bgr, sample.landmarks_xy), Alignment(sample.landmarks_xy, "left", 1.0)
    )
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(
            "UPDATE photos SET crop = ? WHERE person = (SELECT id FROM people WHERE name = 'Amber')", [crop]
        )
    gallery = Gallery(path)
    matcher, (amber, _) = gallery.load_matcher(), gallery.list()
    assert amber.fault and (amber.usable, amber.is_degraded) == (usable_count, bool(usable_count))
    assert [stored.crop_png for stored in gallery.show("Amber")[1]] == [crop] * 2
    assert ("Amber" in matcher.names) == bool(usable_count)
    with gallery.open_reader() as file:
        ((_, stored),) = file.iterate_shards()
    increase = (matcher.classifier.shards[0].offsets - stored.classifier.offsets)[:, 0]
    expected = {name: margin if name == "Amber" else 0 for name in matcher.names}
    assert increase / matcher.threshold_model.tail_scale == pytest.approx([*expected.values()], abs=1e-3)


@pytest.mark.parametrize("directory", RELEASED, ids=lambda directory: directory.name)
def test_released_bundle_is_valid_and_its_gallery_is_the_fallback(directory, tmp_path):
    bundle = Bundle.open(directory / "bundle.zip")
    bundle.check_files()
    recognizer = Recognizer(directory / "bundle.zip", tmp_path / "own.db")
    assert [ear.name for ear in recognizer.recognize(read_image(directory / "zoe.jpg"))] == ["Zoë"]
    assert not recognizer.gallery.path.exists()
    enrol(recognizer, "Dune", [("new", draw_image(5))])
    assert sorted(recognizer.matcher.names) == ["Amber", "Dune", "Zoë"]


def test_format_4_has_a_valid_svm_shard(tmp_path):
    with Gallery(shutil.copy(Path(__file__).parent / "v4" / "gallery.db", tmp_path)).open_reader() as file:
        assert file.check_integrity() and file.has_complete_classifier()
        assert list_matched_names(file) == ["Zoë", "Dune"]


@pytest.mark.parametrize("version", ["v3", "v4"])
def test_gallery_keeps_ids_cards_sides_and_tombstones(tmp_path, version):
    gallery = Gallery(shutil.copy(Path(__file__).parent / version / "gallery.db", tmp_path))
    details, samples = gallery.show("Dune")
    assert (details.all_ids, details.former_names, details.cards) == (
        ("176c8b5716c07096fa0f980396294551", "2f3341ad5285023d39f4b6ccc41e4678"),
        ("Sand",),
        ("4711",),
    )
    assert [(sample.side, sample.is_adapted, sample.fault) for sample in samples] == [
        ("left", False, None),
        ("left", True, None),
    ]
    assert gallery.is_erased(Gallery(RELEASED[1] / "gallery.db").read_details()["Amber"].person_id)
    assert gallery.read_details()["Zoë"].person_id == "6ec9671003ac1632cfc481c524fd68f4"
    assert Gallery(RELEASED[1] / "gallery.db").read_details()["Zoë"] == gallery.read_details()["Zoë"]


def test_format_2_keeps_a_persons_details(tmp_path):
    details, _ = Gallery(shutil.copy(RELEASED[1] / "gallery.db", tmp_path)).show("Amber")
    assert (details.groups, str(details.until), details.consent) == (("staff",), "2030-01-31", "Signed form")
