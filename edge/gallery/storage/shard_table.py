"""The stored SVM: one row for each shard of people, fitted on that shard's templates only.

A shard is keyed by a hash of the templates that it was fitted on, so a refit finds the outdated ones by comparison.
"""

import hashlib
import json
import sqlite3
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from earedge.gallery.records import CropTemplateExtractor, is_occlusion
from earedge.gallery.storage import template_table
from earedge.gallery.storage.checksums import compute_checksum, write_section_checksum
from earedge.gallery.storage.database import build_row_filter, read_setting, write_setting
from earedge.gallery.storage.template_table import CorruptCacheError, RowIds
from earedge.recognition.matching import Classifier
from earedge.recognition.svm import partition_into_shards
from earedge.recognition.template import Template

ShardKey = tuple[str, int]  # the columns `source` and `checksum`

_IS_ROW_VALID = "checksum IS checksum(source, people, occluded_people, weights)"


class Shard(NamedTuple):
    row_ids: list[int]  # in `people`, in the order of the classifier's rows
    occluded_row_ids: list[int]  # of those whose SVM is fitted on an occluded sample
    classifier: Classifier


class _Member(NamedTuple):
    row_id: int
    person_id: str
    template_checksums: str | None


def is_complete(db: sqlite3.Connection) -> bool:
    """Return True if the shards are fitted on the current templates. `read_models_id` verifies the setting."""
    return bool(read_setting(db, "is_svm_complete"))


def write_completeness(db: sqlite3.Connection, is_svm_complete: bool) -> None:
    write_setting(db, "is_svm_complete", is_svm_complete)
    write_section_checksum(db, "svm")


def iterate_shards(
    db: sqlite3.Connection, loaded_shards: Mapping[ShardKey, Shard]
) -> Iterator[tuple[ShardKey, Shard]]:
    """Yield each shard that has a matched person. Those in `loaded_shards` are not read again."""
    layout = template_table.read_layout(db)
    for key in db.execute("SELECT source, checksum FROM shards ORDER BY source").fetchall():
        if key in loaded_shards:
            yield key, loaded_shards[key]
            continue
        query = "SELECT source, people, occluded_people, weights FROM shards WHERE source = ?"
        row = db.execute(query, key[:1]).fetchone()
        if not row or compute_checksum(*row) != key[1]:
            raise CorruptCacheError("its SVM is corrupt")
        if row_ids := json.loads(row[1]):
            classifier = Classifier.from_array(template_table.decode_rows(row[3], len(row_ids)), layout)
            yield key, Shard(row_ids, json.loads(row[2]), classifier)


def has_corrupt_rows(db: sqlite3.Connection) -> bool:
    return bool(db.execute(f"SELECT 1 FROM shards WHERE NOT {_IS_ROW_VALID}").fetchone())


def delete_corrupt_rows(db: sqlite3.Connection) -> None:
    db.execute(f"DELETE FROM shards WHERE NOT {_IS_ROW_VALID}")


def refit_shards(db: sqlite3.Connection, extractor: CropTemplateExtractor | None) -> None:
    """Refit the shards whose people or templates changed, after repairing those templates.

    Without `extractor`, a shard that lacks a valid template is left for the next process that has models.
    """
    members = _read_members(db, None)
    groups = [
        [members[index] for index in indexes]
        for indexes in partition_into_shards([member.person_id for member in members])
    ]
    groups_by_source = {_compute_source(group): group for group in groups}
    stored_sources = {source for (source,) in db.execute("SELECT source FROM shards")}
    outdated_sources = stored_sources - groups_by_source.keys()
    db.executemany("DELETE FROM shards WHERE source = ?", [(source,) for source in outdated_sources])
    is_svm_complete = True
    for source, group in groups_by_source.items():
        if source not in stored_sources:
            row_ids = [member.row_id for member in group]
            if template_table.repair_templates(db, extractor, row_ids):
                _fit_shard(db, row_ids)
            else:
                is_svm_complete = False
    write_completeness(db, is_svm_complete)


def _read_members(db: sqlite3.Connection, row_ids: RowIds) -> list[_Member]:
    query = f"""SELECT id, json_extract(details, '$.person_id'),
        (SELECT group_concat(checksum) FROM templates WHERE person = people.id)
        FROM people WHERE {build_row_filter("id", row_ids)} ORDER BY id"""
    return [*map(_Member._make, db.execute(query))]


def _compute_source(members: list[_Member]) -> str:
    text = ";".join(f"{member.row_id}:{member.template_checksums}" for member in members)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _fit_shard(db: sqlite3.Connection, member_row_ids: list[int]) -> None:
    matched = template_table.read_matched_templates(db, member_row_ids)
    row_ids, labels = np.unique([owner for owner, *_ in matched], return_inverse=True)
    weights = b""
    if matched:
        rows = template_table.decode_rows(b"".join(blob for *_, blob in matched), len(matched))
        classifier = Classifier.fit(Template.from_array(rows, template_table.read_layout(db)), labels)
        weights = classifier.to_array().astype(template_table.STORED_DTYPE).tobytes()
    values = (
        _compute_source(_read_members(db, member_row_ids)),  # a repair may have changed it
        json.dumps(row_ids.tolist()),
        json.dumps(sorted({owner for owner, reason, _ in matched if is_occlusion(reason)})),
        weights,
    )
    db.execute(
        "INSERT OR REPLACE INTO shards (source, people, occluded_people, weights, checksum) VALUES (?, ?, ?, ?, ?)",
        (*values, compute_checksum(*values)),
    )
