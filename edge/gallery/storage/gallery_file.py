"""The changes that a gallery file allows. Each is one transaction, or a part of the caller's `begin_write`."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import msgspec

from earedge.errors import EarEdgeError, NotFoundError
from earedge.gallery.names import compute_name_key, create_person_id, normalize_name
from earedge.gallery.records import (
    CropResult,
    CropTemplateExtractor,
    Details,
    EnrollmentSample,
    PersonIdentity,
    Roster,
    SampleRecord,
    SiteCalibrations,
    check_size_limits,
    check_unique_cards,
    list_sample_keys,
)
from earedge.gallery.storage import template_table
from earedge.gallery.storage.checksums import SAMPLE_COLUMNS, compute_sample_checksum, write_section_checksum
from earedge.gallery.storage.database import open_connection, read_setting, write_setting
from earedge.gallery.storage.tombstones import Tombstones
from earedge.gallery.storage.writer import GalleryWriter
from earedge.system.files import replace_atomically

SampleLoader = Callable[[str], tuple[SampleRecord, CropResult]]  # from a digest


class GalleryFile(GalleryWriter):
    def copy_to(self, path: Path) -> None:
        """Atomically write a verified copy with mode 0600. Raise if `path` exists."""
        is_cache_valid = self.check_integrity()
        if path.exists():
            raise EarEdgeError(f"{path}: already exists")
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replace_atomically(path, mode=0o600) as temporary_path:
            with closing(open_connection(temporary_path)) as target:
                target.execute("PRAGMA journal_mode = OFF")
                self._db.backup(target)
            if not is_cache_valid:
                with GalleryFile(temporary_path) as copy:
                    copy.rebuild_templates(None)

    def add_samples(
        self,
        samples: Iterable[tuple[str, EnrollmentSample]],
        extractor: CropTemplateExtractor,
        changes: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> list[str | None]:
        """Add (name, sample) pairs, and apply `changes`, by name, to those people's details.

        Return for each sample None if it was added, or the name under which it is already stored.
        """
        with self._begin_template_change(extractor):
            accepted_names, owners, changed_names = set(), [], set()
            names_by_key: dict[str, str] = {}
            for name, sample in samples:
                owners.append(self.find_sample_owner(sample.digest))
                if owners[-1] is None:
                    changed_names.add(normalized_name := normalize_name(name))
                    if not self._find_row_ids([normalized_name]):
                        names_by_key = names_by_key or {
                            compute_name_key(one): one for one in self.read_names()
                        }
                        _register_name(normalized_name, names_by_key)
                        self._insert_person(
                            normalized_name, Details(enrolled=date.today(), person_id=create_person_id())
                        )
                    self._insert_sample(normalized_name, sample.digest, sample.record, sample.template)
                if owners[-1] in (None, name):
                    accepted_names.add(name)
            self.change_details(
                {name: one for name, one in (changes or {}).items() if name in accepted_names}
            )
            self._check_size_limits(changed_names)
        return owners

    def replace_roster(
        self,
        roster: Roster,
        tombstones: Tombstones,
        load_sample: SampleLoader,
        extractor: CropTemplateExtractor,
    ) -> None:
        """Make the file match `roster`, as `replace_people` does for everyone."""
        self.replace_people(None, roster, tombstones, load_sample, extractor)

    def replace_people(
        self,
        old_names: Collection[str] | None,
        roster: Roster,
        tombstones: Tombstones,
        load_sample: SampleLoader,
        extractor: CropTemplateExtractor,
    ) -> None:
        """Replace the people `old_names` (None for everyone) with `roster`, and all tombstones with `tombstones`.

        `load_sample` gets each digest that is not yet stored under its name.
        """
        with self.begin_write():
            old_roster = self.read_roster(old_names)
            if taken_names := self.read_details(roster.keys() - old_roster.keys()):
                raise EarEdgeError(f"{min(taken_names)} is already enrolled")
            check_size_limits(
                {name: len(entry.digests) for name, entry in roster.items()},
                self._count_people() - len(old_roster) + len(roster),
            )
            changed = {
                name: entry.details
                for name, entry in roster.items()
                if name not in old_roster or old_roster[name].details != entry.details
            }
            if _list_shard_inputs(roster) != _list_shard_inputs(old_roster):
                with self._begin_template_change(extractor):
                    self._replace_rows(old_roster, roster, load_sample)
            for name, details in changed.items():
                self._write_details(name, details)
            if any(details.cards for details in changed.values()):
                check_unique_cards(self.read_details())
            self._write_tombstones(tombstones)

    def rename_person(self, old_name: str, new_name: str) -> None:
        with self.begin_write():
            row_id, new_name = self._get_row_id(old_name), normalize_name(new_name)
            old_name, new_key = normalize_name(old_name), compute_name_key(new_name)
            for name in self.read_names():
                if name != old_name and compute_name_key(name) == new_key:
                    raise EarEdgeError(f"{name} is already enrolled")
            details = self.read_details([old_name])[old_name]
            self._db.execute("UPDATE people SET name = ? WHERE id = ?", (new_name, row_id))
            self._write_details(new_name, details.absorb_history(new_name, old_name, details))

    def change_details(
        self, changes_by_name: Mapping[str, Mapping[str, Any]]
    ) -> dict[str, tuple[Details, Details]]:
        """Apply all changes or none. Return the old and new details of each person whose details differ."""
        with self.begin_write():
            before = self.read_details(map(normalize_name, changes_by_name))
            after = dict(before)
            for name, changes in changes_by_name.items():
                self._get_row_id(name)
                after[normalize_name(name)] = after[normalize_name(name)].apply_changes(**changes)
            changed = {name: (old, after[name]) for name, old in before.items() if old != after[name]}
            if any(old.cards != new.cards for old, new in changed.values()):
                check_unique_cards(self.read_details() | after)
            for name in changed:
                self._write_details(name, after[name])
        return changed

    def remove_people(self, *names: str) -> list[PersonIdentity]:
        """Erase people from this file and its backups, and leave their tombstones."""
        with self.begin_write():
            row_ids = [(self._get_row_id(name),) for name in names]
            roster = self.read_roster(normalized_names := dict.fromkeys(map(normalize_name, names)))
            with self._begin_template_change(None):  # their templates were negatives in their shard's SVMs
                self._db.executemany("DELETE FROM people WHERE id = ?", row_ids)
            remaining = self.read_details()
            identities = [
                PersonIdentity.from_details(name, roster[name].details, remaining)
                for name in normalized_names
            ]
            erased_keys = {compute_name_key(name) for identity in identities for name in identity.names}
            for name, details in remaining.items():  # someone else may once have had an erased name
                kept_names = [one for one in details.former_names if compute_name_key(one) not in erased_keys]
                if len(kept_names) < len(details.former_names):
                    self._write_details(name, replace(details, former_names=tuple(kept_names)))
            tombstones = self.read_tombstones() | Tombstones.from_erased(roster.values())
            self._write_tombstones(tombstones.exclude_people(remaining.values()))
        return identities

    def remove_sample(self, name: str, sample_id: int) -> None:
        with self.begin_write():
            query = "SELECT id, digest FROM photos WHERE person = ?"
            digests = dict(self._db.execute(query, (self._get_row_id(name),)))
            if sample_id not in digests:
                raise NotFoundError(f"{name} has no view {sample_id}. See `earedge people show`")
            if len(digests) == 1:
                raise EarEdgeError(f"view {sample_id} is the only view of {name}; remove the person instead")
            with self._begin_template_change(None):
                self._db.execute("DELETE FROM photos WHERE id = ?", (sample_id,))
            self._write_tombstones(
                self.read_tombstones() | Tombstones.from_erased(digests=[digests[sample_id]])
            )

    def merge_people(self, source_name: str, target_name: str, extractor: CropTemplateExtractor) -> None:
        """Move the source's samples to the target, and delete the source.

        The target keeps its id, groups and last day, so that a merge opens no further door. It inherits the
        source's cards, ids and names, and a missing consent note.
        """
        with self._begin_template_change(extractor):
            ids = {"source": self._get_row_id(source_name), "target": self._get_row_id(target_name)}
            if ids["source"] == ids["target"]:
                raise EarEdgeError(f"{source_name} cannot be merged with themselves")
            self.read_person_samples(source_name)  # a corrupt crop must not get a valid checksum
            template_table.repair_templates(self._db, extractor, [ids["source"]])  # nor a corrupt template
            self._db.execute(
                "UPDATE photos SET person = :target, "
                "checksum = sample_checksum(:target, digest, crop, added, side, adapted) WHERE person = :source",
                ids,
            )
            self._db.execute(
                "UPDATE templates SET person = :target, checksum = checksum(photo, :target, fault, template) "
                "WHERE person = :source",
                ids,
            )
            source_name, target_name = normalize_name(source_name), normalize_name(target_name)
            details = self.read_details([source_name, target_name])
            source, target = details[source_name], details[target_name]
            target = target.apply_changes(
                consent=target.consent or source.consent, cards=target.cards + source.cards
            )
            self._write_details(target_name, target.absorb_history(target_name, source_name, source))
            self._db.execute("DELETE FROM people WHERE id = :source", ids)
            self._check_size_limits([target_name])

    def update_site_calibrations(self, update: Callable[[SiteCalibrations], SiteCalibrations]) -> None:
        """Replace the stored calibrations with `update(stored)`."""
        with self.begin_write():
            stored = self.read_site_calibrations()
            if (updated := update(stored)) == stored:
                return
            tails = {key: (value.start, value.scale, value.device) for key, value in updated.items()}
            baselines = {key: vars(value.baseline) for key, value in updated.items() if value.baseline}
            write_setting(self._db, "site_tails", tails)
            write_setting(self._db, "site_baselines", baselines)
            write_section_checksum(self._db, "site_baselines")

    def _replace_rows(self, old_roster: Roster, roster: Roster, load_sample: SampleLoader) -> None:
        """Delete and insert the people and samples in which the rosters differ."""
        old_keys = list_sample_keys(old_roster)
        self._db.executemany(
            "DELETE FROM photos WHERE digest = ?",
            [(digest,) for _, digest in old_keys - list_sample_keys(roster)],
        )
        self._db.executemany(
            "DELETE FROM people WHERE name = ?", [(name,) for name in old_roster.keys() - roster]
        )
        for name, entry in roster.items():
            if name not in old_roster:
                self._insert_person(name, entry.details)
            for digest in entry.digests:
                if (name, digest) not in old_keys:
                    if owner := self.find_sample_owner(digest):
                        raise EarEdgeError(f"a sample of {name} is already enrolled as {owner}")
                    self._insert_sample(name, digest, *load_sample(digest))

    def _count_people(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM people").fetchone()[0])

    def _check_size_limits(self, changed_names: Iterable[str]) -> None:
        sample_counts = {name: len(entry.digests) for name, entry in self.read_roster(changed_names).items()}
        check_size_limits(sample_counts, self._count_people())

    def _insert_person(self, name: str, details: Details) -> None:
        self._db.execute("INSERT INTO people (name) VALUES (?)", (name,))
        self._write_details(name, details)

    def _insert_sample(self, name: str, digest: str, record: SampleRecord, result: CropResult) -> None:
        (row_id,) = self._db.execute("SELECT id FROM people WHERE name = ?", (name,)).fetchone()
        values = row_id, digest, record.crop_png, record.added, record.side, int(record.is_adapted)
        query = f"INSERT INTO photos ({SAMPLE_COLUMNS}, checksum, id) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        sample_id = read_setting(self._db, "last_sample_id") + 1  # SQLite would reuse a deleted sample's id
        write_setting(self._db, "last_sample_id", sample_id)
        self._db.execute(query, (*values, compute_sample_checksum(*values), sample_id))
        template_table.write_template(self._db, sample_id, row_id, result)

    def _write_details(self, name: str, details: Details) -> None:
        self._db.execute(
            "UPDATE people SET details = ? WHERE name = ?", (msgspec.json.encode(details).decode(), name)
        )


def _register_name(name: str, names_by_key: dict[str, str]) -> None:
    if (similar_name := names_by_key.setdefault(compute_name_key(name), name)) != name:
        raise EarEdgeError(
            f"{name} is too similar to the name {similar_name}. Use that spelling, or one that differs more"
        )


def _list_shard_inputs(roster: Roster) -> dict[str, tuple[str, set[str]]]:
    """Return what the SVM depends on: each person's id, which selects their shard, and their samples."""
    return {name: (entry.details.person_id, {*entry.digests}) for name, entry in roster.items()}
