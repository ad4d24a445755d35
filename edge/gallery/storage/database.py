"""Opening a gallery's SQLite file: its schema, its settings, and the migration from older formats."""

import json
import os
import sqlite3
import uuid
from collections.abc import Collection
from pathlib import Path
from typing import Any
from urllib.parse import quote

from earedge.errors import EarEdgeError, NotFoundError
from earedge.gallery.names import create_person_id, derive_person_id
from earedge.gallery.records import SampleRecord
from earedge.gallery.storage.checksums import (
    SAMPLE_COLUMNS,
    compute_checksum,
    compute_sample_checksum,
    is_section_valid,
    write_section_checksum,
)

FORMAT_VERSION = 4
APPLICATION_ID = 0x45415231  # "EAR1"
LOCK_TIMEOUT_S = 120

_FORMAT_1_SCHEMA = (
    "CREATE TABLE settings (key TEXT PRIMARY KEY, value TEXT NOT NULL)",
    "CREATE TABLE people (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, svm BLOB)",
    """CREATE TABLE photos (
        id INTEGER PRIMARY KEY, person INTEGER NOT NULL REFERENCES people ON DELETE CASCADE,
        digest TEXT NOT NULL UNIQUE, template BLOB, crop BLOB NOT NULL)""",
    "CREATE INDEX photos_by_person ON photos (person)",
    f"PRAGMA application_id = {APPLICATION_ID}",
)
_MIGRATION_TO_FORMAT_2 = (
    "ALTER TABLE people ADD COLUMN details TEXT NOT NULL DEFAULT '{}'",
    "ALTER TABLE photos ADD COLUMN added TEXT",
    "ALTER TABLE photos ADD COLUMN checksum INTEGER",
    # Templates have their own table, so that a refit does not have to read past the crops.
    """CREATE TABLE templates (
        photo INTEGER PRIMARY KEY REFERENCES photos ON DELETE CASCADE,
        person INTEGER NOT NULL, fault TEXT, checksum INTEGER NOT NULL, template BLOB)""",
    "UPDATE photos SET template = NULL, checksum = checksum(person, digest, crop, added)",
)
_MIGRATION_TO_FORMAT_3 = (
    "ALTER TABLE photos ADD COLUMN side TEXT",
    "ALTER TABLE photos ADD COLUMN adapted INTEGER",
)
_MIGRATION_TO_FORMAT_4 = (
    "UPDATE people SET svm = NULL",
    "DELETE FROM settings WHERE key = 'occluded_people'",
    # It covers the digests, so that listing them reads no page of a crop.
    "CREATE INDEX digests_by_person ON photos (person, id, digest)",
    "DROP INDEX photos_by_person",
    "CREATE INDEX templates_by_person ON templates (person, photo, checksum)",
    """CREATE TABLE shards (
        source TEXT PRIMARY KEY, checksum INTEGER NOT NULL,
        people TEXT NOT NULL, occluded_people TEXT NOT NULL, weights BLOB NOT NULL)""",
    "INSERT INTO settings SELECT 'last_sample_id', coalesce(max(id), 0) FROM photos",
    "PRAGMA user_version = 4",
)


