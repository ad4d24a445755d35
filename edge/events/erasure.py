"""Erasing people from everything that a device stores."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path

from earedge.errors import EarEdgeError, NotFoundError
from earedge.events.database import get_store_path
from earedge.events.gallery_index import GalleryIndex, PeopleView
from earedge.events.log_files import (
    RecordFilter,
    clear_log,
    list_existing_log_files,
    list_registered_logs,
)
from earedge.events.sinks.outbox import delete_outbox_events, find_outbox_files
from earedge.events.store import EventStore
from earedge.gallery.gallery import Gallery
from earedge.gallery.import_export import RosterDiff
from earedge.gallery.names import compute_name_key, normalize_name
from earedge.gallery.records import Details, PersonIdentity
from earedge.system.worker import Worker

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ErasureWatcherConfig:
    poll_interval_s: float = 0.2  # between two checks of the gallery file
    retry_interval_s: float = 60.0  # after a file could not be cleared


DEFAULT_ERASURE_WATCHER_CONFIG = ErasureWatcherConfig()


def erase(gallery: Gallery, names: Sequence[str], logs: Sequence[str | PathLike[str]] = ()) -> int:
    """Erase `names` from `gallery`, its event store and outboxes, its runs' logs and `logs`.

    Return the number of deleted records. Case and spacing are ignored. A name that is not enrolled is erased
    from the events. If a name occurs nowhere, NotFoundError is raised and nothing is erased.
    """
    enrolled_names, log_paths = gallery.names(), [*map(Path, logs)]
    spellings = {name: _find_enrolled_spelling(name, enrolled_names) for name in names}
    other_names = [name for name, spelling in spellings.items() if not spelling]
    for name in other_names:
        if not _count_records(gallery.path, RecordFilter(names=[name], kept_ids=[]), log_paths):
            raise NotFoundError(f"nobody named {name} is in {gallery.path}, its event store or the logs")
    filters = [RecordFilter(names=other_names, kept_ids=[])] if other_names else []
    if erased_names := {*filter(None, spellings.values())}:
        filters.insert(0, _make_filter(gallery, gallery.erase(*erased_names)))
    deleted_count = delete_records(gallery.path, filters, log_paths)
    for log in log_paths:  # a mistyped path must not pass for a cleared log
        try:
            list_existing_log_files(log)
        except EarEdgeError as error:
            raise EarEdgeError(f"{error}. All else was removed") from None
    return deleted_count


def replace_people(gallery: Gallery, source: str | PathLike[str], *, force: bool = False) -> RosterDiff:
    """Call `Gallery.replace_from`, and delete the events of the people that it erases."""
    diff = gallery.replace_from(source, force=force)
    delete_erased_events(gallery, diff.erased)
    return diff


def delete_erased_events(gallery: Gallery, people: Sequence[PersonIdentity]) -> None:
    """Delete the events of `people`, who were just erased from `gallery`."""
    if people:
        delete_records(gallery.path, [_make_filter(gallery, people)])


def delete_records(gallery_path: Path, filters: Sequence[RecordFilter], logs: Sequence[Path] = ()) -> int:
    """Delete what `filters` select from every file of events. One file's failure spares no other file."""
    tasks: list[Callable[[RecordFilter], int]] = [
        partial(_clear_store, get_store_path(gallery_path)),
        lambda selection: delete_outbox_events(gallery_path, selection.matches),
        *(partial(clear_log, log) for log in _list_logs(gallery_path, logs)),
    ]
    deleted_count, failures = 0, []
    for selection in filters:
        for task in tasks:
            try:
                deleted_count += task(selection)
            except (EarEdgeError, OSError) as error:
                failures.append(str(error))
    if failures:
        causes = "; ".join(dict.fromkeys(failures))
        raise EarEdgeError(f"{causes}. All else was removed. Correct this, and repeat the erasure")
    return deleted_count


def _make_filter(gallery: Gallery, people: Sequence[PersonIdentity]) -> RecordFilter:
    """Select every erased id, so that an interrupted erasure is completed, and the names of `people`."""
    return RecordFilter(
        tombstone_hashes=[*gallery.read_tombstones().hashes],
        names=[name for person in people for name in person.names],
        kept_ids=[person_id for details in gallery.read_details().values() for person_id in details.all_ids],
    )


