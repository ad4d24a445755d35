"""Queries on a gallery file. Each verifies the checksums of the data that it returns."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from earedge.errors import NotFoundError
from earedge.gallery.names import normalize_name
from earedge.gallery.records import (
    CalibrationBaseline,
    Details,
    Person,
    Roster,
    RosterEntry,
    SampleRecord,
    SiteCalibration,
    SiteCalibrations,
    StoredSample,
    UsableSample,
)
from earedge.gallery.storage import shard_table, template_table
from earedge.gallery.storage.checksums import SAMPLE_COLUMNS, is_section_valid, verify_roster
from earedge.gallery.storage.database import (
    build_row_filter,
    open_connection,
    read_setting,
    read_verified_sample,
)
from earedge.gallery.storage.shard_table import Shard, ShardKey
from earedge.gallery.storage.tombstones import Tombstones
from earedge.recognition.coverage import compute_coverage
from earedge.recognition.template import Template

Names = Iterable[str] | None

_DETAILS_DECODER = msgspec.json.Decoder(Details)


class GalleryReader:
    """A `names` parameter selects those of its people who are enrolled, and None selects everyone."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._db = open_connection(path)
        self._is_detached = False

    def detach_to_memory(self) -> None:
        """Continue on an in-memory copy, so that the file is neither locked nor changed."""
        with closing(self._db) as file_connection:
            self._db = open_connection(None)
            file_connection.backup(self._db)
        self._is_detached = True

    @contextmanager
    def begin_read(self) -> Iterator[None]:
        """Run the block in one read transaction, after verifying the roster's checksum. Reentrant."""
        if self._db.in_transaction:
            yield
            return
        with self._db:
            self._db.execute("BEGIN")
            verify_roster(self._db)
            yield

    def read_names(self) -> list[str]:
        with self.begin_read():
            return [name for (name,) in self._db.execute("SELECT name FROM people ORDER BY name")]

    def read_names_by_row(self) -> dict[int, str]:
        with self.begin_read():
            return dict(self._db.execute("SELECT id, name FROM people"))

    def read_details(self, names: Names = None) -> dict[str, Details]:
        with self.begin_read():
            condition = build_row_filter("id", self._find_row_ids(names))
            rows = self._db.execute(f"SELECT name, details FROM people WHERE {condition} ORDER BY name")
            return {name: _DETAILS_DECODER.decode(details) for name, details in rows}

    def find_names_by_id(self, person_ids: Iterable[str]) -> dict[str, str]:
        """Return the name of each of `person_ids` that is enrolled, or was merged into someone who is."""
        query = """SELECT json_extract(details, '$.person_id'), name FROM people UNION ALL
            SELECT value, name FROM people, json_each(details, '$.merged_ids')"""
        selected_ids = {*person_ids}
        with self.begin_read():
            return {
                person_id: name for person_id, name in self._db.execute(query) if person_id in selected_ids
            }

    def find_sample_owner(self, digest: str) -> str | None:
        query = "SELECT name FROM people JOIN photos ON person = people.id WHERE digest = ?"
        with self.begin_read():
            return next((name for (name,) in self._db.execute(query, (digest,))), None)

    def read_person_fingerprints(self) -> dict[str, tuple[str, str]]:
        """Return by `person_id` each name, and a hash that changes with the name, the details and the samples."""
        query = """SELECT json_extract(details, '$.person_id'), name, details, digests FROM people LEFT JOIN (
                SELECT person, group_concat(digest) AS digests FROM photos GROUP BY person
            ) ON person = people.id"""
        with self.begin_read():
            return {
                row[0]: (row[1], hashlib.sha256(f"{row[1]}\n{row[2]}\n{row[3]}".encode()).hexdigest()[:32])
                for row in self._db.execute(query)
            }

    def read_tombstones(self) -> Tombstones:
        with self.begin_read():
            return Tombstones(frozenset(read_setting(self._db, "tombstones") or ()))

    def list_people(self, names: Names = None) -> list[Person]:
        with self.begin_read():
            details = self.read_details(names)
            row_ids = None if names is None else self._find_row_ids(details)
            poses = template_table.read_poses(self._db, row_ids)
            matched_counts = template_table.count_matched_templates(self._db, row_ids)
            query = f"""SELECT name, people.id, count(photos.id), max(fault) FROM people
                LEFT JOIN photos ON photos.person = people.id LEFT JOIN templates ON photo = photos.id
                WHERE {build_row_filter("people.id", row_ids)} GROUP BY name ORDER BY name"""
            return [
                Person(
                    name,
                    sample_count,
                    matched_counts.get(row_id, 0),
                    reason,
                    details[name],
                    compute_coverage(poses.get(row_id, ())),
                )
                for name, row_id, sample_count, reason in self._db.execute(query)
            ]

    def read_template_fingerprints(self) -> dict[str, str | None]:
        """Return by name a string that changes with the person's templates, or None if they have none."""
        query = """SELECT name, (SELECT group_concat(photo || ':' || checksum) FROM templates WHERE person = people.id)
            FROM people ORDER BY name"""
        with self.begin_read():
            return dict(self._db.execute(query))

    def iterate_samples(self) -> Iterator[tuple[str, str, bytes, str | None]]:
        """Yield each sample's owner, digest, crop and date."""
        query = "SELECT name, digest, photos.id, added FROM people JOIN photos ON person = people.id"
        with self.begin_read():
            for name, digest, sample_id, added in self._db.execute(query):
                yield name, digest, read_verified_sample(self._db, sample_id).crop_png, added

    def read_roster(self, names: Names = None) -> Roster:
        with self.begin_read():
            roster = {name: RosterEntry(details, []) for name, details in self.read_details(names).items()}
            condition = build_row_filter("person", None if names is None else self._find_row_ids(roster))
            query = f"""SELECT name, digest FROM photos CROSS JOIN people ON person = people.id
                WHERE {condition} ORDER BY person, photos.id"""
            for name, digest in self._db.execute(query):
                roster[name].digests.append(digest)
        return roster

    def read_sample(self, digest: str) -> SampleRecord:
        with self.begin_read():
            row = self._db.execute("SELECT id FROM photos WHERE digest = ?", (digest,)).fetchone()
            if not row:
                raise NotFoundError(f"a sample was removed from {self.path} while it was being read")
            return read_verified_sample(self._db, row[0])

    def read_person_samples(self, name: str) -> list[StoredSample]:
        query = "SELECT id, fault FROM photos LEFT JOIN templates ON photo = id WHERE photos.person = ?"
        with self.begin_read():
            return [
                StoredSample(sample_id, fault=reason, **read_verified_sample(self._db, sample_id)._asdict())
                for sample_id, reason in self._db.execute(query, (self._get_row_id(name),)).fetchall()
            ]

    def read_usable_samples(self, name: str) -> list[UsableSample]:
        """Return the person's samples that pass the enrollment quality limits, oldest first."""
        with self.begin_read():
            return template_table.read_usable_samples(self._db, self._get_row_id(name))

    def read_person_templates(self, name: str) -> Template | None:
        """Return the templates of `read_usable_samples`, stacked, or None if there is none."""
        samples = self.read_usable_samples(name)
        return Template.stack([sample.template for sample in samples]) if samples else None

    def iterate_shards(
        self, loaded_shards: Mapping[ShardKey, Shard] | None = None
    ) -> Iterator[tuple[ShardKey, Shard]]:
        """Yield the SVM's shards, taking those of `loaded_shards` from there. Call it inside a transaction."""
        return shard_table.iterate_shards(self._db, loaded_shards or {})

    def read_site_calibrations(self) -> SiteCalibrations:
        with self.begin_read():
            baselines = read_setting(self._db, "site_baselines")
            has_baselines = baselines is not None or read_setting(self._db, "site_baselines_checksum")
            if has_baselines and not is_section_valid(self._db, "site_baselines"):
                raise sqlite3.DatabaseError("its site calibration is corrupt")
            baselines = msgspec.convert(baselines or {}, dict[str, CalibrationBaseline])
            return {
                models_id: SiteCalibration(start, scale, device, baselines.get(models_id))
                for models_id, (start, scale, device) in read_setting(self._db, "site_tails").items()
            }

    def read_models_id(self) -> str | None:
        with self.begin_read():
            return template_table.read_models_id(self._db)

    def has_complete_classifier(self) -> bool:
        """Return True if the SVM is fitted on the current templates. Each shard is verified when it is read."""
        with self.begin_read():
            return bool(self.read_models_id()) and shard_table.is_complete(self._db)

    def has_valid_templates(self, names: Names = None) -> bool:
        """Return True if each of their samples has a template that passes its checksum."""
        with self.begin_read():
            return not template_table.list_invalid_samples(self._db, self._find_row_ids(names))

    def check_integrity(self) -> bool:
        """Raise if primary data is corrupt. Return False if only the templates or the SVM are."""
        with self.begin_read():
            (result,) = self._db.execute("PRAGMA integrity_check").fetchone()
            if result != "ok":
                raise sqlite3.DatabaseError(f"it is corrupt ({result})")
            query = f"""SELECT photos.id, name FROM photos LEFT JOIN people ON person = people.id
                WHERE checksum IS NOT sample_checksum({SAMPLE_COLUMNS})"""
            if corrupt := self._db.execute(query).fetchall():
                raise sqlite3.DatabaseError("view {} of {} is corrupt".format(*corrupt[0]))
            self.read_site_calibrations()
            if not is_section_valid(self._db, "svm") or shard_table.has_corrupt_rows(self._db):
                return False
            if self.has_complete_classifier():
                return self.has_valid_templates()
            return not template_table.has_corrupt_rows(self._db)

    def _find_row_ids(self, names: Names) -> list[int] | None:
        if names is None:
            return None
        query = "SELECT id FROM people WHERE name = ?"
        return [row_id for name in names for (row_id,) in self._db.execute(query, (name,))]

    def _get_row_id(self, name: str) -> int:
        if not (row_ids := self._find_row_ids([normalize_name(name)])):
            raise NotFoundError(f"nobody named {name} is in {self.path}")
        return row_ids[0]
