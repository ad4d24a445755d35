import shutil
import sqlite3
from contextlib import closing
from datetime import date, datetime
from pathlib import Path

import pytest

from earedge import EarEdgeError, Gallery, Recognizer
from tests.programs import wait_until
from tests.synthetic import draw_image, save_people

BUNDLE_WITH_PEOPLE = Path(__file__).parents[2] / "formats" / "v1" / "bundle.zip"


def list_names(gallery):
    return [person.name for person in gallery.list()]


def test_list_rename_and_erase_load_no_network(enrolled_gallery, tmp_path):
    gallery = Gallery(shutil.copy(enrolled_gallery, tmp_path))
    gallery.rename("Blue", "Navy")
    gallery.erase("Amber")
    with pytest.raises(EarEdgeError, match="nobody named Amber"):
        gallery.erase("Coral", "Amber")
    assert [person[:4] for person in gallery.list()] == [("Coral", 3, 3, None), ("Navy", 3, 3, None)]
    assert "networks" not in vars(gallery.pipeline)


def test_missing_gallery_is_empty_and_not_created(tmp_path):
    gallery = Gallery(tmp_path / "none.db")
    assert [person[:4] for person in gallery.list()] == []
    with pytest.raises(EarEdgeError, match="no such gallery"):
        gallery.erase("Amber")
    assert not gallery.path.exists()


def test_bundled_gallery_is_not_reused_after_erasure(tmp_path):
    gallery = Gallery(tmp_path / "own.db", BUNDLE_WITH_PEOPLE)
    assert list_names(gallery) == ["Amber", "Zoë"]
    assert not gallery.path.exists()
    gallery.erase("Zoë")
    assert list_names(Gallery(gallery.path, BUNDLE_WITH_PEOPLE)) == ["Amber"]
    gallery.path.unlink()
    assert Recognizer(BUNDLE_WITH_PEOPLE, gallery.path).matcher.names == []


def test_bundled_gallery_leaves_no_copy_in_temporary_directory(tmp_path):
    recognizer = Recognizer(BUNDLE_WITH_PEOPLE, tmp_path / "own.db")
    assert recognizer.matcher.names
    assert not list(recognizer.pipeline.bundle.get_file_path("features.npz").parent.glob("*.db*"))


def test_samples_are_shown_merged_and_removed(recognizer):
    gallery = recognizer.gallery
    gallery.enrol("A. Mber", [("a", draw_image(1, 7))], groups=["night"], consent="Form 7,\nsigned")
    details, (sample,) = gallery.show("A. Mber")
    assert (details.groups, details.consent, details.enrolled) == (("night",), "Form 7, signed", date.today())
    with pytest.raises(EarEdgeError, match="only view"):
        gallery.remove_view("A. Mber", sample.number)
    with pytest.raises(EarEdgeError, match="look like two people"):
        gallery.merge("A. Mber", "Blue")
    gallery.merge("A. Mber", "Amber")
    assert [(person.name, person.usable, person.details.groups) for person in gallery.list()[:1]] == [
        ("Amber", 4, ())
    ]
    gallery.remove_view("Amber", sample.number)
    assert sample.crop_png not in gallery.path.read_bytes()
    assert recognizer.recognize(draw_image(1))[0].name == "Amber"


def test_import_restores_people_and_calibration_after_use_with_other_bundle(recognizer, tmp_path):
    gallery = recognizer.gallery
    gallery.set_site_calibration((0.1, 0.02))
    gallery.change("Blue", groups=["staff"], until=date(2030, 1, 1))
    calibrated, before = gallery.load_matcher().threshold, gallery.path.read_bytes()
    assert Recognizer(BUNDLE_WITH_PEOPLE, gallery.path).recognize(draw_image(1))[0].name == "Amber"
    assert gallery.path.read_bytes() == before
    Gallery(gallery.path, BUNDLE_WITH_PEOPLE).enrol("Dune", [("a", draw_image(5))])
    gallery.export(tmp_path / "backup.db")
    restored = Gallery(tmp_path / "restored.db")
    restored.import_from(tmp_path / "backup.db")
    assert restored.load_matcher().threshold == gallery.load_matcher().threshold == calibrated
    assert restored.list() == gallery.list()
    replaced = Gallery(tmp_path / "replaced.db")
    replaced.replace_from(tmp_path / "backup.db")
    assert replaced.load_matcher().threshold == calibrated


