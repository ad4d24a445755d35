"""Merging the copies of a fleet's gallery. Nothing here reads or writes a file.

Only a tombstone removes a person or a sample. Of two states of the access fields, the higher revision is newer.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import date
from itertools import count

from earedge.gallery.import_export.planning import GalleryState
from earedge.gallery.names import MAX_NAME_LENGTH, compute_name_key
from earedge.gallery.records import ACCESS_FIELDS, MAX_SAMPLES_PER_PERSON, Details, Roster, RosterEntry
from earedge.gallery.storage.tombstones import Tombstones

NamedEntry = tuple[str, RosterEntry]


def is_erased(details: Details, tombstones: Tombstones) -> bool:
    """Compare ids only: a person who is enrolled again from the same images has a new id, and stays."""
    return bool(tombstones.hashes) and any(map(tombstones.has_id, details.all_ids))


def remove_erased_people(stored: GalleryState, tombstones: Tombstones) -> GalleryState:
    """Return `stored` with `tombstones` added, and without the people whom they erase."""
    erased = {name: one for name, one in stored.roster.items() if is_erased(one.details, tombstones)}
    return GalleryState(
        {name: entry for name, entry in stored.roster.items() if name not in erased},
        stored.tombstones | tombstones | Tombstones.from_erased(erased.values()),
    )


def merge_into_leader(
    stored: GalleryState, incoming: Iterable[NamedEntry], tombstones: Tombstones
) -> GalleryState:
    """Return a leader's gallery with whatever is new or newer in `incoming`, and without what `tombstones` erase.

    It equals `stored` if `incoming` has only earlier states of the stored people.
    """
    state = remove_erased_people(stored, tombstones)
    # A stored sample whose tombstone is also stored was added again after its removal.
    new_tombstones = tombstones - stored.tombstones
    unchanged = {
        name: RosterEntry(details, digests)
        for name, (details, all_digests) in state.roster.items()
        if (digests := _exclude_removed_samples(all_digests, new_tombstones))
    }
    incoming = [one for one in incoming if not is_erased(one[1].details, state.tombstones)]
    if not incoming:
        return GalleryState(unchanged, state.tombstones)
    index = _RosterIndex(unchanged)
    merged: dict[str, NamedEntry] = {}  # by the stored name
    added: list[NamedEntry] = []
    absorbed_names: dict[str, str] = {}  # by a stored name, the stored name into which it was merged
    for name, entry in incoming:
        digests = index.select_new_samples(entry, state.tombstones)
        other = name, RosterEntry(entry.details, digests)
        matches = index.find_matches(name, entry)
        if not (matches := [*dict.fromkeys(absorbed_names.get(one, one) for one in matches)]):
            added.append(other)
            continue
        own, *absorbed = (merged.pop(one) if one in merged else (one, unchanged.pop(one)) for one in matches)
        for person in (other, *absorbed):
            own = _merge_person(own, person)
        merged[matches[0]] = own
        absorbed_names = {old: matches[0] if new in matches else new for old, new in absorbed_names.items()}
        absorbed_names |= dict.fromkeys(matches[1:], matches[0])
    unchanged |= {name: entry for name, entry in merged.values() if state.roster.get(name) == entry}
    changed = [one for one in merged.values() if unchanged.get(one[0]) != one[1]]
    return GalleryState(_add_people(unchanged, changed + added), state.tombstones)


def merge_into_door(stored: GalleryState, published: Roster, tombstones: Tombstones) -> GalleryState:
    """Return a door's gallery with the leader's `published` people, and without what `tombstones` erase.

    The door keeps the people and samples that the leader lacks, and its own newer limits on access.
    """
    state = remove_erased_people(stored, tombstones)
    roster = dict(published)
    for name, entry in published.items():
        if state.roster.get(name) != entry and is_erased(entry.details, tombstones):
            del roster[name]
    differing = [(name, entry) for name, entry in state.roster.items() if roster.get(name) != entry]
    if not differing:
        return GalleryState(roster, state.tombstones)
    index, own_people = _RosterIndex(roster), []
    for name, entry in differing:
        digests = index.select_new_samples(entry, tombstones)
        if not (matches := index.find_matches(name, entry)):
            own_people.append((name, RosterEntry(entry.details, digests)))
            continue
        details, published_digests = roster[matches[0]]
        if entry.details.person_id not in details.merged_ids:
            details = _apply_newer_limits(details, entry.details)
        # The door's earlier events have these ids.
        own_ids = [one for one in entry.details.all_ids if one not in index.names_by_id]
        roster[matches[0]] = RosterEntry(
            replace(details, merged_ids=(*details.merged_ids, *own_ids)),
            _join_samples(published_digests, digests),
        )
    return GalleryState(_add_people(roster, own_people), state.tombstones)


def list_offers(roster: Roster, published: Roster) -> Roster:
    """Return the people of a door's `roster` whom the leader lacks, or has with other access or fewer samples."""
    return {
        name: entry
        for name, entry in roster.items()
        if not (other := published.get(name))
        or (
            entry != other
            and (
                _get_access(entry.details) != _get_access(other.details)
                or not {*entry.digests} <= {*other.digests}
            )
        )
    }


