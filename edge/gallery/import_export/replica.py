"""A gallery as a fleet reads and changes it: each step costs file access only for the people who changed."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from earedge.gallery.import_export.merging import is_erased
from earedge.gallery.import_export.planning import GalleryState
from earedge.gallery.records import (
    CropResult,
    CropTemplateExtractor,
    PersonIdentity,
    Roster,
    RosterEntry,
    SampleRecord,
)
from earedge.gallery.storage.gallery_file import GalleryFile
from earedge.gallery.storage.tombstones import Tombstones
from earedge.gallery.store import GalleryStore
from earedge.system.files import get_file_signature

MAX_COMMIT_SAMPLE_COUNT = 10_000  # whose crops and templates are in memory at once

Planner = Callable[[GalleryState], GalleryState]
SampleFetcher = Callable[[Collection[str]], Mapping[str, SampleRecord]]  # by digest: those that it can get


@dataclass
class ReplicaChange:
    changed_count: int = 0  # of people who were added or changed
    erased: list[PersonIdentity] = field(default_factory=list)
    missing_digests: set[str] = field(default_factory=set)  # of the planned samples that could not be fetched


class GalleryReplica:
    """For one thread. `state` has each person's digests in sorted order, so that equal people compare equal."""

    def __init__(self, store: GalleryStore, get_extractor: Callable[[], CropTemplateExtractor]) -> None:
        self.state = GalleryState({}, Tombstones())
        self.signature: tuple[int, ...] | None = None  # of the file from which `state` was read
        self._store, self._get_extractor = store, get_extractor
        self._fingerprints: Mapping[str, tuple[str, str]] = {}

    @property
    def is_stale(self) -> bool:
        return get_file_signature(self._store.path) != self.signature

    def refresh_state(self) -> GalleryState:
        """Read the people whose fingerprints have changed, and return the new `state`."""
        signature = get_file_signature(self._store.path)
        if self._store.exists:
            with self._store.open_reader() as file, file.begin_read():
                self._read_changes(file)
        else:
            self.state, self._fingerprints = GalleryState({}, Tombstones()), {}
        self.signature = signature
        return self.state

    def read_samples(self, digests: Collection[str]) -> dict[str, SampleRecord]:
        """Return stored samples by digest. Any thread may call this."""
        if not digests:
            return {}
        with self._store.open_reader() as file, file.begin_read():
            return {digest: file.read_sample(digest) for digest in digests}

    def apply_plan(self, make_plan: Planner, fetch_samples: SampleFetcher = lambda _: {}) -> ReplicaChange:
        """Make the gallery equal to `make_plan(state)`, without the samples that `fetch_samples` omits."""
        change, loaded = ReplicaChange(), dict[str, tuple[SampleRecord, CropResult]]()
        while True:
            before = self.refresh_state() if self.is_stale else self.state
            plan = make_plan(before)
            added = _select_differing(plan.roster, before.roster)
            removed = _select_differing(before.roster, plan.roster)
            if not (added or removed or plan.tombstones != before.tombstones):
                return change
            owners = {digest: name for name, entry in removed.items() for digest in entry.digests}
            needed = [
                digest
                for name, entry in added.items()
                for digest in entry.digests
                if owners.get(digest) != name and digest not in change.missing_digests
            ]
            new_digests = [digest for digest in needed if digest not in owners]
            batch = [*(one for one in needed if one in owners), *new_digests[:MAX_COMMIT_SAMPLE_COUNT]]
            self._load_samples({*batch} - loaded.keys(), owners, fetch_samples, loaded)
            change.missing_digests.update(digest for digest in batch if digest not in loaded)
            added = {
                name: RosterEntry(entry.details, digests)
                for name, entry in added.items()
                if (digests := [one for one in entry.digests if one in loaded or owners.get(one) == name])
            }
            roster = {name: entry for name, entry in before.roster.items() if name not in removed} | added
            tombstones = plan.tombstones.exclude_enrolled(
                added if plan.tombstones == before.tombstones else roster
            )
            if added != removed or tombstones != before.tombstones:
                if not self._commit_change(before, removed, GalleryState(added, tombstones), loaded):
                    continue
                change.changed_count += len(added)
                change.erased += [
                    PersonIdentity.from_details(name, entry.details, roster)
                    for name, entry in removed.items()
                    if is_erased(entry.details, tombstones)
                ]
            if len(new_digests) <= MAX_COMMIT_SAMPLE_COUNT:
                return change
            loaded.clear()

    def _load_samples(
        self,
        digests: set[str],
        stored_digests: Collection[str],
        fetch_samples: SampleFetcher,
        loaded: dict[str, tuple[SampleRecord, CropResult]],
    ) -> None:
        """Add the samples and their templates to `loaded`, with no lock held."""
        records = self.read_samples([digest for digest in digests if digest in stored_digests])
        if remote_digests := digests - records.keys():
            records |= fetch_samples(remote_digests)
        for digest, record in records.items():
            loaded[digest] = record, self._get_extractor().extract_template(record.crop_png)

    def _commit_change(
        self,
        before: GalleryState,
        removed: Roster,
        after: GalleryState,
        loaded: Mapping[str, tuple[SampleRecord, CropResult]],
    ) -> bool:
        """Replace `removed` with the people of `after`. Return False if the gallery no longer equals `before`."""
        with self._store.open_writer(create=True, allow_follower=True) as file:
            with file.begin_write():
                if self.is_stale:
                    self._read_changes(file)
                    if self.state != before:
                        return False
                file.replace_people(
                    [*removed], after.roster, after.tombstones, loaded.__getitem__, self._get_extractor()
                )
            if after.tombstones != before.tombstones:
                self._store.record_erasure(file)
        self.refresh_state()
        return True

    def _read_changes(self, file: GalleryFile) -> None:
        fingerprints, roster = file.read_person_fingerprints(), self.state.roster
        if fingerprints != self._fingerprints:
            names = [new[0] for key, new in fingerprints.items() if self._fingerprints.get(key) != new]
            changed = {
                name: RosterEntry(details, sorted(digests))
                for name, (details, digests) in file.read_roster(names).items()
            }
            roster = {name: changed.get(name) or roster[name] for name, _ in fingerprints.values()}
        self.state, self._fingerprints = GalleryState(roster, file.read_tombstones()), fingerprints


def _select_differing(roster: Roster, other: Roster) -> Roster:
    return {name: entry for name, entry in roster.items() if other.get(name) != entry}
