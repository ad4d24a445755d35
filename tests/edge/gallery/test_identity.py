"""Permanent ids, cards and tombstones."""

import re
from dataclasses import replace

import numpy as np
import pytest

from earedge import EarEdgeError, Gallery
from earedge.gallery.names import normalize_card_number
from earedge.gallery.records import CropTemplateExtractor, DegradedTemplate
from earedge.gallery.storage.gallery_file import GalleryFile
from tests.edge.gallery.synthetic_samples import (
    EXTRACTOR,
    add_people,
    find_traces,
    list_matched_names,
    make_samples,
    make_template,
)


def load_snapshot(gallery):
    return gallery.create_reloader(0.001).get_snapshot()


def test_person_id_survives_rename_and_merge(synthetic_gallery):
    gallery = synthetic_gallery
    amber, blue, _ = (details.person_id for details in gallery.read_details().values())
    assert re.fullmatch("[0-9a-f]{32}", amber) and amber != blue
    gallery.change_many({"Amber": {"cards": ["1"]}, "Blue": {"cards": ["2"]}})
    gallery.rename("Amber", "Ada")
    gallery.merge("Ada", "Blue", force=True)
    snapshot = load_snapshot(gallery)
    details = snapshot.details["Blue"]
    assert (details.all_ids, details.former_names, details.cards) == (
        (blue, amber),
        ("Amber", "Ada"),
        ("2", "1"),
    )
    assert snapshot.find_name_by_id(amber) == snapshot.find_name_by_card("0001") == "Blue"
    assert snapshot.find_name_by_card("?") is snapshot.find_name_by_id("0" * 32) is None
    assert not gallery.is_erased(amber)


def test_erase_leaves_no_id_name_card_or_digest_in_any_file(synthetic_gallery):
    gallery = synthetic_gallery
    gallery.rename("Amber", "Adaline")
    gallery.rename("Coral", "Amber")
    gallery.rename("Amber", "Coral")
    gallery.merge("Adaline", "Blue", force=True)
    gallery.change("Blue", cards=["987654321"])
    ids = gallery.read_details()["Blue"].all_ids
    gallery.path.with_name(".gallery.db.partial-999999999-").write_bytes(gallery.path.read_bytes())
    assert gallery.erase("Blue") == [(ids, ("Blue", "Amber", "Adaline"))]
    assert find_traces(gallery.path.parent, *ids, "Blue", "Amber", "Adaline", "987654321") == []
    assert all(gallery.is_erased(one) and load_snapshot(gallery).is_erased(one) for one in ids)


def test_erase_omits_former_name_that_another_person_has(synthetic_gallery):
    synthetic_gallery.rename("Amber", "Ada")
    synthetic_gallery.rename("Blue", "amber")
    assert synthetic_gallery.erase("Ada")[0].names == ("Ada",)


def test_enrollment_after_erasure_gets_new_id(synthetic_gallery):
    (erased,) = synthetic_gallery.erase("Amber")
    add_people(synthetic_gallery, "Amber")
    person_id = synthetic_gallery.read_details()["Amber"].person_id
    assert synthetic_gallery.is_erased(erased.ids[0]) and not synthetic_gallery.is_erased(person_id)


def test_snapshot_drops_name_that_passed_to_another_person(synthetic_gallery):
    snapshot = load_snapshot(synthetic_gallery)
    synthetic_gallery.erase("Amber")
    synthetic_gallery.rename("Blue", "Amber")
    assert snapshot.restrict_to_people(synthetic_gallery.read_details()).matcher.names == ["Coral"]


