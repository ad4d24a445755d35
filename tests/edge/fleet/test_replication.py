"""The gallery's way from the leader to the doors, with restored, replaced and rival members."""

import shutil
from datetime import date
from pathlib import Path

import pytest

from earedge import EarEdgeError, Gallery
from earedge.fleet.key import FleetKey
from earedge.fleet.streams import SampleStream, StateStream
from earedge.gallery.import_export import replica
from earedge.gallery.membership import Membership
from earedge.gallery.storage.gallery_file import GalleryFile
from tests.edge.gallery.synthetic_samples import EXTRACTOR, find_traces, make_samples
from tests.programs import wait_until

FORMATS = Path(__file__).parents[2] / "formats"


def read_messages(fleet):
    """Return the subject and payload of every message that the server has."""
    with fleet.open_connection() as connection:
        jetstream, messages = connection.client.jetstream(), set()

        async def read_streams():
            for stream in await jetstream.streams_info():
                subscription = await jetstream.subscribe(stream.config.subjects[0], ordered_consumer=True)
                for _ in range(stream.state.messages):
                    message = await subscription.next_msg(30)
                    messages.add((message.subject, message.data))

        connection.run_coroutine(read_streams())
    return messages


def write_messages(fleet, messages):
    with fleet.open_connection() as connection:
        for subject, payload in messages:
            connection.run_coroutine(connection.client.jetstream().publish(subject, payload))


def test_doors_replicate_every_change_through_an_outage_and_a_wiped_server(fleet, office, monkeypatch):
    monkeypatch.setattr(replica, "MAX_COMMIT_SAMPLE_COUNT", 4)
    front, back = fleet.create_node("front").start_door(), fleet.create_node("back").start_door()
    office.start_leader().wait_for_doors(front, back)
    with pytest.raises(EarEdgeError, match="follows a fleet"):
        front.gallery.erase("Amber")
    back.stop()

    office.enroll_people("Dune", "Ember")
    office.gallery.rename("Blue", "Zoë", groups=["lab"], cards=["4711"], consent="signed")
    office.gallery.merge("Ember", "Coral", force=True)
    office.wait_for_doors(front)
    fleet.server.kill()
    (amber,) = office.gallery.erase("Amber")
    office.gallery.remove_view("Dune", office.gallery.show("Dune")[1][0].number)
    office.gallery.change("Zoë", groups=[], consent=None)
    expected = office.read_people()
    front.wait_for_error("no connection")
    assert "Amber" in front.gallery.names()

    fleet.server.restore_store()
    office.wait_for_doors(front, back.start_door())
    assert office.read_people() == expected and back.gallery.is_erased(amber.ids[0])
    assert find_traces(back.directory, "Amber", amber.ids[0]) == []


def test_server_holds_only_ciphertext_and_overwrites_that_of_an_erased_person(fleet, office):
    assert office.publish_people().sent_bytes == 0
    before = read_messages(fleet)
    office.enroll_people("Dune").publish_people()
    enrolled = read_messages(fleet) - before
    office.gallery.change("Dune", groups=["lab"])
    assert 0 < office.publish_people().sent_bytes < 1000
    payloads = [payload[:40] for _, payload in enrolled | (read_messages(fleet) - before)]
    wait_until(lambda: len(find_traces(fleet.server.store_directory, *payloads)) == 4)
    assert find_traces(fleet.server.store_directory, "Dune", "crop 0") == []

    office.gallery.erase("Dune")
    office.publish_people()
    assert find_traces(fleet.server.store_directory, *payloads) == []
    assert fleet.key_file.stat().st_mode & 0o777 == 0o600


def test_leader_recovers_everyone_after_its_gallery_was_moved_aside(fleet, office):
    door = fleet.create_node("door").start_door()
    office.start_leader().wait_for_doors(door)
    office.gallery.path.rename(office.directory / "aside.db")
    office.wait_for_error("no such gallery")
    assert not office.list_doors()["door"]["up_to_date"]

    with GalleryFile(office.gallery.path, create=True) as file:
        namesake = [("Amber", sample) for _, sample in make_samples("another Amber")]
        file.add_samples([*namesake, *make_samples("Blue")], EXTRACTOR)
    office.wait_for_names("Amber", "Amber (2)", "Blue", "Coral")
    office.wait_for_doors(door)


