"""The stored templates. They are derived from the crops, so they can be rebuilt.

A `row_ids` parameter selects people by their row in `people`, and None selects everyone.
"""

import sqlite3
from collections.abc import Collection

import numpy as np

from earedge.arrays import Floats
from earedge.gallery.records import CropResult, CropTemplateExtractor, DegradedTemplate, UsableSample
from earedge.gallery.storage.checksums import compute_checksum, is_section_valid
from earedge.gallery.storage.database import (
    build_row_filter,
    read_setting,
    read_verified_sample,
    write_setting,
)
from earedge.recognition.template import Template, TemplateLayout
from earedge.results import RejectionReason, Side

RowIds = Collection[int] | None

STORED_DTYPE = np.dtype("<f2")
_IS_ROW_VALID = "templates.checksum IS checksum(photo, templates.person, fault, templates.template)"
# A row with both a fault and a template is degraded. It is matched only if its person has no row without a fault.
_IS_MATCHED = """(fault ISNULL OR templates.template NOT NULL AND NOT EXISTS (
    SELECT 1 FROM templates AS other WHERE other.person = templates.person AND other.fault ISNULL))"""
# Through `photos`, whose index is covered by the roster's checksum.
_JOINED_TABLES = "photos CROSS JOIN templates ON photo = photos.id"


class CorruptCacheError(sqlite3.DatabaseError):
    """A template or an SVM shard fails its checksum. `GalleryFile.rebuild_templates` repairs it."""


def read_models_id(db: sqlite3.Connection) -> str | None:
    """Return the `templates_id` that the templates belong to, or None if it is missing or corrupt."""
    return read_setting(db, "models") if is_section_valid(db, "svm") else None


def read_layout(db: sqlite3.Connection) -> TemplateLayout:
    return TemplateLayout(*read_setting(db, "layout") or (0, 0, 0))


def decode_rows(content: bytes, row_count: int) -> Floats:
    """Return finite STORED_DTYPE values as float32. On x86, `astype` takes 5 times as long."""
    bits = np.frombuffer(content, "<i2").astype(np.int32)
    bits <<= 13  # aligns the mantissa
    bits &= ~0x70000000  # clears the extension of the sign
    values = bits.view(np.float32)
    values *= np.float32(2.0 ** (127 - 15))  # the difference of the exponent biases
    return values.reshape(row_count, -1)


def list_invalid_samples(db: sqlite3.Connection, row_ids: RowIds) -> list[tuple[int, int]]:
    """Return the id and the owner of each sample whose template is missing or fails its checksum."""
    query = f"""SELECT photos.id, photos.person FROM photos LEFT JOIN templates ON photo = photos.id
        WHERE {build_row_filter("photos.person", row_ids)} AND NOT {_IS_ROW_VALID}"""
    return db.execute(query).fetchall()


def has_corrupt_rows(db: sqlite3.Connection) -> bool:
    return bool(db.execute(f"SELECT 1 FROM templates WHERE NOT {_IS_ROW_VALID}").fetchone())


def count_matched_templates(db: sqlite3.Connection, row_ids: RowIds) -> dict[int, int]:
    """Return the number of templates that the SVM is fitted on, by the person's row."""
    query = f"""SELECT photos.person, count(*) FROM {_JOINED_TABLES}
        WHERE {build_row_filter("photos.person", row_ids)} AND {_IS_MATCHED} GROUP BY photos.person"""
    return dict(db.execute(query))


def read_matched_templates(
    db: sqlite3.Connection, row_ids: Collection[int]
) -> list[tuple[int, RejectionReason | None, bytes]]:
    """Return the owner, the fault and the encoded template of each sample that the SVM is fitted on."""
    query = f"""SELECT photos.person, fault, templates.template FROM {_JOINED_TABLES}
        WHERE {build_row_filter("photos.person", row_ids)} AND {_IS_MATCHED} ORDER BY photos.person, photos.id"""
    return db.execute(query).fetchall()


def read_poses(db: sqlite3.Connection, row_ids: RowIds) -> dict[int, list[tuple[Side | None, Floats]]]:
    """Return the side and pose of each sample without a fault, by the person's row."""
    query = f"""SELECT photos.person, side, substr(templates.template, -:count, :count) FROM {_JOINED_TABLES}
        WHERE {build_row_filter("photos.person", row_ids)} AND fault ISNULL"""
    poses: dict[int, list[tuple[Side | None, Floats]]] = {}
    for row_id, side, pose in db.execute(query, {"count": read_layout(db).pose * STORED_DTYPE.itemsize}):
        poses.setdefault(row_id, []).append(
            (side, np.frombuffer(pose or b"", STORED_DTYPE).astype(np.float32))
        )
    return poses


def read_usable_samples(db: sqlite3.Connection, row_id: int) -> list[UsableSample]:
    """Return one person's samples without a fault."""
    if list_invalid_samples(db, [row_id]):
        raise CorruptCacheError("a template is missing or corrupt")
    query = f"""SELECT side, adapted, templates.template FROM {_JOINED_TABLES}
        WHERE photos.person = ? AND fault ISNULL ORDER BY photos.id"""
    layout = read_layout(db)
    return [
        UsableSample(side, bool(adapted), Template.from_array(decode_rows(blob, 1)[0], layout))
        for side, adapted, blob in db.execute(query, (row_id,)).fetchall()
    ]


def write_template(db: sqlite3.Connection, sample_id: int, row_id: int, result: CropResult) -> None:
    reason, template = (
        (result.reason, result.template) if isinstance(result, DegradedTemplate) else (None, result)
    )
    values: tuple[object, ...] = (sample_id, row_id, template, None)
    if not isinstance(template, str):
        write_setting(db, "layout", template.layout)  # so that a refit needs no models
        values = sample_id, row_id, reason, template.to_array().astype(STORED_DTYPE).tobytes()
    db.execute(
        "INSERT OR REPLACE INTO templates (photo, person, fault, template, checksum) VALUES (?, ?, ?, ?, ?)",
        (*values, compute_checksum(*values)),
    )


def repair_templates(
    db: sqlite3.Connection, extractor: CropTemplateExtractor | None, row_ids: RowIds
) -> bool:
    """Extract each missing or corrupt template again or, without `extractor`, delete it.

    Return True if every selected sample now has a valid template.
    """
    invalid_samples = list_invalid_samples(db, row_ids)
    for sample_id, row_id in invalid_samples:
        if extractor:
            template = extractor.extract_template(read_verified_sample(db, sample_id).crop_png)
            write_template(db, sample_id, row_id, template)
        else:
            db.execute("DELETE FROM templates WHERE photo = ?", (sample_id,))
    return bool(extractor) or not invalid_samples
