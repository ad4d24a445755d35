"""Seeded sequences of changes and faults, on a real server and on members that are killed with SIGKILL.

FLEET_SEEDS=N runs N sequences.
"""

import multiprocessing
import os
import random
import shutil
import time
from collections import Counter
from contextlib import closing, suppress
from itertools import count

import pytest

from earedge import EarEdgeError
from earedge.errors import NotFoundError
from tests.edge.fleet import member_process
from tests.programs import wait_until

ROUND_COUNT, MAX_PAUSE_S, MAX_DOOR_COUNT = 3, 0.08, 4
# Each round runs all of these, in a random order.
ACTIONS = (
    *("enroll_person", "erase_person", "edit_person", "record_visit", "record_visit", "restart_member") * 3,
    *("enroll_person", "enroll_person", "kill_member", "kill_member", "kill_server", "start_server"),
    *("wipe_server", "back_up_server", "restore_server", "restore_gallery", "move_gallery_aside"),
    *("replace_leader", "start_rival", "start_rival_after_power_failure", "clone_door"),
)


class Simulation:
    def __init__(self, fleet, office, seed):
        self.fleet, self.rng, self._numbers = fleet, random.Random(seed), count()
        self.leader, self.leaders = office, [office]
        self.doors = [fleet.create_node(name) for name in ("front", "back")]
        self.processes, self.events, self.gallery_backups, self.server_backups = {}, [], [], []
        # The changes that must survive. One that only a lost gallery file has had is dropped from these.
        self.enrolled_ids, self.erased_ids = self.read_ids(office), set()
        self.applied_erasures = set()  # of (door, person id)
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([member_process.__name__])

    def close(self):
        for node in [*self.processes]:
            self.kill_member(node)

    def create_name(self, kind):
        return f"{kind} {next(self._numbers)}"

    @staticmethod
    def read_ids(node):
        return {details.person_id for details in node.gallery.read_details().values()}

    # Changes

    def enroll_person(self):
        self.leader.enroll_people(name := self.create_name("Person"))
        self.enrolled_ids.add(self.leader.gallery.read_details()[name].person_id)

    def erase_person(self):
        with suppress(NotFoundError, IndexError):  # the leader may just have learned of an erasure or a name
            (person,) = self.leader.gallery.erase(self.rng.choice(self.leader.gallery.names()))
            self.enrolled_ids.discard(person.ids[0])
            self.erased_ids.add(person.ids[0])

    def edit_person(self):
        with suppress(NotFoundError, IndexError):
            name = self.rng.choice(self.leader.gallery.names())
            self.leader.gallery.rename(name, self.create_name("Renamed"), groups=[self.create_name("group")])

    def record_visit(self):
        door = self.rng.choice(self.doors)
        with suppress(KeyError, IndexError):
            self.events.append(door.record_visit(self.rng.choice(door.gallery.names())))

    # Faults

    def start_member(self, node):
        if node not in self.processes:
            arguments = node.gallery.path, self.fleet.server.url, self.fleet.key_file, node in self.leaders
            self.processes[node] = self._context.Process(target=member_process.run_member, args=arguments)
            self.processes[node].start()

    def kill_member(self, node=None):
        node = node or self.rng.choice([self.leader, *self.doors])
        if process := self.processes.pop(node, None):
            assert process.is_alive()
            process.kill()
            process.join()
        return node

    def restart_member(self):
        self.start_member(self.kill_member(self.rng.choice([self.leader, *self.leaders, *self.doors])))

    def kill_server(self):
        self.fleet.server.kill()

    def start_server(self):
        if self.fleet.server.process.poll() is not None:
            self.fleet.server.start()

    def wipe_server(self):
        self.fleet.server.restore_store()

    def back_up_server(self):
        self.server_backups.append(
            self.fleet.server.back_up_store(self.fleet.directory / self.create_name("store"))
        )

    def restore_server(self):
        self.fleet.server.restore_store(self.rng.choice(self.server_backups))

    def back_up_gallery(self):
        self.gallery_backups.append(self.fleet.directory / self.create_name("gallery"))
        self.leader.gallery.export(self.gallery_backups[-1])

    def drop_unreplicated_changes(self):
        self.enrolled_ids &= set().union(*map(self.read_ids, self.doors))
        self.erased_ids = {
            one for one in self.erased_ids if any(door.gallery.is_erased(one) for door in self.doors)
        }

    def delete_gallery(self):
        self.kill_member(self.leader)
        self.drop_unreplicated_changes()
        for path in self.leader.directory.glob("gallery.db*"):
            if ".events" not in path.name:
                path.unlink()

    def restore_gallery(self):
        self.delete_gallery()
        shutil.copy(self.rng.choice(self.gallery_backups), self.leader.gallery.path)
        self.start_member(self.leader)

    def move_gallery_aside(self):
        self.delete_gallery()
        self.enroll_person()
        self.start_member(self.leader)

    def create_leader(self):
        self.start_server()
        self.leaders.append(node := self.fleet.create_node(self.create_name("leader")))
        node.directory.mkdir()
        shutil.copy(self.rng.choice(self.gallery_backups), node.gallery.path)
        for old_node in self.leaders[:-3]:
            if old_node is not self.leader:
                self.kill_member(old_node)
        return node

    def replace_leader(self):
        """The old leader keeps running. Until a door connects, a rival would pass for the predecessor."""
        self.start_server()
        self.start_member(self.doors[0])
        self.fleet.wait_for_version_of(self.doors[0])
        self.drop_unreplicated_changes()
        self.leader = self.create_leader()
        self.leader.publish_people(take_over=True)
        self.start_member(self.leader)

    def start_rival(self):
        rival = self.create_leader().enroll_people("Intruder")
        with suppress(EarEdgeError):  # it succeeds only on a server that has lost its data
            rival.publish_people()
        self.start_member(rival)

    def start_rival_after_power_failure(self):
        """The rival is the first to reach an empty server. The doors follow, and the leader stays off."""
        self.close()
        self.wipe_server()
        self.start_rival()
        for door in self.doors:
            self.start_member(door)

    def clone_door(self):
        if len(self.doors) < MAX_DOOR_COUNT:
            original = self.kill_member(self.rng.choice(self.doors))
            self.doors.append(self.fleet.create_node(self.create_name("clone"), original.directory))
            self.start_member(original), self.start_member(self.doors[-1])

    # Checks

    def check_doors(self):
        for door in self.doors:
            tombstones, ids = door.gallery.read_tombstones(), self.read_ids(door)
            self.applied_erasures |= {(door, one) for one in self.erased_ids if tombstones.has_id(one)}
            assert not any((door, one) in self.applied_erasures for one in ids)
            assert "Intruder" not in door.gallery.names()

    def list_differences(self):
        people, ids = self.leader.read_people(), self.read_ids(self.leader)
        expected_events = Counter(event.id for event in self.events if event.person_id in ids)
        stored_events = Counter(event.id for event in self.leader.read_events())
        differences = {
            "differing doors": [door.name for door in self.doors if door.read_people() != people],
            "lost people": self.enrolled_ids - ids,
            "revived people": self.erased_ids & ids,
            "lost events": expected_events - stored_events,
            "doubled or erased events": stored_events - expected_events,
        }
        return {kind: values for kind, values in differences.items() if values}

    def wait_for_convergence(self):
        self.start_server()
        for node in (self.leader, *self.doors):
            self.start_member(node)
        try:
            wait_until(lambda: time.sleep(0.1) or not self.list_differences())
        except AssertionError:
            pytest.fail(str(self.list_differences()))
        self.check_doors()
        self.back_up_gallery()


@pytest.mark.parametrize("seed", range(int(os.environ.get("FLEET_SEEDS", "1"))))
def test_fleet_converges_and_loses_nothing_under_faults(fleet, office, seed):
    with closing(Simulation(fleet, office, seed)) as simulation:
        simulation.wait_for_convergence()
        simulation.back_up_server()
        for _ in range(ROUND_COUNT):
            for action in simulation.rng.sample(ACTIONS, len(ACTIONS)):
                getattr(simulation, action)()
                time.sleep(
                    simulation.rng.uniform(0, MAX_PAUSE_S)
                )  # so that the next fault meets work in progress
                simulation.check_doors()
            simulation.wait_for_convergence()
        assert simulation.erased_ids and simulation.enrolled_ids and simulation.events
