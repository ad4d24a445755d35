"""The copy that is kept of a gallery when it is migrated from an older format, and erasure from that copy."""

import logging
import sqlite3
from contextlib import closing
from pathlib import Path

from earedge.errors import EarEdgeError
from earedge.gallery.records import Details, RosterEntry
from earedge.gallery.storage.checksums import Section, verify_roster, write_section_checksum
from earedge.gallery.storage.database import FORMAT_VERSION, open_connection, read_format_version
from earedge.gallery.storage.tombstones import Tombstones
from earedge.system.files import replace_atomically, sync_directory
from earedge.system.temporary_directory import remove_orphans

BACKED_UP_VERSIONS = (1, 2)  # the older formats that a release wrote

logger = logging.getLogger(__name__)


def get_backup_path(gallery_path: Path, version: int) -> Path:
    return Path(f"{gallery_path.resolve()}.format{version}.bak")


def write_backup(gallery_path: Path, version: int) -> None:
    """Copy the gallery, which has format `version`. The caller holds its write lock, and has changed nothing."""
    path = get_backup_path(gallery_path, version)
    with (
        replace_atomically(path, mode=0o600) as temporary_path,
        closing(open_connection(gallery_path)) as source,
        closing(open_connection(temporary_path)) as target,
    ):
        target.execute("PRAGMA journal_mode = OFF")
        source.backup(target)
    sync_directory(path.parent)
    logger.info("Migrating the gallery to format %d. Its previous content is in %s", FORMAT_VERSION, path)


def erase_from_backups(gallery_path: Path, tombstones: Tombstones) -> None:
    """Delete the erased people and samples from every backup, and the partial copies that killed writers left."""
    backup_paths = [get_backup_path(gallery_path, version) for version in BACKED_UP_VERSIONS]
    for path in (gallery_path, *backup_paths):
        remove_orphans(path.parent, f".{path.name}.partial-")
    for path in filter(Path.is_file, backup_paths):
        try:
            with closing(open_connection(path)) as db, db:
                db.execute("BEGIN IMMEDIATE")
                if version := read_format_version(db, path):
                    _delete_erased_rows(db, version, tombstones)
        except (
            sqlite3.Error,
            UnicodeDecodeError,
            EarEdgeError,
        ) as error:  # a backup must not block an erasure
            logger.warning("Deleting the backup %s, since nobody can be erased from it: %s", path, error)
            path.unlink()
            Path(f"{path}-journal").unlink(missing_ok=True)


def _delete_erased_rows(db: sqlite3.Connection, version: int, tombstones: Tombstones) -> None:
    roster_section: Section = "roster" if version > 3 else "format_3_roster"
    if version > 1:
        verify_roster(db, roster_section)
    digests_by_row: dict[int, list[str]] = {}
    for row_id, digest in db.execute("SELECT person, digest FROM photos ORDER BY id"):
        digests_by_row.setdefault(row_id, []).append(digest)
    for row_id, digests in digests_by_row.items():
        erased_digests = [(digest,) for digest in digests if tombstones.has_sample(digest)]
        db.executemany("DELETE FROM photos WHERE digest = ?", erased_digests)
        if len(erased_digests) == len(digests) or tombstones.has_person(RosterEntry(Details(), digests)):
            db.execute("DELETE FROM people WHERE id = ?", (row_id,))
    if db.total_changes:
        # The deleted templates were negatives in every SVM. Without `models`, any release refits them.
        db.execute("UPDATE people SET svm = NULL")
        if version > 3:  # the backup was migrated, by being opened as a gallery
            db.execute("DELETE FROM shards")
        db.execute("DELETE FROM settings WHERE key = 'models'")
        if version > 1:
            write_section_checksum(db, roster_section)
