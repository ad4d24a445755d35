"""Importing an older or a newer copy of a gallery."""

import random
import shutil
from dataclasses import replace
from datetime import date

import pytest

from earedge import EarEdgeError, Gallery
from earedge.gallery.storage.gallery_file import GalleryFile
from tests.edge.gallery.synthetic_samples import EXTRACTOR, add_people, find_traces, make_samples

LAST_DAY = date(2027, 6, 30)


@pytest.fixture
def gallery(synthetic_gallery):
    return synthetic_gallery


@pytest.fixture
def backup(gallery, tmp_path):
    gallery.change("Blue", groups=["lab", "staff"], cards=["7"])
    gallery.export(tmp_path / "backup.db")
    return tmp_path / "backup.db"


@pytest.mark.parametrize("mode", ["add", "merge", "replace"])
def test_import_of_old_backup_restores_no_erased_person_sample_or_access(gallery, backup, mode, monkeypatch):
    monkeypatch.setattr("time.time_ns", lambda: 0)  # the clock is at 1970
    gallery.erase("Amber")
    gallery.change("Blue", groups=["staff"], cards=[], until=LAST_DAY)
    gallery.remove_view("Coral", gallery.show("Coral")[1][0].number)
    before = gallery.read_roster()
    diff = gallery.import_people(backup, mode)
    assert (gallery.read_roster(), diff.messages) == (before, [])
    assert diff.skipped[0] == "Left out Amber, who was erased from this gallery"
    assert diff.skipped[-1] == "Left out 1 of Coral's views, which were erased from this gallery"
    assert len(diff.skipped) == (5 if mode == "replace" else 2)
    assert find_traces(gallery.path.parent, "Amber") == []


def test_replace_with_force_undoes_erasure_and_earlier_replace(gallery, backup, tmp_path):
    add_people(gallery, "Dune")
    gallery.change("Blue", until=LAST_DAY)
    gallery.export(tmp_path / "newest.db")
    newest = gallery.read_roster()
    diff = gallery.replace_from(backup, force=True)
    assert diff.messages == ["Erased Dune", "Changed Blue (until: 2027-06-30 -> none)"]
    assert gallery.is_erased(diff.erased[0].ids[0])
    gallery.replace_from(tmp_path / "newest.db", force=True)
    details, digests = newest["Blue"]  # each forced change has a higher revision, so that a fleet keeps it
    assert gallery.read_roster() == newest | {
        "Blue": (replace(details, revision=details.revision + 2), digests)
    }
    assert not gallery.is_erased(diff.erased[0].ids[0])


def test_replace_applies_every_change_of_newer_export(gallery, backup):
    door = Gallery(backup)
    amber = gallery.read_details()["Amber"]
    gallery.merge("Amber", "Coral", force=True)
    gallery.rename("Blue", "Amber")
    gallery.change("Amber", groups=["admin"], cards=["8"])
    add_people(gallery, "Dune")
    diff = door.replace_from(gallery.path)
    assert diff.messages == [
        "Changed Amber (was named Blue; groups: lab, staff -> admin; cards: 7 -> 8)",
        "Changed Coral (merged with Amber; views added: 2)",
        "Added Dune (groups: none; until: none; cards: none)",
    ]
    assert door.read_details() == gallery.read_details()
    assert (diff.erased, diff.skipped, door.is_erased(amber.person_id)) == ([], [], False)


def test_replace_with_old_backup_keeps_merged_person_merged(gallery, backup):
    gallery.merge("Blue", "Amber", force=True)
    gallery.change("Amber", cards=[])
    before = gallery.read_roster()
    gallery.replace_from(backup)
    assert gallery.read_roster() == before


@pytest.mark.parametrize("mode", ["add", "replace"])
def test_import_keeps_person_who_was_enrolled_again(gallery, backup, tmp_path, mode):
    door = Gallery(shutil.copy(backup, tmp_path / "other.db"))
    gallery.erase("Blue")
    add_people(gallery, "Blue")
    before = gallery.read_roster()
    gallery.import_people(backup, mode)
    assert gallery.read_roster() == before
    assert [identity.names for identity in door.replace_from(gallery.path).erased] == [("Blue",)]
    assert door.read_details() == gallery.read_details()


def test_import_remembers_erasure_after_gallery_file_is_lost(gallery, backup):
    gallery.erase("Amber")
    gallery.path.unlink()
    assert gallery.import_from(backup) == 4
    assert gallery.names() == ["Blue", "Coral"]


def test_import_matches_renamed_person_by_id(gallery, backup):
    gallery.rename("Amber", "Ada")
    assert gallery.import_from(backup) == gallery.import_from(gallery.path) == 0
    assert gallery.names() == ["Ada", "Blue", "Coral"]


def test_import_merge_records_other_id_and_leaves_card_with_its_holder(gallery, backup, tmp_path):
    other = Gallery(tmp_path / "other.db")
    add_people(other, "Dune", "Amber 2")
    other.rename("Amber 2", "Amber")
    other.change("Dune", cards=["7", "9"])
    with pytest.raises(EarEdgeError, match="both galleries have Amber, with no sample in common"):
        gallery.import_from(other.path)
    diff = gallery.import_people(other.path, "merge")
    assert diff.skipped == ["Left out Dune's card 7, which belongs to Blue"]
    details = gallery.read_details()
    assert details["Amber"].merged_ids == other.read_details()["Amber"].all_ids
    assert details["Dune"] == replace(other.read_details()["Dune"], cards=("9",))


def test_replace_moves_sample_without_merging_its_two_owners(gallery, backup):
    door = Gallery(backup)
    gallery.remove_view("Blue", gallery.show("Blue")[1][0].number)
    with GalleryFile(gallery.path) as file:
        file.add_samples([("Dune", make_samples("Blue")[0][1])], EXTRACTOR)
    door.replace_from(gallery.path)
    assert door.read_roster() == gallery.read_roster()


def test_import_of_any_earlier_export_keeps_invariants(gallery, tmp_path):
    rng, exports, erased = random.Random(0), [], []
    for step in range(80):
        details = gallery.read_details()
        name, other_name = rng.sample(sorted(details), 2) if len(details) > 2 else (None, None)
        action = (
            rng.choice(["add", "rename", "merge", "erase", "change", "export", "import"]) if name else "add"
        )
        if action == "add":
            add_people(gallery, f"Person {step:02}")
        elif action == "rename":
            gallery.rename(name, f"Renamed {step:02}")
        elif action == "merge":
            gallery.merge(name, other_name, force=True)
        elif action == "erase":
            erased += gallery.erase(name)
        elif action == "change":
            gallery.change(name, groups=[str(step)], cards=[str(step)], until=LAST_DAY)
        elif action == "export" or not exports:
            exports.append(tmp_path / f"{step}.db")
            gallery.export(exports[-1])
        else:
            erased += gallery.import_people(rng.choice(exports), rng.choice(["add", "replace"])).erased
            old_by_id = {old.person_id: old for old in details.values()}
            for new in gallery.read_details().values():
                old = old_by_id[new.person_id]
                assert {*new.groups} <= {*old.groups} and {*new.cards} <= {*old.cards}
                assert new.until == old.until and {*new.all_ids} == {*old.all_ids}
    assert len(erased) > 5
    assert find_traces(gallery.path.parent, *(text for one in erased for text in one.ids + one.names)) == []
