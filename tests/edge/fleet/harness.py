"""A real NATS server on loopback, and a fleet whose members run in this process."""

import shutil
from contextlib import ExitStack
from dataclasses import replace

from earedge import Gallery
from earedge.events.database import get_store_path
from earedge.events.erasure import ErasureWatcher
from earedge.events.gallery_index import GalleryIndex
from earedge.events.store import EventStore
from earedge.events.types import Event
from earedge.fleet.connection import Connection, FleetConfig, ServerAddress
from earedge.fleet.follower import Follower
from earedge.fleet.key import FleetKey
from earedge.fleet.leader import Leader, publish
from earedge.fleet.streams import StateStream
from earedge.gallery.membership import Membership
from tests.cli.run.harness import PASSWORD, Server
from tests.edge.gallery.synthetic_samples import add_people
from tests.programs import find_program, wait_until

CONFIG = FleetConfig(retry_interval_s=0.2, check_interval_s=1.0, gallery_poll_interval_s=0.05)


class NatsServer(Server):
    """It has the logins `door`, and `limited` with `limited_permissions`. Both have the harness's PASSWORD."""

    def __init__(self, directory):
        super().__init__()
        self.directory, self.settings, self.limited_permissions = directory / "nats", [], "{}"
        self.store_directory = self.directory / "store"
        self.directory.mkdir()
        self.url = f"nats://door:{PASSWORD}@127.0.0.1:{self.port}"

    def build_command(self):
        self.write_config()
        return [find_program("nats-server"), "--config", self.directory / "nats.conf"]

    def write_config(self):
        users = (
            f"{{user: door, password: {PASSWORD}}}, "
            f"{{user: limited, password: {PASSWORD}, permissions: {self.limited_permissions}}}"
        )
        settings = [
            f'listen: "127.0.0.1:{self.port}"',
            f'jetstream {{store_dir: "{self.store_directory}"}}',
            f"authorization {{users: [{users}]}}",
            *self.settings,
        ]
        (self.directory / "nats.conf").write_text("\n".join(settings) + "\n")

    def restore_store(self, backup=None):
        """Restart with a copy of `backup`, or with no data."""
        self.kill()
        shutil.rmtree(self.store_directory, ignore_errors=True)
        if backup:
            shutil.copytree(backup, self.store_directory)
        self.start()

    def back_up_store(self, backup):
        self.kill()
        shutil.copytree(self.store_directory, backup)
        self.start()
        return backup


class Node:
    """One machine: a directory with a gallery and an event store, and its member while that runs."""

    def __init__(self, fleet, name):
        self.name, self.directory, self.member = name, fleet.directory / name, None
        self.gallery = Gallery(self.directory / "gallery.db")
        self._fleet, self._stack = fleet, ExitStack()

    def enroll_people(self, *names):
        add_people(self.gallery, *names)
        return self

    def publish_people(self, **options):
        return publish(self.gallery, self._fleet.server.url, self._fleet.key_file, **options)

    def start_leader(self):
        gallery, fleet = self.gallery.clone_for_thread(), self._fleet
        return self._start_member(Leader(gallery, fleet.server.url, fleet.key_file, config=CONFIG))

    def start_door(self, url=None, name=None, **settings):
        arguments = self.gallery.clone_for_thread(), url or self._fleet.server.url, self._fleet.key_file
        return self._start_member(
            Follower(*arguments, name=name or self.name, config=replace(CONFIG, **settings))
        )

    def stop(self):
        self._stack.close()
        self.member = None

    def read_people(self):
        return {
            name: (details, sorted(digests))
            for name, (details, digests) in self.gallery.read_roster().items()
        }

    def record_visit(self, name):
        """Store an event as a camera run would, and return it."""
        event = Event("recognized", "cam", name, person_id=self.gallery.read_details()[name].person_id)
        with EventStore(get_store_path(self.gallery.path), create=True) as store:
            store.append_events([event], is_erased=GalleryIndex(self.gallery).is_erased)
        return event

    def read_events(self):
        with EventStore(get_store_path(self.gallery.path)) as store:
            return [*store.iterate_events()]

    def list_doors(self):
        return {door["name"]: door for door in self.member.as_json()["doors"]}

    def wait_for_door(self, name, **fields):
        return wait_until(
            lambda: (door := self.list_doors().get(name, {})).items() >= fields.items() and door
        )

    def wait_for_error(self, text):
        wait_until(lambda: text in (self.member.get_error() or ""))

    def wait_for_names(self, *names):
        wait_until(lambda: self.gallery.names() == sorted(names))

    def wait_for_doors(self, *doors):
        """Wait until `doors` have this leader's people, and have reported that."""

        def have_converged():
            rows = self.list_doors()
            return all(rows.get(door.name, {}).get("up_to_date") for door in doors) and all(
                door.read_people() == self.read_people() for door in doors
            )

        wait_until(have_converged)

    def _start_member(self, member):
        self.member = self._stack.enter_context(member)
        self._stack.enter_context(ErasureWatcher(GalleryIndex(self.gallery), lambda _: None))
        return self


class Fleet:
    def __init__(self, directory):
        self.directory, self.key_file = directory, directory / "fleet.key"
        self.server, self._nodes = NatsServer(directory), []
        self.server.start()

    def open_connection(self):
        connection = Connection(ServerAddress(self.server.url), FleetKey.read_file(self.key_file))
        connection.connect_client()
        return connection

    def wait_for_version_of(self, door):
        """Wait until the server has the version that `door` holds, or a greater one."""
        version = Membership.load(door.gallery.path).version
        with self.open_connection() as connection:
            stream = StateStream(connection)
            stream.start_consumer()
            wait_until(lambda: (known := stream.get_snapshot().get_greatest_version()) and known >= version)

    def create_node(self, name, copy_of=None):
        """`copy_of` is a directory to start from, as on a cloned SD card."""
        if copy_of:
            shutil.copytree(copy_of, self.directory / name)
        self._nodes.append(Node(self, name))
        return self._nodes[-1]

    def close(self):
        for node in self._nodes:
            node.stop()
        self.server.kill()
