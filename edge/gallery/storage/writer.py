"""Opening a gallery file, its write transactions, and keeping its templates and SVM current."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from earedge.errors import EarEdgeError
from earedge.gallery.records import CropTemplateExtractor
from earedge.gallery.storage import shard_table, template_table
from earedge.gallery.storage.backup import BACKED_UP_VERSIONS, erase_from_backups, write_backup
from earedge.gallery.storage.checksums import verify_roster, write_section_checksum
from earedge.gallery.storage.database import (
    FORMAT_VERSION,
    create_private_file,
    migrate_schema,
    read_format_version,
    write_setting,
)
from earedge.gallery.storage.reader import GalleryReader
from earedge.gallery.storage.tombstones import Tombstones

Writer = TypeVar("Writer", bound="GalleryWriter")

# UnicodeDecodeError occurs when SQLite's own message quotes corrupt bytes.
_DATABASE_ERRORS = (sqlite3.Error, UnicodeDecodeError)


@dataclass
class _Transaction:
    needs_refit: bool = False
    extractor: CropTemplateExtractor | None = None  # for the refit's repairs
    has_new_tombstones: bool = False
    has_partial_change: bool = False  # a nested block raised after it had written
    commit_callbacks: list[Callable[[], None]] = field(default_factory=list)


class GalleryWriter(GalleryReader):
    """A reentrant context manager that closes the file, and converts SQLite's errors to EarEdgeError.

    An older format is migrated: in memory with `read_only`, and otherwise in place, after a backup.
    """

    def __init__(self, path: Path, *, create: bool = False, read_only: bool = False) -> None:
        self._transaction: _Transaction | None = None
        self._context_depth = 0
        if create:
            create_private_file(path)
        try:
            super().__init__(path)
            if read_format_version(self._db, path) < FORMAT_VERSION:
                if read_only:
                    self.detach_to_memory()
                with self.begin_write():
                    pass
        except _DATABASE_ERRORS as error:
            raise self._convert_error(error) from None

    def __enter__(self: Writer) -> Writer:
        self._context_depth += 1
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self._context_depth -= 1
        if not self._context_depth:
            self._db.close()
        if isinstance(error, _DATABASE_ERRORS):
            raise self._convert_error(error) from None

    def _convert_error(self, error: Exception) -> EarEdgeError:
        hint = "" if isinstance(error, sqlite3.OperationalError) else ". Move it aside, then import an export"
        return EarEdgeError(f"{self.path}: cannot use this gallery: {error}{hint}")

    @property
    def is_writing(self) -> bool:
        return self._transaction is not None

    @contextmanager
    def begin_write(self) -> Iterator[None]:
        """Run the block in one write transaction, and refit the SVM once. Reentrant; not inside `begin_read`."""
        if self._transaction:
            with self._join_transaction(self._transaction):
                yield
            return
        transaction = self._transaction = _Transaction()
        try:
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")  # a second writer blocks here, then sees this change
                change_count = self._db.total_changes
                self._verify_and_migrate()
                yield
                self._check_transaction(transaction)
                if self._db.total_changes != change_count:
                    self._prepare_commit(transaction)
        finally:
            self._transaction = None
        for callback in transaction.commit_callbacks:
            callback()

    def call_after_commit(self, callback: Callable[[], None]) -> None:
        """Call `callback` once the current write transaction has committed, or now if there is none."""
        if self._transaction:
            self._transaction.commit_callbacks.append(callback)
        else:
            callback()

    def refit_classifier(self, extractor: CropTemplateExtractor | None) -> None:
        """Refit the outdated shards now. If `extractor` has other models, that replaces every template."""
        with self.begin_write():
            with self._begin_template_change(extractor):
                pass
            self._run_pending_refit()

    def rebuild_templates(self, extractor: CropTemplateExtractor | None) -> None:
        """Verify every template and shard, then refit. Without `extractor`, corrupt templates are deleted."""
        with self.begin_write():
            with self._begin_template_change(extractor):
                template_table.repair_templates(self._db, extractor, None)
                shard_table.delete_corrupt_rows(self._db)
            self._run_pending_refit()

    @contextmanager
    def _begin_template_change(self, extractor: CropTemplateExtractor | None) -> Iterator[None]:
        """Run a block that changes templates or their owners. Those of other models are deleted first."""
        with self.begin_write():
            assert self._transaction
            models_id = self.read_models_id()
            if not models_id or (extractor and extractor.id != models_id):
                self._db.execute("DELETE FROM templates")
                self._db.execute("DELETE FROM shards")
                self._db.execute("DELETE FROM settings WHERE key IN ('models', 'layout')")
                if extractor:
                    write_setting(self._db, "models", extractor.id)
            self._transaction.needs_refit = True
            self._transaction.extractor = extractor or self._transaction.extractor
            yield
            shard_table.write_completeness(self._db, False)

    def _write_tombstones(self, tombstones: Tombstones) -> None:
        assert self._transaction
        if tombstones != self.read_tombstones():
            write_setting(self._db, "tombstones", sorted(tombstones.hashes))
            self._transaction.has_new_tombstones = True

    @contextmanager
    def _join_transaction(self, transaction: _Transaction) -> Iterator[None]:
        self._check_transaction(transaction)
        change_count = self._db.total_changes
        try:
            yield
        except BaseException:
            transaction.has_partial_change |= self._db.total_changes != change_count
            raise

    def _check_transaction(self, transaction: _Transaction) -> None:
        """Raise if the caller suppressed an error that left a partial change, or made SQLite roll back."""
        if transaction.has_partial_change or not self._db.in_transaction:
            raise EarEdgeError(f"{self.path}: a step of the transaction failed, so nothing was changed")

    def _verify_and_migrate(self) -> None:
        version = read_format_version(self._db, self.path)
        if version > 1:
            verify_roster(self._db, "roster" if version > 3 else "format_3_roster")
        if version < FORMAT_VERSION:
            if version in BACKED_UP_VERSIONS and not self._is_detached:
                write_backup(self.path, version)
            migrate_schema(self._db, version)

    def _run_pending_refit(self) -> None:
        assert self._transaction
        if self._transaction.needs_refit:
            shard_table.refit_shards(self._db, self._transaction.extractor)
            self._transaction.needs_refit = False

    def _prepare_commit(self, transaction: _Transaction) -> None:
        self._run_pending_refit()
        # Before the commit, so that an interrupted erasure is visibly incomplete, and is repeated.
        if transaction.has_new_tombstones and not self._is_detached:
            erase_from_backups(self.path, self.read_tombstones())
        write_section_checksum(self._db, "roster")
