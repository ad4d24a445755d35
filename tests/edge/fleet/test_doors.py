"""What a leader knows of its doors, their identities, their events and their connections."""

import shutil
import signal
from types import SimpleNamespace

import pytest

from earedge import EarEdgeError
from earedge.config.schema import RunOptions
from earedge.events.attendance import attendance
from earedge.events.database import get_store_path
from earedge.fleet import local_state, reporter
from earedge.fleet.leader import publish
from earedge.monitoring.diagnostics import check_config
from earedge.service.fleet_connection import FleetConnection
from tests.cli.run.harness import PASSWORD
from tests.edge.gallery.synthetic_samples import find_traces
from tests.programs import create_certificate, wait_until


def wait_for_events(office, events):
    wait_until(lambda: sorted(one.id for one in office.read_events()) == sorted(one.id for one in events))


def test_events_reach_the_leader_once_and_an_erasure_deletes_them_everywhere(fleet, office, monkeypatch):
    monkeypatch.setattr(reporter, "EVENT_BATCH_SIZE", 2)
    front, back = fleet.create_node("front").start_door(), fleet.create_node("back").start_door()
    office.start_leader().wait_for_doors(front, back)
    events = [front.record_visit("Amber")]
    wait_for_events(office, events)
    office.stop(), front.stop()
    backups = {
        node: shutil.copy(get_store_path(node.gallery.path), node.directory / "old")
        for node in (office, front)
    }
    events += [door.record_visit("Blue") for door in (front, front, front, back)]
    fleet.server.restore_store()
    office.start_leader(), front.start_door()
    wait_for_events(office, events)
    rows = {row.name: (row.first_camera, row.last_camera) for row in attendance(gallery=office.gallery.path)}
    assert rows == {"Amber": ("front/cam", "front/cam"), "Blue": ("front/cam", "back/cam")}

    for node, backup in backups.items():
        node.stop()
        shutil.move(backup, get_store_path(node.gallery.path))
        events.append(
            front.record_visit("Coral")
        )  # in the door's restored store, it reuses a sequence number
        (node.start_leader if node is office else node.start_door)()
        wait_for_events(office, events)
    wait_until(lambda: office.member.list_incomplete_doors() == [])

    back.stop()
    back.record_visit("Blue")
    (blue,) = office.gallery.erase("Blue")
    office.wait_for_doors(front, back.start_door())
    wait_for_events(office, [event for event in events if event.name != "Blue"])
    for node in (office, front, back):
        wait_until(lambda node=node: "Blue" not in {event.name for event in node.read_events()})
        node.stop()
    assert find_traces(fleet.directory, "Blue", blue.ids[0]) == []


def test_door_is_up_to_date_only_while_that_is_known(fleet, office):
    front, back = fleet.create_node("front").start_door(), fleet.create_node("back").start_door()
    office.start_leader().wait_for_doors(front, back)
    back.stop()
    office.wait_for_door("back", online=False, status="unknown", up_to_date=False)
    fleet.server.kill()
    office.wait_for_door("front", online=False, status="unknown")
    office.gallery.erase("Amber")
    office.wait_for_door("front", status="behind")

    office.stop()
    office.start_leader().wait_for_door("back", online=False, status="behind", people=3)
    assert office.member.list_incomplete_doors() == ["back", "front"]
    fleet.server.start()
    office.wait_for_doors(front)
    office.member.doors.forget_door(office.list_doors()["back"]["id"])
    office.stop()
    assert [*office.start_leader().list_doors()] == ["front"]


