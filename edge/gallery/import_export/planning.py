"""Deciding what a gallery holds after an import. Nothing here reads or writes a file."""

from dataclasses import dataclass, field, replace
from typing import Literal

from earedge.errors import EarEdgeError
from earedge.gallery.import_export.diff import format_detail
from earedge.gallery.names import compute_name_key, derive_person_id
from earedge.gallery.records import Details, Roster, RosterEntry
from earedge.gallery.storage.tombstones import Tombstones

# "merge" is "add" in which equal names are one person. "replace" also erases whoever the source lacks.
ImportMode = Literal["add", "merge", "replace"]


@dataclass(frozen=True)
class GalleryState:
    roster: Roster
    tombstones: Tombstones


@dataclass(frozen=True)
class ImportPlan:
    roster: Roster
    tombstones: Tombstones
    erased_names: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


def plan_import(stored: GalleryState, source: GalleryState, mode: ImportMode, *, force: bool) -> ImportPlan:
    """Combine two galleries. Unless `force` is set, an older `source` undoes no erasure and widens no access."""
    return _Planner(stored, source, mode, force).make_plan()


def _record_removals(
    stored: GalleryState, roster: Roster, source_tombstones: Tombstones, skipped: list[str]
) -> ImportPlan:
    """Return the plan that holds `roster`, with tombstones for the stored people and samples that it lacks."""
    ids = {person_id for entry in roster.values() for person_id in entry.details.all_ids}
    digests = {digest for entry in roster.values() for digest in entry.digests}
    erased = {
        name: entry
        for name, entry in sorted(stored.roster.items())
        if ids.isdisjoint(entry.details.all_ids)
        and (digests.isdisjoint(entry.digests) or source_tombstones.has_id(entry.details.person_id))
    }
    kept_entries = [entry for name, entry in stored.roster.items() if name not in erased]
    removed_digests = {digest for entry in kept_entries for digest in entry.digests} - digests
    tombstones = (
        stored.tombstones | source_tombstones | Tombstones.from_erased(erased.values(), removed_digests)
    )
    return ImportPlan(roster, tombstones.exclude_enrolled(roster), [*erased], skipped)