def create_private_file(path: Path) -> None:
    """Create `path` with mode 0600 if it is missing. SQLite would follow the umask; its journal copies the mode."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        os.close(os.open(path, os.O_CREAT, 0o600))


def open_connection(path: Path | None) -> sqlite3.Connection:
    """Connect to an existing file, or to memory if `path` is None. The caller manages transactions."""
    if path and not path.is_file():
        raise NotFoundError(f"{path}: {'a directory, not a gallery' if path.is_dir() else 'no such gallery'}")
    # `Path.as_uri` would import urllib.request, and with it ssl and email.
    uri = f"file:{quote(os.fsencode(path.resolve().as_posix()), safe='/:')}?mode=rw" if path else ":memory:"
    connection = sqlite3.connect(uri, uri=True, timeout=LOCK_TIMEOUT_S, isolation_level=None)
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA secure_delete = ON")  # a removed person's bytes are overwritten
    connection.execute("PRAGMA trusted_schema = OFF")
    connection.execute("PRAGMA cell_size_check = ON")
    connection.create_function("checksum", -1, compute_checksum)
    connection.create_function("sample_checksum", -1, compute_sample_checksum)
    return connection


def read_format_version(connection: sqlite3.Connection, path: Path | None) -> int:
    """Return the format version, or 0 for the empty file that an interrupted first enrollment leaves."""
    application_id, version, table_count = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application_id or table_count):
        return 0
    if application_id != APPLICATION_ID:
        raise EarEdgeError(f"{path}: not an earedge gallery")
    if version > FORMAT_VERSION:
        raise EarEdgeError(f"{path}: has gallery format {version}, from a newer earedge. Upgrade earedge")
    return max(1, int(version))


def migrate_schema(connection: sqlite3.Connection, version: int) -> None:
    """Migrate from `version` to FORMAT_VERSION. The caller writes the roster's checksum."""
    if version < 2:
        _migrate_to_format_2(connection, version)
    # Format 2 kept no template of a rejected crop, so a person with only such crops needs a rebuild.
    lacks_templates = version < 3 and connection.execute("SELECT id FROM people WHERE svm ISNULL").fetchall()
    if lacks_templates or not is_section_valid(connection, "format_3_svm"):
        connection.execute("DELETE FROM settings WHERE key = 'models'")
    if version < 3:
        _migrate_to_format_3(connection)
    for statement in _MIGRATION_TO_FORMAT_4:
        connection.execute(statement)
    write_section_checksum(connection, "svm")  # without `is_svm_complete`, so the first use fits the shards


def _migrate_to_format_3(connection: sqlite3.Connection) -> None:
    for statement in _MIGRATION_TO_FORMAT_3:
        connection.execute(statement)
    query = """SELECT id, details, (SELECT digest FROM photos WHERE person = people.id ORDER BY photos.id LIMIT 1)
        FROM people"""
    for row_id, details, first_digest in connection.execute(query).fetchall():
        person_id = derive_person_id(first_digest) if first_digest else create_person_id()
        details = json.dumps(json.loads(details) | {"person_id": person_id})
        connection.execute("UPDATE people SET details = ? WHERE id = ?", (details, row_id))


def _migrate_to_format_2(connection: sqlite3.Connection, version: int) -> None:
    """Format 1 had no checksums, so its templates are discarded."""
    for statement in (*(() if version else _FORMAT_1_SCHEMA), *_MIGRATION_TO_FORMAT_2):
        connection.execute(statement)
    models_id, tail = read_setting(connection, "models"), read_setting(connection, "site_tail")
    connection.execute("DELETE FROM settings")
    try:
        tails = {str(models_id): [float(tail[0]), float(tail[1]), uuid.getnode()]} if tail else {}
    except (TypeError, ValueError, LookupError):
        raise sqlite3.DatabaseError("its site calibration is corrupt") from None
    write_setting(connection, "site_tails", tails)


def build_row_filter(column: str, row_ids: Collection[int] | None) -> str:
    """Return an SQL condition that `column` is one of `row_ids`. None accepts every row."""
    return "1" if row_ids is None else f"{column} IN ({','.join(f'{row_id:d}' for row_id in row_ids)})"


def read_setting(connection: sqlite3.Connection, key: str) -> Any:
    row = connection.execute("SELECT value FROM settings WHERE key = ?", (key,)).fetchone()
    try:
        return json.loads(row[0]) if row else None
    except (ValueError, TypeError):
        raise sqlite3.DatabaseError(f"its setting `{key}` is corrupt") from None


def write_setting(connection: sqlite3.Connection, key: str, value: object) -> None:
    connection.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", (key, json.dumps(value)))


def read_verified_sample(connection: sqlite3.Connection, sample_id: int) -> SampleRecord:
    """Raise sqlite3.DatabaseError if the sample's row fails its checksum."""
    query = f"SELECT {SAMPLE_COLUMNS}, checksum FROM photos WHERE id = ?"
    row = connection.execute(query, (sample_id,)).fetchone()
    if not row or compute_sample_checksum(*row[:-1]) != row[-1]:
        # A service logs this, so it holds no name.
        raise sqlite3.DatabaseError(f"view {sample_id} is corrupt, and `earedge doctor` names its owner")
    return SampleRecord(bytes(row[2]), row[3], row[4], bool(row[5]))