def reject_offers(stored: GalleryState, offers: Iterable[RosterEntry]) -> GalleryState:
    """Return a leader's gallery with the tombstones and revisions that remove `offers` from every door."""
    roster, tombstones, index = dict(stored.roster), stored.tombstones, _RosterIndex(stored.roster)
    for offer in offers:
        digests = index.select_new_samples(offer, Tombstones())
        if not (name := index.names_by_id.get(offer.details.person_id)):
            tombstones |= Tombstones.from_erased([RosterEntry(offer.details, digests)])
            continue
        tombstones |= Tombstones.from_erased(digests=digests)
        if offer.details.revision > (details := roster[name].details).revision:
            roster[name] = roster[name]._replace(
                details=replace(details, revision=offer.details.revision + 1)
            )
    return GalleryState(roster, tombstones)


def make_unique_name(name: str, taken_keys: set[str]) -> str:
    """Return `name`, or "name (2)" and so on if its key is in `taken_keys`. The result's key is added to them."""
    unique_name = name
    for number in count(2):
        if (key := compute_name_key(unique_name)) not in taken_keys:
            taken_keys.add(key)
            break
        unique_name = f"{name[: MAX_NAME_LENGTH - 10].rstrip()} ({number})"
    return unique_name


class _RosterIndex:
    def __init__(self, roster: Roster) -> None:
        self._roster = dict(roster)
        self.names_by_id = {one: name for name, entry in roster.items() for one in entry.details.all_ids}
        self._names_by_digest = {digest: name for name, entry in roster.items() for digest in entry.digests}

    def find_matches(self, name: str, entry: RosterEntry) -> list[str]:
        """Return the indexed names of this person: by id, or else by samples, since two files may give two ids."""
        if names := [self.names_by_id[one] for one in entry.details.all_ids if one in self.names_by_id]:
            return names
        owners = sorted({self._names_by_digest[one] for one in entry.digests if one in self._names_by_digest})
        return [
            owner
            for owner in owners
            if compute_name_key(owner) == compute_name_key(name)
            or {*entry.digests} <= {*self._roster[owner].digests}
        ][:1]

    def select_new_samples(self, entry: RosterEntry, tombstones: Tombstones) -> list[str]:
        digests = [digest for digest in entry.digests if digest not in self._names_by_digest]
        return _exclude_removed_samples(digests, tombstones)


def _exclude_removed_samples(digests: list[str], tombstones: Tombstones) -> list[str]:
    if not tombstones.hashes:
        return digests
    return [one for one in digests if tombstones.hashes.isdisjoint(Tombstones.from_erased((), [one]).hashes)]


def _join_samples(digests: list[str], other_digests: list[str]) -> list[str]:
    return sorted([*dict.fromkeys(digests + other_digests)][:MAX_SAMPLES_PER_PERSON])


def _get_access(details: Details) -> Mapping[str, object]:
    return {key: getattr(details, key) for key in ACCESS_FIELDS}


def _merge_person(own: NamedEntry, other: NamedEntry) -> NamedEntry:
    """Combine two states of one person. Where neither is known to be newer, `own` has precedence."""
    (name, (details, digests)), (other_name, (other_details, other_digests)) = own, other
    digests = _join_samples(digests, other_digests)
    if other_details.person_id in details.merged_ids:  # `other` precedes a merge
        return name, RosterEntry(details, digests)
    is_renamed = name in other_details.former_names and other_name not in details.former_names
    is_merged = details.person_id in other_details.merged_ids
    if is_renamed or is_merged:
        name, other_name, details, other_details = other_name, name, other_details, details
    if is_renamed or not {*other_details.all_ids} <= {*details.all_ids}:
        details = details.absorb_history(name, other_name, other_details)
    if other_details.revision > details.revision and not is_merged:
        newer_values = {key: getattr(other_details, key) for key in (*ACCESS_FIELDS, "revision")}
        details = replace(details, consent=details.consent or other_details.consent, **newer_values)
    return name, RosterEntry(details, digests)


def _apply_newer_limits(published: Details, own: Details) -> Details:
    """Return `published`, limited to the access that `own` also grants if `own` is newer."""
    if own.revision <= published.revision:
        return published
    limited = replace(
        published,
        groups=tuple(group for group in published.groups if group in own.groups),
        cards=tuple(card for card in published.cards if card in own.cards),
        until=min(published.until, own.until, key=lambda day: day or date.max),
    )
    return published if limited == published else replace(limited, revision=own.revision)


def _add_people(roster: Roster, people: list[NamedEntry]) -> Roster:
    """Return `roster` with `people`, each under a free name and without the cards and samples of others."""
    if not people:
        return roster
    roster, taken_keys = dict(roster), {*map(compute_name_key, roster)}
    taken_cards = {card for entry in roster.values() for card in entry.details.cards}
    taken_digests = {digest for entry in roster.values() for digest in entry.digests}
    for name, (details, all_digests) in people:
        if digests := [digest for digest in all_digests if digest not in taken_digests]:
            cards = tuple(card for card in details.cards if card not in taken_cards)
            roster[make_unique_name(name, taken_keys)] = RosterEntry(replace(details, cards=cards), digests)
            taken_cards.update(cards)
            taken_digests.update(digests)
    return roster