class _Planner:
    def __init__(self, stored: GalleryState, source: GalleryState, mode: ImportMode, force: bool) -> None:
        self._stored, self._source, self._mode, self._force = stored, source, mode, force
        # A source that has a sample and also its tombstone was given that sample again, after the erasure.
        self._erased = Tombstones() if force else stored.tombstones - source.tombstones
        self._owners = {digest: name for name, entry in stored.roster.items() for digest in entry.digests}
        self._names_by_key = {compute_name_key(name): name for name in stored.roster}
        self._skipped: list[str] = []

    def make_plan(self) -> ImportPlan:
        matches, new_names, untouched_names = self._match_people()
        stored, source = self._stored.roster, self._source.roster
        if self._mode == "replace":
            entries = [self._replace_person(name, source_names) for name, source_names in matches.items()]
            entries += [(name, stored[name]) for name in untouched_names]
        else:
            entries = [(name, self._extend_person(name, matches.get(name, []))) for name in stored]
            # Two people under one name would each have the other's access.
            if conflicts := [name for name in new_names if compute_name_key(name) in self._names_by_key]:
                raise EarEdgeError(
                    f"both galleries have {', '.join(conflicts)}, with no sample in common. "
                    "Rename them first, or pass --merge if they are the same people"
                )
        entries += [
            (name, RosterEntry(source[name].details, self._select_digests(name))) for name in new_names
        ]
        roster: Roster = {}
        for name, entry in entries:
            if name in roster:
                raise EarEdgeError(f"two people would be named {name}. Rename one of them first")
            if entry.digests:
                roster[name] = entry
        self._remove_duplicate_cards(roster)
        return _record_removals(self._stored, roster, self._source.tombstones, self._skipped)

    def _match_people(self) -> tuple[dict[str, list[str]], list[str], list[str]]:
        """Return the source's names by stored name, its new names, and the stored people who must not change.

        The last are those who were enrolled again after the erasure of a person of the source.
        """
        stored, source = self._stored.roster, self._source.roster
        names_by_id = {one: name for name, entry in stored.items() for one in entry.details.all_ids}
        matches: dict[str, list[str]] = {}
        unmatched_names, new_names, untouched_names = [], [], list[str]()
        for name, entry in source.items():
            found = [names_by_id[one] for one in entry.details.all_ids if one in names_by_id]
            if found and not self._erased.has_id(entry.details.person_id):
                matches.setdefault(found[0], []).append(name)
            else:
                unmatched_names.append(name)
        for name in unmatched_names:
            is_erased = self._erased.has_person(source[name])
            candidates = [
                other
                for other in self._list_candidates(name, is_erased)
                if other not in matches and other not in untouched_names
            ]
            if is_erased:
                self._skipped.append(f"Left out {name}, who was erased from this gallery")
                untouched_names += candidates[:1]
            elif candidates:
                matches[candidates[0]] = [name]
            else:
                new_names.append(name)
        return matches, new_names, untouched_names

    def _list_candidates(self, name: str, is_erased: bool) -> list[str]:
        """Return the stored people who may be the source's person `name`, although their ids differ."""
        entry = self._source.roster[name]
        owners = [self._owners[digest] for digest in entry.digests if digest in self._owners]
        namesake = name if name in self._stored.roster else self._names_by_key.get(compute_name_key(name))
        candidates = [namesake] if namesake and (self._mode != "add" or namesake in owners) else []
        candidates += owners if is_erased or _has_derived_id(entry) else []
        return [
            other
            for other in candidates
            if not self._source.tombstones.has_id(self._stored.roster[other].details.person_id)
        ]

    def _select_digests(self, name: str) -> list[str]:
        """Return the samples to take from the source's person `name`."""
        digests = self._source.roster[name].digests
        selected = [one for one in digests if one in self._owners or not self._erased.has_sample(one)]
        if skipped_count := len(digests) - len(selected):
            self._skipped.append(
                f"Left out {skipped_count} of {name}'s views, which were erased from this gallery"
            )
        return selected if self._mode == "replace" else [one for one in selected if one not in self._owners]

    def _extend_person(self, name: str, source_names: list[str]) -> RosterEntry:
        details, digests = self._stored.roster[name]
        for source_name in source_names:
            digests = digests + self._select_digests(source_name)
            source_details = self._source.roster[source_name].details
            if source_details.person_id not in details.all_ids:
                details = self._combine_history(details, name, source_name)
        return RosterEntry(details, digests)

    def _replace_person(self, name: str, source_names: list[str]) -> tuple[str, RosterEntry]:
        """Return the new name and entry of a stored person. People who were merged here stay merged."""
        source, (old, old_digests) = self._source.roster, self._stored.roster[name]
        digests = [digest for source_name in source_names for digest in self._select_digests(source_name)]
        new_name, new = name, old
        for source_name in source_names:
            entry = source[source_name]
            if entry.details.person_id not in old.merged_ids:
                new_name, new = source_name, self._keep_newer_limits(name, old, entry.details)
                keeps_id = _has_derived_id(entry) and old.person_id not in entry.details.merged_ids
                new = replace(new, person_id=old.person_id) if keeps_id else new
        new = new.absorb_history(new_name, name, old)
        for source_name in source_names:
            new = self._combine_history(new, new_name, source_name)
        ids = tuple(one for one in new.merged_ids if not self._erased.has_id(one))
        if ids != new.merged_ids:  # the source merged an erased person into this one
            new = replace(
                new, merged_ids=ids, former_names=old.absorb_history(new_name, name, old).former_names
            )
        return new_name, RosterEntry(new, digests or old_digests)

    def _combine_history(self, details: Details, name: str, source_name: str) -> Details:
        other = self._source.roster[source_name].details
        if self._mode != "replace":  # the source's merges are not repeated here
            other = replace(other, merged_ids=())
        return details.absorb_history(name, source_name, other)

    def _keep_newer_limits(self, name: str, stored: Details, imported: Details) -> Details:
        """Return `imported`, without the values that would widen access unless it is known to be newer."""
        if imported.revision > stored.revision:
            return imported
        if self._force:  # a fleet would replace the values of a lower revision
            return (
                replace(imported, revision=stored.revision + 1)
                if imported.revision < stored.revision
                else imported
            )
        is_wider = {
            "groups": not {*imported.groups} <= {*stored.groups},
            "until": stored.until and (not imported.until or imported.until > stored.until),
            "cards": not {*imported.cards} <= {*stored.cards},
        }
        kept = {key: getattr(stored, key) for key, value in is_wider.items() if value}
        self._skipped += [
            f"Kept {name}'s {key}: {format_detail(stored, key)}. "
            f"The file has {format_detail(imported, key)}, which is not known to be newer"
            for key in kept
        ]
        return replace(imported, revision=stored.revision, **kept)

    def _remove_duplicate_cards(self, roster: Roster) -> None:
        """Leave a card that two people would have with the one who has it now."""
        stored_ids = {
            card: entry.details.person_id
            for entry in self._stored.roster.values()
            for card in entry.details.cards
        }
        holders = {
            card: name
            for name, entry in roster.items()
            for card in entry.details.cards
            if stored_ids.get(card) in entry.details.all_ids
        }
        for name, entry in roster.items():
            cards = tuple(card for card in entry.details.cards if holders.setdefault(card, name) == name)
            self._skipped += [
                f"Left out {name}'s card {card}, which belongs to {holders[card]}"
                for card in entry.details.cards
                if card not in cards
            ]
            roster[name] = entry._replace(details=replace(entry.details, cards=cards))


def _has_derived_id(entry: RosterEntry) -> bool:
    """Return True for a person from a file without ids, whose id may differ between two such files."""
    return entry.details.person_id in map(derive_person_id, entry.digests)