@pytest.mark.parametrize(
    "change",
    [
        {"until": "never"},
        {"until": datetime(2030, 1, 1)},
        {"groups": "staff"},
        {"groups": None},
        {"group": ["a"]},
        {"consent": 1},
    ],
)
def test_change_rejects_details_of_wrong_type(recognizer, change):
    before = recognizer.gallery.list()
    with pytest.raises(EarEdgeError, match=next(iter(change))):
        recognizer.gallery.change("Amber", **change)
    assert recognizer.gallery.list() == before


def test_rejected_enrollment_does_not_change_groups(recognizer):
    assert recognizer.gallery.enrol(
        "Amber", [("Blue's", draw_image(2, 0))], force=True, groups=["admin"]
    ).failed
    assert recognizer.gallery.show("Amber")[0].groups == ()


def test_merge_inherits_consent_but_not_groups(recognizer):
    recognizer.gallery.enrol("Twin", [("a", draw_image(1))], groups=["admin"], consent="Form 7")
    recognizer.gallery.merge("Twin", "Amber")
    details = recognizer.gallery.show("Amber")[0]
    assert (details.consent, details.groups) == ("Form 7", ())


def test_import_ignores_laxer_calibration_from_other_device(recognizer, tmp_path, monkeypatch):
    default = recognizer.matcher.threshold
    recognizer.gallery.set_site_calibration((0.1, 0.02))
    monkeypatch.setattr("uuid.getnode", lambda: 1)
    other = Gallery(tmp_path / "other.db")
    other.import_from(recognizer.gallery.path)
    assert other.load_matcher().threshold == default


def test_tracker_continues_while_writer_holds_lock(recognizer):
    tracker = recognizer.tracker()
    assert tracker(draw_image(1))[0].name == "Amber"
    with closing(sqlite3.connect(recognizer.gallery.path, isolation_level=None)) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        recognizer.gallery.path.touch()
        assert [tracker(draw_image(1))[0].name for _ in range(3)] == ["Amber"] * 3
        assert recognizer.tracker()(draw_image(1))[0].name == "Amber"  # as after a camera's outage
    recognizer.gallery.erase("Amber")
    wait_until(lambda: tracker(draw_image(1))[0].name is None)


def test_background_rebuild_keeps_names_and_drops_erased_people(recognizer):
    tracker = recognizer.tracker()
    other = Gallery(recognizer.gallery.path, BUNDLE_WITH_PEOPLE)
    other.enrol("Dune", [("a", draw_image(5))])
    other.erase("Blue")
    wait_until(lambda: tracker(draw_image(5, 1))[0].name == "Dune")
    assert recognizer.matcher.names == ["Amber", "Coral", "Dune"]


def test_enrol_folder_continues_after_unreadable_file(tmp_path):
    directory, gallery = save_people(tmp_path / "people", [1, 2], shots=2), Gallery(tmp_path / "own.db")
    (directory / "person 2" / "1.jpg").write_bytes(b"")
    result = gallery.enrol_folder(directory)
    assert [(session.name, session.added) for session in result.enrolments] == [
        ("person 1", 2),
        ("person 2", 1),
    ]
    assert [str(error) for error in result.errors] == [f"{directory}/person 2/1.jpg: the file is empty"]
    assert gallery.enrol("Coral", [("a", draw_image(3))]).added == 1
    assert gallery.export(tmp_path / "copy.db") == 3
    assert Gallery(tmp_path / "other.db").import_from(tmp_path / "copy.db") == 4
