"""Selecting and opening a gallery's file: the device's own or, until it exists, the copy in the bundle."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from earedge.bundle.reader import Bundle
from earedge.gallery.membership import FollowerError, Membership
from earedge.gallery.records import Roster, SiteCalibrations
from earedge.gallery.storage.gallery_file import GalleryFile
from earedge.gallery.storage.tombstones import Tombstones
from earedge.pipeline import Pipeline
from earedge.system.files import write_atomically

_marker_lock = threading.Lock()  # the threads of one process share the name of a partial file


def get_erasure_marker_path(gallery_path: Path) -> Path:
    """Return the file that is rewritten after each commit that changes the gallery's tombstones."""
    return gallery_path.parent / f".{gallery_path.name}.erased"


def open_bundled_gallery(bundle: Bundle) -> GalleryFile:
    """Load the bundle's gallery into memory, so that no copy remains in a temporary directory."""
    with bundle.extract_gallery() as path:
        file = GalleryFile(path, read_only=True)
        file.detach_to_memory()
    file.path = bundle.path
    return file


class _ThreadState(threading.local):
    transaction_file: GalleryFile | None = None


class GalleryStore:
    """Opens the pipeline's bundle only if the device has no gallery file."""

    def __init__(self, path: Path, pipeline: Pipeline) -> None:
        self.path, self._pipeline = path, pipeline
        self._erasure_marker = get_erasure_marker_path(path)
        self._thread_state = _ThreadState()

    @property
    def exists(self) -> bool:
        return self.path.exists() or self.uses_bundled_gallery

    @property
    def uses_bundled_gallery(self) -> bool:
        if self.path.exists() or self._erasure_marker.exists():
            return False
        return bool(self._pipeline.bundle.manifest.gallery)

    @property
    def is_follower(self) -> bool:
        """True if the gallery replicates a fleet's leader, which alone may change its people."""
        return bool((membership := Membership.load(self.path)) and not membership.leads)

    def check_not_follower(self) -> None:
        if self.is_follower:
            raise FollowerError(self.path)

    def open_reader(self) -> GalleryFile:
        if file := self._thread_state.transaction_file:
            return file
        if self.uses_bundled_gallery:
            return open_bundled_gallery(self._pipeline.bundle)
        return GalleryFile(self.path, read_only=True)

    def open_writer(self, *, create: bool = False, allow_follower: bool = False) -> GalleryFile:
        """Open the device's own file. A new one starts as a copy of the bundle's gallery, if there is one."""
        if not allow_follower:
            self.check_not_follower()
        self.copy_bundled_gallery()
        return self._thread_state.transaction_file or GalleryFile(self.path, create=create)

    @contextmanager
    def begin_transaction(
        self, *, create: bool = True, allow_follower: bool = False
    ) -> Iterator[GalleryFile]:
        """Begin a write transaction, which this thread's `open_reader` and `open_writer` then join. Reentrant."""
        outer_file = self._thread_state.transaction_file
        with self.open_writer(create=create, allow_follower=allow_follower) as file, file.begin_write():
            self._thread_state.transaction_file = file
            try:
                yield file
            finally:
                self._thread_state.transaction_file = outer_file

    def read_roster(self) -> Roster:
        if not self.exists:
            return {}
        with self.open_reader() as file:
            return file.read_roster()

    def read_site_calibrations(self) -> SiteCalibrations:
        if not self.exists:
            return {}
        with self.open_reader() as file:
            return file.read_site_calibrations()

    def copy_bundled_gallery(self) -> None:
        """Create the device's file from the bundle's gallery, if that is the one in use."""
        if self.uses_bundled_gallery:
            with open_bundled_gallery(self._pipeline.bundle) as file:
                file.copy_to(self.path)

    def read_tombstones(self) -> Tombstones:
        if not self.exists:
            return Tombstones()
        with self.open_reader() as file:
            return file.read_tombstones()

    def read_marker_tombstones(self) -> Tombstones:
        """Return the tombstones that `record_erasure` saved. They outlive a gallery file that is lost or replaced."""
        if not self._erasure_marker.exists():
            return Tombstones()
        return Tombstones(frozenset(self._erasure_marker.read_text("ascii", "replace").split()))

    def record_erasure(self, file: GalleryFile) -> None:
        """Copy the tombstones beside the gallery, once the current transaction has committed.

        That also disables the fallback to a bundle's gallery, which would revive erased people if the file is lost.
        """
        file.call_after_commit(partial(self._write_erasure_marker, file))

    def _write_erasure_marker(self, file: GalleryFile) -> None:
        with _marker_lock, file.begin_read():  # no newer state is committed meanwhile
            tombstones = (self.read_marker_tombstones() | file.read_tombstones()).exclude_people(
                file.read_details().values()
            )
            write_atomically(self._erasure_marker, "\n".join(sorted(tombstones.hashes)).encode())