def test_clones_of_one_sd_card_are_separate_doors(fleet, tmp_path, monkeypatch):
    serial_number = tmp_path / "sys/firmware/devicetree/base/serial-number"
    serial_number.parent.mkdir(parents=True)
    serial_number.write_bytes(b"10000000c0ffee01\0")
    monkeypatch.setattr(local_state, "SYSFS", tmp_path / "sys")
    office = fleet.create_node("office").enroll_people("Amber").start_leader()
    original = fleet.create_node("pi").start_door()
    office.wait_for_doors(original)
    original.stop()
    other_board, container = (fleet.create_node(name, original.directory) for name in ("board", "container"))

    serial_number.write_bytes(b"10000000c0ffee02\0")
    other_board.start_door(name="pi")
    office.wait_for_door("pi (2)", up_to_date=True)
    assert not office.list_doors()["pi"]["online"]
    serial_number.unlink()
    original.start_door()
    office.wait_for_door("pi", up_to_date=True)
    container.start_door(name="pi")
    office.wait_for_door("pi (3)", up_to_date=True)
    wait_for_events(office, [door.record_visit("Amber") for door in (original, other_board, container)])
    assert {event.camera for event in office.read_events()} == {"pi/cam", "pi (2)/cam", "pi (3)/cam"}


@pytest.mark.parametrize("permissions", ['{publish: {deny: "$JS.>"}}', '{subscribe: {deny: ">"}}'])
def test_door_that_the_permissions_shut_out_reports_an_error(fleet, office, permissions, caplog):
    url = fleet.server.url.replace("door:", "limited:")
    door = fleet.create_node("door").start_door(url, request_timeout_s=1.0)
    office.start_leader().wait_for_doors(door)
    fleet.server.limited_permissions = permissions
    fleet.server.write_config()
    fleet.server.process.send_signal(signal.SIGHUP)
    door.wait_for_error("permissions deny this login")
    office.gallery.erase("Amber")
    wait_until(lambda: "permissions deny this login" in caplog.text)
    assert not office.list_doors()["door"]["up_to_date"] or "Amber" not in door.gallery.names()

    documented_subjects = '["earedge.>", "$JS.>", "_INBOX.>"]'
    fleet.server.limited_permissions = f"{{publish: {documented_subjects}, subscribe: {documented_subjects}}}"
    fleet.server.write_config()
    fleet.server.process.send_signal(signal.SIGHUP)
    office.wait_for_doors(door)
    assert PASSWORD not in caplog.text + str(door.member.as_json())


def test_tls_needs_a_trusted_certificate_and_errors_omit_the_password(fleet, office, tmp_path):
    certificate, key = create_certificate(tmp_path)
    url = fleet.server.url.replace("nats:", "tls:")

    def check_failure(url, ca_file, cause):
        with pytest.raises(EarEdgeError, match=cause) as error:
            publish(office.gallery, url, fleet.key_file, ca_file)
        assert PASSWORD not in str(error.value)

    check_failure(url, certificate, "does not offer TLS")
    check_failure(fleet.server.url.replace("door:", "other:"), None, "rejects the login")
    check_failure(fleet.server.url, certificate, "needs a tls://")
    check_failure(url, key, "not a PEM certificate")
    check_failure(url.replace("tls:", "mqtt:"), None, "needs a NATS server")
    fleet.server.kill()
    check_failure(url, certificate, "no connection")
    fleet.server.settings = [f'tls {{cert_file: "{certificate}", key_file: "{key}", timeout: 30}}']
    fleet.server.start()
    check_failure(url, None, "not trusted")
    assert publish(office.gallery, url, fleet.key_file, certificate).people == 3
    (finding,) = check_config({"fleet": url, "fleet_key": fleet.key_file, "fleet_ca": certificate}, {})
    assert "has 3 people" in str(finding) and PASSWORD not in str(finding)


def test_camera_run_follows_once_it_is_replaced_and_leads_after_a_take_over(fleet, office):
    models = SimpleNamespace(recognizer=SimpleNamespace(gallery=office.gallery))
    options = RunOptions(fleet=fleet.server.url, fleet_key=fleet.key_file)
    with FleetConnection(models, options, may_lead=False) as connection:
        assert connection.get_member().leads
        fleet.create_node("successor").enroll_people("Dune").publish_people(take_over=True)
        office.wait_for_names("Amber", "Blue", "Coral", "Dune")
        wait_until(lambda: not connection.get_member().leads and not connection.get_member().get_error())
        office.publish_people(take_over=True)
        wait_until(lambda: connection.get_member().leads and not connection.get_member().get_error())