@pytest.mark.parametrize("is_server_wiped", [False, True])
def test_take_over_from_an_old_backup_undoes_no_erasure_and_widens_no_access(fleet, office, is_server_wiped):
    office.gallery.change("Blue", groups=["lab", "vault"])
    replacement = fleet.create_node("replacement")
    office.gallery.export(replacement.gallery.path)
    office.gallery.erase("Amber")
    office.gallery.change("Blue", groups=["lab"])
    office.enroll_people("Dune").publish_people()
    door = fleet.create_node("door").start_door()
    door.wait_for_names("Blue", "Coral", "Dune")
    expected = door.read_people()
    door.stop()
    if is_server_wiped:
        fleet.server.restore_store()
    else:
        with pytest.raises(EarEdgeError, match="--take-over"):
            replacement.publish_people()

    replacement.publish_people(take_over=True)
    door.start_door()
    row = replacement.start_leader().wait_for_door("door", up_to_date=True)
    assert door.read_people() == expected and "Amber" not in replacement.gallery.names()
    assert row["offer_count"] == (2 if is_server_wiped else 0)
    offers = replacement.member.doors.list_offers(row["id"])
    replacement.member.doors.accept_offers(row["id"], [offer.entry.details.person_id for offer in offers])
    assert replacement.read_people() == expected


def test_backup_copied_over_the_leaders_gallery_is_brought_up_to_date(fleet, office):
    backup = shutil.copy(office.gallery.path, fleet.directory / "backup.db")
    office.gallery.erase("Amber")
    office.gallery.rename("Blue", "Zoë", until=date(2020, 1, 1))
    office.gallery.remove_view("Coral", office.gallery.show("Coral")[1][0].number)
    office.enroll_people("Dune").publish_people()
    expected = office.read_people()
    shutil.copy(backup, office.gallery.path)
    office.publish_people()
    assert office.read_people() == expected


def test_replaced_leader_never_takes_the_fleet_back(fleet, office):
    door, successor = fleet.create_node("door").start_door(), fleet.create_node("successor")
    office.gallery.export(successor.gallery.path)
    successor.enroll_people("Dune").publish_people(take_over=True)
    successor.start_leader().wait_for_doors(door)
    successor.stop(), door.stop()

    fleet.server.restore_store()
    office.enroll_people("Intruder").publish_people()  # nothing on this server tells it of its successor
    door.start_door()
    office.start_leader().wait_for_error("another gallery leads")
    office.stop(), door.stop()
    fleet.server.restore_store()
    with pytest.raises(EarEdgeError, match="another gallery leads"):
        office.publish_people()
    assert "Intruder" not in door.gallery.names()
    successor.start_leader().wait_for_doors(door.start_door())


@pytest.mark.parametrize("takes_over", [False, True])
def test_second_gallery_that_publishes_first_on_a_wiped_server_reaches_no_door(fleet, office, takes_over):
    door = fleet.create_node("door").start_door()
    office.start_leader().wait_for_doors(door)
    office.stop(), door.stop()
    fleet.server.restore_store()
    fleet.create_node("rival").enroll_people("Intruder").publish_people()
    door.start_door().wait_for_error("outdated")
    if takes_over:
        Membership.get_path(office.gallery.path).unlink()
        office.publish_people(take_over=True)
    office.start_leader().wait_for_doors(door)
    assert door.gallery.names() == ["Amber", "Blue", "Coral"]