def _list_logs(gallery_path: Path, logs: Sequence[Path]) -> list[Path]:
    return [*dict.fromkeys(log.absolute() for log in (*logs, *list_registered_logs(gallery_path)))]


def _select_labels(store: EventStore, selection: RecordFilter) -> list[tuple[str, str]]:
    return [
        label for label in store.list_labels() if selection.matches({"person_id": label[0], "name": label[1]})
    ]


def _clear_store(path: Path, selection: RecordFilter) -> int:
    if not path.exists():
        return 0
    with EventStore(path) as store:
        return store.delete_people(_select_labels(store, selection))


def _count_records(gallery_path: Path, selection: RecordFilter, logs: Sequence[Path]) -> int:
    """Return a positive number if `selection` occurs in any file of events."""
    count = len(find_outbox_files(gallery_path, selection.matches))
    if (store_path := get_store_path(gallery_path)).exists():
        with EventStore(store_path) as store:
            count += len(_select_labels(store, selection))
    return count or sum(clear_log(log, selection, is_dry_run=True) for log in _list_logs(gallery_path, logs))


def _find_enrolled_spelling(name: str, enrolled_names: Sequence[str]) -> str | None:
    """Return the enrolled spelling of `name`. A gallery of format 1 may have two; an exact match is preferred."""
    spellings = [other for other in enrolled_names if compute_name_key(other) == compute_name_key(name)]
    if normalize_name(name) in spellings:
        return normalize_name(name)
    if len(spellings) > 1:
        raise EarEdgeError(f"{name} could be {' or '.join(spellings)}; give the exact spelling")
    return next(iter(spellings), None)


class ErasureWatcher(AbstractContextManager["ErasureWatcher"]):
    """Completes, in a running application, each erasure from the gallery: by the fleet or by any process.

    On its thread, it calls `on_erased` with the people, and then deletes their events. It also deletes the
    events of everyone who was erased before the start.
    """

    def __init__(
        self,
        index: GalleryIndex,
        on_erased: Callable[[Sequence[PersonIdentity]], None],
        config: ErasureWatcherConfig = DEFAULT_ERASURE_WATCHER_CONFIG,
    ) -> None:
        self._index, self._on_erased, self._config = index, on_erased, config
        self._view, self._cleared_view = index.load_view(), PeopleView()
        self._absent_people: dict[str, tuple[str, Details]] = {}  # by id: removed, but not known to be erased
        self._uncleared_names: list[str] = []
        self._retry_time = 0.0
        self._worker = Worker("erasure", self._run_loop).start()

    def __exit__(self, *_: object) -> None:
        self._worker.stop()

    def _run_loop(self, worker: Worker) -> None:
        is_last_pass = False
        while not is_last_pass:
            is_last_pass = worker.is_stop_requested
            if (view := self._index.load_view()) is not self._view:
                self._find_erased_people(view)
            if view.tombstones != self._cleared_view.tombstones and time.monotonic() > self._retry_time:
                self._delete_events(view)
            worker.sleep(self._config.poll_interval_s)

    def _find_erased_people(self, view: PeopleView) -> None:
        known_people = self._absent_people | {
            one.person_id: (name, one) for name, one in self._view.details.items()
        }
        absent_people = {key: person for key, person in known_people.items() if key not in view.names_by_id}
        erased_people = [
            PersonIdentity.from_details(*absent_people.pop(key), view.details)
            for key in [*filter(view.tombstones.has_id, absent_people)]
        ]
        self._view, self._absent_people = view, absent_people
        if erased_people:
            self._uncleared_names += [name for person in erased_people for name in person.names]
            self._retry_time = 0.0
            self._on_erased(erased_people)

    def _delete_events(self, view: PeopleView) -> None:
        # Names select only records without an id, since a name may be enrolled again meanwhile.
        selection = RecordFilter(tombstone_hashes=[*view.tombstones.hashes], names=self._uncleared_names)
        try:
            delete_records(self._index.path, [selection])
        except (EarEdgeError, OSError) as error:
            logger.error("Failed to delete the events of erased people: %s", error)
            self._retry_time = time.monotonic() + self._config.retry_interval_s
        else:
            self._cleared_view, self._uncleared_names = view, []