def test_change_many_swaps_cards_and_changes_nobody_on_error(synthetic_gallery):
    gallery = synthetic_gallery
    gallery.change_many({"Amber": {"cards": ["1"]}, "Blue": {"cards": ["2"]}})
    changed = gallery.change_many(
        {"Amber": {"cards": ["2"]}, "Blue": {"cards": ["1"]}, "Coral": {"cards": []}}
    )
    assert {name: new.cards for name, (_, new) in changed.items()} == {"Amber": ("2",), "Blue": ("1",)}
    before = gallery.read_details()
    for changes, message in (
        ({"Coral": {"cards": ["002"]}}, "card 2 cannot belong to both Amber and Coral"),
        ({"Nemo": {}}, "nobody named Nemo"),
        ({"Coral": {"cards": "12"}}, "`cards` must be a list"),
        ({"Coral": {"person_id": "0"}}, "unknown detail `person_id`"),
    ):
        with pytest.raises(EarEdgeError, match=message):
            gallery.change_many({"Blue": {"groups": ["lab"]}} | changes)
    assert gallery.read_details() == before


@pytest.mark.parametrize(
    ("text", "expected"),
    [(" 0012 345\n", "12345"), ("04a2b3", "4A2B3"), ("012-00345", "12:345"), ("\uff10\uff10", "0")],
)
def test_normalize_card_number_removes_padding(text, expected):
    assert normalize_card_number(text) == normalize_card_number(expected) == expected


@pytest.mark.parametrize("text", ["", "1.23E+11", "-5", "=1+1", "9" * 65, "ß1"])
def test_normalize_card_number_rejects_invalid_text(text):
    with pytest.raises(EarEdgeError, match="not a card number"):
        normalize_card_number(text)


def test_side_and_adapted_flag_survive_merge_and_import(synthetic_gallery, tmp_path):
    (_, first), (_, second) = make_samples("Dune")
    samples = [replace(first, side="right"), replace(second, side="left", is_adapted=True)]
    with GalleryFile(synthetic_gallery.path) as file:
        file.add_samples([("Dune", sample) for sample in samples], EXTRACTOR)
    synthetic_gallery.merge("Dune", "Amber", force=True)
    other = Gallery(tmp_path / "other.db")
    other.import_from(synthetic_gallery.path)
    with other.open_reader() as file:
        assert file.check_integrity()
        stored = [sample[:2] for sample in file.read_usable_samples("Amber")]
    assert stored == [(None, False), (None, False), ("right", False), ("left", True)]


@pytest.mark.parametrize(
    ("pose_length", "missing"), [(2, {"left": ["three_quarter"], "right": ["profile", "oblique"]}), (0, None)]
)
def test_list_people_reports_missing_angles_if_templates_have_pose(tmp_path, pose_length, missing):
    samples = [
        (
            name,
            replace(
                sample, side=side, template=replace(sample.template, pose=np.float32([yaw, 50])[:pose_length])
            ),
        )
        for (name, sample), side, yaw in zip(
            make_samples("Dune", 3), ("left", "left", "right"), (0, 25, 45), strict=True
        )
    ]
    with GalleryFile(tmp_path / "gallery.db", create=True) as file:
        file.add_samples(samples, EXTRACTOR)
        (row,) = (person.as_json() for person in file.list_people())
    assert (row["strength"], row["missing_angles"]) == ("fair", missing)


def test_degraded_template_is_matched_only_if_person_has_no_other(synthetic_gallery):
    def extract_template(crop):
        if b"Coral" in crop:
            return "earbud"
        return (
            make_template(crop)
            if b"crop 1 of Amber" in crop
            else DegradedTemplate(make_template(crop), "blurred")
        )

    with GalleryFile(synthetic_gallery.path) as file:
        file.rebuild_templates(CropTemplateExtractor("strict", extract_template))
        assert [(person.usable, person.is_degraded, person.strength) for person in file.list_people()] == [
            (1, False, "weak"),
            (2, True, "weak"),
            (0, False, "none"),
        ]
        assert list_matched_names(file) == ["Amber", "Blue"]
        assert file.read_person_templates("Blue") is None  # so it cannot cause a new enrollment's rejection
        file.remove_people("Amber")
        assert list_matched_names(file) == ["Blue"]
