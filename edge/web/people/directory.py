"""A cache of the gallery's people, so that a search or a poll reads no file and waits for no upload."""

from collections.abc import Sequence
from datetime import date
from functools import partial
from typing import Any, Literal, NamedTuple

from earedge.access.clock import WallClock
from earedge.errors import NotFoundError
from earedge.gallery.gallery import Gallery
from earedge.gallery.records import Person, Roster, StoredSample
from earedge.system.files import get_file_signature
from earedge.web.executor import ModelExecutor
from earedge.web.people.edits import PersonSelector
from earedge.web.people.search import SearchKey, SearchTerm

PeopleFilter = Literal["all", "weak", "expired"]

MAX_SINGLE_READ_COUNT = 10  # people with changed samples, above which everyone is read in one query


class DirectoryEntry(NamedTuple):
    person: Person
    digests: list[str]  # of the samples that `person` was computed from
    key: SearchKey
    is_weak: bool  # also without any usable sample


class PersonRecord(NamedTuple):
    person: Person
    samples: list[StoredSample]


class _Version(NamedTuple):
    templates_id: str = ""
    file_signature: tuple[int, ...] = ()


class PeopleDirectory:
    """Each cached result is valid for one version of the gallery. Only the executor's thread replaces them."""

    def __init__(self, executor: ModelExecutor) -> None:
        self._executor = executor
        self._clock = WallClock(executor.models.recognizer.gallery.path)
        self._entries: tuple[_Version, list[DirectoryEntry]] = _Version(), []
        self._last_person: tuple[tuple[_Version, PersonSelector], PersonRecord] | None = None

    def get_today(self) -> date | None:
        """Return the date by which this device's door decides, or None if its clock is not set."""
        now = self._clock.get_local_time()
        return now.date() if now else None

    async def load_entries(self) -> list[DirectoryEntry]:
        """Return everyone in alphabetical order. After a change, it reads only the changed people's templates."""
        version, entries = self._entries
        if version == self._get_current_version():
            return entries
        return await self._executor.run_with_gallery(self._refresh_entries)

    async def load_person(self, selector: PersonSelector) -> PersonRecord:
        """Return one person. The last result is cached, since a screen polls it and requests each of its crops."""
        if (cached := self._last_person) and cached[0] == (self._get_current_version(), selector):
            return cached[1]
        return await self._executor.run_with_gallery(partial(self._refresh_person, selector))

    def purge_erased_people(self) -> None:
        """Queue the removal of erased people's names and crops from memory. Call it on any thread."""

        def purge_cache() -> None:
            self._last_person = None
            if self._entries[1]:
                self._refresh_entries(self._executor.gallery)

        self._executor.submit(purge_cache)

    def _get_current_version(self) -> _Version:
        return _get_version(self._executor.models.recognizer.gallery)

    def _refresh_entries(self, gallery: Gallery) -> list[DirectoryEntry]:
        old_version, entries = self._entries
        if (version := _get_version(gallery)) != old_version:  # before the read, so that no change is missed
            entries = _read_entries(
                gallery, entries if version.templates_id == old_version.templates_id else []
            )
            self._entries = version, entries
        return entries

    def _refresh_person(self, selector: PersonSelector, gallery: Gallery) -> PersonRecord:
        key = _get_version(gallery), selector
        if not (self._last_person and self._last_person[0] == key):
            self._last_person = key, read_person(gallery, selector.resolve_name(gallery, follows_merge=True))
        return self._last_person[1]


def read_person(gallery: Gallery, name: str) -> PersonRecord:
    return PersonRecord(gallery.get_person(name), gallery.show(name)[1])


def is_expired(person: Person, today: date | None) -> bool | None:
    """Return whether the person's last day has passed, or None if that depends on a clock that is not set."""
    if not (until := person.details.until):
        return False
    return today > until if today else None


def search_entries(
    entries: Sequence[DirectoryEntry],
    query: str,
    people_filter: PeopleFilter,
    limit: int,
    today: date | None,
) -> dict[str, Any]:
    """Return the first `limit` matches, and their number under each filter. Prefix matches of a name come first."""
    matches, terms = [*entries], [*map(SearchTerm, dict.fromkeys(query.split()))]
    for term in terms:
        matches = [entry for entry in matches if term.matches_key(entry.key)]
    if terms:
        matches.sort(key=lambda entry: not all(term.starts_name_word(entry.key) for term in terms))
    by_filter = {
        "all": matches,
        "weak": [entry for entry in matches if entry.is_weak],
        "expired": [entry for entry in matches if is_expired(entry.person, today)],
    }
    return {
        "enrolled": len(entries),
        "today": today and today.isoformat(),
        "counts": {name: len(selected) for name, selected in by_filter.items()},
        "people": [
            entry.person.as_json() | {"expired": is_expired(entry.person, today)}
            for entry in by_filter[people_filter][:limit]
        ],
    }


def _get_version(gallery: Gallery) -> _Version:
    return _Version(gallery.pipeline.bundle.manifest.templates_id, get_file_signature(gallery.path))


def _read_entries(gallery: Gallery, old_entries: Sequence[DirectoryEntry]) -> list[DirectoryEntry]:
    roster, entries = gallery.read_roster(), []
    old_by_id = {entry.person.details.person_id: entry for entry in old_entries}
    changed: Roster = {}
    for name, (details, digests) in roster.items():
        if not ((old := old_by_id.get(details.person_id)) and old.digests == digests):
            changed[name] = roster[name]
        elif (old.person.name, old.person.details) == (name, details):
            entries.append(old)
        else:
            entries.append(create_entry(old.person._replace(name=name, details=details), digests))
    entries += [
        create_entry(person, changed[person.name].digests)
        for person in _read_people(gallery, changed)
        if person.name in changed
    ]
    return sorted(entries, key=lambda entry: (entry.key.sort_key, entry.person.name))


def _read_people(gallery: Gallery, roster: Roster) -> list[Person]:
    """Return at least the people of `roster` who are still enrolled."""
    try:
        return gallery.list() if len(roster) > MAX_SINGLE_READ_COUNT else [*map(gallery.get_person, roster)]
    except NotFoundError:  # another process has renamed or erased one of them meanwhile
        return gallery.list()


def create_entry(person: Person, digests: list[str]) -> DirectoryEntry:
    key = SearchKey.from_person(person.name, person.details)
    return DirectoryEntry(person, digests, key, person.strength in ("none", "weak"))
