"""The rules by which a fleet's copies of a gallery are merged."""

import random
from dataclasses import replace

from earedge.gallery.import_export.merging import list_offers, merge_into_door, merge_into_leader
from earedge.gallery.import_export.planning import GalleryState
from earedge.gallery.import_export.replica import GalleryReplica
from earedge.gallery.records import Details, RosterEntry
from earedge.gallery.storage.tombstones import Tombstones
from tests.edge.gallery.synthetic_samples import add_people


def make_entry(person_id, *digests, **details):
    return RosterEntry(Details(person_id=person_id, **details), [*digests])


def test_any_earlier_state_merges_into_the_latest_on_a_leader_and_a_door(synthetic_gallery):
    gallery, rng, states = synthetic_gallery, random.Random(0), []
    replica = GalleryReplica(gallery.storage, lambda: gallery.extractor)
    for step in range(60):
        states.append(replica.refresh_state())
        name, other_name = rng.sample(gallery.names(), 2)
        action = rng.choice(["add", "rename", "merge", "erase", "change", "remove_view"])
        if action == "add" or len(gallery.names()) < 4:
            add_people(gallery, f"Person {step}")
        elif action == "rename":
            gallery.rename(name, f"Renamed {step}")
        elif action == "merge":
            gallery.merge(name, other_name, force=True)
        elif action == "erase":
            gallery.erase(name)
        elif action == "change":
            gallery.change(name, groups=[str(step)], cards=[str(step)])
        elif len(samples := gallery.show(name)[1]) > 1:
            gallery.remove_view(name, samples[0].number)
        latest, earlier = replica.refresh_state(), rng.choice(states)

        assert merge_into_leader(latest, earlier.roster.items(), latest.tombstones).roster == latest.roster
        assert merge_into_leader(earlier, latest.roster.items(), latest.tombstones).roster == latest.roster
        assert merge_into_door(earlier, latest.roster, latest.tombstones).roster == latest.roster


def test_door_matches_a_person_with_another_id_by_their_samples():
    published = {"Ada": make_entry("1", "a", "b")}
    stored = GalleryState({"Ada L": make_entry("2", "a")}, Tombstones())
    roster = merge_into_door(stored, published, Tombstones()).roster
    assert roster == {"Ada": make_entry("1", "a", "b", merged_ids=("2",))}
    assert list_offers(roster, published) == {}


def test_door_keeps_a_namesake_and_the_owner_of_a_mislabeled_sample_apart():
    published = {"Ada": make_entry("1", "a", "b", groups=("vault",), cards=("7",))}
    own_ada, bob = make_entry("2", "c", cards=("7", "8")), make_entry("3", "b", "d")
    roster = merge_into_door(
        GalleryState({"ADA": own_ada, "Bob": bob}, Tombstones()), published, Tombstones()
    ).roster
    offers = {"ADA (2)": (replace(own_ada.details, cards=("8",)), ["c"]), "Bob": (bob.details, ["d"])}
    assert roster == published | offers and list_offers(roster, published) == offers