def test_door_ignores_a_restored_server_and_tells_a_new_door_of_the_erasure(fleet, office):
    backup = fleet.server.back_up_store(fleet.directory / "backup")
    office.gallery.erase("Amber")
    office.enroll_people("Dune").publish_people()
    door = fleet.create_node("door").start_door()
    door.wait_for_names("Blue", "Coral", "Dune")
    door.stop()
    fleet.server.restore_store(backup)
    new_door = fleet.create_node("new").start_door()
    new_door.wait_for_names("Amber", "Blue", "Coral")

    door.start_door().wait_for_error("outdated")
    new_door.wait_for_names("Blue", "Coral")
    assert door.gallery.names() == ["Blue", "Coral", "Dune"]


def test_leader_repairs_replayed_corrupt_and_purged_messages(fleet, office):
    old_messages = read_messages(fleet)
    office.gallery.change("Blue", until=date(2020, 1, 1))
    expected = office.read_people()
    office.publish_people()
    write_messages(fleet, old_messages)
    write_messages(fleet, [(subject, payload[:-1]) for subject, payload in old_messages])
    door = fleet.create_node("door").start_door()
    door.wait_for_error("lacks 6 samples")
    office.start_leader().wait_for_doors(door)
    assert door.read_people() == expected

    with fleet.open_connection() as connection:
        for stream in (StateStream(connection), SampleStream(connection)):
            connection.run_coroutine(connection.client.jetstream().purge_stream(stream.name))
    office.wait_for_doors(fleet.create_node("new").start_door())


def test_joining_doors_people_stay_at_that_door_until_the_leader_decides(fleet, office):
    office.gallery.change("Amber", cards=["1"])
    joining = fleet.create_node("joining")
    office.gallery.export(joining.gallery.path)
    joining.gallery.erase("Amber")  # before it joined, so this must not spread
    joining.gallery.change("Blue", groups=["vault"])
    joining.gallery.change("Coral", until=date(2020, 1, 1))
    joining.enroll_people("Dune", "Ember").gallery.change("Dune", cards=["1", "2"])
    ember = joining.record_visit("Ember")
    other = fleet.create_node("other").start_door()
    joining.start_door()
    row = office.start_leader().wait_for_door("joining", up_to_date=True, offer_count=3, events="complete")
    office.wait_for_doors(other)
    assert other.gallery.names() == ["Amber", "Blue", "Coral"]
    assert joining.gallery.read_details()["Blue"].groups == ()

    doors = office.member.doors
    offers = {offer.name: offer for offer in doors.list_offers(row["id"])}
    assert {name: one.is_new for name, one in offers.items()} == {"Coral": False, "Dune": True, "Ember": True}
    doors.accept_offers(row["id"], [offers["Dune"].entry.details.person_id])
    doors.reject_offers(row["id"], [offers[name].entry.details.person_id for name in ("Coral", "Ember")])
    office.wait_for_doors(joining, other)
    details = joining.gallery.read_details()
    assert [*details] == ["Amber", "Blue", "Coral", "Dune"]
    assert (details["Coral"].until, details["Dune"].cards) == (None, ("2",))
    wait_until(lambda: not find_traces(office.directory, ember.person_id) and not joining.read_events())


def test_members_of_release_0_2_0_keep_their_roles_and_people(fleet):
    fleet_id = FleetKey.read_file(fleet.key_file, create=True).fleet_id
    nodes = [fleet.create_node(name) for name in ("office", "front", "back")]
    for node in nodes:
        node.directory.mkdir()
        shutil.copy(FORMATS / "v2/gallery.db", node.gallery.path)
        leads = "true" if node.name == "office" else "false"
        Membership.get_path(node.gallery.path).write_text(
            f'{{"fleet":"{fleet_id}","leads":{leads},"member":"00ff","sequence":17,"unsettled":[]}}'
        )
    office, *doors = nodes
    expected = Gallery(FORMATS / "v2/gallery.db").read_details()
    for door in doors:
        door.start_door().wait_for_error("no people for this fleet key")
    office.start_leader().wait_for_doors(*doors)
    assert doors[0].gallery.read_details() == expected
    assert [row["offer_count"] for row in office.list_doors().values()] == [0, 0]
